"""Plots. Each takes `ax` and `show`, and returns its Axes."""

from ._heatmap import heatmap
from ._simulation import estimate_vs_truth, real_vs_simulated

__all__ = ["estimate_vs_truth", "heatmap", "real_vs_simulated"]
