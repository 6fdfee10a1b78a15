"""Time every public function on inputs of several kinds, each at two sizes that differ tenfold.

Usage: python benchmarks/everything.py DATA_FOLDER [PATTERN [INPUT_PATTERN]]

The cells are simulated from real ones, with ten planted modules. Patterns select rows and columns.
"""

import contextlib
import io
import re
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import anndata as ad
import matplotlib
import numpy as np
import pandas as pd
from common import show
from scipy import sparse

import sc_coexpr as scx
from sc_coexpr.__main__ import main as command

matplotlib.use("agg")
from matplotlib import pyplot as plt

INPUTS = {
    "small": ("kang_ifnb_2800", 300, 1500, sparse.csr_matrix),
    "shallow": ("pbmc3k", 4000, None, sparse.csr_matrix),
    "shallow x10": ("pbmc3k", 40_000, None, sparse.csr_matrix),
    "wide": ("bulk_montgomery_pickrell", 200, None, sparse.csr_matrix.toarray),
    "wide x10": ("bulk_montgomery_pickrell", 2000, None, sparse.csr_matrix.toarray),
    "tall": ("deng_reads", 6000, 300, sparse.csc_matrix),
    "tall x10": ("deng_reads", 60_000, 300, sparse.csc_matrix),
}


def make_input(folder, name, n_cells, n_genes, container):
    real = ad.read_h5ad(folder / f"{name}.h5ad")
    scx.pp.fit_gamma_params(real)
    strongest = real.var["gamma_mean"].sort_values(ascending=False).index
    planted = strongest[20:220]
    truth = 0.6 * np.kron(np.eye(10), np.ones((20, 20))) + 0.4 * np.eye(200)
    cells = scx.tl.simulate_copula(
        real,
        n_cells,
        correlation=pd.DataFrame(truth, planted, planted),
        mask_var=strongest[:n_genes],
        rng=7,
    )
    rng = np.random.default_rng(7)
    obs = pd.DataFrame(index=cells.obs_names).assign(
        total_counts=np.ravel(cells.X.sum(axis=1)),
        type=pd.Categorical(rng.integers(3, size=n_cells).astype(str)),
        donor=pd.Categorical(np.arange(n_cells) % 5),
        arm=pd.Categorical(np.arange(n_cells) % 2),
        age=rng.random(n_cells),
    )
    return ad.AnnData(container(cells.X.astype(np.float32)), obs, cells.var[[]])


