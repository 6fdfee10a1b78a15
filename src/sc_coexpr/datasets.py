"""Real counts that need no download."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

__all__ = ["pbmc"]


def pbmc() -> AnnData:
    """Return the UMI counts of 700 blood cells and 765 variable genes.

    They are from 10x Genomics' 68k PBMCs (Zheng et al. 2017), recovered exactly from the
    log-normalised copy that ships with scanpy.

    Returns
    -------
    Sparse counts in `X`, with ``obs["cell_type"]`` and ``obs["n_counts"]``. The latter is the
    depth, since these genes hold about a fifth of the UMIs; it is found and used by default.

    Examples
    --------
    >>> import sc_coexpr as scx
    >>> scx.datasets.pbmc().shape
    (700, 765)
    """
    import scanpy as sc

    source = sc.datasets.pbmc68k_reduced()
    depth = source.obs["n_counts"].to_numpy(np.int64)
    shares = np.expm1(source.raw.X.toarray().astype(np.float64)) / 1e4
    return AnnData(
        sparse.csr_matrix(np.rint(shares * depth[:, None]).astype(np.float32)),
        obs=pd.DataFrame(
            {"cell_type": source.obs["bulk_labels"].array, "n_counts": depth},
            index=source.obs_names.rename(None),
        ),
        var=pd.DataFrame(index=source.raw.var_names.rename(None)),
    )
