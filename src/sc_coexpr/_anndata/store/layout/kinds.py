"""Every kind of result."""

from .layers import EFFECTS, NULL, THINNED
from .margins import MARGINS
from .modules import MODULES
from .networks import NETWORK

KINDS = (NETWORK, MODULES, MARGINS, THINNED, EFFECTS, NULL)