def calls(adata, scratch):
    """Return each call by name. What it needs of other calls is made in its untimed first run."""

    def fresh():
        return ad.AnnData(adata.X, adata.obs.copy(), adata.var.copy())

    def after(*steps):
        @cache
        def result():
            own = fresh()
            for step in steps:
                step(own)
            return own

        return result

    def network(**options):
        return lambda own=None: scx.tl.coexpression(fresh() if own is None else own, **options)

    def drawn(plot):
        return lambda: np.ravel(plot())[0].figure.savefig(io.BytesIO()) or plt.close("all")

    def inject(own):
        scx.tl.inject_de_signal(own, rng=0)

    def run(*options):
        with contextlib.redirect_stdout(io.StringIO()):
            assert command([saved(), *map(str, options)]) == 0

    tested, modules = after(network()), after(network(), scx.tl.gene_modules)
    grouped = after(network(groupby="type", n_top_genes=2000))
    fitted, injected = after(network(n_top_genes=200), scx.pp.fit_gamma_params), after(inject)
    simulated = cache(lambda: scx.tl.simulate_copula(fitted(), rng=0))
    study = {"n_per_group": adata.n_obs // 10, "n_genes": 300, "n_replicates": 10, "rng": 0}
    power = cache(lambda: scx.tl.de_power(adata, null_fraction=0.9, effect_sd=[1, 2], **study))
    scoring = {"n_replicates": 1, "threshold": 0.2, "return_pairs": True, "rng": 0}
    pairs = cache(lambda: scx.tl.compare_estimators(fitted(), 500, **scoring)[1])
    saved = cache(lambda: adata.write_h5ad(path := scratch / "counts.h5ad") or str(path))
    estimate = cache(lambda: scx.get.matrix(after(network(n_top_genes=1000))()))
    r = np.random.default_rng(0).uniform(-0.9, 0.9, (3, 10 * adata.n_obs))
    tau, gene = cache(lambda: scx.stats.bridge_tt(*r)), cache(lambda: estimate().index[0])
    by_type = after(network(groupby="type", n_top_genes=2000), scx.tl.gene_modules)
    sets = cache(lambda: scx.get.modules(modules()))
    pilot = after(network(n_top_genes=200), partial(scx.pp.fit_gamma_params, sample_key="donor"))

    def changes():
        design = {"reference": 0, "sample_key": "donor"}
        return scx.tl.differential_modules(adata, "arm", modules=sets(), **design)

    def preserved():
        return scx.tl.module_preservation(adata, sets(), groupby="type", rng=0)

    def by_sample():
        return scx.tl.sample_coexpression(adata, "donor", modules=sets())

    def planned():
        return scx.tl.coexpression_power(adata, n_cells=[500, 5000], rng=0)

    tables, plan = cache(lambda: (changes(), preserved(), by_sample())), cache(planned)
    return {
        "tl.coexpression": network(),
        "rank": network(method="rank"),
        "se": network(se=True),
        "original": network(flavor="original"),
        "original rank, 300 genes": network(method="rank", flavor="original", n_top_genes=300),
        "groupby": network(groupby="type"),
        "covariates": network(covariates=["donor", "age"]),
        "targets": lambda: network(targets=gene())(),
        "edges only": network(store="edges"),
        "tl.differential_coexpression": lambda: scx.tl.differential_coexpression(
            fresh(), "arm", reference=0, sample_key="donor"
        ),
        "tl.differential_modules": changes,
        "tl.module_preservation": preserved,
        "tl.sample_coexpression": by_sample,
        "tl.consensus_modules": lambda: scx.tl.consensus_modules(grouped()),
        "tl.score_modules": lambda: scx.tl.score_modules(fresh(), sets()),
        **{
            f"get.{name}": lambda name=name: getattr(scx.get, name)(by_type())
            for name in ("genes", "module_scores", "module_summary", "module_overlap")
        },
        "get.graph": lambda: scx.get.graph(modules()),
        **{
            f"pl.{name}": drawn(lambda name=name: getattr(scx.pl, name)(by_type()))
            for name in ("module_hubs", "module_scores", "module_overlap")
        },
        "pl.differential_modules": drawn(lambda: scx.pl.differential_modules(tables()[0])),
        "pl.module_preservation": drawn(lambda: scx.pl.module_preservation(tables()[1])),
        "pl.sample_coexpression": drawn(lambda: scx.pl.sample_coexpression(tables()[2], "M1")),
        "tl.simulate_cohort": lambda: scx.tl.simulate_cohort(pilot(), 5, adata.n_obs // 10, rng=0),
        "tl.coexpression_power": planned,
        "pl.coexpression_power": drawn(lambda: scx.pl.coexpression_power(plan())),
        "stats.score_test": lambda: scx.stats.score_test(adata.X, injected().obsm["de_design"]),
        "tl.gene_modules": lambda: scx.tl.gene_modules(tested()),
        "get.matrix": lambda: scx.get.matrix(tested(), "padj"),
        "get.edges": lambda: scx.get.edges(tested()),
        "get.edges, every pair": lambda: scx.get.edges(tested(), max_padj=None),
        "get.modules": lambda: scx.get.modules(modules()),
        "pl.heatmap": drawn(lambda: scx.pl.heatmap(modules())),
        "pl.heatmap, every gene": drawn(lambda: scx.pl.heatmap(modules(), n_genes=None)),
        "pl.network": drawn(lambda: scx.pl.network(modules())),
        "pl.compare_groups": drawn(lambda: scx.pl.compare_groups(grouped(), ["0", "1"])),
        "write_h5ad, with a network": lambda: tested().write_h5ad(scratch / "network.h5ad"),
        "pp.fit_gamma_params": lambda: scx.pp.fit_gamma_params(fresh()),
        "tl.simulate_copula": lambda: scx.tl.simulate_copula(fitted(), rng=0),
        "tl.compare_estimators": lambda: scx.tl.compare_estimators(fitted(), **scoring),
        "pl.real_vs_simulated": drawn(lambda: scx.pl.real_vs_simulated(fitted(), simulated())),
        "pl.estimate_vs_truth": drawn(lambda: scx.pl.estimate_vs_truth(pairs())),
        "pp.thin_counts": lambda: scx.pp.thin_counts(fresh(), 0.5, rng=0),
        "tl.inject_de_signal": lambda: inject(fresh()),
        "tl.null_dataset": lambda: scx.tl.null_dataset(adata, study["n_per_group"], n_genes=300),
        "tl.de_power": lambda: scx.tl.de_power(adata, null_fraction=0.9, effect_sd=1, **study),
        "tl.calibrate_effect_sd": lambda: scx.tl.calibrate_effect_sd(
            adata, target_tpr=0.2 if study["n_per_group"] < 1000 else 0.7, **study
        ),
        "pl.power": drawn(lambda: scx.pl.power(power())),
        "pl.estimated_effects": drawn(lambda: scx.pl.estimated_effects(injected())),
        "stats.voom_test": lambda: scx.stats.voom_test(adata.X, injected().obsm["de_design"]),
        "stats.kendall_tau, 300 genes": lambda: scx.stats.kendall_tau(adata.X[:, :300]),
        "stats.bridge_tt, 10 values a cell": lambda: scx.stats.bridge_tt(*r),
        "stats.bridge_tt_inverse, the same": lambda: scx.stats.bridge_tt_inverse(tau(), *r[1:]),
        "stats.nearest_correlation, 1,000 genes": lambda: scx.stats.nearest_correlation(estimate()),
        "datasets.pbmc": scx.datasets.pbmc,
        "command": run,
        "command, with .xlsx and .png": lambda: run(
            "--edges", scratch / "edges.xlsx", "--heatmap", scratch / "heatmap.png"
        ),
    }


def second_run(call):
    """Return the time of a second run, or NaN for a call that is refused."""
    try:
        call()
    except (MemoryError, ValueError) as error:
        print("Refused:", error)
        return np.nan
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main(folder, rows="", columns=""):
    table = {}
    for name, recipe in INPUTS.items():
        if re.search(columns, name):
            adata = make_input(Path(folder), *recipe)
            n_stored = sparse.csr_matrix(adata.X).nnz
            print(f"{name}: {adata.n_obs:,} x {adata.n_vars:,}, {n_stored:,} non-zeros", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                chosen = calls(adata, Path(scratch)).items()
                table[name] = {key: second_run(f) for key, f in chosen if re.search(rows, key)}
            print(table[name], file=sys.stderr, flush=True)
    show("Seconds", pd.DataFrame(table).round(3).reset_index(names="call"))


if __name__ == "__main__":
    main(*sys.argv[1:])
