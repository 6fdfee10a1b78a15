"""Preprocessing: steps that prepare an AnnData for the tools."""

from ._fit_gamma import fit_gamma_params
from ._thin import thin_counts

__all__ = ["fit_gamma_params", "thin_counts"]
