"""The cells of samples, screened and handed over for sums by sample."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from ..._counts.bands import arrange
from ..._pairs.samples import SampleCells
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from ...stats.network.covariates import Covariates
from ...stats.network.design import Design
from .counts import Counts
from .depth import Depth
from .gene_sets import GeneSets, Modules, read_gene_sets
from .groups import Label
from .samples import PlannedTest, Study
from .screening import ScreenedDesign, screen_designs
from .selection import gene_levels, make_design

_FEWEST_KEPT = 3
"""A sample of which screening would leave fewer cells keeps them all: it is of its own kind."""


def sets_to_test(adata: AnnData, modules: Modules) -> GeneSets:
    """Resolve `modules`, or raise if a search for them found none."""
    if not (found := read_gene_sets(adata, modules)).sets:
        raise ValueError(f"No modules were found under {modules!r}, so there are none to test.")
    return found


class Source(NamedTuple):
    """The counts of a call, and how their depth is to be treated."""

    adata: AnnData
    counts: Counts
    depth: Depth
    correct_depth: bool
    workers: Workers

    def levels(self, groups: Sequence[Sequence[Array]]) -> Array:
        """Return the `gene_levels` of each group of samples."""
        cells = [np.concatenate(samples) for samples in groups]
        return gene_levels(self.counts, cells, self.depth.values, self.workers)

    def design(self, samples: Sequence[Array], genes: Array) -> Design:
        """Return the design of the cells of some samples, with the sample as its covariate."""
        codes = np.repeat(np.arange(len(samples)), [len(cells) for cells in samples])
        covariates = Covariates.of(len(codes), [codes]) if len(samples) > 1 else None
        return make_design(
            self.adata, np.concatenate(samples), genes, self.depth.values, covariates
        )

    def screen(self, designs: Sequence[Design], levels: Array) -> list[ScreenedDesign]:
        """Correct the depth of designs that share no cell, if that was asked for."""
        if not self.correct_depth:
            return [ScreenedDesign.unchanged(design) for design in designs]
        return screen_designs(self.adata, self.counts, self.depth, designs, levels, self.workers)

    def samples_of(self, study: Study) -> tuple[list[PlannedTest], list[str], list[str]]:
        """Return a study's tests, the samples that are too small, and any skipped tests."""
        samples, small = {}, []
        for group, cells in study.groups.items():
            samples[group], own = study.samples(cells[self.depth.values[cells] > 0], group)
            small += own
        tests, skipped = study.tests(samples)
        return tests, small, skipped


class LoadedSamples(NamedTuple):
    """Some samples' cells, with a column for each of `genes`."""

    cells: SampleCells
    genes: Array
    """Columns of the counts, ascending: those asked for, and any reference genes."""
    reference: Array
    """Flags the reference genes among them."""
    record: dict[str, Any]
    """What screening did."""


class ScreenedSamples:
    """Groups of samples, of which each was screened as a whole.

    Screening never sees the conditions. Reference genes chosen in each apart would differ by
    chance, and that would shift all samples of a condition alike, which no test over donors sees.
    """

    def __init__(self, source: Source, groups: Mapping[Label, Sequence[Array]]) -> None:
        self._source, no_genes = source, np.empty(0, np.intp)
        levels = source.levels(list(groups.values()))
        self.levels = dict(zip(groups, levels, strict=True))
        designs = [source.design(samples, no_genes) for samples in groups.values()]
        self._screened = dict(zip(groups, source.screen(designs, levels), strict=True))
        self._depth, self._rank = np.zeros(source.adata.n_obs), np.zeros(source.adata.n_obs, int)
        self._is_kept = np.zeros(source.adata.n_obs, bool)
        for given, (design, _) in zip(designs, self._screened.values(), strict=True):
            self._rank[given.cells], self._is_kept[design.cells] = np.arange(len(given.cells)), True
            self._depth[given.cells], self._depth[design.cells] = given.depth, design.depth

    @classmethod
    def of_tests(cls, source: Source, tests: Sequence[PlannedTest]) -> "ScreenedSamples":
        """Screen the samples that some tests use."""
        groups: dict[Label, dict[int, Array]] = {}
        for test in tests:
            groups.setdefault(test.group, {}).update({own[0]: own for own in test.samples.cells})
        return cls(source, {label: [*own.values()] for label, own in groups.items()})

    def _kept(self, cells: Array) -> Array:
        kept = cells[self._is_kept[cells]]
        kept = kept if len(kept) >= _FEWEST_KEPT else cells
        return kept[np.argsort(self._rank[kept])]

    def load(self, wanted: Sequence[tuple[Label, Sequence[Array], Array]]) -> list[LoadedSamples]:
        """Hand over, for each of `wanted`, some samples of a group and some columns."""
        samples = [[self._kept(cells) for cells in own] for _, own, _ in wanted]
        screened = [self._screened[group] for group, _, _ in wanted]
        rows = [np.concatenate(own) for own in samples]
        genes = [
            np.union1d(columns, design.reference_genes)
            for (_, _, columns), (design, _) in zip(wanted, screened, strict=True)
        ]
        n_entries = [self.levels[w[0]][1, own].sum() for w, own in zip(wanted, genes, strict=True)]
        matrix, workers = self._source.counts.matrix, self._source.workers
        arranged = arrange(matrix, list(zip(rows, genes, strict=True)), n_entries, workers)
        loaded = []
        for k, (design, record) in enumerate(screened):
            codes = np.repeat(np.arange(len(samples[k])), [len(own) for own in samples[k]])
            cells = SampleCells(arranged[k], codes, self._depth[rows[k]], workers)
            reference = np.isin(genes[k], design.reference_genes)
            loaded.append(LoadedSamples(cells, genes[k], reference, record))
        return loaded
