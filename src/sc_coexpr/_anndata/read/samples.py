"""The design of a study, from columns of `obs`: its samples, and the comparisons among them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.donors.contrast import Comparison, Contrast, column_space
from ..names import TooFewError, cause_of, listing, require, unknown
from .groups import (
    Columns,
    Label,
    column_names,
    label_of,
    read_covariates,
    read_groups,
    require_shared_values,
    title_of,
)
from .selection import MIN_CELLS

_MIN_DONORS = 3
"""Two donors a side would leave a variance that rests on one difference."""
_MIN_DONORS_OF_TRAIT = 5
"""A slope then has the 3 degrees of freedom that lie between 3 pairs' and two groups of 3's."""
_MOST_LABELS = 12
"""A numeric covariate with more values is a quantity, such as age, and not a list of batches."""


class Samples(NamedTuple):
    """The samples of one group of cells, in order of condition and then of donor."""

    cells: list[Array]
    donors: Array
    conditions: Array
    """Codes, as in `Study`."""

    def take(self, places: Array) -> "Samples":
        """Return some of the samples."""
        return Samples(
            [self.cells[k] for k in places], self.donors[places], self.conditions[places]
        )

    @property
    def sizes(self) -> Array:
        """The number of cells in each sample."""
        return np.array([len(cells) for cells in self.cells], np.intp)


class PlannedTest(NamedTuple):
    """One condition against the reference, or a trait, in one group of cells."""

    group: Label
    level: str
    """The condition; for a trait, the name of its column."""
    samples: Samples
    comparison: Comparison

    @property
    def pairing(self) -> str:
        """Whether all, some or none of the donors have several samples."""
        repeated = np.unique(self.samples.donors, return_counts=True)[1] > 1
        return "paired" if repeated.all() else "partly paired" if repeated.any() else "unpaired"


class SampleColumns:
    """The columns of `obs` that cut cells into samples: the donor, and any condition."""

    def __init__(self, adata: AnnData, sample_key: str, groupby: Columns) -> None:
        require("obs column", sample_key, adata.obs.columns)
        require_shared_values(adata, sample_key, "Too little replication")
        self.sample_key, self.donors = sample_key, pd.Categorical(adata.obs[sample_key])
        groups = read_groups(adata, groupby)
        self.labels = list(groups)
        self.conditions = np.full(adata.n_obs, -1)
        """Each cell's place in `labels`, or −1 if it is left out."""
        for code, cells in enumerate(groups.values()):
            self.conditions[cells] = code

    def title(self, cell: int, group: Label = ()) -> str:
        """Name the sample of a cell."""
        where = title_of((*self.labels[self.conditions[cell]], *group))
        return f"{self.donors[cell]}" + f" in {where}" * bool(where)

    def samples(
        self, cells: Array, group: Label = (), min_cells: int = MIN_CELLS
    ) -> tuple[Samples, list[str]]:
        """Return the samples among `cells`, and the titles of those that are too small."""
        cells = cells[self.conditions[cells] >= 0]
        if n_missing := np.sum(self.donors.codes[cells] < 0):
            raise ValueError(
                f"obs[{self.sample_key!r}] is missing for {n_missing:,} cells. Drop them first."
            )
        codes = self.conditions[cells] * len(self.donors.categories) + self.donors.codes[cells]
        order = np.argsort(codes, kind="stable")
        runs = np.split(cells[order], np.flatnonzero(np.diff(codes[order])) + 1)
        small = [own for own in runs if 0 < len(own) < min_cells]
        kept = [own for own in runs if len(own) >= min_cells]
        firsts = np.array([own[0] for own in kept], np.intp)
        return (
            Samples(kept, self.donors.codes[firsts].astype(np.intp), self.conditions[firsts]),
            [f"{self.title(own[0], group)} ({len(own)})" for own in small],
        )


