"""Batches of cells that are alike in their covariates, within which correlations are taken."""

import numpy as np

from ..._runtime.types import Array
from ..network.covariates import Covariates

_MOST_CELLS = 10_000
"""With so many, a set's sampling error is well below the spread of the random sets."""
_SMALLEST = 5
"""No batch is cut to fewer cells: its own means cost it one cell's evidence, a fifth of it."""
_FINEST = 1 / 256
"""Nor to a smaller share of all cells, at which even four quantities have four classes each."""


def batches_of(
    n_cells: int, covariates: Covariates | None, rng: np.random.Generator
) -> list[Array]:
    """Return the places of cells that share their labels and are near in any quantities, by batch.

    Of many cells, a part is drawn. A cell that is alone in its batch is left out.
    """
    covariates = covariates or Covariates.of(n_cells, [])
    order = np.argsort(covariates.batches, kind="stable")
    batches = np.split(order, np.flatnonzero(np.diff(covariates.batches[order])) + 1)
    batches = _drawn([own for own in batches if len(own) > 1], rng)
    smallest = max(_SMALLEST, _FINEST * sum(map(len, batches)))

    def halves(cells: Array, turn: int) -> list[Array]:
        """Halve by each quantity in turn."""
        if not covariates.numeric.size or len(cells) < 2 * smallest:
            return [cells]
        values = covariates.numeric[cells, turn % covariates.numeric.shape[1]]
        both = np.array_split(cells[np.argsort(values, kind="stable")], 2)
        return [part for half in both for part in halves(half, turn + 1)]

    return [part for number, own in enumerate(batches) for part in halves(own, number)]


def _drawn(batches: list[Array], rng: np.random.Generator) -> list[Array]:
    """Draw at most `_MOST_CELLS`: a like share of each batch, or if they are tiny, some of them."""
    if (n_cells := sum(map(len, batches))) <= _MOST_CELLS:
        return batches
    sizes = [max(len(own) * _MOST_CELLS // n_cells, min(len(own), _SMALLEST)) for own in batches]
    drawn = rng.permutation(len(batches))
    drawn = np.sort(drawn[np.cumsum(np.take(sizes, drawn)) <= _MOST_CELLS])
    return [np.sort(rng.choice(batches[k], sizes[k], replace=False)) for k in drawn]
