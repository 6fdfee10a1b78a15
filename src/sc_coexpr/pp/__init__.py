"""Preprocessing: steps that prepare an AnnData for the tools."""

from ._fit_gamma import fit_gamma_params

__all__ = ["fit_gamma_params"]
