"""What a condition changes in whole gene sets, with the donor as the unit of replication."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import readable
from .._anndata.names import listing
from .._anndata.read.gene_sets import Modules, read_counts_for, title_of_set
from .._anndata.read.groups import Columns, warn_of_skipped
from .._anndata.read.sample_cells import ScreenedSamples, Source, sets_to_test
from .._anndata.read.samples import Study
from .._runtime.workers import Workers
from ..stats.donors.sets import SetChanges, adjusted, set_changes, sign_matrix

_COLUMNS = {"module", "measure", "level", "padj", *SetChanges._fields}


def differential_modules(
    adata: AnnData,
    groupby: str,
    *,
    modules: Modules = "module",
    reference: Any = None,
    sample_key: str,
    group: Any = None,
    covariates: Columns = None,
    within: Columns = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    depth: str | ArrayLike | None = None,
    correct_depth: bool = True,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Test whether modules or gene sets are more active, or more coherent, in a condition.

    A set's *activity* in a sample is its expression in the sample's summed counts. Its *coherence*
    is the mean correlation of its genes among the sample's cells, free of counting noise, so a
    change of mean or of depth is no change of coherence. The unit of replication is the donor, and
    designs are as in :func:`differential_coexpression`.

    Parameters
    ----------
    adata
        Cells by genes, with raw counts in `X`, in `layer` or in `.raw`.
    groupby
        The column of `obs` that holds the condition, or a numeric trait such as age or dose.
    modules
        The key of stored modules, a dict of gene lists, a ``.gmt`` file, or a table with the
        columns `source` and `target`. Only the sign of a `weight` counts. Modules that were found
        in the groups of `within` are tested each in its own group; any others, in every group.
    reference, sample_key, group, covariates, within
        As in :func:`differential_coexpression`.
    layer, use_raw, gene_symbols, depth, correct_depth, n_jobs
        As in :func:`coexpression`. Stored modules are read from the counts that they were found in,
        unless `layer` or `use_raw` is given.

    Returns
    -------
    A row for each module, `measure` ("activity" or "coherence") and `level`, the condition that is
    compared with the reference; first come any columns of `within`. `change` is a log2 fold change
    of activity, or a difference of mean correlation; for a trait, it is per unit. Then come its
    `se`, `pvalue`, and `padj`, adjusted over all the rows of that measure. `n_genes` counts the
    genes that were used. Coherence leaves out those that are nearly off on either side, and is NaN
    without two. Modules that were found by group are each tested in their own group, so one
    group's M1 is not another's.

    Examples
    --------
    >>> import numpy as np
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata.obs["donor"], adata.obs["arm"] = np.arange(700) % 5, np.arange(700) % 2
    >>> sets = {"B cell": ["CD79A", "CD79B", "MS4A1"]}
    >>> table = scx.tl.differential_modules(
    ...     adata, "arm", modules=sets, reference=0, sample_key="donor"
    ... )
    >>> table["measure"].tolist()
    ['activity', 'coherence']
    """
    adata = readable(adata, gene_symbols)
    study = Study(
        adata,
        groupby,
        reference=reference,
        group=group,
        sample_key=sample_key,
        covariates=covariates,
        within=within,
    )
    if taken := _COLUMNS.intersection(study.within):
        raise ValueError(
            f"The result has a column {listing(taken)} of its own. Rename that of obs."
        )
    sets, _, found_in = sets_to_test(adata, modules)
    are_own = bool(study.within) and any(each.group in study.groups for each in sets)
    sets_of = {g: [s for s in sets if s.group == g or not are_own] for g in study.groups}
    study.groups = {label: cells for label, cells in study.groups.items() if sets_of[label]}
    tables = []
    with Workers(n_jobs) as workers:
        counts, depths = read_counts_for(adata, found_in, layer, use_raw, depth, workers)
        source = Source(adata, counts, depths, correct_depth, workers)
        tests, small, skipped = source.samples_of(study)
        warn_of_skipped("samples with too few cells", small)
        warn_of_skipped("groups", skipped)
        genes = {g: np.concatenate([each.genes for each in sets_of[g]]) for g in study.groups}
        wanted = [(test.group, test.samples.cells, genes[test.group]) for test in tests]
        loaded = ScreenedSamples.of_tests(source, tests).load(wanted)
        for test, own in zip(tests, loaded, strict=True):
            signs = sign_matrix([(s.genes, s.weights) for s in sets_of[test.group]], own.genes)
            names = [s.name if are_own else title_of_set(s) for s in sets_of[test.group]]
            where = {name: adata.obs[name].iloc[test.samples.cells[0][0]] for name in study.within}
            changes = set_changes(own.cells, test.comparison, signs, own.reference)
            tables += [
                pd.DataFrame(
                    {**where, "module": names, "measure": measure, "level": test.level}
                    | figures._asdict()
                )
                for measure, figures in changes.items()
            ]
    table = pd.concat(tables, ignore_index=True)
    table["padj"] = table.groupby("measure")["pvalue"].transform(lambda p: adjusted(p.to_numpy()))
    table["n_genes"] = table.pop("n_genes")
    table.attrs["own_modules"] = are_own
    return table
