"""Which cells and genes a network is of, and what is known about the cells beside their counts."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..._runtime.types import Array
from .covariates import Covariates
from .strata import Strata


@dataclass(frozen=True)
class Design:
    """The cells and genes of one network.

    Cells are in order of depth, within batches if there are covariates.
    """

    cells: Array
    """Rows of the count matrix."""
    genes: Array
    """Columns of the count matrix, ascending."""
    depth: Array
    """Scaled to a mean of 1."""
    targets: Array
    """A flag for each of `genes`. If any is set, only pairs with such a gene are wanted."""
    tie_breaks: Array
    """A number for each cell, unrelated to its counts, that orders cells of equal depth."""
    covariates: Covariates | None = None
    reference_genes: Array = field(default_factory=lambda: np.empty(0, np.intp))
    """The columns against which the depth's error is fitted; none if it is not corrected."""
    untested_genes: Array = field(default_factory=lambda: np.empty(0, np.intp))
    """Those of them that are among `genes` for that purpose alone."""

    @cached_property
    def reference(self) -> Array:
        """Flags the reference genes among `genes`."""
        return np.isin(self.genes, self.reference_genes)

    @cached_property
    def tested(self) -> Array:
        """Flags the genes that the result is to have."""
        return ~np.isin(self.genes, self.untested_genes)

    def with_reference(self, columns: Array) -> "Design":
        """Return the design with these reference genes."""
        genes = np.union1d(self.genes, columns)
        return replace(
            self,
            genes=genes,
            targets=np.isin(genes, self.genes[self.targets]),
            reference_genes=columns,
            untested_genes=np.setdiff1d(columns, self.genes),
        )

    def with_depth(self, depth: Array, kept: Array) -> "Design":
        """Return the design of the cells at the places `kept`, sorted by a new `depth`."""
        batches = [self.covariates.batches[kept]] if self.covariates else []
        # Ties must not stay in order of the old depth. Neighbours would then share their sum of
        # the other genes' counts, and those genes would seem to lower each other.
        order = kept[np.lexsort((self.tie_breaks[kept], depth[kept], *batches))]
        covariates = self.covariates and self.covariates.take(order)
        scaled = depth[order] / depth[order].mean()
        cells, tie_breaks = self.cells[order], self.tie_breaks[order]
        return replace(
            self, cells=cells, depth=scaled, tie_breaks=tie_breaks, covariates=covariates
        )

    @cached_property
    def strata(self) -> Strata:
        """The runs of cells that are exchangeable."""
        return Strata(self.depth, self.covariates)
