"""A simulated study: cell types, donors and two conditions, with every truth known."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._anndata.lazy import readable
from .._anndata.names import listing, require_integer, require_number, unknown
from .._anndata.read.correlation import Correlation
from .._anndata.read.genes import named_genes
from .._anndata.read.groups import Label, group_values, label_of, title_of, warn_of_skipped
from .._anndata.read.selection import MaskVar, recorded_mask
from .._anndata.store.effects import given_effects
from .._anndata.store.margins import Margins, fitted_by, read_margins
from .._anndata.store.simulated import (
    COHORT_COLUMNS,
    CohortTruth,
    cohort_obs,
    new_cells,
    require_room_for_cells,
    write_cohort_truth,
)
from .._anndata.store.stored import stored_groups
from .._runtime.memory import require_memory
from .._runtime.random import Seed, Streams, recorded_seed
from .._runtime.types import Array
from .._runtime.workers import Workers
from ..stats.de.thinning import is_distribution, random_effects
from ..stats.simulate.cohort import Samples, resampled_depths
from ..stats.simulate.copula import Copula
from ..stats.simulate.draws import Population
from ._simulate import (
    check_output,
    draw_counts,
    given_depths,
    make_copula,
    recorded_correlation,
    var_of,
)

Correlations: TypeAlias = Correlation | Mapping[Any, Correlation]

_LARGEST_EFFECT = 30
"""In log2. A larger fold change takes one count to more than can be stored."""


def simulate_cohort(
    adata: AnnData,
    n_samples: int | tuple[int, int],
    n_cells: int | Sequence[int],
    *,
    correlation: Correlations = "coexpr",
    case_correlation: Correlations = None,
    decoupled: str | Iterable[str] | None = None,
    null_fraction: float = 1.0,
    effect_sd: float = 1.0,
    effects: Any = None,
    paired: bool = False,
    donor_share: float = 1.0,
    group: Any = None,
    threshold: float = 0.0,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    depth: ArrayLike | None = None,
    depth_factor: float = 1.0,
    latent: bool = False,
    chunk_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Simulate a study of controls and cases, with known changes of expression and of network.

    Each sample has the real cell types in about their real proportions, its own mean for every
    gene, and the depths of one real sample. Its cells are drawn as in :func:`simulate_copula`.

    Parameters
    ----------
    adata
        An object that :func:`sc_coexpr.pp.fit_gamma_params` has run on: with `groupby` to get cell
        types, and with `sample_key` to get donors who differ.
    n_samples
        Samples in each condition, or a pair: controls and cases.
    n_cells
        Cells in each sample, over all cell types; or one number for each sample, controls first.
    correlation
        The controls' network, as in :func:`simulate_copula`. A network by group gives each cell
        type its own, and so does a dict by cell type.
    case_correlation
        The cases' whole network, in the same forms; by default, the controls'. If `correlation` is
        a stored CS-CORE network, a matrix is on its scale, so an edited
        :func:`sc_coexpr.get.matrix` will do.
    decoupled
        Genes that in cases are correlated with no other, such as a module that is lost. All other
        pairs stay exactly as they were.
    null_fraction, effect_sd, effects
        The log2 fold changes of cases over controls, as in :func:`inject_de_signal`; by default,
        none. They are the same in every cell type, unless `effects` is a DataFrame of genes by
        cell types.
    paired
        Whether each donor gives a sample in both conditions.
    donor_share
        If `paired`, the share of the variance between samples that a donor's two have in common.
    group
        One cell type to simulate; by default, all that were fitted.
    depth_factor
        Multiplies every depth.
    threshold, mask_var, gene_symbols, depth, latent, chunk_size, rng, n_jobs
        As in :func:`simulate_copula`.

    Returns
    -------
    A new AnnData with sparse counts in `X`, in order of condition, cell type and donor. It has:

    ``obs["donor"]``, ``obs["condition"]``, ``obs["sample"]``, ``obs["seq_depth"]``
        The condition is "control" or "case". The `groupby` columns of the fit are there too.
    ``var["true_effect"]``
        The log2 fold change, unless it differs by cell type.
    ``varm["true_effect"]``, ``varm["true_shape"]``, ``varm["true_mean"]``
        The log2 fold change and Gamma shape as ``[gene, cell type]``, and the mean as a share of
        depth, ``[gene, cell type, sample]``. Cell types and samples are in the order of their
        categories.
    ``varp["true_coexpr"]``, ``varp["true_copula"]``
        The controls' network within a sample. The cases' has the suffix ``_case``. With cell
        types, ``_group0``, ``_group1`` and so on come before that.
    ``uns["simulation"]``
        The parameters, and the table ``networks``: for each cell type and condition, the keys of
        its truths in `varp` and the size of their repair.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> adata = adata[adata.obs["cell_type"].isin(["Dendritic", "CD19+ B"])].copy()
    >>> scx.pp.fit_gamma_params(adata, groupby="cell_type")
    >>> scx.tl.coexpression(adata, groupby="cell_type", n_top_genes=50)
    >>> cohort = scx.tl.simulate_cohort(adata, 4, 100, null_fraction=0.9, rng=0)
    >>> cohort.shape, cohort.obs["donor"].nunique()
    ((800, 765), 8)
    """
    adata = readable(adata, gene_symbols)
    samples, sizes = _layout(n_samples, n_cells, paired)
    check_output(latent, chunk_size)
    require_number("donor_share", donor_share, 0, 1)
    require_number("depth_factor", depth_factor, 0)
    margins, groupby = read_margins(adata, mask_var, group), fitted_by(adata, "groupby")
    if taken := [name for name in groupby if name in COHORT_COLUMNS]:
        raise ValueError(
            f"The margins were fitted by {listing(taken)}, which a cohort sets itself. Fit them by "
            "cell type, and pass the donors as sample_key."
        )
    genes, streams = next(iter(margins.values())).genes, Streams(np.random.default_rng(rng))
    subject = f"the means of {len(sizes):,} samples"
    require_memory(8 * (2 * len(margins) + 5) * len(genes) * len(sizes), subject, "Ask for fewer.")
    # Each part has its own stream, so that cohorts of one seed differ only as their settings do.
    of_effects, of_means, of_cells, of_counts = (streams[part] for part in range(4))
    changes = _effects(adata, margins, null_fraction, effect_sd, effects, of_effects)
    means = [
        samples.means(each.fit, own, donor_share, of_means)
        for each, own in zip(margins.values(), changes.T, strict=True)
    ]
    cell_samples, cell_groups, depths = _cells(margins, samples, sizes, depth, of_cells)
    depths *= depth_factor
    with Workers(n_jobs) as workers:
        asked = correlation, case_correlation
        copulas = _copulas(adata, margins, group, asked, decoupled, threshold, workers)
        populations = [
            Population(pair[is_case], np.ascontiguousarray(own), cell_samples[cells], depths[cells])
            for is_case in (False, True)
            for k, (pair, own) in enumerate(zip(copulas, means, strict=True))
            for cells in [(cell_groups == k) & (samples.is_case[cell_samples] == is_case)]
            if cells.any()
        ]
        counts, expression = draw_counts(
            populations, Streams(of_counts), latent, chunk_size, workers
        )
        cohort = new_cells(counts, var_of(adata, genes, gene_symbols), depths, workers)
        values = group_values(adata, groupby, [label for label in margins if label])
        groups = pd.DataFrame(list(values.values()), columns=groupby, index=range(len(margins)))
        cohort.obs = cohort_obs(cohort.obs, samples, cell_samples, groups, cell_groups)
        params = {
            "correlation": recorded_correlation(correlation),
            "case_correlation": recorded_correlation(case_correlation),
            "null_fraction": null_fraction,
            "effect_sd": effect_sd,
            "paired": bool(paired),
            "donor_share": donor_share,
            "groupby": groupby or None,
            "threshold": threshold,
            "mask_var": recorded_mask(mask_var),
            "depth": "resampled" if depth is None else "given",
            "depth_factor": depth_factor,
            "rng": recorded_seed(rng),
        }
        truth = CohortTruth(groups, copulas, changes, np.stack(means, axis=1))
        write_cohort_truth(cohort, truth, expression, params, workers)
    return cohort


