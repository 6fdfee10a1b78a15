"""How close estimates and tests come to a known truth."""

import numpy as np

from ..._runtime.types import Array


def score_pairs(estimate: Array, truth: Array, is_edge: Array) -> dict[str, float]:
    """Score one value a pair. A figure that the truth leaves undefined is NaN."""
    error, n_edges = np.abs(estimate - truth), int(is_edge.sum())
    size = np.sum(truth**2)
    scores = {
        "mae": error.mean(),
        "rmse": np.sqrt(np.mean(error**2)),
        "slope": np.sum(estimate * truth) / size if size else np.nan,
        "mae_edges": error[is_edge].mean() if n_edges else np.nan,
        "auroc": np.nan,
        "average_precision": np.nan,
    }
    if 0 < n_edges < len(truth):
        # For each edge, how many edges and other pairs have an estimate at least as large.
        # scikit-learn would order all pairs once for each figure, which takes longer than CS-CORE.
        edges, others = np.sort(np.abs(estimate[is_edge])), np.sort(np.abs(estimate[~is_edge]))
        below, up_to = np.searchsorted(others, edges), np.searchsorted(others, edges, "right")
        true = n_edges - np.searchsorted(edges, edges)
        scores["auroc"] = np.mean(below + up_to) / (2 * len(others))
        scores["average_precision"] = np.mean(true / (true + len(others) - below))
    return {name: float(value) for name, value in scores.items()}


def breaks_level(fdp: Array, level: float) -> bool:
    """Tell whether replicates' false discovery proportions exceed `level` by two standard errors.

    A test that holds its level has a variance of at most level · (1 − level).
    """
    variance = min(fdp.var(ddof=1) if len(fdp) > 1 else np.inf, level * (1 - level))
    return bool(fdp.mean() > level + 2 * np.sqrt(variance / len(fdp)))


def score_discoveries(pvalues: Array, is_effect: Array, level: float) -> dict[str, float]:
    """Score a test's p-values; `sc_coexpr.tl.de_power` defines the figures."""
    from scipy.stats import false_discovery_control

    found = (false_discovery_control(np.minimum(pvalues, 1)) <= level) & (pvalues < 1)
    n_true, n_false = int(found[is_effect].sum()), int(found[~is_effect].sum())
    effects, nulls = pvalues[is_effect], np.sort(pvalues[~is_effect])
    first_barred = np.append(nulls, 1)[int(level * len(nulls) + 1e-9)]
    return {
        "tpr": n_true / len(effects) if len(effects) else np.nan,
        "fdp": n_false / max(n_true + n_false, 1),
        "n_discoveries": n_true + n_false,
        "tpr_at_fpr": float(np.mean(effects < first_barred))
        if len(effects) and len(nulls)
        else np.nan,
        "fpr": float(np.mean(nulls <= level)) if len(nulls) else np.nan,
    }
