"""Tools: they read counts from an AnnData and store their results in it."""

from ._coexpression import coexpression
from ._compare import compare_estimators
from ._differential import differential_coexpression
from ._inject import inject_de_signal
from ._modules import gene_modules
from ._null import null_dataset
from ._power import calibrate_effect_sd, de_power
from ._simulate import simulate_copula

__all__ = [
    "calibrate_effect_sd",
    "coexpression",
    "compare_estimators",
    "de_power",
    "differential_coexpression",
    "gene_modules",
    "inject_de_signal",
    "null_dataset",
    "simulate_copula",
]
