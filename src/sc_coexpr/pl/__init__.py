"""Plots. Each takes `ax` and `show`, and returns its Axes."""

from ._heatmap import compare_groups, heatmap
from ._network import network
from ._power import estimated_effects, power
from ._simulation import estimate_vs_truth, real_vs_simulated

__all__ = [
    "compare_groups",
    "estimate_vs_truth",
    "estimated_effects",
    "heatmap",
    "network",
    "power",
    "real_vs_simulated",
]
