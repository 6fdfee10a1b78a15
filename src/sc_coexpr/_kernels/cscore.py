"""CS-CORE's passes over the non-zeros of a block of cells."""

import numpy as np

from .._runtime.types import Array
from . import BUNDLE, NODES, PANEL
from .compiler.jit import helper, kernel
from .compiler.vector import add, add_scaled, load, store, zeros
from .counts import read_row
from .scores import cube_root_ratio

_BUNDLES_AT_ONCE = 16


@kernel
def lagrange_basis(places: Array, nodes: Array, scales: Array, basis: Array) -> None:
    """Set ``basis[i, q]`` to ``scales[q]`` · Π (``places[i]`` − node), over all `nodes` but q."""
    for i in range(len(places)):
        before = after = 1.0
        for q in range(NODES):
            basis[i, q] = scales[q] * before
            before *= places[i] - nodes[q]
        for q in range(NODES - 1, -1, -1):
            basis[i, q] *= after
            after *= places[i] - nodes[q]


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
        n_read = read_row(indptr, indices, data, rows, i, slots, genes, counts)
        for t in range(n_read):
            at, share = genes[t] * (2 * NODES), counts[t] * scale
            store(interval, at, add_scaled(load(interval, at, NODES), share, weights))
            store(
                interval,
                at + NODES,
                add_scaled(load(interval, at + NODES, NODES), share * share, weights),
            )
        for t in range(n_read):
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
def _level(residual: float, dispersion: float) -> np.float32:
    """Return 1 + φ u. The score is u times the `cube_root_ratio` of that."""
    return np.float32(max(1 + dispersion * residual, 1e-15))


@kernel
def fill_zeros(depth: Array, mean: Array, damping: Array, dispersion: Array, panel: Array) -> None:
    """Write the `Residuals` of a zero count to `panel`."""
    for i in range(len(depth)):
        for k in range(PANEL):
            residual = _residual(0.0, depth[i], mean[k], damping[k])
            panel[i, k] = np.float32(residual) * cube_root_ratio(_level(residual, dispersion[k]))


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
    lanes: Array,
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
    linear, room = not dispersion.any(), _BUNDLES_AT_ONCE * BUNDLE
    # Each entry's figures are laid out side by side, so that the costly loops vectorise.
    depths, means, dampings = np.empty(room), np.empty(room), np.empty(room)
    dispersions, levels = np.empty(room), np.empty(room, np.float32)
    places = np.empty(room, np.uint32)
    flat, nothing = panel.ravel(), zeros(np.float64, BUNDLE)
    for first in range(0, len(lanes), _BUNDLES_AT_ONCE):
        stop = min(first + _BUNDLES_AT_ONCE, len(lanes))
        start, size = starts[first], starts[stop] - starts[first]
        rows, values, out = cells[start:], counts[start:], correction[start:]
        for bundle in range(first, stop):
            at, k = starts[bundle] - start, lanes[bundle]
            store(means, at, add(nothing, mean[k]))
            store(dampings, at, add(nothing, damping[k]))
            store(dispersions, at, add(nothing, dispersion[k]))
            store(places, at, add(zeros(np.uint32, BUNDLE), k))
        for t in range(size):
            depths[t] = depth[rows[t]]
        for t in range(size):
            residual = _residual(values[t], depths[t], means[t], dampings[t])
            out[t], levels[t] = residual, _level(residual, dispersions[t])
        for t in range(0 if linear else size):
            out[t] *= cube_root_ratio(levels[t])
        for t in range(size):
            places[t] += rows[t] * PANEL
        for t in range(size):
            flat[places[t]], out[t] = out[t], out[t] - flat[places[t]]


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
    lanes: Array,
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
    for bundle, k in enumerate(lanes):
        for t in range(starts[bundle], starts[bundle + 1]):
            entry = np.uint64(t)
            residual, cell_depth = residuals[cells[entry], k], depth[cells[entry]]
            seen = _influences(residual, cell_depth, model, k)
            zero = _influences(residual - correction[entry], cell_depth, model, k)
            corrections[0, entry], corrections[1, entry] = seen[0] - zero[0], seen[1] - zero[1]
            corrections[2, entry], corrections[3, entry] = seen[2] - zero[2], seen[3] - zero[3]
