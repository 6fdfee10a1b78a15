"""CS-CORE's passes over the non-zeros of a block of cells."""

import numpy as np

from .._runtime.types import Array
from . import NODES, PANEL
from .compiler.jit import helper, kernel
from .compiler.vector import add_scaled, load, store, zeros
from .counts import read_row
from .scores import cube_root_ratio


@kernel
def add_node_moments(
    indptr: Array,
    indices: Array | None,
    data: Array,
    rows: Array,
    slots: Array,
    depth: Array,
    first_node: Array,
    basis: Array,
    moments: Array,
    n_detected: Array,
    peaks: Array,
) -> None:
    """Share each count / depth, and its square, among its cell's nodes.

    `moments` is ``[interval, gene, power, node]``. `peaks` is as `GeneTally.peaks` is.
    """
    genes, counts = np.empty(len(slots) + 1, np.uint32), np.empty(len(slots) + 1)
    for i in range(len(rows)):
        interval = moments[first_node[i] // NODES]
        weights = load(basis, i * NODES, NODES)
        scale, size_scale = 1 / depth[i], 1 / max(depth[i], 1.0)
        for t in range(read_row(indptr, indices, data, rows[i], slots, genes, counts)):
            at, share = genes[t] * (2 * NODES), counts[t] * scale
            store(interval, at, add_scaled(load(interval, at, NODES), share, weights))
            store(
                interval,
                at + NODES,
                add_scaled(load(interval, at + NODES, NODES), share * share, weights),
            )
            n_detected[genes[t]] += 1
            size, gene = counts[t] * size_scale, genes[t]
            if size > peaks[0, 2, gene]:
                place = 2
                while place and size > peaks[0, place - 1, gene]:
                    peaks[0, place, gene] = peaks[0, place - 1, gene]
                    peaks[1, place, gene] = peaks[1, place - 1, gene]
                    place -= 1
                peaks[0, place, gene], peaks[1, place, gene] = size, depth[i]


@helper
def _residual(count: float, depth: float, mean: float, damping: float) -> float:
    return (count - depth * mean) / (1 + damping * depth)


@helper
def concave(residual: float, dispersion: float) -> np.float32:
    """Return 3 ((1 + dispersion · residual)^⅓ − 1) / dispersion."""
    level = np.float32(max(1 + dispersion * residual, 1e-15))
    return np.float32(residual) * cube_root_ratio(level)


@kernel
def fill_zeros(depth: Array, mean: Array, damping: Array, dispersion: Array, panel: Array) -> None:
    """Write the `Residuals` of a zero count to `panel`."""
    for i in range(len(depth)):
        for k in range(PANEL):
            panel[i, k] = concave(_residual(0.0, depth[i], mean[k], damping[k]), dispersion[k])


@kernel
def interpolate_zeros(first_node: Array, shares: Array, at_nodes: Array, panel: Array) -> None:
    """Write the same from their values `at_nodes`, which is ten times as fast."""
    for i in range(len(panel)):
        total = zeros(np.float32, PANEL)
        for q in range(NODES):
            total = add_scaled(
                total, shares[i, q], load(at_nodes, (first_node[i] + q) * PANEL, PANEL)
            )
        store(panel, i * PANEL, total)


@kernel
def fill_counts(
    starts: Array,
    cells: Array,
    counts: Array,
    depth: Array,
    mean: Array,
    damping: Array,
    dispersion: Array,
    panel: Array,
    correction: Array,
) -> None:
    """Write the `Residuals` of the non-zeros over those of zeros in `panel`.

    `correction` gets, for each non-zero, the new value less the old one.
    """
    linear = not dispersion.any()
    # Short loops over one gene's entries, so that the costly ones vectorise.
    residuals = np.empty(len(depth))
    for k in range(len(starts) - 1):
        rows = cells[starts[k] : starts[k + 1]]
        values = counts[starts[k] :]
        out = correction[starts[k] :]
        gene_mean, gene_damping, gene_dispersion = mean[k], damping[k], dispersion[k]
        for t in range(len(rows)):
            residuals[t] = depth[rows[t]]
        for t in range(len(rows)):
            residual = _residual(values[t], residuals[t], gene_mean, gene_damping)
            out[t] = np.float32(residual) if linear else concave(residual, gene_dispersion)
        for t in range(len(rows)):
            panel[rows[t], k], out[t] = out[t], out[t] - panel[rows[t], k]


@helper
def _influences(
    residual: np.float32, depth: np.float32, model: Array, k: int
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    damping, unit, scale = model[0, k], model[1, k], model[2, k]
    u, g_by_depth = residual * scale, unit / (np.float32(1) + damping * depth)
    q = u * u - g_by_depth * g_by_depth * depth * (depth + model[3, k]) - u * model[4, k]
    return u, u * q, u * u, q


@kernel
def fill_influences(
    starts: Array,
    cells: Array,
    correction: Array,
    residuals: Array,
    depth: Array,
    model: Array,
    panels: Array,
    panel: int,
    corrections: Array,
    squares: Array,
) -> None:
    """Write the four terms that `InfluenceSums` multiplies, for one panel, and add up Σ q².

    The rows of `model` are the damping, the scales of g and u, μ / σ², and the factor of u in q.
    """
    u, uq, square, q = panels[0, panel], panels[1, panel], panels[2, panel], panels[3, panel]
    for i in range(len(depth)):
        cell_depth = depth[i]
        for k in range(PANEL):
            terms = _influences(residuals[i, k], cell_depth, model, k)
            u[i, k], uq[i, k], square[i, k], q[i, k] = terms
        for k in range(PANEL):
            squares[k] += np.float64(q[i, k]) ** 2
    for k in range(len(starts) - 1):
        for t in range(starts[k], starts[k + 1]):
            entry = np.uint64(t)
            residual, cell_depth = residuals[cells[entry], k], depth[cells[entry]]
            seen = _influences(residual, cell_depth, model, k)
            zero = _influences(residual - correction[entry], cell_depth, model, k)
            corrections[0, entry], corrections[1, entry] = seen[0] - zero[0], seen[1] - zero[1]
            corrections[2, entry], corrections[3, entry] = seen[2] - zero[2], seen[3] - zero[3]
