"""Tests over donors: false and true findings of pairs and modules, speed and memory.

Usage: python benchmarks/donors.py DATA_FOLDER [SECTION ...]

The sections are listed in SECTIONS; by default all run. memento is timed if it is installed.
"""

import importlib.util
import multiprocessing
import resource
import sys
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import real_cells, show, upper
from scipy import sparse

import sc_coexpr as scx

KEY = "diff_coexpr"
MODULE = np.r_[np.tile([1, 2, 3, 0, 0], 30), np.zeros(350, int)]
INTERFERON = ["HALLMARK_INTERFERON_ALPHA_RESPONSE", "HALLMARK_INTERFERON_GAMMA_RESPONSE"]


def monocytes(folder, condition=None):
    return real_cells(folder, "kang_ifnb_2800", "CD14 Mono", condition)


def real_studies(folder):
    """Yield real cells of one type, and whether their donors are paired."""
    for name, cell_type in [
        ("kang_ifnb_2800", "CD14 Mono"),
        ("kang_ifnb_2800", "CD4 Naive T"),
        ("velmeshev_asd", "Microglia"),
        ("velmeshev_asd", "AST-FB"),
    ]:
        cells = real_cells(folder, name, cell_type)
        cells.obs["arm"] = pd.factorize(cells.obs["condition"], sort=True)[0]
        yield cell_type, cells, name.startswith("kang")


def shuffled(cells, paired, rng):
    """Swap the labels within half of the donors, or permute them between donors."""
    donors, arm = pd.factorize(cells.obs["donor"])[0], cells.obs["arm"].to_numpy()
    if paired:
        return arm ^ (rng.permutation(donors.max() + 1) % 2)[donors]
    return rng.permutation(arm[np.unique(donors, return_index=True)[1]])[donors]


def thinned(counts, is_thinned, rng):
    """Keep a quarter of the molecules of some cells."""
    counts, kept = sparse.csr_matrix(counts, copy=True), np.where(is_thinned, 0.25, 1)
    counts.data = rng.binomial(counts.data.astype(int), np.repeat(kept, np.diff(counts.indptr)))
    counts.eliminate_zeros()
    return counts


def modules_test(cells, modules, groupby="arm", **options):
    options = {"reference": 0, "sample_key": "donor"} | options
    return scx.tl.differential_modules(cells, groupby, modules=modules, **options)


def pairs_test(cells, groupby="arm", **options):
    options = {"reference": 0, "sample_key": "donor"} | options
    scx.tl.differential_coexpression(cells, groupby, **options)
    return scx.get.edges(cells, key=KEY)


def percent_rejected(table, measure):
    return 100 * np.mean(table["pvalue"][table["measure"] == measure].dropna() < 0.05)


def margins(folder):
    """Return the Gamma margins of the 500 most abundant genes of Kang's control monocytes."""
    fit = scx.pp.fit_gamma_params(monocytes(folder, "ctrl"), copy=True)
    top = np.argsort(-fit.var["gamma_mean"].to_numpy())[:500]
    return *fit.var[["gamma_mean", "gamma_shape"]].to_numpy()[top].T, fit.obs["gamma_depth"]


