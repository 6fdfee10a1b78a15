"""Plots. Each takes `ax` and `show`, and returns its Axes."""

from ._heatmap import heatmap
from ._power import estimated_effects, power
from ._simulation import estimate_vs_truth, real_vs_simulated

__all__ = ["estimate_vs_truth", "estimated_effects", "heatmap", "power", "real_vs_simulated"]
