"""Damaged sparse matrices get a one-line error, and odd but valid ones their network."""

import io
from contextlib import ExitStack

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from distributed import Client
from helpers import assert_same, network, simulate
from scipy import sparse

import sc_coexpr as scx

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|shard)")
ARRAYS = "data", "indices", "indptr"


@pytest.fixture(params=["csr", "csc"])
def counts(request):
    return simulate(400, 60, module=10).X.astype(np.float32).asformat(request.param)


def store(group, matrix, **changed):
    """Write a sparse matrix as anndata does, but in small chunks, and return its group."""
    group = group.create_group("X")
    group.attrs.update(
        {"encoding-type": f"{matrix.format}_matrix", "encoding-version": "0.1.0"}
        | {"shape": list(matrix.shape)}
    )
    for name in ARRAYS:
        values = changed.get(name, getattr(matrix, name))
        chunks = (len(values) // 5 + 1,)
        if isinstance(group, h5py.Group):
            group.create_dataset(name, data=values, chunks=chunks)
        else:
            group.create_array(name, shape=values.shape, dtype=values.dtype, chunks=chunks)
            group[name][:] = values
    return group


@pytest.fixture(params=["memory", "hdf5", "lazy hdf5", "zarr", "lazy zarr"])
def place(request, tmp_path):
    """Return a function that puts a matrix, with some arrays changed, in one kind of place."""

    def place(matrix, **changed):
        if request.param == "memory":
            matrix = matrix.copy()
            vars(matrix).update(changed)
            return matrix
        if request.param.endswith("hdf5"):
            with h5py.File(tmp_path / "x.h5", "w") as file:
                store(file, matrix, **changed)
            group = stack.enter_context(h5py.File(tmp_path / "x.h5"))["X"]
        else:
            group = store(zarr.open_group(tmp_path / "x.zarr", mode="w"), matrix, **changed)
        lazy = request.param.startswith("lazy")
        return (ad.experimental.read_elem_lazy if lazy else ad.io.sparse_dataset)(group)

    with ExitStack() as stack:
        yield place


def assert_refused(matrix):
    adata = ad.AnnData(matrix)
    design = np.c_[np.ones(matrix.shape[0]), np.arange(matrix.shape[0]) % 2]
    for call in (
        lambda: scx.tl.coexpression(adata),
        lambda: scx.stats.kendall_tau(matrix),
        lambda: scx.stats.voom_test(matrix, design),
    ):
        with pytest.raises(OSError, match=r"\A[^\n]*damaged[^\n]*\Z"):
            call()
    assert not adata.uns


@pytest.mark.parametrize(
    ("name", "where", "value"),
    [
        ("indices", 1000, 2**30),
        ("indices", 0, -1),
        ("indices", -1, 400),
        ("indices", slice(3000, 4000), 0),
        ("indptr", 20, 2**30),
        ("indptr", 20, -5),
        ("indptr", -1, 2**30),
        ("indptr", slice(20, 30), 0),
    ],
)
def test_a_wrong_value(counts, place, name, where, value):
    array = getattr(counts, name).copy()
    array[where] = value
    assert_refused(place(counts, **{name: array}))


@pytest.mark.parametrize("name", ARRAYS)
def test_a_short_array(counts, place, name):
    assert_refused(place(counts, **{name: getattr(counts, name)[:-7]}))


@pytest.mark.parametrize("open_", [ad.io.sparse_dataset, ad.experimental.read_elem_lazy])
@pytest.mark.parametrize("chunk", ["0", "2", "4"])
@pytest.mark.parametrize("name", ARRAYS)
def test_a_missing_file(counts, name, chunk, open_, tmp_path):
    group = store(zarr.open_group(tmp_path, mode="w"), counts)
    (path,) = (tmp_path / "X" / name).rglob(chunk)
    path.unlink()
    assert_refused(open_(group))


def one_entry_a_molecule(matrix):
    repeats = matrix.data.astype(int)
    indptr = np.r_[0, repeats.cumsum()][matrix.indptr]
    arrays = np.ones(repeats.sum(), np.float32), matrix.indices.repeat(repeats), indptr
    return type(matrix)(arrays, matrix.shape)


def two_merged(matrix):
    matrix.indices[matrix.indices == 1] = 0
    return matrix


def unsorted(matrix):
    matrix.indices = matrix.indices.max() - matrix.indices
    return matrix


def rows_set_to_zero(matrix):
    matrix.data[matrix.indptr[10] : matrix.indptr[40]] = 0
    return matrix


def columns_set_to_zero(matrix):
    matrix.data[matrix.indices >= matrix.indices.max() // 3] = 0
    return matrix


@pytest.mark.parametrize(
    "change", [one_entry_a_molecule, two_merged, unsorted, rows_set_to_zero, columns_set_to_zero]
)
def test_odd_but_valid(counts, place, change):
    counts = change(counts)
    expected, found = ad.AnnData(counts.toarray()), ad.AnnData(place(counts))
    for adata in (expected, found):
        scx.tl.coexpression(adata, depth=np.full(400, 3000.0))
    assert_same(scx.get.matrix(found), scx.get.matrix(expected))


@pytest.mark.parametrize("kind", ["zarr", "file object"])
def test_arrays_that_are_opened_directly(counts, kind, tmp_path):
    with h5py.File(io.BytesIO(), "w") as file:
        group = file if kind == "file object" else zarr.open_group(tmp_path, mode="w")
        ad.io.write_elem(group, "sparse", counts)
        ad.io.write_elem(group, "dense", counts.toarray())
        for matrix in (ad.io.sparse_dataset(group["sparse"]), group["dense"]):
            adata = ad.AnnData(matrix)
            scx.tl.coexpression(adata, "rank")
            expected = network(ad.AnnData(counts), "rank", shrink=None)[0]
            assert_same(scx.get.matrix(adata), expected)
            with pytest.raises(ValueError, match="cannot be copied"):
                scx.tl.coexpression(adata, copy=True)


def fail(block):
    raise ValueError("the user's own mistake")


def test_other_errors_do_not_blame_the_file(counts, tmp_path):
    lazy = da.from_array(counts, asarray=False).map_blocks(fail, meta=counts[:0, :0])
    with pytest.raises(ValueError, match=r"^the user's own mistake"):
        scx.tl.coexpression(ad.AnnData(lazy))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        adata = ad.AnnData(ad.experimental.read_elem_lazy(store(file, counts)))
    (tmp_path / "x.h5").unlink()
    with pytest.raises(FileNotFoundError):
        scx.tl.coexpression(adata)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_on_a_cluster(tmp_path):
    counts = simulate(400, 60, module=10).X
    group = store(zarr.open_group(tmp_path, mode="w"), counts)
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        kept = ad.experimental.read_elem_lazy(group, (100, -1)).persist()
        for change in (lambda x: x[:300], lambda x: x[:, ::-1], lambda x: x.astype("f4")):
            adata = ad.AnnData(change(kept))
            scx.tl.coexpression(adata)
            expected = network(ad.AnnData(change(counts)), shrink=None)[0]
            assert_same(scx.get.matrix(adata), expected)
        found, expected = ad.AnnData(kept), ad.AnnData(counts)
        for adata in (found, expected):
            scx.pp.thin_counts(adata, 0.5, rng=0)
        assert (found.layers["thinned"].compute() != expected.layers["thinned"]).nnz == 0
        assert_same(scx.stats.kendall_tau(kept), scx.stats.kendall_tau(counts), 0)

        meta = sparse.csr_matrix((0, 0))
        with pytest.raises(ValueError, match="fractional"):
            scx.tl.coexpression(ad.AnnData(kept.map_blocks(lambda x: x / 3, meta=meta)))
        with pytest.raises(ValueError, match=r"^the user's own mistake"):
            scx.tl.coexpression(ad.AnnData(kept.map_blocks(fail, meta=meta)))
        (path,) = (tmp_path / "X" / "data").rglob("2")
        path.write_bytes(path.read_bytes()[:50])
        assert_refused(ad.experimental.read_elem_lazy(group))
