"""Which cells and genes a network is of, and what is known about the cells beside their counts."""

from typing import NamedTuple

import numpy as np

from ..._runtime.types import Array
from .covariates import Covariates


class Design(NamedTuple):
    """The cells and genes of one network.

    Cells are in order of depth, within batches if there are covariates.
    """

    cells: Array
    """Rows of the count matrix."""
    genes: Array
    """Columns of the count matrix, ascending."""
    depth: Array
    """Scaled to a mean of 1."""
    targets: Array
    """A flag for each of `genes`. If any is set, only pairs with such a gene are wanted."""
    covariates: Covariates | None = None

    @property
    def batches(self) -> Array:
        """Each cell's combination of categorical covariates."""
        return self.covariates.batches if self.covariates else np.zeros(len(self.cells), np.intp)
