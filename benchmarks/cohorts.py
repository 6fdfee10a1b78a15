"""Realism and speed of simulated cohorts, and predicted power against what the tests reach.

Usage: python benchmarks/cohorts.py DATA_FOLDER [realism | speed | peer | edges | changes]

"peer" times scdesigner, if it is installed. Without a part, all are run, which takes some minutes.
"""

import contextlib
import io
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from common import best_time, real_cells, show
from simulator import summaries, top

import sc_coexpr as scx
from sc_coexpr._runtime.workers import Workers
from sc_coexpr.stats.simulate.margins import convert_correlation, log_levels
from sc_coexpr.stats.simulate.power import CLASS_BOUNDS

STUDY = {"groupby": "condition", "reference": "control", "sample_key": "donor"}


def spread(cells):
    """Return each gene's sd of log pseudobulk expression between donors."""
    sums = pd.get_dummies(cells.obs["donor"]).to_numpy(float).T @ cells.X
    sums = sums[sums.any(axis=1)]
    return np.log((sums + 0.5) / sums.sum(axis=1, keepdims=True)).std(axis=0, ddof=1)


def realism(folder):
    """Fit half of the donors, and simulate donors with as many cells as the other half's have."""
    rng = np.random.default_rng(0)
    for cell_type in ("Microglia", "AST-FB", "Endothelial"):
        cells, rows = top(real_cells(folder, "velmeshev_asd", cell_type), 2000), []
        abundant = np.argsort(-cells.X.sum(axis=0).A1)[:200]
        donors = cells.obs["donor"].unique().tolist()
        for _ in range(6):
            is_first = cells.obs["donor"].isin(rng.permutation(donors)[: len(donors) // 2])
            first, second = cells[is_first].copy(), cells[~is_first].copy()
            sizes = second.obs["donor"].value_counts().tolist()
            layout = (1, len(sizes) - 1), sizes
            one = scx.pp.fit_gamma_params(first, shrink=False, copy=True)
            alone = scx.tl.simulate_copula(one, 5 * first.n_obs, correlation=None, rng=rng)
            scx.pp.fit_gamma_params(first, sample_key="donor")
            cohort = scx.tl.simulate_cohort(first, *layout, correlation=None, rng=rng)
            large = scx.tl.simulate_cohort(first, 50, first.n_obs // 20, correlation=None, rng=rng)
            ratios, real = spread(cohort) / spread(second), summaries(second)
            floor, new, old = (np.abs(summaries(x) - real).mean(1) for x in (first, large, alone))
            halves = np.median(spread(first) / spread(second))
            rows.append(
                [np.median(ratios), np.median(ratios[abundant]), halves, *new / floor, *old / floor]
            )
        names = (
            "spread",
            "top 200",
            "real halves",
            "zeros",
            "log var",
            "one donor: zeros",
            "log var ",
        )
        spreads = np.array(rows)[:, 0]
        extremes = {"least spread": spreads.min(), "most": spreads.max()}
        yield {"cells": cell_type, **dict(zip(names, np.mean(rows, 0), strict=True)), **extremes}


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def speed(folder):
    pilot = top(real_cells(folder, "velmeshev_asd"), 15_000)
    one = pilot[pilot.obs["cell_type"] == "AST-FB"].copy()
    by_donor = {"groupby": "cell_type", "sample_key": "donor"}
    yield {
        "work": "fit 3 types, 23 donors",
        "s": best_time(lambda: scx.pp.fit_gamma_params(pilot, **by_donor), 1),
    }
    scx.tl.coexpression(pilot, groupby="cell_type", covariates="donor", n_top_genes=2000)
    scx.pp.fit_gamma_params(one)
    for n_genes in (5000, 2000):
        scx.tl.coexpression(one, covariates="donor", n_top_genes=n_genes)
        time_taken = best_time(lambda: scx.tl.simulate_copula(one, 1), 1)
        genes = one.var["coexpr_tested"].to_numpy()
        truth = scx.tl.simulate_copula(one, 1, mask_var=genes).varp["true_coexpr"]
        error = np.abs(truth - scx.get.matrix(one).to_numpy())
        yield {
            "work": f"set-up, {n_genes} genes",
            "s": time_taken,
            "mean error": error.mean(),
            "largest": error.max(),
        }
    yield {
        "work": "one donor, 100,000 cells",
        "s": seconds(lambda: scx.tl.simulate_copula(one, 100_000)),
    }
    yield {
        "work": "cohort, 100,000 cells",
        "s": seconds(lambda: scx.tl.simulate_cohort(pilot, 10, 5000, null_fraction=0.9)),
    }
    sizes = {"n_cells": [100, 300, 1000, 3000, 10_000], "depth_factor": [0.25, 0.5, 1, 2, 4]}
    for name, more in (
        ("edges", {"correlation": [0.1, 0.2, 0.3, 0.5]}),
        ("donors", {"n_samples": [3, 6, 12, 24]}),
    ):
        grid = sizes | more | {"group": "AST-FB"}
        yield {
            "work": f"100 settings, {name}",
            "s": seconds(lambda g=grid: scx.tl.coexpression_power(pilot, **g)),
        }


def peer(folder):
    """Time the fit and simulation of 1,000 genes, with means by cell type and donor."""
    pilot = top(real_cells(folder, "velmeshev_asd"), 1000)

    def ours():
        scx.pp.fit_gamma_params(pilot, groupby="cell_type", sample_key="donor")
        scx.tl.coexpression(pilot, groupby="cell_type", covariates="donor")
        scx.tl.simulate_cohort(pilot, (10, 13), pilot.n_obs // 23)

    def theirs():
        from scdesigner.simulators import NegBinCopula

        with contextlib.redirect_stdout(io.StringIO()):
            model = NegBinCopula("~ cell_type + donor", "~ cell_type", "~ -1 + cell_type")
            model.fit(fresh)
            model.sample()

    fresh, own = pilot.copy(), best_time(ours, 2)
    other = seconds(theirs) if find_spec("scdesigner") else np.nan
    yield {"s": own, "scdesigner, s": other, "ratio": other / own}


def pilot_of(folder, name, cell_type, classes, **fit):
    """Return up to 200 genes of each of some classes of abundance, and each gene's class."""
    cells = real_cells(folder, name, cell_type)
    scx.pp.fit_gamma_params(cells, **fit)
    counts = cells.var["gamma_mean"].to_numpy() * cells.obs["gamma_depth"].mean()
    kinds = np.where(counts > 0.03, np.searchsorted(CLASS_BOUNDS, counts, "right"), -1)
    rng = np.random.default_rng(0)
    genes = np.sort(
        np.concatenate([rng.permutation(np.flatnonzero(kinds == k))[:200] for k in classes])
    )
    return cells[:, genes].copy(), kinds[genes]


def normal_correlations(pilot, correlation):
    """Return the correlation of the normals that gives each pair's expression `correlation`."""
    levels = log_levels(pilot.var["gamma_shape"].to_numpy())
    with Workers() as workers:
        asked = np.full((pilot.n_vars,) * 2, correlation)
        return np.minimum(convert_correlation(asked, levels, workers, invert=True), 0.9999)


def pairs_found(pilot, kinds, setting, replicates, rng):
    """Pair all genes at random, simulate, test, and yield the class and fate of each pair."""
    normals, n_genes = normal_correlations(pilot, setting["correlation"]), pilot.n_vars
    for replicate in range(replicates):
        first, second = rng.permutation(n_genes)[: n_genes // 2 * 2].reshape(2, -1)
        matrix, found = np.eye(n_genes), np.zeros((n_genes, n_genes), bool)
        matrix[first, second] = matrix[second, first] = normals[first, second]
        if "n_samples" in setting:
            cells = cohort_of(pilot, setting, matrix, rng)
            scx.tl.differential_coexpression(cells, key_added="coexpr", **STUDY)
        else:
            depth = setting["depth_factor"] * rng.choice(
                pilot.obs["gamma_depth"], setting["n_cells"]
            )
            cells = scx.tl.simulate_copula(pilot, correlation=matrix, depth=depth, rng=rng)
            scx.tl.coexpression(cells, shrink=False)
        edges = scx.get.edges(cells, max_padj=0.05)
        found[*(cells.var_names.get_indexer(edges[end]) for end in ("gene_1", "gene_2"))] = True
        same = kinds[first] == kinds[second]
        fates = (found | found.T)[first, second]
        yield pd.DataFrame({"kind": kinds[first], "found": fates, "replicate": replicate})[same]


def cohort_of(pilot, setting, matrix, rng):
    options = {name: value for name, value in setting.items() if name != "correlation"}
    return scx.tl.simulate_cohort(
        pilot, correlation=matrix, decoupled=pilot.var_names, rng=rng, **options
    )


def modules_found(pilot, kinds, setting, replicates, rng):
    """Cut each class into modules of 10 genes, which cases lose, and yield their fates."""
    normals = normal_correlations(pilot, setting["correlation"])
    for replicate in range(replicates):
        modules, matrix = {}, np.eye(pilot.n_vars)
        for kind in np.unique(kinds):
            own = rng.permutation(np.flatnonzero(kinds == kind))
            for genes in own[: len(own) // 10 * 10].reshape(-1, 10):
                modules[f"{kind}_{genes[0]}"] = pilot.var_names[genes]
                matrix[np.ix_(genes, genes)] = scx.stats.nearest_correlation(
                    normals[np.ix_(genes, genes)]
                )
        table = scx.tl.differential_modules(
            cohort_of(pilot, setting, matrix, rng), modules=modules, **STUDY
        )
        rows = table[table["measure"] == "coherence"]
        own = [int(name[0]) for name in rows["module"]]
        yield pd.DataFrame({"kind": own, "found": rows["pvalue"] <= 0.05, "replicate": replicate})


def compared(name, pilot, kinds, finding, setting, replicates):
    run = modules_found if finding == "module change" else pairs_found
    fates = pd.concat(run(pilot, kinds, setting, replicates, np.random.default_rng(0)))
    by_replicate = fates.groupby(["kind", "replicate"])["found"].mean()
    reached = by_replicate.groupby("kind").agg(["mean", "sem"]).to_numpy()
    options = {"true_share": 1 / (pilot.n_vars - 1), "module_size": 10, "rng": 0}
    table = scx.tl.coexpression_power(pilot, **options, **setting)
    table = table.loc[table["finding"] == finding, ["finding", "abundance", "power"]]
    for (_, row), (power, error) in zip(table.iterrows(), reached, strict=True):
        figures = {"reached": power, "its se": error, "gap": row["power"] - power}
        yield {"cells": name, **setting, **row, **figures}


def edges(folder):
    for source, classes, settings in (
        (("pbmc3k", "CD14+ Mono"), (2, 3, 4), [(200, 0.6, 1), (1000, 0.3, 1), (2000, 0.5, 0.5)]),
        (("velmeshev_asd", "AST-FB"), (0, 1, 2), [(4000, 0.4, 1), (2000, 0.4, 4)]),
    ):
        pilot, kinds = pilot_of(folder, *source, classes)
        for values in settings:
            setting = dict(zip(("n_cells", "correlation", "depth_factor"), values, strict=True))
            yield from compared(source[1], pilot, kinds, "edge", setting, 40)


def changes(folder):
    names = "n_samples", "n_cells", "correlation", "depth_factor", "paired"
    for source, classes, settings in (
        (
            ("kang_ifnb_2800", "CD14 Mono"),
            (2, 3, 4),
            [
                ("pair", 8, 250, 0.5, 1, False),
                ("pair", 4, 500, 0.5, 2, True),
                ("module", 4, 60, 0.3, 1, False),
                ("module", 6, 60, 0.2, 1, True),
            ],
        ),
        (
            ("velmeshev_asd", "AST-FB"),
            (1, 2, 3),
            [("pair", 10, 400, 0.6, 2, False), ("module", 8, 150, 0.3, 1, False)],
        ),
    ):
        pilot, kinds = pilot_of(folder, *source, classes, sample_key="donor")
        for kind, *values in settings:
            setting = dict(zip(names, values, strict=True))
            yield from compared(source[1], pilot, kinds, f"{kind} change", setting, 30)


PARTS = {
    "realism": ("Half of velmeshev_asd's donors against the other half, over 6 splits", realism),
    "speed": ("Speed, on velmeshev_asd's top 15,000 genes", speed),
    "peer": ("Fit and simulation of 6,111 cells x 1,000 genes", peer),
    "edges": ("Predicted and reached power: edges", edges),
    "changes": ("Predicted and reached power: changes between conditions", changes),
}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        show(PARTS[part][0], PARTS[part][1](Path(sys.argv[1])))