class Study(SampleColumns):
    """What is to be tested: each condition, or only `group`, against a `reference`; or a trait."""

    def __init__(
        self,
        adata: AnnData,
        groupby: str,
        *,
        reference: Any,
        group: Any,
        sample_key: str,
        covariates: Columns,
        within: Columns,
    ) -> None:
        require("obs column", groupby, adata.obs.columns)
        self.groupby, self.is_trait = groupby, reference is None
        trait = _read_trait(adata, groupby, group) if self.is_trait else None
        super().__init__(adata, sample_key, groupby)
        self._trait, self._covariates = trait, read_covariates(adata, covariates)
        self.within = column_names(adata, within)
        if clash := {groupby, sample_key} & set(self.within):
            raise ValueError(
                f"within repeats the test in each cell type, so it cannot be {listing(clash)}."
            )
        self.groups = read_groups(adata, within)
        self._reference, self._levels = (-1, []) if self.is_trait else self._find(reference, group)
        if not self.is_trait:
            self.conditions[~np.isin(self.conditions, [self._reference, *self._levels])] = -1
        self.levels = [title_of(self.labels[k]) for k in self._levels] or [groupby]
        """What each test is of."""
        self.reference = None if self.is_trait else title_of(self.labels[self._reference])

    def _find(self, reference: Any, group: Any) -> tuple[int, list[int]]:
        titles = [title_of(label) for label in self.labels]
        for name, value in (("reference", reference), ("group", group)):
            if value is not None and label_of(value) not in self.labels:
                raise unknown(name, value, titles)
        first = self.labels.index(label_of(reference))
        wanted = range(len(titles)) if group is None else [self.labels.index(label_of(group))]
        if not (others := [k for k in wanted if k != first]):
            raise ValueError(
                f"One level of obs[{self.groupby!r}] must be compared with the reference, and "
                f"differ from it. The levels are {listing(titles)}."
            )
        return first, others

    def tests(self, samples: Mapping[Label, Samples]) -> tuple[list[PlannedTest], list[str]]:
        """Return the tests that each group's samples allow, and why any others are skipped."""
        tests, skipped = [], []
        for group, own in samples.items():
            for k, level in enumerate(self.levels):
                try:
                    tests.append(self._test(group, k, own))
                except TooFewError as error:
                    if not group and len(self.levels) == 1:
                        raise
                    name = title_of((*group, *[level] * (len(self.levels) > 1)))
                    skipped.append(f"{name!r} ({cause_of(error).split('. ')[0].rstrip('.')})")
        if not tests:
            raise ValueError(f"No group can be tested: {'; '.join(skipped[:5])}.")
        return tests, skipped

    def _test(self, group: Label, level: int, samples: Samples) -> PlannedTest:
        if self._trait is None:
            both = self._reference, self._levels[level]
            for code in both:
                own = samples.donors[samples.conditions == code]
                self._require_donors(own, _MIN_DONORS, f"in {title_of(self.labels[code])!r}")
            samples = samples.take(np.flatnonzero(np.isin(samples.conditions, both)))
            tested = sides = samples.conditions == both[1]
        else:
            self._require_donors(samples.donors, _MIN_DONORS_OF_TRAIT, f"for {self.groupby!r}")
            tested = self._trait[[cells[0] for cells in samples.cells]]
            sides = tested > np.median(tested)
            sides = sides if sides.any() else tested == tested.max()
        columns = self._columns(samples)
        design = np.hstack([np.empty((len(sides), 0)), *columns.values()])
        comparison = Comparison(
            samples.donors, samples.sizes, tested * 1.0, sides.astype(np.intp), design
        )
        self._require_estimable(comparison, columns)
        return PlannedTest(group, self.levels[level], samples, comparison)

    def _require_donors(self, donors: Array, least: int, where: str) -> None:
        if (n_donors := len(np.unique(donors))) < least:
            raise TooFewError(
                f"Too little replication: {where}, {least} values of {self.sample_key!r} must have "
                f"{MIN_CELLS} cells or more, and only {n_donors} did. Cells of one donor are not "
                "replicates, so a change could not be told from a difference between donors."
            )

    def _columns(self, samples: Samples) -> dict[str, Array]:
        """Return each covariate as ``[sample, column]``: one for a quantity, else one a level."""
        factors, numbers = self._covariates
        cells, firsts = np.concatenate(samples.cells), [own[0] for own in samples.cells]
        columns = {}
        for name, values in (factors | numbers).items():
            missing = values[cells] < 0 if name in factors else ~np.isfinite(values[cells])
            own = values[firsts]
            if missing.any():
                raise ValueError(
                    f"Covariate {name!r} is missing or infinite in {missing.sum():,} cells. "
                    "Fill it in, or drop those cells."
                )
            if len(varying := cells[values[cells] != np.repeat(own, samples.sizes)]):
                raise ValueError(
                    f"Covariate {name!r} varies within the sample {self.title(varying[0])}. Here "
                    "covariates describe samples, as sex or age do: give each sample one value."
                )
            levels = np.unique(own)
            are_few = len(levels) <= min(len(set(samples.donors)) / _MIN_DONORS, _MOST_LABELS)
            if name in factors or are_few or len(levels) == 1:
                columns[name] = (own[:, None] == levels[1:]) * 1.0
            else:
                columns[name] = ((own - own.mean()) / own.std())[:, None]
        return columns

    def _require_estimable(self, comparison: Comparison, columns: dict[str, Array]) -> None:
        tested = comparison.tested - comparison.tested.mean()
        if not np.ptp(tested):
            raise TooFewError(f"obs[{self.groupby!r}] is the same in every sample.")

        def explain(names: list[str]) -> bool:
            basis = column_space(
                np.hstack([np.ones((len(tested), 1)), *(columns[n] for n in names)])
            )
            return bool(
                np.sum((tested - basis @ (basis.T @ tested)) ** 2) < 1e-10 * tested @ tested
            )

        if explain(names := list(columns)):
            for name in columns:
                if explain(rest := [each for each in names if each != name]):
                    names = rest
            raise TooFewError(
                f"The design cannot be estimated: {self.groupby!r} is confounded with "
                f"{listing(names)}. Among these samples, the one follows from the other."
            )
        if not Contrast(comparison, 0).is_replicated:
            given = f", given {listing(columns)}," * bool(columns)
            raise TooFewError(
                f"The design cannot be estimated: the effect of {self.groupby!r}{given} rests on a "
                f"single value of {self.sample_key!r}. So its error cannot be known."
            )


def _read_trait(adata: AnnData, groupby: str, group: Any) -> Array:
    numbers = read_covariates(adata, groupby).numbers
    if groupby not in numbers or group is not None:
        levels = map(title_of, read_groups(adata, groupby))
        raise ValueError(
            f"Pass reference: the level of obs[{groupby!r}] to compare with, one of "
            f"{listing(levels)}. Only a numeric column, such as age, is tested without."
        )
    if np.isinf(numbers[groupby]).any():
        raise ValueError(f"obs[{groupby!r}] has infinite values.")
    return numbers[groupby]
