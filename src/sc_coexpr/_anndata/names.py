"""Looking up what users name, with errors that say what they could have meant."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
import pandas as pd

from .._runtime.memory import require_memory
from .._runtime.types import Array

_LISTED = 12
_MOST_REPLICATES = 1_000_000
_BYTES_A_ROW = 1000
"""What a row of results takes while it is collected, as a dict of Python objects."""


class Message(str):
    """The text of an error or a warning: its cause, then what to do about it in Python.

    It also holds the advice for users of the command, who get that instead from `for_command`.
    A message that advises nothing, or nothing that is Python's, can be a plain string.
    """

    cause: str
    python: str
    command: str

    def __new__(cls, cause: str, python: str = "", command: str = "") -> Self:
        message = super().__new__(cls, f"{cause} {python}".strip())
        message.cause, message.python, message.command = cause, python, command
        return message


def cause_of(error: Exception) -> str:
    """Return the text of an error without its advice, to quote it in another."""
    return getattr(error.args[0], "cause", str(error))


def for_command(problem: BaseException | str) -> str:
    """Return the text of an error or a warning, with advice that names the command's options."""
    text = problem.args[0] if isinstance(problem, BaseException) and problem.args else problem
    return f"{text.cause} {text.command}".strip() if isinstance(text, Message) else str(problem)


class UnknownNameError(KeyError, ValueError):
    """A name that does not exist. Code that expects a failed lookup or a bad value catches it."""

    def __str__(self) -> str:
        return str(self.args[0])


class TooFewError(ValueError):
    """Too few cells or genes. In a call with groups, that group is skipped instead."""


def listing(names: Iterable[Any]) -> str:
    """Quote some names, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - _LISTED:,} more" if len(quoted) > _LISTED else ""
    return ", ".join(quoted[:_LISTED]) + rest


def unknown(
    kind: str, name: Any, known: Iterable[Any], note: str = "", python: str = "", command: str = ""
) -> UnknownNameError:
    """Return the error for a `name` that is not among `known`, with advice as in `Message`."""
    names = [str(each) for each in known if each is not None]
    by_lower = {each.lower(): each for each in names}
    hint = f"Available: {listing(names)}." if names else "There are none."
    if len(names) > _LISTED and (nearest := get_close_matches(str(name).lower(), by_lower, 5, 0.5)):
        hint = f"Nearest: {listing(by_lower[each] for each in nearest)}."
    return UnknownNameError(
        Message(f"Unknown {kind} {name!r}. {hint} {note}".strip(), python, command)
    )


def require(kind: str, name: Any, known: Collection[Any]) -> None:
    """Raise unless `name` is among `known`."""
    if isinstance(name, pd.Series):
        raise ValueError(f"Pass the name of the {kind}, not its values.")
    if not isinstance(name, str) or name not in known:
        raise unknown(kind, name, known)


def require_integer(name: str, value: Any, least: int) -> None:
    """Raise unless `value` is an integer of at least `least`."""
    if not isinstance(value, int | np.integer) or value < least:
        rule = f"must be an integer from {least} up, not {value!r}."
        raise ValueError(Message("", f"{name} {rule}", f"--{name.replace('_', '-')} {rule}"))


def require_number(name: str, value: Any, lowest: float, highest: float = np.inf) -> None:
    """Raise unless `value` is a finite number within the bounds."""
    is_number = isinstance(value, int | float | np.number) and np.isfinite(value)
    if not (is_number and lowest <= value <= highest):
        bounds = f"from {lowest:g} " + ("up" if highest == np.inf else f"to {highest:g}")
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}.")


def require_room(n_bytes: float, subject: str, python: str, command: str) -> None:
    """Raise MemoryError unless `n_bytes` are free, with advice as in `Message`."""
    try:
        require_memory(n_bytes, subject, "")
    except MemoryError as error:
        raise MemoryError(Message(str(error).strip(), python, command)) from None


def require_replicates(n_replicates: int, rows_each: int) -> None:
    """Raise unless so many replicates can be run, and their table fits in memory."""
    require_integer("n_replicates", n_replicates, 1)
    if n_replicates > _MOST_REPLICATES:
        raise ValueError(
            f"n_replicates={n_replicates:,} is too many: the most is {_MOST_REPLICATES:,}, which "
            "gives any share to within 0.001."
        )
    n_rows = int(n_replicates) * rows_each
    advice = "Ask for fewer replicates or settings."
    require_memory(_BYTES_A_ROW * n_rows, f"a table of {n_rows:,} rows", advice)


def require_columns(table: Any, columns: Collection[str], source: str) -> None:
    """Raise unless `table` is a DataFrame with rows and these columns."""
    if not isinstance(table, pd.DataFrame) or table.empty or not set(columns) <= set(table.columns):
        raise ValueError(f"Expected {source}, with rows and the columns {listing(columns)}.")


def named_methods(methods: Any) -> dict[str, Any]:
    """Label one or several methods, each a name or a function. A mapping brings its own labels."""
    if isinstance(methods, Mapping):
        named = dict(methods)
    else:
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        named = {m if isinstance(m, str) else getattr(m, "__name__", "custom"): m for m in listed}
        if len(named) < len(listed):
            raise ValueError("Two methods have one name. Pass a dict from labels to methods.")
    if not named or not all(isinstance(m, str) or callable(m) for m in named.values()):
        raise ValueError(f"Expected at least one method, each a name or a function: {methods!r}")
    return named


def require_unique(names: pd.Index) -> None:
    """Raise if results labelled with these gene names would be ambiguous."""
    if not names.is_unique:
        cause = f"Several genes are called {listing(names[names.duplicated()].unique())}."
        raise ValueError(Message(cause, "Call adata.var_names_make_unique() first."))


def gene_mask(var_names: pd.Index, genes: str | Iterable[str]) -> Array:
    """Flag the genes that are named."""
    wanted = pd.Index([genes] if isinstance(genes, str) else list(genes), dtype=object)
    if len(missing := wanted[~wanted.isin(var_names)]):
        others = f"Also unknown: {listing(missing[1:])}." if len(missing) > 1 else ""
        raise unknown("gene", missing[0], var_names, others)
    mask = np.asarray(var_names.isin(wanted))
    require_unique(var_names[mask])
    return mask


def along(index: pd.Index, values: Any, name: str, axis: str) -> pd.Series:
    """Return one value for each label. A Series that carries these labels is matched by them."""
    labelled = isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex)
    if labelled and not values.index.equals(index):
        if not (values.index.is_unique and index.isin(values.index).all()):
            raise ValueError(
                f"{name} is a Series whose index does not name every {axis} once. "
                "To match by position, pass its .to_numpy()."
            )
        values = values.reindex(index)
    if np.ndim(values) == 2 and 1 in np.shape(values):  # as X.sum(axis) gives
        values = np.asarray(values).ravel()
    if np.shape(values) != index.shape:
        raise ValueError(
            f"{name} needs one value for each of {len(index):,} {axis}s; "
            f"its shape is {np.shape(values)}."
        )
    return pd.Series(values)
