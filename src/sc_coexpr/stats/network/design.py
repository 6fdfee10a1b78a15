"""Which cells and genes a network is of, and what is known about the cells beside their counts."""

from dataclasses import dataclass
from functools import cached_property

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
    covariates: Covariates | None = None

    @cached_property
    def strata(self) -> Strata:
        """The runs of cells that are exchangeable."""
        return Strata(self.depth, self.covariates)
