"""The authors' CS-CORE with covariates, on one panel of dense counts."""

import numpy as np

from .._runtime.types import Array
from . import PANEL
from .compiler.jit import helper, kernel


@kernel
def scatter(lanes: Array, starts: Array, cells: Array, counts: Array, panel: Array) -> None:
    """Write the non-zeros of a panel's genes into it, and zeros elsewhere."""
    for i in range(len(panel)):
        for k in range(PANEL):
            panel[i, k] = 0
    for bundle, k in enumerate(lanes):
        for t in range(starts[bundle], starts[bundle + 1]):
            panel[cells[np.uint64(t)], k] = counts[np.uint64(t)]


@helper
def _expect(i: int, depth: Array, levels: Array, terms: Array, fit: Array, out: Array) -> None:
    """Set `out` to cell i's M. `fit` holds the slopes, and then each level's intercept."""
    row, cell_depth = terms.shape[1] + levels[i], depth[i]
    for k in range(PANEL):
        out[k] = cell_depth * fit[row, k]
    for a in range(terms.shape[1]):
        term = cell_depth * terms[i, a]
        for k in range(PANEL):
            out[k] += term * fit[a, k]


@kernel
def regression_sums(
    counts: Array,
    depth: Array,
    levels: Array,
    terms: Array,
    fit: Array,
    extra: Array,
    of_variance: bool,
    weighted: bool,
    sums: Array,
) -> None:
    """Add up ``sums[level]`` as `LevelRegression` takes them, for the mean or the variance.

    The mean is weighted by 1 / (M + s² `extra`), the variance by 1 / (M + M² `extra`)².
    """
    n_terms = terms.shape[1]
    expected, weight, response = np.empty(PANEL), np.empty(PANEL), np.empty(PANEL)
    for i in range(len(counts)):
        _expect(i, depth, levels, terms, fit, expected)
        s, level = depth[i], levels[i]
        if of_variance:
            for k in range(PANEL):
                m = expected[k]
                w = m + m * m * extra[k]
                # The bound treats a fitted mean that is 0 but for rounding as 0.
                root = s * s / (w if weighted & (abs(w) > 1e-9) else 1.0)
                weight[k] = root * root
                response[k] = weight[k] * ((counts[i, k] - m) ** 2 - m) * (1 / (s * s))
        else:
            for k in range(PANEL):
                w = expected[k] + s * s * extra[k]
                weight[k] = s * s / (w if weighted & (w > 0) else 1.0)
                response[k] = weight[k] * counts[i, k] * (1 / s)
        for a in range(n_terms + 1):
            term = terms[i, a - 1] if a else 1.0
            for k in range(PANEL):
                sums[level, n_terms + 1, a, k] += term * response[k]
            for b in range(a + 1):
                both = term * terms[i, b - 1] if b else term
                for k in range(PANEL):
                    sums[level, a, b, k] += both * weight[k]


@kernel
def fill_weighted(
    counts: Array,
    depth: Array,
    levels: Array,
    terms: Array,
    fit: Array,
    extra: Array,
    scale: Array,
    residuals: Array,
    weights: Array,
) -> None:
    """Write s e / w and s² / w, times `scale`, for w = M + s² `extra`.

    A w that is not positive becomes 1, unless `extra` is negative, as in the original test.
    """
    expected = np.empty(PANEL)
    for i in range(len(counts)):
        _expect(i, depth, levels, terms, fit, expected)
        s = depth[i]
        for k in range(PANEL):
            w = expected[k] + s * s * extra[k]
            factor = s * scale[k] / (w if (w > 0) | ((w < 0) & (extra[k] < 0)) else 1.0)
            residuals[i, k], weights[i, k] = factor * (counts[i, k] - expected[k]), factor * s
