"""The genes that modules share with those of other groups, or with gene sets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.read.gene_sets import Modules, read_gene_sets
from .._anndata.read.groups import Label, group_column
from .._anndata.store.stored_modules import StoredModules
from .._runtime.types import Array
from ..stats.modules.overlap import overlap_pvalues, overlaps
from ..stats.modules.sets import GeneSet

_Comparison = tuple[Sequence[GeneSet], Sequence[GeneSet], Array]
"""Some modules, the sets to compare them with, and flags for the genes that could be in both."""


def _between(modules: StoredModules, others: StoredModules) -> Iterator[_Comparison]:
    """Pair the groups of two results; or if they are one result, each two of its groups once."""
    pairs: Iterable[tuple[Label, Label]] = product(modules.labels, others.labels)
    if modules.key == others.key:
        if len(others.labels) < 2:
            raise ValueError(
                f"The modules {modules.key!r} are those of one network, so they share no gene. "
                "Pass sets, or run scx.tl.gene_modules on all groups of a network by group."
            )
        own = [(one, other) for one, other in pairs if one != other]
        pairs = combinations(modules.labels, 2) if modules.groups else own
    for one, other in pairs:
        yield modules.of(one), others.of(other), modules.tested(one) & others.tested(other)


def module_overlap(
    adata: AnnData,
    sets: Modules | None = None,
    *,
    key: str = "module",
    group: Any = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """Test which modules share more genes than chance: between groups, or with gene sets.

    Only the genes that were tested count, since no others could be in a module; between two groups,
    those that both tested.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.tl.gene_modules` has run on.
    sets
        Gene sets: the path of a ``.gmt`` file, a dict of gene lists, a table like :func:`modules`,
        or the key of other stored modules. By default, each group's modules are compared with those
        of each other group, every pair once.
    key, gene_symbols
        As in :func:`modules`.
    group
        Compare only this group's modules.

    Returns
    -------
    One row a pair, most significant first: `module` and `other`, after `group` and `other_group` if
    they are by group; their sizes `n_genes` and `n_other`; `n_shared`; `n_tested`, the size of the
    universe; `jaccard`; `enrichment`, the shared genes over those expected; the one-sided
    hypergeometric `pvalue`; `padj`, by Benjamini-Hochberg over the whole table; and the shared
    `genes`, the module's strongest first.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.tl.coexpression(scx.datasets.pbmc(), copy=True)
    >>> scx.tl.gene_modules(adata)
    >>> table = scx.get.module_overlap(adata, {"B cell": ["CD79A", "CD79B", "MS4A1"]})
    >>> table.loc[0, "module"] == adata.var.loc["CD79A", "module"]
    True
    """
    from scipy.stats import false_discovery_control

    adata = readable(adata, gene_symbols)
    modules = StoredModules(adata, key, group)
    comparisons: Iterable[_Comparison]
    if sets is None or (isinstance(sets, str) and sets in adata.uns):
        others = StoredModules(adata, key if sets is None else sets)
        comparisons, other_groups = _between(modules, others), others.groups
    else:
        found, other_groups, _ = read_gene_sets(adata, sets)
        comparisons = ((modules.of(each), found, modules.tested(each)) for each in modules.labels)

    names = np.asarray(adata.var_names, object)
    firsts, seconds, counts, genes = [], [], [np.empty((4, 0), int)], []
    for first, second, universe in comparisons:
        pairs = overlaps(first, second, universe)
        firsts += [first[k] for k in pairs.first]
        seconds += [second[k] for k in pairs.second]
        n_tested = np.full(len(pairs.first), universe.sum())
        counts.append(np.stack([pairs.n_first, pairs.n_second, pairs.n_shared, n_tested]))
        genes += [", ".join(names[each]) for each in pairs.shared]
    n_genes, n_other, n_shared, n_tested = np.hstack(counts)
    pvalues = overlap_pvalues(n_shared, n_genes, n_other, n_tested)
    columns = {
        **_titles(firsts, modules.groups, "group", "module"),
        **_titles(seconds, other_groups, "other_group", "other"),
        "n_genes": n_genes,
        "n_other": n_other,
        "n_shared": n_shared,
        "n_tested": n_tested,
        "jaccard": n_shared / (n_genes + n_other - n_shared),
        "enrichment": n_shared * n_tested / (n_genes * n_other),
        "pvalue": pvalues,
        "padj": false_discovery_control(pvalues),
        "genes": pd.Index(genes, dtype=str),
    }
    return pd.DataFrame(columns).sort_values("pvalue", kind="stable", ignore_index=True)


def _titles(
    sets: Sequence[GeneSet], groups: Mapping[Label, Any], group: str, name: str
) -> dict[str, pd.Index]:
    """Return the columns that name each of `sets`."""
    columns = {group: group_column(groups, [each.group for each in sets])} if groups else {}
    return columns | {name: pd.Index([each.name for each in sets], dtype=str)}
