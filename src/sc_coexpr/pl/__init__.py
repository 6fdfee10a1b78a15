"""Plots. Each takes `ax` and `show`, and returns its Axes."""

from ._heatmap import heatmap

__all__ = ["heatmap"]
