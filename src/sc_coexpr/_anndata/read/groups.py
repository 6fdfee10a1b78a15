"""Groups of cells and covariates, from columns of `obs`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._runtime.types import Array
from ...stats.network.covariates import Covariates
from .. import logger
from ..names import Message, TooFewError, listing, require

Columns: TypeAlias = str | Sequence[str] | None
Label: TypeAlias = tuple[str, ...]
"""A group's value in each column, as text. The cells of an ungrouped call have the empty label."""

_MANY_VALUES = 100
_CELLS_A_LABEL = 5
"""With this many cells for each value, an intercept for each costs a fifth of them at most."""
_LONE_VALUES = 0.02
"""The largest share of many labels that may be seen just once. A measured integer, such as the
number of detected genes, has more of those, in its tails."""
_MOST_SKIPPED = 50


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


def _typed(texts: Sequence[str], kind: str, known: Iterable[Any] = ()) -> list[Any]:
    """Return the `known` values that `texts` stand for, or else values of numpy's `kind`."""
    values = {label_of([value])[0]: value for value in known}
    readers: dict[str, Any] = {"b": "True".__eq__, "i": int, "u": int, "f": float}
    try:
        return [values[text] if text in values else readers.get(kind, str)(text) for text in texts]
    except ValueError:  # The column holds something else by now.
        return list(texts)


def kinds_of(groups: Mapping[Label, Any]) -> str:
    """Return a letter for the type of each part of the groups' values, for `group_values`."""
    rows = [value if isinstance(value, tuple) else (value,) for value in groups.values()]
    return "".join(pd.Index(part).dtype.kind for part in zip(*rows, strict=True))


def group_values(
    adata: AnnData, groupby: Any, labels: Sequence[Label], kinds: str = ""
) -> dict[Label, Any]:
    """Return each label as it is in the `groupby` columns: a value, or a tuple of several.

    Without such columns, the labels get the types of `kinds`, or stay text.
    """
    names, columns = [] if groupby is None else np.ravel(groupby).tolist(), []
    for k, texts in enumerate(zip(*labels, strict=True)):
        if k < len(names) and names[k] in adata.obs:
            known = pd.Categorical(adata.obs[names[k]]).categories
            columns.append(_typed(texts, known.dtype.kind, known))
        else:
            columns.append(_typed(texts, kinds[k : k + 1]))
    values = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    return dict(zip(labels, values, strict=True))


def group_column(groups: Mapping[Label, Any], labels: Sequence[Label]) -> pd.Index:
    """Return the values of `labels` for a table. Tuples stay single values."""
    return pd.Index([groups[label] for label in labels], tupleize_cols=False)


