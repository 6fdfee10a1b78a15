"""How well tests find known effects, and how large the effects must be."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from inspect import signature
from itertools import chain, product
from math import prod
from typing import Any, TypeAlias, TypeVar, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.lazy import readable
from .._anndata.names import (
    named_methods,
    require,
    require_integer,
    require_number,
    require_replicates,
    require_unique,
)
from .._anndata.read.groups import Columns
from .._anndata.read.selection import MaskVar
from .._counts.matrix import CountMatrix
from .._runtime.random import Seed, Streams
from .._runtime.workers import Workers, run_single_threaded
from ..stats.de.thinning import Thinning, random_effects, thin
from ..stats.de.voom import Normalization
from ..stats.simulate.scoring import breaks_level, score_discoveries
from ._de_tests import BY_VOOM, ON_ARRAYS, PSEUDOBULK, TEST_NAMES, DeTest, run_test
from ._null import Draw, NullSource

Value = TypeVar("Value")
OneOrMore: TypeAlias = Value | Iterable[Value]

_SMALL = 1 << 23
"""The entries of a data set that takes 256 MB, and under a second, to test."""
_OF_SIGNAL = ("null_fraction", "effect_sd", "keep")
SETTINGS = (*Draw._fields, *_OF_SIGNAL, "normalization", "fdr")
"""The columns of a power study that are its settings. Only a study of donors has `n_cells`."""


def listed(name: str, values: Any) -> list[Any]:
    """Return the distinct values of a setting, which may be one or several."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    if not (distinct := list(dict.fromkeys(values if several else [values]))):
        raise ValueError(f"{name} needs at least one value.")
    return distinct


def _draws(grid: Mapping[str, list[Any]]) -> Iterator[Draw]:
    return map(Draw._make, product(*(grid[name] for name in Draw._fields)))


def _check(grid: Mapping[str, list[Any]], tests: Mapping[str, DeTest], source: NullSource) -> None:
    for name, highest in (("null_fraction", 1), ("keep", 1), ("fdr", 1), ("effect_sd", np.inf)):
        for value in grid[name]:
            require_number(name, value, 0, highest)
    for value in grid["n_per_group"]:
        require_integer("n_per_group", value, 2)
    for value in grid["normalization"]:
        require("normalization", value, get_args(Normalization))
    for test in tests.values():
        if isinstance(test, str):
            require("test", test, TEST_NAMES)
    for draw in _draws(grid):
        source.pool(draw)


