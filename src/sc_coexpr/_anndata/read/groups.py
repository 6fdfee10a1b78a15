"""Groups of cells and covariates, from columns of `obs`."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.network.covariates import Covariates
from .. import logger
from ..names import TooFewError, listing, require

Columns: TypeAlias = str | Sequence[str] | None
Label: TypeAlias = tuple[str, ...]
"""A group's value in each column, as text. The cells of an ungrouped call have the empty label."""


def label_of(values: Any) -> Label:
    """Return the label for one value or several. 3, 3.0 and "3" are the same group."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(
        str(int(value)) if isinstance(value, float | np.floating) and value % 1 == 0 else str(value)
        for value in (values if several else [values])
    )


def title_of(label: Label) -> str:
    """Return a label for people to read."""
    return ", ".join(label)


def column_names(adata: AnnData, columns: Columns) -> list[str]:
    """Return one or several names of `obs` columns as a list."""
    if columns is None:
        return []
    is_values = isinstance(columns, pd.Series) and len(columns) == adata.n_obs
    names: list[Any] = [columns] if isinstance(columns, str) or is_values else list(columns)
    for name in names:
        require("obs column", name, adata.obs.columns)
    return list(dict.fromkeys(names))


def read_groups(adata: AnnData, groupby: Columns) -> dict[Label, Array]:
    """Return the cells of each combination of values. Cells with a missing value are in none."""
    if not (names := column_names(adata, groupby)):
        return {(): np.arange(adata.n_obs)}
    columns = [pd.Categorical(adata.obs[name]) for name in names]
    codes = np.column_stack([column.codes for column in columns])
    known = np.flatnonzero((codes >= 0).all(axis=1))
    if n_missing := adata.n_obs - len(known):
        logger.info("Left out %s cells that have no %s.", f"{n_missing:,}", " or ".join(names))
    known = known[np.lexsort(codes[known].T[::-1])]
    runs = np.split(known, np.flatnonzero(np.diff(codes[known], axis=0).any(axis=1)) + 1)
    groups = {
        label_of(column[cells[0]] for column in columns): cells for cells in runs if len(cells)
    }
    if len(groups) < len(runs):
        raise ValueError(
            f"No groups can be told apart in {listing(names)}: all missing, or of mixed types."
        )
    return groups


def warn_of_skipped(what: str, reasons: Sequence[str]) -> None:
    """Name, in one warning, everything that was left out."""
    if reasons:
        warnings.warn(f"Skipped {what}: {'; '.join(reasons)}.", stacklevel=3)


class CovariateColumns(NamedTuple):
    """Columns of `obs`: integer codes if categorical, and floats if numeric."""

    factors: dict[str, Array]
    numbers: dict[str, Array]

    def of(self, cells: Array) -> Covariates | None:
        """Return the covariates of some cells, or None if they are all constant there."""
        for name, values in (self.factors | self.numbers).items():
            missing = values[cells] < 0 if name in self.factors else ~np.isfinite(values[cells])
            if missing.any():
                raise ValueError(
                    f"Covariate {name!r} is missing or infinite in {missing.sum():,} cells. "
                    "Fill it in, or drop those cells."
                )
        factors = [codes[cells] for codes in self.factors.values()]
        numbers = [values[cells] for values in self.numbers.values()]
        if not any(np.ptp(each) for each in (*factors, *numbers)):
            return None
        # Checked first by column, since a column with a level for each cell has a huge design.
        for name, codes in zip(self.factors, factors, strict=True):
            self._require_room([name], len(np.unique(codes)), len(cells))
        covariates = Covariates.of(len(cells), factors, numbers)
        size = covariates.batches.max() + 1 + covariates.numeric.shape[1]
        self._require_room([*self.factors, *self.numbers], size, len(cells))
        return covariates

    @staticmethod
    def _require_room(names: list[str], size: int, n_cells: int) -> None:
        if 2 * size > n_cells:
            raise TooFewError(
                f"Too few cells: {n_cells:,}, for {size:,} levels and terms of {listing(names)}."
            )


def read_covariates(adata: AnnData, covariates: Columns) -> CovariateColumns:
    """Sort columns into categorical and numeric ones, by their type."""
    columns = CovariateColumns({}, {})
    for name in column_names(adata, covariates):
        column = adata.obs[name].infer_objects()
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            columns.numbers[name] = column.to_numpy(np.float64, na_value=np.nan)
        else:
            columns.factors[name] = pd.Categorical(column).codes.astype(np.intp)
    return columns