def stack(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Put tables one under another. An empty one has no say in the columns' types."""
    tables = list(tables)
    return pd.concat([each for each in tables if len(each)] or tables[:1], ignore_index=True)


def stack_groups(tables: Mapping[Label, pd.DataFrame], groups: Mapping[Label, Any]) -> pd.DataFrame:
    """Join the groups' tables under a first column `group`. With no `groups`, there is just one."""
    if not groups:
        return next(iter(tables.values()))
    stacked = stack(tables.values())
    sizes = [len(table) for table in tables.values()]
    stacked.insert(0, "group", group_column(groups, list(tables)).repeat(sizes))
    return stacked


def column_names(adata: AnnData, columns: Columns) -> list[str]:
    """Return one or several names of `obs` columns as a list."""
    if columns is None:
        return []
    is_values = isinstance(columns, pd.Series) and len(columns) == adata.n_obs
    names: list[Any] = [columns] if isinstance(columns, str) or is_values else list(columns)
    for name in names:
        require("obs column", name, adata.obs.columns)
    return list(dict.fromkeys(names))


def _require_room(
    names: Iterable[str], size: int, n_cells: int, problem: str = "Too few cells"
) -> None:
    if 2 * size > n_cells:
        raise TooFewError(
            f"{problem}: {n_cells:,} cells, for {size:,} levels and terms of {listing(names)}."
        )


def require_shared_values(adata: AnnData, name: str, problem: str = "Too few cells") -> None:
    """Raise if a column of labels has about one for each cell, before they are sorted."""
    if (n_values := adata.obs[name].nunique()) > _MANY_VALUES:
        _require_room([name], n_values, adata.n_obs, problem)


def read_groups(adata: AnnData, groupby: Columns) -> dict[Label, Array]:
    """Return the cells of each combination of values. Cells with a missing value are in none."""
    if not (names := column_names(adata, groupby)):
        return {(): np.arange(adata.n_obs)}
    for name in names:
        require_shared_values(adata, name)
    columns = [pd.Categorical(adata.obs[name]) for name in names]
    codes = np.column_stack([column.codes for column in columns])
    known = np.flatnonzero((codes >= 0).all(axis=1))
    if n_missing := adata.n_obs - len(known):
        logger.info("Left out %s cells that have no %s.", f"{n_missing:,}", " or ".join(names))
    known = known[np.lexsort(codes[known].T[::-1])]
    starts = np.flatnonzero(np.diff(codes[known], axis=0).any(axis=1)) + 1
    if len(starts) >= _MANY_VALUES:
        _require_room(names, len(starts) + 1, adata.n_obs)
    runs = np.split(known, starts)
    groups = {
        label_of(column[cells[0]] for column in columns): cells for cells in runs if len(cells)
    }
    if len(groups) < len(runs):
        raise ValueError(
            f"No groups can be told apart in {listing(names)}: all missing, or of mixed types."
        )
    return groups


def warn_of_skipped(what: str, reasons: Sequence[str]) -> None:
    """Name, in one warning, what was left out."""
    if reasons:
        rest = f"; and {len(reasons) - _MOST_SKIPPED:,} more" * (len(reasons) > _MOST_SKIPPED)
        warnings.warn(f"Skipped {what}: {'; '.join(reasons[:_MOST_SKIPPED])}{rest}.", stacklevel=3)


def _are_labels(sizes: Array, n_cells: int) -> bool:
    """Tell whether numbers are few enough to be labels, from how many cells have each."""
    is_few = len(sizes) <= _MANY_VALUES or np.mean(sizes == 1) <= _LONE_VALUES
    return bool(is_few and _CELLS_A_LABEL * len(sizes) <= n_cells)


def _sort_numbers(factors: dict[str, Array], numbers: dict[str, Array]) -> None:
    """Move the numeric columns that have few values to the `factors`, those with fewest first.

    An intercept for each value is right whether the numbers name donors or measure a dose. A column
    stays a quantity if it would split the batches so finely that little is left to compare.
    """
    found = {n: np.unique(x, return_inverse=True, return_counts=True) for n, x in numbers.items()}
    for name, (_, codes, sizes) in sorted(found.items(), key=lambda item: len(item[1][0])):
        if not _are_labels(sizes, len(codes)):
            continue
        before, after = (
            pd.DataFrame(columns).groupby(list(columns)).ngroups if columns else 1
            for columns in (factors, factors | {name: codes})
        )
        if after == before or _CELLS_A_LABEL * after <= len(codes):
            logger.info("Covariate %r has %d values, which count as labels.", name, len(sizes))
            factors[name] = codes
            del numbers[name]


class CovariateColumns(NamedTuple):
    """Columns of `obs`: integer codes if categorical, and floats if numeric."""

    factors: dict[str, Array]
    numbers: dict[str, Array]

    def of(
        self, cells: Array, *, find_labels: bool = False, takes_numbers: bool = True
    ) -> Covariates | None:
        """Return the covariates of some cells, or None if they are all constant there.

        With `find_labels`, a numeric column with few values in these cells counts as labels.
        """
        for name, values in (self.factors | self.numbers).items():
            missing = values[cells] < 0 if name in self.factors else ~np.isfinite(values[cells])
            if missing.any():
                raise ValueError(
                    f"Covariate {name!r} is missing or infinite in {missing.sum():,} cells. "
                    "Fill it in, or drop those cells."
                )
        factors = {name: codes[cells] for name, codes in self.factors.items()}
        numbers = {name: values[cells] for name, values in self.numbers.items()}
        if not any(np.ptp(each) for each in (factors | numbers).values()):
            return None
        if find_labels:
            _sort_numbers(factors, numbers)
        if numbers and not takes_numbers:
            raise TooFewError(
                Message(
                    f"This method takes categorical covariates only, not {listing(numbers)}, with "
                    "so many values for so few cells.",
                    "Use .astype('category') for labels or pd.qcut for quantities, or the default "
                    "method.",
                    "Use --method cscore.",
                )
            )
        # Checked first by column, since a column with a level for each cell has a huge design.
        for name, codes in factors.items():
            _require_room([name], len(np.unique(codes)), len(cells))
        covariates = Covariates.of(len(cells), [*factors.values()], [*numbers.values()])
        size = covariates.batches.max() + 1 + covariates.numeric.shape[1]
        _require_room([*self.factors, *self.numbers], size, len(cells))
        return covariates


def read_covariates(adata: AnnData, covariates: Columns) -> CovariateColumns:
    """Sort columns into categorical and numeric ones, by their type."""
    columns = CovariateColumns({}, {})
    for name in column_names(adata, covariates):
        column = adata.obs[name].infer_objects()
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            columns.numbers[name] = column.to_numpy(np.float64, na_value=np.nan)
        else:
            require_shared_values(adata, name)
            columns.factors[name] = pd.Categorical(column).codes.astype(np.intp)
    return columns
