"""Whether edges and estimates from a random half of a real cell type hold in the other half.

Usage: python benchmarks/replication.py DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import REAL_TYPES, real_cells, show, upper
from scipy import stats

import sc_coexpr as scx


def pairs(adata):
    edges = scx.get.edges(adata)
    return set(zip(edges["gene_1"], edges["gene_2"], strict=True))


def pearson(cells, genes):
    counts = cells[:, genes].X.toarray()
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.corrcoef(np.log1p(1e4 * counts / cells.X.sum(axis=1).A), rowvar=False)


def halves(cells, method, rng):
    first, second = (cells[part].copy() for part in np.array_split(rng.permutation(len(cells)), 2))
    plain = scx.tl.coexpression(
        first, method, n_top_genes=3000, correct_depth=False, shrink=False, copy=True
    )
    n_plain = np.sum(stats.false_discovery_control(upper(scx.get.matrix(plain, "pvalue"))) <= 0.05)
    scx.tl.coexpression(first, method, n_top_genes=3000)
    estimate = scx.get.matrix(first)
    scx.tl.coexpression(second, method, mask_var=estimate.index)
    other = upper(scx.get.matrix(second, "z").reindex_like(estimate))
    z, is_edge = upper(scx.get.matrix(first, "z")), upper(scx.get.matrix(first, "padj")) <= 0.05

    def kept_sign(values):
        values = np.nan_to_num(upper(values))
        top = np.argsort(-np.abs(values), kind="stable")[:500]
        return np.mean(values[top] * other[top] > 0)

    few, many = (
        pairs(scx.tl.coexpression(first, method, n_top_genes=n, copy=True)) for n in (500, 5000)
    )
    return {
        "cells": len(first),
        "uncorrected, unweighted": n_plain,
        "edges": is_edge.sum(),
        "opposite sign": np.sum((z * other < 0)[is_edge]) / max(is_edge.sum(), 1),
        "top 500: plain": kept_sign(scx.get.matrix(plain)),
        "Pearson": kept_sign(pearson(first, estimate.index)),
        "default": kept_sign(estimate),
        "of 500 genes' edges, in 5,000": len(few & many) / max(len(few), 1),
    }


def main(folder, method="cscore"):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"cell type": " ".join(case[1:]), **halves(real_cells(folder, *case), method, rng)}
        for case in REAL_TYPES
    )
    show(f"Halves of real cell types, 3,000 genes, {method}", table)
    gain = table["edges"].clip(1) / table["uncorrected, unweighted"].clip(1)
    print(f"\nGeometric mean of the gain in edges: {stats.gmean(gain):.2f}")
    print(table.iloc[:, 4:].mean().round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
