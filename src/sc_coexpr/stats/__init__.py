"""Statistics on arrays. Nothing here knows of AnnData or of plots."""

from ._bridge import bridge_tt
from ._bridge_inverse import bridge_tt_inverse
from ._kendall import kendall_tau
from ._nearest import nearest_correlation
from ._voom import voom_test

__all__ = ["bridge_tt", "bridge_tt_inverse", "kendall_tau", "nearest_correlation", "voom_test"]