def _layout(n_samples: Any, n_cells: Any, paired: bool) -> tuple[Samples, Array]:
    """Return the samples, and the number of cells in each."""
    by_condition = list(n_samples) if np.ndim(n_samples) == 1 else [n_samples] * 2
    if len(by_condition) != 2:
        raise ValueError("n_samples must be one number, or two: controls and cases.")
    for number in by_condition:
        require_integer("n_samples", number, 1)
    if paired and by_condition[0] != by_condition[1]:
        raise ValueError("A paired study has as many controls as cases.")
    total, sizes = (
        sum(map(int, by_condition)),
        list(n_cells) if np.ndim(n_cells) == 1 else [n_cells],
    )
    for number in sizes:
        require_integer("n_cells", number, 1)
    if len(sizes) not in (1, total):
        raise ValueError(f"n_cells has {len(sizes):,} values, but there are {total:,} samples.")
    require_room_for_cells(sum(map(int, sizes)) * total // len(sizes))
    return Samples.of(*by_condition, paired=paired), np.broadcast_to(sizes, total)


def _effects(
    adata: AnnData,
    margins: Mapping[Label, Margins],
    null_fraction: float,
    effect_sd: float,
    effects: Any,
    rng: np.random.Generator,
) -> Array:
    """Return the log2 fold changes, ``[gene, group]``. A gene that is not expressed has none."""
    require_number("null_fraction", null_fraction, 0, 1)
    require_number("effect_sd", effect_sd, 0)
    is_expressed = np.column_stack([each.fit.mean > 0 for each in margins.values()])
    if effects is None or is_distribution(effects):
        law = effect_sd if effects is None else effects
        values = random_effects(is_expressed.max(axis=1), null_fraction, law, rng)[:, None]
    else:
        columns = pd.RangeIndex(1) if () in margins else pd.Index([*map(title_of, margins)])
        values = given_effects(adata, effects, columns, "group")[next(iter(margins.values())).genes]
    if not np.all(np.abs(values) <= _LARGEST_EFFECT):
        raise ValueError(f"Effects are log2 fold changes, so must be within ±{_LARGEST_EFFECT}.")
    return np.where(is_expressed, values, 0.0)


def _cells(
    margins: Mapping[Label, Margins],
    samples: Samples,
    sizes: Array,
    depth: ArrayLike | None,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Return each new cell's sample, group and depth, in order of condition, group and sample."""
    n_real = np.array([max(len(each.depths), 1) for each in margins.values()])
    by_group = rng.multinomial(sizes, n_real / n_real.sum()).T
    groups, numbers = (
        np.repeat(each.ravel(), by_group.ravel()) for each in np.indices(by_group.shape)
    )
    order = np.argsort(samples.is_case[numbers], kind="stable")
    if depth is None and all(len(each.depths) for each in margins.values()):
        # A real sample is the model as often as it has cells, so the depths keep their real law.
        models = rng.choice(np.concatenate([each.samples for each in margins.values()]), len(sizes))
        parts = zip(margins.values(), by_group, strict=True)
        depths = np.concatenate(
            [resampled_depths(each.depths, each.samples, models, own, rng) for each, own in parts]
        )[order]
    else:
        depths = given_depths(depth, len(order))
    return numbers[order].astype(np.uint32), groups[order], depths


def _of_group(adata: AnnData, asked: Correlations, labels: list[Label]) -> dict[Label, Correlation]:
    """Return what is asked for each group that it covers."""
    if isinstance(asked, Mapping):
        own = {label_of(name): value for name, value in asked.items()}
        if strange := [label for label in own if label not in labels]:
            raise unknown(
                "group", title_of(strange[0]), [title_of(each) for each in labels if each]
            )
        return own
    if not (isinstance(asked, str) and labels[0] and (stored := stored_groups(adata, asked))):
        return dict.fromkeys(labels, asked)
    if not set(stored) & set(labels):
        raise ValueError(
            f"Network {asked!r} is of other groups than the margins. Give scx.tl.coexpression and "
            "scx.pp.fit_gamma_params the same groupby."
        )
    lacking = [repr(title_of(label)) for label in labels if label not in stored]
    warn_of_skipped(f"the correlations of groups that network {asked!r} lacks", lacking)
    return {label: asked for label in labels if label in stored}


def _copulas(
    adata: AnnData,
    margins: Mapping[Label, Margins],
    group: Any,
    asked: tuple[Correlations, Correlations],
    decoupled: str | Iterable[str] | None,
    threshold: float,
    workers: Workers,
) -> list[tuple[Copula, Copula]]:
    """Return each group's copula in controls and in cases."""
    of_controls, of_cases = (_of_group(adata, each, list(margins)) for each in asked)
    lost = None if decoupled is None else named_genes(adata, decoupled)
    copulas = []
    for label, own in margins.items():
        network, given = of_controls.get(label), (adata, own, label, group)
        control = case = make_copula(*given, network, threshold, "calibrated", workers)
        if (other := of_cases.get(label)) is not None:
            case = make_copula(*given, other, threshold, "calibrated", workers, like=control)
        copulas.append((control, case if lost is None else case.decoupled(lost[own.genes])))
    return copulas
