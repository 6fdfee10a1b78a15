"""What tells a programme from an artefact: who carries a module's score, and what explains it."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..._runtime.types import Array
from ..._runtime.workers import spans


def mean_estimate(estimates: Callable[[Array, Array], Array], genes: Array) -> float:
    """Return the mean estimate over the pairs of some genes, a stripe at a time."""
    if len(genes) < 2:
        return np.nan
    total = 0.0
    for rows in spans(len(genes), (1 << 22) // len(genes)):
        block = estimates(genes[rows], genes)
        total += block.sum(dtype=np.float64) - np.trace(block, rows.start, dtype=np.float64)
    return total / (len(genes) * (len(genes) - 1))


def carriers(score: Array) -> Array:
    """Return the fewest cells that hold half the variance: 12% of all, if the score is normal."""
    squares = (score - score.mean()) ** 2
    order = np.argsort(-squares, kind="stable")
    return order[: np.searchsorted(np.cumsum(squares[order]), squares.sum() / 2) + 1]


def correlations(scores: Array, values: Array) -> Array:
    """Return each score's correlation with `values`, where those are finite. Flat ones give 0."""
    if (known := np.isfinite(values)).sum() < 2:
        return np.full(scores.shape[1], np.nan)
    scores, values = (each[known] - each[known].mean(axis=0) for each in (scores, values))
    spread = np.sqrt((scores**2).sum(axis=0) * (values @ values))
    return values @ scores / np.where(spread > 0, spread, np.inf)


def level_means(scores: Array, codes: Array) -> tuple[Array, Array]:
    """Return the mean scores as ``[level, module]``, and each level's cells. Code −1 is none."""
    cells = np.flatnonzero(codes >= 0)
    shape = codes.max(initial=0) + 1, len(codes)
    members = sparse.csr_array((np.ones(len(cells)), (codes[cells], cells)), shape)
    sizes = np.diff(members.indptr)
    return members @ scores / np.maximum(sizes, 1)[:, None], sizes


def explained_by_levels(scores: Array, codes: Array) -> tuple[Array, Array]:
    """Return the share of each score's variance that labels explain, and the level that adds most.

    The share is the adjusted R², so that many levels have no advantage over few. The level is the
    one that adds most to it among those above the mean.
    """
    scores = scores - scores.mean(axis=0)
    means, sizes = level_means(scores, codes)
    parts, total = sizes[:, None] * means**2, (scores**2).sum(axis=0)
    left = 1 - parts.sum(axis=0) / np.where(total > 0, total, np.inf)
    adjusted = 1 - left * (len(codes) - 1) / (len(codes) - np.count_nonzero(sizes))
    return adjusted, (parts * np.sign(means)).argmax(axis=0)