def de_power(
    adata: AnnData,
    *,
    n_per_group: OneOrMore[int],
    null_fraction: OneOrMore[float],
    effect_sd: OneOrMore[float],
    keep: OneOrMore[float] = 1.0,
    n_genes: OneOrMore[int] = 1000,
    min_detected: OneOrMore[float] = 0.1,
    labels: OneOrMore[str] = "shared",
    sample_key: Columns = None,
    n_cells: OneOrMore[int | None] = None,
    n_replicates: int = 50,
    fdr: OneOrMore[float] = (0.01, 0.05),
    test: OneOrMore[DeTest] | Mapping[str, DeTest] = "voom",
    normalization: OneOrMore[Normalization] = "tmm",
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    gene_symbols: str | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Measure how well tests find effects that are thinned into real counts.

    Each replicate draws a :func:`null_dataset`, adds effects as :func:`inject_de_signal` does, and
    gives it to every test. Every setting takes one value or several, and all combinations are run.
    A setting's result does not depend on what else is in the grid.

    Parameters
    ----------
    adata, n_per_group, n_genes, min_detected, labels, layer, use_raw, mask_var, gene_symbols
        As in :func:`null_dataset`.
    sample_key, n_cells
        Draw `n_per_group` whole donors, with at most `n_cells` cells each. The ``"pseudobulk"``
        test then runs beside the others, which take each cell for a replicate.
    null_fraction, effect_sd
        As in :func:`inject_de_signal`.
    keep
        Thin every count with this probability, after the genes are drawn. An effect whose gene is
        left with no counts is missed.
    n_replicates
        Data sets for each setting, up to a million.
    fdr
        The levels.
    test
        ``"voom"``; ``"score"``, which suits sparse counts (:func:`sc_coexpr.stats.score_test`);
        ``"pseudobulk"``, voom on each donor's summed counts; scanpy's ``"wilcoxon"`` or
        ``"t-test"``, on log-normalised counts; or a function. A mapping gives them labels. A
        function gets an AnnData of counts, with ``obs["de_group"]``, ``obsm["de_design"]`` and any
        donors in ``obs["de_sample"]``. It returns a p-value for each gene, as an array or a Series
        by gene name. A missing one counts as 1.
    normalization
        As in :func:`sc_coexpr.stats.voom_test`. Only voom and pseudobulk use it.
    rng, n_jobs
        A seed or a Generator, and the number of threads.

    Returns
    -------
    A row for each setting, `test`, level (`fdr`) and `replicate`, with:

    `tpr`, `fdp`, `n_discoveries`
        The share of true effects found by Benjamini-Hochberg at that level, the share of those
        discoveries that are false (0 if there are none), and their number.
    `tpr_at_fpr`
        The share of true effects found at the cut that lets through that share of the null genes.
    `fpr`
        The share of null genes whose unadjusted p-value is at most the level.

    A share of no genes is NaN. With `sample_key` there is also `n_cells`, infinite for all cells.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> power = scx.tl.de_power(
    ...     scx.datasets.pbmc(), n_per_group=[20, 200], null_fraction=0.9, effect_sd=2,
    ...     n_genes=300, n_replicates=5, fdr=0.05, rng=0,
    ... )
    >>> power.groupby("n_per_group")["tpr"].mean().is_monotonic_increasing
    True
    """
    arguments = dict(locals())
    with Workers(n_jobs) as workers:
        return _Study(arguments, workers).run()


class _Study:
    """The `arguments` of `de_power`, checked, and the counts that they name."""

    def __init__(self, arguments: Mapping[str, Any], workers: Workers) -> None:
        self._adata = readable(arguments["adata"], arguments["gene_symbols"])
        self._grid = {name: listed(name, arguments[name]) for name in SETTINGS}
        self._tests = tests = named_methods(arguments["test"])
        self._streams, self._workers = Streams(np.random.default_rng(arguments["rng"])), workers
        self._by_donor, self._n_replicates = (
            arguments["sample_key"] is not None,
            arguments["n_replicates"],
        )
        if not self._by_donor and PSEUDOBULK in tests.values():
            raise ValueError(
                "The pseudobulk test adds up each donor's cells, so it needs sample_key."
            )
        if self._by_donor and PSEUDOBULK not in tests.values():
            tests.setdefault(PSEUDOBULK, PSEUDOBULK)
        require_replicates(self._n_replicates, len(tests) * prod(map(len, self._grid.values())))
        of_source = {
            name: arguments[name] for name in ("sample_key", "layer", "use_raw", "mask_var")
        }
        self._source = NullSource(self._adata, workers=workers, **of_source)
        _check(self._grid, tests, self._source)
        if any(each not in ON_ARRAYS for each in tests.values()):
            require_unique(self._adata.var_names)

    def run(self, **changed: list[Any]) -> pd.DataFrame:
        """Return the table, with any `changed` settings. Every run draws the same replicates."""
        grid, workers = self._grid | changed, self._workers
        draws = list(product(_draws(grid), range(self._n_replicates)))

        def rows_of(task: tuple[Draw, int], workers: Workers) -> list[dict[str, Any]]:
            common = task[0]._asdict() | {"n_cells": task[0].n_cells or np.inf}
            return [common | row for row in self._replicate(*task, grid, workers)]

        # Much of a replicate is on one thread, so small ones go side by side. Other people's tests
        # may not allow that.
        are_small = max(map(self._source.most_entries, _draws(grid))) <= _SMALL
        if are_small and all(test in ON_ARRAYS for test in self._tests.values()):
            tables = workers.map(partial(run_single_threaded, rows_of), draws, "testing")
        else:
            tables = []
            for done, task in enumerate(draws, 1):
                tables.append(rows_of(task, workers.quietly()))
                workers.show("testing", done, len(draws))
        return pd.DataFrame(chain(*tables)).drop(columns=["n_cells"] * (not self._by_donor))

    def _replicate(
        self, draw: Draw, replicate: int, grid: Mapping[str, list[Any]], workers: Workers
    ) -> Iterator[dict[str, Any]]:
        """Yield the rows of one null data set, under every signal, test and level."""
        streams = self._streams
        data = self._source.draw(draw, streams[2 * replicate])
        null, groups, genes = (
            CountMatrix(data.counts),
            data.groups,
            self._adata.var_names[data.genes],
        )
        for null_fraction, effect_sd, keep in product(*(grid[name] for name in _OF_SIGNAL)):
            rng = streams[2 * replicate + 1]
            seed = int(rng.integers(2**63))
            effects = random_effects(np.ones(len(genes), bool), null_fraction, effect_sd, rng)
            thinning = Thinning(keep, 1.0, groups.codes[:, None], effects[:, None])
            counts = thin(null, thinning, seed, workers)
            for name, test in self._tests.items():
                pvalues = None
                for normalization in grid["normalization"]:
                    if pvalues is None or test in BY_VOOM:
                        pvalues = run_test(
                            name, test, counts, groups, data.donors, genes, normalization, workers
                        )
                    for level in grid["fdr"]:
                        setting = null_fraction, effect_sd, keep, normalization, level
                        yield {
                            **dict(zip(SETTINGS[len(draw) :], setting, strict=True)),
                            "test": name,
                            "replicate": replicate,
                            **score_discoveries(pvalues, effects != 0, level),
                        }


def _warn_if_invalid(table: pd.DataFrame, *, by_donor: bool) -> None:
    """Warn if the one test of a study breaks its one level."""
    test, level, fdp = table["test"].iloc[0], table["fdr"].iloc[0], table["fdp"].to_numpy()
    if breaks_level(fdp, level):
        better = PSEUDOBULK if by_donor else "score"
        advice = f" Pass test={better!r}." * (test != better)
        warnings.warn(
            f"This power is not valid: {fdp.mean():.1%} of the discoveries of {test!r} are false, "
            f"where the level is {level:.1%}. A sound test may need larger effects.{advice}",
            stacklevel=3,
        )


def calibrate_effect_sd(
    adata: AnnData,
    *,
    n_per_group: int,
    null_fraction: float = 0.9,
    target_tpr: float = 0.5,
    fdr: float = 0.01,
    rng: Seed = None,
    **options: Any,
) -> float:
    """Find the `effect_sd` at which a test finds a given share of the true effects.

    Parameters
    ----------
    adata, n_per_group, null_fraction, fdr, rng
        As in :func:`de_power`, one value each.
    target_tpr
        The mean `tpr` to reach.
    options
        Any other parameter of :func:`de_power`, one value each. The test is voom by default, or
        with `sample_key` pseudobulk.

    Returns
    -------
    The sd, to about 1%, on the replicates that :func:`de_power` draws from the same seed. It is
    sought between 1/64 and 32; if none of those reaches the target, a ValueError gives the nearest
    TPR. If the test breaks its false discovery rate at that sd, a warning says that the power is
    not valid.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> adata = scx.datasets.pbmc()
    >>> options = {"n_per_group": 200, "n_genes": 300, "n_replicates": 5, "rng": 0}
    >>> 1 < scx.tl.calibrate_effect_sd(adata, test="score", **options) < 8
    True
    """
    require_number("target_tpr", target_tpr, 0, 1)
    options |= {"n_per_group": n_per_group, "null_fraction": null_fraction, "fdr": fdr}
    by_donor = options.get("sample_key") is not None
    options.setdefault("test", PSEUDOBULK if by_donor else "voom")
    call = signature(de_power).bind(adata, effect_sd=1, rng=rng, **options)
    call.apply_defaults()
    asked = list(named_methods(options["test"]))

    @cache
    def table_at(log2_sd: float) -> pd.DataFrame:
        table = study.run(effect_sd=[2.0**log2_sd])
        table = table[table["test"].isin(asked)]
        if table["replicate"].duplicated().any():
            raise ValueError("calibrate_effect_sd takes one value for each setting, and one test.")
        if table["tpr"].isna().all():
            raise ValueError(f"With null_fraction={null_fraction}, no gene has an effect to find.")
        return table

    with Workers(call.arguments["n_jobs"]) as workers:
        study = _Study(call.arguments, workers)
        root = _solve(lambda log2_sd: float(table_at(log2_sd)["tpr"].mean()), target_tpr)
        _warn_if_invalid(table_at(root), by_donor=by_donor)
    return float(2**root)


def _solve(tpr_at: Callable[[float], float], target_tpr: float) -> float:
    """Return the log2 of the sd that gives `target_tpr`, or raise if none does."""
    from scipy.optimize import brentq

    def gap(log2_sd: float) -> float:
        miss = tpr_at(log2_sd) - target_tpr
        # The odds of a discovery grow about as the sd does, so this is within 1% of the answer.
        return miss * (abs(miss) > 0.01 * target_tpr * (1 - target_tpr))

    steps = range(6) if gap(0) < 0 else range(0, -7, -1)
    for log2_sd in steps[1:]:
        if (gap(log2_sd) < 0) != (gap(0) < 0):
            return brentq(gap, log2_sd - steps.step, log2_sd, xtol=0.015)
    nearest = min(steps, key=lambda log2_sd: abs(gap(log2_sd)))
    advice = "Use more samples, deeper counts or a higher fdr." if gap(0) < 0 else "Aim higher."
    raise ValueError(
        f"A TPR of {target_tpr:g} cannot be reached: the nearest is "
        f"{gap(nearest) + target_tpr:.3f}, at effect_sd={2.0**nearest:g}. {advice}"
    )
