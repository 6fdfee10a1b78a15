"""What a condition changes in a network, with the donor as the unit of replication."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata import logger
from .._anndata.lazy import updatable, writable
from .._anndata.names import require_unique
from .._anndata.read.counts import read_counts
from .._anndata.read.depth import read_depth
from .._anndata.read.groups import Columns, Label, column_names, title_of, warn_of_skipped
from .._anndata.read.sample_cells import ScreenedSamples, Source
from .._anndata.read.samples import PlannedTest, Study
from .._anndata.read.selection import MaskVar, allowed_genes, recorded_mask, top_genes
from .._anndata.store.network import (
    PackedNetwork,
    claim_networks,
    require_room_for_networks,
    write_networks,
)
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.cscore.estimator import CSCORE
from ..stats.donors.network import SIDES, differential_network
from ..stats.donors.pairs import pair_changes
from ..stats.network.estimator import estimate_networks
from ..stats.network.finish import Network, Options
from ..stats.network.size import differential_bytes


def differential_coexpression(
    adata: AnnData,
    groupby: str,
    *,
    reference: Any = None,
    sample_key: str,
    group: Any = None,
    covariates: Columns = None,
    within: Columns = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    n_top_genes: int | None = 5000,
    depth: str | ArrayLike | None = None,
    correct_depth: bool = True,
    key_added: str = "diff_coexpr",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the pairs of genes whose correlation differs between conditions, or follows a trait.

    Run it on one cell type, or with `within`. The unit of replication is the donor: one that occurs
    in both conditions is paired with itself, so paired, unpaired and partly paired designs all
    work. Each condition needs 3 donors of at least 10 cells, and a trait 5; smaller samples are
    skipped, with a warning. With few donors, :func:`differential_modules` has far more power.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X`, in `layer` or in `.raw`.
    groupby
        The column of `obs` that holds the condition, or a numeric trait such as age or dose.
    reference
        The condition that each other one is compared with. Leave it out for a trait.
    sample_key
        The column of `obs` that holds the donor, or other biological replicate.
    group
        Compare only this condition with the reference.
    covariates
        Columns of `obs` with one value for each sample, such as sex, age or batch, for which the
        test is adjusted.
    within
        Columns of `obs`, such as the cell type. Each of their groups gets its own genes and tests.
    layer, use_raw, mask_var, gene_symbols, n_top_genes, depth, correct_depth
        As in :func:`coexpression`. Genes are chosen over all conditions.
    key_added, n_jobs, copy
        As in :func:`coexpression`.

    Returns
    -------
    None, or the copy. The result is stored as :func:`coexpression` stores its own, so the getters
    read it with ``key="diff_coexpr"``. With `within` or several comparisons it is by group: the
    label is the value of `within`, then the condition if there are several.

    :func:`sc_coexpr.get.edges` shows `corr_reference` and `corr_group`, which are what
    ``coexpression(covariates=sample_key)`` gives on each condition's cells, and their difference as
    the estimate. For a trait, they are of the samples up to its median and above it. These describe
    the cells as they are; `z` and the p-values test the whole design, covariates included. A gene
    that is nearly off on one side is flagged in ``var["diff_coexpr_undefined"]``, and not tested.
    ``uns["diff_coexpr"]["params"]["design"]`` says whether the design was paired.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata.obs["donor"], adata.obs["arm"] = np.arange(700) % 5, np.arange(700) % 2
    >>> scx.tl.differential_coexpression(adata, "arm", reference=0, sample_key="donor")
    >>> len(scx.get.edges(adata, key="diff_coexpr"))
    0
    """
    adata = updatable(adata, gene_symbols, copy=copy)
    study = Study(
        adata,
        groupby,
        reference=reference,
        group=group,
        sample_key=sample_key,
        covariates=covariates,
        within=within,
    )
    several = len(study.levels) > 1
    labels = [(*own, *[level] * several) for own in study.groups for level in study.levels]
    figures = ["weight", *(f"mean_{side}" for side in SIDES)]
    claim = claim_networks(adata, key_added, labels, [f"corr_{side}" for side in SIDES], figures)
    with Workers(n_jobs) as workers:
        counts = read_counts(adata, layer, workers, use_raw=use_raw)
        depths = read_depth(adata, depth, counts, workers)
        source = Source(adata, counts, depths, correct_depth, workers)
        allowed = allowed_genes(adata, mask_var, counts)
        tests, small, skipped = source.samples_of(study)
        screened = ScreenedSamples.of_tests(source, tests)
        genes = {
            label: top_genes(level, allowed, n_top_genes)
            for label, (level, _) in screened.levels.items()
        }
        require_unique(adata.var_names[np.unique(np.concatenate(list(genes.values())))])
        designs = [source.design(test.samples.cells, genes[test.group]) for test in tests]
        n_bytes = differential_bytes(
            designs, adata.n_vars, max(len(t.samples.cells) for t in tests)
        )
        require_room_for_networks(n_bytes, designs, can_keep_edges=False)
        warn_of_skipped("samples with too few cells", small)
        warn_of_skipped("groups", skipped)
        loaded = screened.load([(t.group, t.samples.cells, genes[t.group]) for t in tests])
        networks, sides = {}, _networks_of_sides(source, tests, genes)
        for test, design, own, (both, means) in zip(tests, designs, loaded, sides, strict=True):
            label = (*test.group, *[test.level] * several)
            logger.info("Design of %r: %s.", title_of((*test.group, test.level)), test.pairing)
            is_tested = np.isin(own.genes, design.genes)
            z, is_off = pair_changes(own.cells, test.comparison, own.reference, is_tested)
            network = differential_network(z, is_off, both, workers)
            record = {**own.record, "n_cells": len(design.cells), "design": test.pairing}
            networks[label] = PackedNetwork.of(
                network, design, adata.n_vars, record, workers, **means
            )
    pairings = {test.pairing for test in tests}
    params = {
        "method": CSCORE.name,
        "groupby": groupby,
        "reference": f"low {groupby}" if study.is_trait else study.reference,
        "group": f"high {groupby}" if study.is_trait else " or ".join(study.levels),
        "sample_key": sample_key,
        "covariates": column_names(adata, covariates) or None,
        "within": study.within or None,
        "design": pairings.pop() if len(pairings) == 1 else "partly paired",
        "layer": layer,
        "use_raw": bool(use_raw),
        "mask_var": recorded_mask(mask_var),
        "n_top_genes": n_top_genes,
        "depth": depths.source,
        "correct_depth": bool(correct_depth),
    }
    result = writable(adata, copy=copy)
    write_networks(result, claim, networks, depths.values, params)
    return result if copy else None


