"""Modules of co-expressed genes, from a network's edges and estimates.

Edges say which genes belong together, and estimates say how strongly. Clusters of edges give
*cores*. Each gene then joins the core that it is most strongly tied to.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.blas import one_blas_thread
from ..._runtime.types import Array
from ..._runtime.workers import Workers
from .cores import find_cores
from .graph import Graph
from .sets import GeneSet

MIN_SIZE, RESOLUTION = 5, 0.8
"""The defaults of `tl.gene_modules`."""
_GENES_A_ROUND = 1000
"""Clustering takes cubic time, so the genes go through it in rounds, best evidence first. Those
that a core has taken by then need no turn."""
_VOTERS = 30
"""A core's best-connected genes stand for it. More add little to a mean, and are noisier."""
_LEAST_LOADING = 0.2
"""Below this, a module explains under 4% of a gene's variance, however significant that is."""
_LOADING_WITHOUT_EDGE = 0.4
"""With this shrunk loading, a gene needs no edge to join: its many weak correlations add up. Lower
bars let in genes that do not hold in other cells."""
_SAME = 0.85
"""A fragment belongs to a core if what they share correlates this well: over 70% of variance."""
_FRAGMENT = 10
"""Chance clusters of scarce edges are smaller than this. Larger cores stand, however well they
correlate: mitochondrial and ambient RNA rise in the same damaged nuclei, and are two things."""


class _Core(NamedTuple):
    """A core, and how every gene of the network is tied to it."""

    genes: Array
    voters: Array
    votes: Array
    """The weight of each of the voters. They add up to 1."""
    loading: Array
    strength: Array
    has_edge: Array


def _tie_to(graph: Graph, genes: Array) -> _Core:
    """Return the core of these `genes`, each of which votes with its summed z to the others.

    A gene's loading is its correlation with what the core shares: its mean estimate with the core,
    over the root of the mean estimate within it. Its strength is that times e / (e + 2), where e is
    the z of its edges to the core, taken together. So a gene that the data say little about does
    not lead. One with no edge to the core comes after all that have one.
    """
    edges, n_genes = graph.edges[genes], len(graph.genes)
    degree = edges.sum(axis=0)[genes]
    best = np.argsort(-degree, kind="stable")[:_VOTERS]
    voters, votes = genes[best], np.zeros(n_genes)
    votes[voters] = degree[best] / degree[best].sum()

    estimates = graph.estimates(voters, np.arange(n_genes))
    estimates[np.arange(len(voters)), voters] = 0
    mean = votes[voters] @ estimates / (1 - votes)
    within = np.average(mean, weights=votes * (1 - votes))
    loading = np.minimum(mean / np.sqrt(within), 1) if within >= _LEAST_LOADING**2 else 0 * mean

    sums = degree @ edges
    # Two genes' z with a third are correlated as their own scores are: by about z / √n.
    evidence = sums / np.sqrt(degree @ degree + sums[genes] @ degree / np.sqrt(graph.n_cells))
    strength = loading * evidence / (evidence + 2) * (loading >= _LEAST_LOADING)
    has_edge = strength > 0
    if graph.is_shrunk and len(genes) >= _FRAGMENT and has_edge.any():
        follows = ~has_edge & (loading >= _LOADING_WITHOUT_EDGE)
        strength[follows] = strength[has_edge].min() * loading[follows] / 2
    return _Core(genes, voters, votes[voters], loading.astype(np.float32), strength, has_edge)


def _merged(graph: Graph, cores: list[_Core], least: float) -> list[_Core]:
    """Join fragments to the cores that they correlate with by `least` or more, closest first.

    Where edges are scarce, those of one programme fall into several clusters.
    """
    while len(cores := [core for core in cores if core.strength.any()]) > 1:
        loadings = np.array([core.loading for core in cores])
        cross = np.array([loadings[:, core.voters] @ core.votes for core in cores])
        alike = cross / cross.diagonal()[:, None]
        is_small = np.array([len(core.genes) < _FRAGMENT for core in cores])
        alike = np.triu(alike + alike.T, 1) / 2 * (is_small | is_small[:, None])
        first, second = divmod(int(alike.argmax()), len(cores))
        if alike[first, second] < least:
            break
        cores[first] = _tie_to(graph, np.union1d(cores[first].genes, cores.pop(second).genes))
    return cores


def _members(cores: list[_Core], min_size: int) -> list[tuple[Array, Array]]:
    """Return each module's genes and their strengths.

    A module with under `min_size` genes that have an edge to its core gives its genes up.
    """
    while cores:
        strengths = np.array([core.strength for core in cores])
        # An edge comes first. Without one, strengths say nothing across cores, and loadings do.
        claims = np.array([np.where(c.has_edge, 1 + c.strength, c.loading) for c in cores])
        labels = np.where(strengths.any(axis=0), (claims * (strengths > 0)).argmax(axis=0), -1)
        genes = [np.flatnonzero(labels == k) for k in range(len(cores))]
        sizes = [core.has_edge[own].sum() for core, own in zip(cores, genes, strict=True)]
        if min(sizes) >= min_size:
            return [(own, strength[own]) for own, strength in zip(genes, strengths, strict=True)]
        cores = [core for core, size in zip(cores, sizes, strict=True) if size > min(sizes)]
    return []


def _cores(graph: Graph, resolution: float, workers: Workers) -> list[_Core]:
    edges = graph.edges
    by_evidence = np.argsort(-edges.max(axis=1).toarray().ravel(), kind="stable")
    waiting = by_evidence[np.diff(edges.indptr)[by_evidence] >= 2]
    cores: list[_Core] = []
    while len(waiting):
        turn, waiting = np.sort(waiting[:_GENES_A_ROUND]), waiting[_GENES_A_ROUND:]
        for genes in find_cores(edges, turn, resolution, workers):
            cores.append(_tie_to(graph, genes))
            waiting = waiting[cores[-1].strength[waiting] == 0]
    # Whoever asks for a resolution over 1 wants the parts of a programme.
    return _merged(graph, cores, 1 - (1 - _SAME) / max(resolution, 1))


def find_modules(graph: Graph, resolution: float, min_size: int, workers: Workers) -> list[GeneSet]:
    """Return the modules M1, M2, ... by falling size, with their genes' strengths as weights."""
    with one_blas_thread():
        cores = _cores(graph, resolution, workers) if graph.edges.nnz else []
    modules = sorted(_members(cores, min_size), key=lambda module: -len(module[0]))
    return [
        GeneSet(f"M{number}", graph.genes[genes], strength)
        for number, (genes, strength) in enumerate(modules, 1)
    ]
