"""Plots. Each takes `ax` and `show`, and returns its Axes."""

from ._coexpression_power import coexpression_power
from ._heatmap import compare_groups, heatmap
from ._module_tables import module_hubs, module_overlap, module_scores
from ._module_tests import differential_modules, module_preservation
from ._network import network
from ._power import estimated_effects, power
from ._samples import sample_coexpression
from ._simulation import estimate_vs_truth, real_vs_simulated

__all__ = [
    "coexpression_power",
    "compare_groups",
    "differential_modules",
    "estimate_vs_truth",
    "estimated_effects",
    "heatmap",
    "module_hubs",
    "module_overlap",
    "module_preservation",
    "module_scores",
    "network",
    "power",
    "real_vs_simulated",
    "sample_coexpression",
]