def _networks_of_sides(
    source: Source, tests: Sequence[PlannedTest], genes: Mapping[Label, Array]
) -> Iterator[tuple[list[tuple[Network, Array]], dict[str, Array]]]:
    """Yield each test's two networks, with flags for the genes that each has, and mean counts."""
    # A side is known by its first cell. Tests of one group share their reference.
    keys, sides = [], dict[int, tuple[list[Array], Array]]()
    for test in tests:
        both = [test.samples.take(np.flatnonzero(test.comparison.sides == k)).cells for k in (0, 1)]
        keys.append([samples[0][0] for samples in both])
        sides |= {samples[0][0]: (samples, genes[test.group]) for samples in both}
    matrix, workers = source.counts.matrix, source.workers
    levels = source.levels([samples for samples, _ in sides.values()])
    has = [level[1, own] > 0 for level, (_, own) in zip(levels, sides.values(), strict=True)]
    designs = [
        source.design(samples, own[flags] if flags.sum() > 1 else own)
        for (samples, own), flags in zip(sides.values(), has, strict=True)
    ]
    used = [each.design for each in source.screen(designs, levels)]
    n_entries = [level[1, own.genes].sum() for level, own in zip(levels, used, strict=True)]
    totals = matrix.summaries([own.cells for own in designs], np.ones(matrix.n_cells), workers)
    recipe, options = CSCORE.recipes["calibrated"], Options(shrink=True, keeps_plain=False)
    # The sides are in the order in which the tests first need them, so two are held at a time.
    pending = estimate_networks(recipe, matrix, used, n_entries, options, workers)
    networks: dict[int, Network] = {}
    for test, pair in zip(tests, keys, strict=True):
        places, own = [list(sides).index(key) for key in pair], genes[test.group]
        networks = {k: networks.get(k) or next(pending) for k in places}
        means = [totals[k, 0, own] / len(designs[k].cells) for k in places]
        yield (
            [(networks[k], np.isin(own, designs[k].genes)) for k in places],
            {f"mean_{side}": values for side, values in zip(SIDES, means, strict=True)},
        )
