"""Statistics on arrays. Nothing here knows of AnnData or of plots."""

from .de.score import score_test
from .de.voom import voom_test
from .rank.bridge import bridge_tt
from .rank.bridge_inverse import bridge_tt_inverse
from .rank.kendall import kendall_tau
from .simulate.nearest import nearest_correlation

__all__ = [
    "bridge_tt",
    "bridge_tt_inverse",
    "kendall_tau",
    "nearest_correlation",
    "score_test",
    "voom_test",
]
