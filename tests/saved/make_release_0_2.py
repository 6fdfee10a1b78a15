"""How release_0_2.h5ad was made: run this with sc_coexpr 0.2.0 installed."""

from pathlib import Path

import anndata as ad
import numpy as np

import sc_coexpr as scx

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    level = np.repeat(rng.gamma(2, 10, (100, 2)), 5, axis=1)
    adata = scx.tl.null_dataset(
        ad.AnnData(rng.poisson(level).astype(np.int16)), 45, n_genes=10, rng=0
    )
    adata.obs["own_group"] = adata.obs["group"]
    scx.tl.coexpression(adata, depth=np.full(90, 1000), se=True)
    scx.tl.coexpression(adata, groupby="group", key_added="grouped")
    scx.tl.gene_modules(adata, min_size=3)
    scx.pp.fit_gamma_params(adata)
    scx.pp.thin_counts(adata, 0.5, rng=0)
    scx.tl.inject_de_signal(adata, rng=0)
    scx.tl.inject_de_signal(adata, groupby="own_group", key_added="own", rng=0)
    adata.write_h5ad(Path(__file__).with_name("release_0_2.h5ad"))
