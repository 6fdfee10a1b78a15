"""A named set of genes: a module, or one that the user brings."""

from typing import NamedTuple

from ..._runtime.types import Array


class GeneSet(NamedTuple):
    """Some columns of the counts, each with a weight."""

    name: str
    genes: Array
    weights: Array
    """A module's strengths, or a table's weights, which may be negative; otherwise 1."""
    group: tuple[str, ...] = ()
    """The label of the group of cells that it was found in, if the sets are by group."""
    n_missing: int = 0
    """How many of its genes the data lack."""
