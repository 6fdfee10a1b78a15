"""The one way into an AnnData (counts, depth, genes) and the one way out (`varp`, `var`, `uns`)."""

import logging

logger = logging.getLogger("sc_coexpr")
