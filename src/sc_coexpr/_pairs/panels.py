"""Panels: the layout in which kernels take a value for each cell and gene.

A panel holds `PANEL` genes side by side, so that a cell's values fill whole SIMD vectors.
"""

import numpy as np

from .._kernels import PANEL
from .._runtime.types import Array


def aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """Return an empty array that starts on a cache line: a vector across two loads half as fast."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def n_panels(n_genes: int) -> int:
    """Return how many panels hold `n_genes`."""
    return -(-n_genes // PANEL)


def genes_of(panel: int) -> slice:
    """Return the genes of one panel."""
    return slice(panel * PANEL, (panel + 1) * PANEL)


def by_panel(values: Array) -> Array:
    """Lay out ``[..., gene]`` as ``[panel, ..., gene]``, filled up with zeros."""
    *shape, n_genes = values.shape
    padded = np.zeros((*shape, n_panels(n_genes) * PANEL), values.dtype)
    padded[..., :n_genes] = values
    panels = aligned((n_panels(n_genes), *shape, PANEL), values.dtype.type)
    panels[:] = np.moveaxis(padded.reshape(*shape, len(panels), PANEL), -2, 0)
    return panels


def as_panels(values: Array) -> Array:
    """Lay out ``[row, gene]`` as float32 ``[panel, row, gene]``."""
    return by_panel(values.astype(np.float32))


def from_panels(panels: Array, n_genes: int) -> Array:
    """Join ``[panel, ..., gene]`` into ``[..., gene]``."""
    joined = np.moveaxis(panels, 0, -2).reshape(*panels.shape[1:-1], len(panels) * PANEL)
    return joined[..., :n_genes]
