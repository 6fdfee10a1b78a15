"""How format_2.h5ad and its tables were made: run this with sc_coexpr 0.3.0 installed."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

import sc_coexpr as scx

if __name__ == "__main__":
    rng, folder = np.random.default_rng(0), Path(__file__).parent
    level = np.c_[np.repeat(rng.gamma(4, 2, (240, 2)), 6, axis=1), rng.gamma(4, 2, (240, 48))]
    adata = ad.AnnData(rng.poisson(level).astype(np.int16))
    adata.obs["kind"] = pd.Categorical(np.repeat(["a/b", "c"], 120))
    adata.obs["donor"] = pd.Categorical(np.arange(240) % 4)
    some = {"mask_var": adata.var_names[:16]}
    scx.tl.coexpression(adata, se=True, **some)
    scx.tl.coexpression(adata, groupby="kind", key_added="grouped", **some)
    scx.tl.coexpression(adata, targets="0", key_added="targeted", **some)
    scx.tl.differential_coexpression(adata, "kind", reference="c", sample_key="donor", **some)
    scx.tl.gene_modules(adata, key="grouped", min_size=3)
    adata.write_h5ad(folder / "format_2.h5ad", compression="gzip")
    levels = {"coexpr": 1, "grouped": 0.1, "targeted": 1, "diff_coexpr": 1}
    edges = {key: scx.get.edges(adata, key=key, max_padj=level) for key, level in levels.items()}
    pd.concat(edges, names=["key"]).droplevel(1).to_csv(
        folder / "format_2.csv", float_format="%.7g"
    )
    scx.get.matrix(adata, key="grouped", group="c").to_csv(folder / "format_2_matrix.csv")
    scx.get.modules(adata).to_csv(folder / "format_2_modules.csv", index=False)
