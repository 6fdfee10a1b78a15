"""Modules of co-expressed genes, from the evidence for each pair."""

import numpy as np
from scipy.special import ndtri

from ..._runtime.blas import one_blas_thread, product
from ..._runtime.types import Array
from ..._runtime.workers import Workers

_LEAST_DENSITY = 0.25
_LEAST_LOADING = 0.2


def _cut_tree(weights: Array, resolution: float, min_size: int, workers: Workers) -> list[Array]:
    """Cluster genes by the cosine of their weights; cut the tree where modularity is highest.

    Joining two clusters must also pay as if a share of their pairs were edges of the least weight,
    so that stray edges do not string modules together.
    """
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    n_genes, degree = len(weights), weights.sum(axis=1, dtype=np.float64)
    profiles = weights + np.diag(weights.max(axis=1))
    profiles /= np.linalg.norm(profiles, axis=1)[:, None]
    distance = np.maximum(1 - squareform(product(profiles, profiles.T, workers), checks=False), 0)
    merges = workers.wait_for(lambda: linkage(distance, "average"))[:, :2].astype(np.intp)

    floor = _LEAST_DENSITY * weights[weights > 0].min()

    # For each node: its genes, its worth as one cluster, and the best way to cut it.
    members = [np.array([gene]) for gene in range(n_genes)]
    whole, best, cuts = [0.0] * n_genes, [0.0] * n_genes, [[gene] for gene in range(n_genes)]
    for node, (a, b) in enumerate(merges, n_genes):
        expected = degree[members[a]].sum() * degree[members[b]].sum() / degree.sum()
        toll = floor * len(members[a]) * len(members[b])
        between = weights[np.ix_(members[a], members[b])].sum(dtype=np.float64)
        members.append(np.concatenate([members[a], members[b]]))
        whole.append(whole[a] + whole[b] + between - max(resolution * expected, toll))
        best.append(max(whole[node], best[a] + best[b]))
        cuts.append([node] if whole[node] > best[a] + best[b] else cuts[a] + cuts[b])
    return [members[node] for node in cuts[-1] if len(members[node]) >= min_size]


def _association(matrix: Array, votes: Array, workers: Workers) -> tuple[Array, Array]:
    """Return each gene's sum over each module's other genes, and each module's over its pairs."""
    sums = product(matrix, votes, workers) - matrix.diagonal()[:, None] * votes
    return sums, (sums * votes).sum(axis=0)


def find_modules(
    estimate: Array,
    z: Array,
    is_edge: Array,
    n_cells: int,
    resolution: float,
    min_size: int,
    workers: Workers,
) -> tuple[Array, Array]:
    """Return each gene's module, by falling size and −1 for none, and its strength of membership.

    Cores come from `_cut_tree`, on the z of the positive edges. Then each gene joins the core with
    which its summed z is highest, if that sum is significant over all genes and cores and its
    loading is at least 0.2. That is the gene's mean estimate with the core, over the root of the
    mean estimate within the core: its correlation with what the core shares. The strength is the
    loading less 1.96 standard errors, so that noisy genes do not lead a module.
    """
    labels, strength = np.full(len(z), -1), np.full(len(z), np.nan)
    is_edge = is_edge & (z > 0)
    linked = np.flatnonzero(np.count_nonzero(is_edge, axis=1) >= 2)
    within = np.ix_(linked, linked)
    if np.count_nonzero(alive := is_edge[within].any(axis=1)) < min_size:
        return labels, strength
    linked = linked[alive]
    within = np.ix_(linked, linked)
    with one_blas_thread():
        cores = _cut_tree(z[within] * is_edge[within], resolution, min_size, workers)
        if not cores:
            return labels, strength
        # A core gene's vote is its evidence for the rest of the core.
        votes = np.zeros((len(z), len(cores)), np.float32)
        for module, core in enumerate(cores):
            genes = linked[core]
            votes[genes, module] = np.maximum(z[np.ix_(genes, genes)].mean(axis=1), 1e-3)
        z_sums, z_within = _association(z, votes, workers)
        r_sums, r_within = _association(estimate, votes, workers)
    total, squares = votes.sum(axis=0), (votes**2).sum(axis=0)
    # Two genes' z with a third are correlated as their own scores are: by about z / √n.
    evidence = z_sums / np.sqrt(squares + np.maximum(z_within, 0) / np.sqrt(n_cells))
    loading = r_sums / (total - votes) / np.sqrt(np.maximum(r_within / (total**2 - squares), 1e-6))
    best, genes = evidence.argmax(axis=1), np.arange(len(z))
    joins = evidence[genes, best] > -ndtri(0.05 / evidence.size)
    joins &= loading[genes, best] >= _LEAST_LOADING
    sizes = np.bincount(best[joins], minlength=len(cores))
    joins &= sizes[best] >= min_size
    labels[joins] = np.argsort(np.argsort(-sizes, kind="stable"))[best[joins]]
    own = genes[joins], best[joins]
    strength[joins] = np.minimum(loading[own], 1) * (1 - 1.96 / evidence[own])
    return labels, strength
