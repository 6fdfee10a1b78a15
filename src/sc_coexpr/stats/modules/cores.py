"""The cores of modules: clusters of genes that share their edges."""

import numpy as np
from scipy import sparse

from ..._runtime.blas import product
from ..._runtime.types import Array
from ..._runtime.workers import Workers

_LEAST_DENSITY = 0.25
"""Two clusters join only if their edges weigh as much as this share of their pairs would, were
those the weakest of edges. So stray edges do not string modules together."""
_LEAST_CORE = 3
"""Three genes are the fewest that tell what they all share from what two of them do."""


def _tree(weights: Array, workers: Workers) -> Array:
    """Return the merges of average linkage, on the cosine between the genes' edges."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    profiles = weights + np.diag(np.maximum(weights.max(axis=1), 1))
    profiles /= np.linalg.norm(profiles, axis=1)[:, None]
    distance = np.maximum(1 - squareform(product(profiles, profiles.T, workers), checks=False), 0)
    return linkage(distance, "average")[:, :2].astype(np.intp)


def _without_loose_ends(weights: Array, genes: Array) -> Array:
    """Drop genes until each has two edges to the rest. Chains and stars of edges vanish."""
    while not (tied := np.count_nonzero(weights[genes][:, genes], axis=1) >= 2).all():
        genes = genes[tied]
    return genes


def find_cores(
    edges: sparse.csr_array, genes: Array, resolution: float, workers: Workers
) -> list[Array]:
    """Cluster `genes`, and cut their tree where modularity in the whole network is highest."""
    if len(genes) < _LEAST_CORE:
        return []
    weights, degree = edges[genes][:, genes].toarray(), edges.sum(axis=1, dtype=np.float64)
    merges = _tree(weights, workers)
    floor, chance = _LEAST_DENSITY * float(edges.data.min()), resolution / degree.sum()

    # For each node: its genes and their degree, its worth as one cluster, and its best cut.
    members, degrees = list(np.arange(len(genes))[:, None]), degree[genes].tolist()
    whole, best, cuts = [0.0] * len(genes), [0.0] * len(genes), [[k] for k in range(len(genes))]
    to_genes = list(weights.astype(np.float64))
    for node, (a, b) in enumerate(merges.tolist(), len(genes)):
        toll = max(chance * degrees[a] * degrees[b], floor * len(members[a]) * len(members[b]))
        whole.append(whole[a] + whole[b] + to_genes[a][members[b]].sum() - toll)
        best.append(max(whole[node], best[a] + best[b]))
        cuts.append([node] if whole[node] > best[a] + best[b] else cuts[a] + cuts[b])
        members.append(np.concatenate([members[a], members[b]]))
        degrees.append(degrees[a] + degrees[b])
        to_genes.append(np.add(to_genes[a], to_genes[b], out=to_genes[a]))
    clusters = (members[node] for node in cuts[-1] if len(members[node]) >= _LEAST_CORE)
    cores = (_without_loose_ends(weights, each) for each in clusters)
    return [genes[core] for core in cores if len(core) >= _LEAST_CORE]
