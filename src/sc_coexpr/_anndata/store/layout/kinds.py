"""Every kind of result."""

from .layers import EFFECTS, NULL, THINNED
from .margins import MARGINS
from .modules import MODULES, SCORES
from .networks import NETWORK

KINDS = (NETWORK, MODULES, SCORES, MARGINS, THINNED, EFFECTS, NULL)
