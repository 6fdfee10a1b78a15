"""Saying what a matrix holds if not counts, and what would help."""

import numpy as np
from scipy import sparse

from ..._runtime.types import Matrix
from ..names import Message

_KEEP_COUNTS = (
    "Keep the counts before normalising: adata.layers['counts'] = adata.X.copy().",
    "Use a file from before normalising.",
)
LARGEST_LOG = 20
"""No logarithm of a normalised count is larger: log2 of a million is just under it."""


def describe_fault(matrix: Matrix, name: str) -> Message:
    """Return what is wrong with the values, as a predicate. Python calls the matrix `name`."""
    if matrix is None:
        return Message("is empty", *_KEEP_COUNTS)
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
    values = matrix.data if sparse.issparse(matrix) else np.asarray(matrix)
    if values.dtype.kind not in "biuf":
        return Message(f"has values of type {values.dtype}")
    if n_missing := np.count_nonzero(np.isnan(values)):
        return Message(
            f"has NaN ({n_missing:,} of them), as an outer join leaves for genes that a part lacks",
            "Pass fill_value=0 to anndata.concat, or join='inner' if they were not measured.",
            "Join the parts again, filling with 0 or keeping only the genes that they share.",
        )
    if not np.isfinite(values).all():
        return Message("has infinite values", *_KEEP_COUNTS)
    if values.min() < 0:
        cause = f"has negative values (down to {values.min():.3g}), as scaled data do"
        return Message(cause, *_KEEP_COUNTS)
    fractional = values != np.floor(values)
    if not fractional.any():
        return Message(f"has values too large to be counts (up to {values.max():.3g})")
    cause = f"has fractional values (such as {values.flat[fractional.argmax()]!s})"
    if _is_normalised(matrix):
        kind = "log-normalised" if values.max() < LARGEST_LOG else "normalised"
        return Message(f"{cause}, as {kind} data do", *_KEEP_COUNTS)
    rounded = f"{name}.data" if sparse.issparse(matrix) else name
    return Message(
        f"{cause}, as corrected or estimated counts do (SoupX, alevin, kallisto)",
        f"If that is what they are, round them: {rounded} = np.rint({rounded}).",
        "If that is what they are, pass --round.",
    )


def _is_normalised(matrix: Matrix) -> bool:
    """Tell normalised values from corrected counts, in up to 100 cells.

    Normalising gives the cells one total, and maps all of a cell's equal counts to one fractional
    value. Correction moves each count by its own amount, or leaves most of them whole.
    """
    some = sparse.csr_array(matrix[:: matrix.shape[0] // 100 + 1].astype(np.float64))
    some.eliminate_zeros()
    cells = [each for each in np.split(some.data, some.indptr[1:-1]) if len(each)]
    if not cells:
        return False
    totals = [[each.sum() for each in cells]]
    if some.data.max() < LARGEST_LOG:
        totals += [[(base**each - 1).sum() for each in cells] for base in (np.e, 2)]
    if any(np.std(each) < 0.01 * np.mean(each) for each in totals):
        return True
    n_distinct = sum(len(np.unique(each)) for each in cells)
    return bool(np.mean(some.data % 1 == 0) < 0.5 and n_distinct < 0.7 * some.nnz)