def study(fit, rng, n_donors, n_cells, *, paired=False, lost=False, depth=1, mean=1, spread=0.15):
    """Simulate log-normal expression with three modules of 30 genes and a correlation of 0.6.

    Donors differ in their means, and by `spread` in their modules' strengths. In the second arm the
    first module may be `lost`, or its `mean` multiplied.
    """
    means, shapes, depths = fit
    sd, parts = np.sqrt(np.log1p(1 / shapes)), []
    own = rng.normal(size=(2 * n_donors, 504))
    for sample in range(2 * n_donors):
        arm, donor = sample // n_donors, sample % n_donors if paired else sample
        strength = np.clip(0.6 * (1 + spread * own[donor, 500:]), 0, 0.95) * [0, 1, 1, 1]
        strength[1] *= not (lost and arm)
        normal = np.sqrt(1 - strength[MODULE]) * rng.standard_normal((n_cells, 500), np.float32)
        normal += (np.sqrt(strength) * rng.normal(size=(n_cells, 4)))[:, MODULE]
        level = means * np.exp(0.2 * own[donor, :500] + sd * normal - sd**2 / 2)
        level *= depth**arm * np.where(MODULE == 1, mean**arm, 1)
        parts.append(rng.poisson(level * rng.choice(depths, (n_cells, 1))))
    samples = np.repeat(np.arange(2 * n_donors), n_cells)
    obs = {"arm": samples // n_donors, "donor": samples % n_donors if paired else samples}
    return ad.AnnData(sparse.csr_matrix(np.vstack(parts)), pd.DataFrame(obs).rename(index=str))


def planted(cells):
    return {f"M{k}": cells.var_names[k == MODULE].tolist() for k in (1, 2, 3)}


def shuffles(folder, rng):
    rows = []
    for name, cells, paired in real_studies(folder):
        scx.tl.coexpression(cells, covariates=["donor", "condition"], n_top_genes=2000)
        scx.tl.gene_modules(cells)
        found = scx.get.modules(cells).assign(source=lambda t: "own " + t["source"].astype(str))
        sets = found.groupby("source")["target"].agg(list).to_dict() | hallmark(folder)
        tables = []
        for run in range(30):
            cells.obs["mixed"] = shuffled(cells, paired, rng)
            cells.layers["counts"] = thinned(cells.X, cells.obs["mixed"] * (run >= 20), rng)
            table = modules_test(cells, sets, "mixed", layer="counts")
            tables.append(table.assign(measure=table["measure"] + ", depth / 4" * (run >= 20)))
        table = pd.concat(tables)
        for is_own, own in table.groupby(table["module"].str.startswith("own")):
            rows.append(
                {"cells": name, "sets": "found here" if is_own else "Hallmark"}
                | {"number": own["module"].nunique()}
                | {m: percent_rejected(own, m) for m in own["measure"].unique()}
            )
    show(
        "Modules in 20 shuffles of real donors, and 10 with one side thinned: % of p under 0.05",
        rows,
    )


def hallmark(folder):
    lines = (line.split("\t") for line in (folder / "hallmark.gmt").read_text().splitlines())
    return {name: genes for name, _, *genes in lines}


def simulated(folder, rng):
    fit, rows = margins(folder), []
    cases = {
        "alike": {},
        "4 x mean": {"mean": 4},
        "mean / 4": {"mean": 0.25},
        "depth / 4": {"depth": 0.25},
        "lost": {"lost": True},
    }
    for n_donors, n_cells, repeats in [(8, 60, 30), (3, 600, 20)]:
        for case, options in cases.items():
            runs = (study(fit, rng, n_donors, n_cells, **options) for _ in range(repeats))
            table = pd.concat(modules_test(cells, planted(cells)) for cells in runs)
            table = table[table["measure"] == "coherence"]
            table = table if case in ("alike", "depth / 4") else table[table["module"] == "M1"]
            rows.append(
                {"donors a side": n_donors, "cells": n_cells, "case": case, "tests": len(table)}
                | {"% p < 0.05": percent_rejected(table, "coherence")}
                | {"mean change": table["change"].mean(), "sd": table["change"].std()}
                | {"mean se": table["se"].mean()}
            )
    show("Coherence of modules of 30 genes, simulated with the margins of real monocytes", rows)


def mislabelled(folder, rng):
    both, sets, rows = monocytes(folder), hallmark(folder), []
    both.obs["arm"] = (both.obs["condition"] == "stim").astype(int)
    control, stimulated = (both[both.obs["arm"] == k].copy() for k in (0, 1))
    before = modules_test(both, sets)
    for _ in range(10):
        cell = stimulated.obs_names[rng.integers(stimulated.n_obs)]
        both.obs["wrong"] = both.obs["arm"].where(both.obs_names != cell, 0)
        after = modules_test(both, sets, "wrong")
        mixed = ad.concat([control, stimulated[[cell]]])
        mixed.obs["arm"] = [*rng.choice(2, control.n_obs), 1]
        calls = [table["padj"] < 0.05 for table in (before, after)]
        rows.append(
            {
                "calls that flip": np.sum(calls[0] != calls[1]),
                "of those, from padj < 0.01 or > 0.2": np.sum(
                    (calls[0] != calls[1]) & ~before["padj"].between(0.01, 0.2)
                ),
                "null: modules": np.sum(modules_test(mixed, sets)["padj"] < 0.05),
                "null: pairs": len(pairs_test(mixed, n_top_genes=500)),
            }
        )
    show("One stimulated cell among controls: totals of 10 runs", [pd.DataFrame(rows).sum()])
    scx.tl.coexpression(both, covariates=["donor", "condition"], n_top_genes=2000)
    scx.tl.gene_modules(both)
    own = both.var["module"][["ISG15", "IFIT1", "CXCL10"]].dropna()
    table = pd.concat([before, modules_test(both, "module")])
    table = table[table["module"].isin([*INTERFERON, *own])]
    show("Interferon sets in Kang's monocytes", table.drop(columns="level"))


def preservation(folder, rng):
    rows = []
    for name, cells, _ in real_studies(folder):
        level = np.ravel(cells.X.sum(axis=0))
        row = {"cells": name}
        for n_top in (500, 5000):
            top = cells.var_names[np.argsort(-level)[:n_top]]
            sets = {k: rng.choice(top, rng.choice([10, 30, 100]), False) for k in range(500)}
            covariates = ["donor", "condition"]
            table = scx.tl.module_preservation(cells, sets, covariates=covariates, rng=rng)
            row[f"of the top {n_top}"] = 100 * np.mean(table["pvalue"].dropna() < 0.05)
        rows.append(row)
    show("Preservation of 500 random sets: % of p-values under 0.05", rows)
    source = real_cells(folder, "pbmc3k", "CD14+ Mono")
    scx.tl.coexpression(source)
    scx.tl.gene_modules(source)
    sets = scx.get.modules(source)
    table = scx.tl.module_preservation(monocytes(folder), sets, covariates=covariates, rng=rng)
    table["has HLA-DRA"] = table["module"] == source.var["module"]["HLA-DRA"]
    show("pbmc3k's monocyte modules in Kang's monocytes", table)


def pair_power(folder, rng):
    fit, rows = margins(folder), []
    for n_donors, n_cells, paired in [(8, 600, False), (8, 150, True), (3, 600, False)]:
        row = {"donors a side": n_donors, "cells": n_cells, "paired": paired}
        for case, options in {"4 x mean": {"mean": 4}, "depth / 4": {"depth": 0.25}}.items():
            runs = (study(fit, rng, n_donors, n_cells, paired=paired, **options) for _ in range(2))
            row[case] = sum(len(pairs_test(cells)) for cells in runs)
        runs = (study(fit, rng, n_donors, n_cells, paired=paired, lost=True) for _ in range(3))
        edges = pd.concat(pairs_test(cells) for cells in runs)
        true = (MODULE[edges[["gene_1", "gene_2"]].to_numpy(int)] == 1).all(axis=1)
        false = 100 * np.sum(~true) / max(len(true), 1)
        rows.append(row | {"% of lost found": true.sum() / 3 / 4.35, "% false": false})
    show("Pairs, simulated: false edges in 2 runs, and a lost module in 3", rows)


def pair_shuffles(folder, rng):
    rows = []
    for name, cells, paired in real_studies(folder):
        row = {"cells": name, "as labelled": len(pairs_test(cells, n_top_genes=1000))}
        found, small = [], []
        for _ in range(6):
            cells.obs["mixed"] = shuffled(cells, paired, rng)
            found.append(len(pairs_test(cells, "mixed", n_top_genes=1000)))
            small.append(np.mean(upper(scx.get.matrix(cells, "pvalue", key=KEY)) < 0.05))
        rows.append(row | {"in 6 shuffles": sum(found), "% p < 0.05": 100 * np.mean(small)})
    show("Pairs of 1,000 genes in real cells: edges", rows)
    cells = monocytes(folder)
    pairs_test(cells, "condition", reference="ctrl", n_top_genes=1000)
    ours, control = scx.get.matrix(cells, "corr_reference", key=KEY), monocytes(folder, "ctrl")
    scx.tl.coexpression(control, covariates="donor", mask_var=ours.index)
    theirs = scx.get.matrix(control)
    gap = np.abs(upper(ours.reindex_like(theirs) - theirs))
    row = {
        "median": np.median(gap),
        "99%": np.quantile(gap, 0.99),
        "% over 0.5": 100 * np.mean(gap > 0.5),
    }
    show("corr_reference less coexpression(covariates=donor), in absolute value", [row])


def large_cohort(folder, rng, n_donors, n_cells):
    """Return real monocytes, drawn again and again, under the labels of many donors."""
    source = monocytes(folder, "ctrl")
    donors = np.arange(n_donors * n_cells) // n_cells
    obs = pd.DataFrame({"donor": donors, "arm": donors % 2}).rename(index=str)
    return ad.AnnData(source.X[rng.integers(source.n_obs, size=len(obs))], obs, source.var)


def timed(function):
    start, cpu = time.perf_counter(), time.process_time()
    function()
    return {"s": time.perf_counter() - start, "CPU s": time.process_time() - cpu}


def speed(folder, rng):
    cells = large_cohort(folder, rng, 100, 1000)
    sets = {k: rng.choice(cells.var_names, rng.integers(15, 200), False) for k in range(3000)}
    calls = {
        "default network": lambda a, _: scx.tl.coexpression(a),
        "differential_modules": modules_test,
        "sample_coexpression": lambda a, s: scx.tl.sample_coexpression(a, "donor", modules=s),
        "module_preservation": lambda a, s: scx.tl.module_preservation(a, s, covariates="donor"),
    }
    for call in calls.values():
        call(cells[:8000:50].copy(), {0: sets[0]})  # compiles the kernels
    rows = [{"call": name} | timed(lambda c=call: c(cells, sets)) for name, call in calls.items()]
    rows = [row | {"ratio": row["s"] / rows[0]["s"]} for row in rows]
    show("3,000 sets of 15 to 200 genes, on 100,000 cells of 100 donors", rows)


def _many_donors(folder):
    cells = large_cohort(folder, np.random.default_rng(0), 500, 100)
    row = timed(lambda: pairs_test(cells))
    return row | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def memory(folder, rng):
    # A fork server starts small, whereas a child of this process would inherit its peak.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        row = pool.apply(_many_donors, [folder])
    show("Pairs of 5,000 genes in 500 donors of 100 cells, with the whole process's peak", [row])


def memento_pvalues(cells, groupby, pairs):
    """Return memento's test of each pair, with donors as covariates and 5,000 bootstraps."""
    import memento

    cells = ad.AnnData(cells.X.astype(float), cells.obs[["donor", groupby]].astype(str), cells.var)
    cells.obs["capture_rate"] = 0.07
    memento.setup_memento(cells, q_column="capture_rate")
    memento.create_groups(cells, label_columns=[groupby, "donor"])
    memento.compute_1d_moments(cells, min_perc_group=0.7)
    # It has dropped the genes that some samples hardly have.
    memento.compute_2d_moments(cells, [p for p in pairs if set(p) <= set(cells.var_names)])
    groups = memento.get_groups(cells)
    covariates = pd.get_dummies(groups["donor"], drop_first=True, dtype=float).assign(intercept=1)
    treatment = groups[[groupby]].astype(float)
    memento.ht_2d_moments(
        cells, treatment=treatment, covariate=covariates, num_boot=5000, verbose=0, num_cpus=1
    )
    return memento.get_2d_ht_result(cells).set_index(["gene_1", "gene_2"])["corr_pval"].dropna()


def peer(folder, rng):
    if not importlib.util.find_spec("memento"):
        print("\nmemento is not installed.")
        return
    _, cells, _ = next(real_studies(folder))
    top = cells.var_names[np.argsort(-np.ravel(cells.X.sum(axis=0)))[:200]]
    rows = []
    for _ in range(3):
        cells.obs["mixed"], found = shuffled(cells, True, rng), []
        pairs = [tuple(pair) for pair in rng.choice(top, (40, 2), False)]
        theirs = timed(lambda p=pairs, f=found: f.append(memento_pvalues(cells, "mixed", p)))
        ours = timed(lambda: pairs_test(cells, "mixed", mask_var=top))
        matrix = scx.get.matrix(cells, "pvalue", key=KEY)
        for name, p, seconds in [
            ("memento", found[0], theirs["s"] / len(found[0])),
            (
                "sc_coexpr",
                [matrix.loc[pair] for pair in found[0].index],
                ours["s"] / len(upper(matrix)),
            ),
        ]:
            rows.append({"test": name, "pairs": len(p), "s a pair": seconds})
            rows[-1]["% p < 0.05"] = 100 * np.mean(np.less(p, 0.05))
    table = pd.DataFrame(rows).groupby("test", as_index=False).mean()
    show("Pairs of abundant genes in Kang's monocytes: means of 3 shuffles of the labels", table)


SECTIONS = [
    shuffles,
    simulated,
    mislabelled,
    preservation,
    pair_power,
    pair_shuffles,
    speed,
    memory,
    peer,
]

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Skipped")
    for section in SECTIONS:
        if section.__name__ in sys.argv[2:] or not sys.argv[2:]:
            cost = timed(lambda s=section: s(Path(sys.argv[1]), np.random.default_rng(0)))
            print(f"({section.__name__}: {cost['s']:.0f} s, CPU {cost['CPU s']:.0f} s)")
