"""Tools: they read counts from an AnnData and store their results in it."""

from ._coexpression import coexpression
from ._coexpression_power import coexpression_power
from ._cohort import simulate_cohort
from ._compare import compare_estimators
from ._differential import differential_coexpression
from ._differential_modules import differential_modules
from ._inject import inject_de_signal
from ._modules import consensus_modules, gene_modules
from ._null import null_dataset
from ._power import calibrate_effect_sd, de_power
from ._preservation import module_preservation
from ._sample_coexpression import sample_coexpression
from ._scores import score_modules
from ._simulate import simulate_copula

__all__ = [
    "calibrate_effect_sd",
    "coexpression",
    "coexpression_power",
    "compare_estimators",
    "consensus_modules",
    "de_power",
    "differential_coexpression",
    "differential_modules",
    "gene_modules",
    "inject_de_signal",
    "module_preservation",
    "null_dataset",
    "sample_coexpression",
    "score_modules",
    "simulate_cohort",
    "simulate_copula",
]
