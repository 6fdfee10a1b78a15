"""Counts on disk, in dask arrays and on a cluster give what memory gives."""

import os
import signal
import tempfile
from contextlib import closing
from functools import partial
from itertools import product

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import assert_same, simulate
from matplotlib import pyplot as plt
from scipy import sparse

import sc_coexpr as scx
from sc_coexpr import __main__
from sc_coexpr._command import read as _read
from sc_coexpr._counts import bands as _bands
from sc_coexpr._counts import cells as _cells
from sc_coexpr._counts import runners as _runners
from sc_coexpr._counts import sources as _sources
from sc_coexpr._counts import spill as _spill
from sc_coexpr._counts import tasks as _tasks
from sc_coexpr._pairs import dense as _dense
from sc_coexpr._runtime import memory as _memory

pytestmark = pytest.mark.filterwarnings("ignore:.*(zarr|Zarr|shard)")

CALLS = {
    "cscore": {"se": True, "shrink": True},
    "original": {"flavor": "original", "n_top_genes": 50},
    "rank": {"method": "rank", "groupby": "arm", "shrink": True},
    "rank original": {"method": "rank", "flavor": "original", "n_top_genes": 30},
    "covariates": {"covariates": ["donor", "age"], "groupby": "arm", "depth": "row_sums"},
    "rank batches": {"method": "rank", "covariates": "donor", "targets": ["g3"]},
}


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(_sources, "_ENTRIES_PER_CHUNK", 5000)
    monkeypatch.setattr(_sources, "_LEAST_ROWS", 200)
    monkeypatch.setattr(_bands, "_ENTRIES_PER_BAND", 4000)
    monkeypatch.setattr(_runners, "_MOST_WAYS", 3)


def make_cells():
    adata = simulate(900, 80, module=10)
    adata.obs["total_counts"] = adata.obs["depth"]
    adata.obs["arm"] = pd.Categorical(np.repeat(["a", "b"], 450))
    adata.obs["donor"], adata.obs["age"] = pd.Categorical(np.arange(900) % 4), np.arange(900) % 7.0
    return adata


@pytest.fixture
def cells():
    return make_cells()


@pytest.fixture(scope="module")
def in_memory():
    run_everything(adata := make_cells())
    return adata


def chunked(adata, chunks, dense=False):
    lazy = adata.copy()
    matrix = da.from_array(adata.X.toarray(), chunks)
    lazy.X = matrix if dense else matrix.map_blocks(sparse.csr_matrix, meta=adata.X[:0, :0])
    return lazy


@pytest.fixture(
    params=["backed", "backed dense", "backed csc", "backed gzip", "zarr", "dask", "dask dense"]
)
def outside(request, cells, tmp_path):
    if request.param.startswith("dask"):
        yield chunked(cells, (130, 33), request.param.endswith("dense"))
    elif request.param == "zarr":
        cells.write_zarr(tmp_path / "cells.zarr")
        yield ad.experimental.read_lazy(tmp_path / "cells.zarr")
    else:
        saved, kind = cells.copy(), request.param.split()[-1]
        saved.X = saved.X.tocsc() if kind == "csc" else saved.X
        saved.write_h5ad(
            tmp_path / "cells.h5ad",
            as_dense=["X"] * (kind == "dense"),
            compression="gzip" if kind == "gzip" else None,
        )
        before = (tmp_path / "cells.h5ad").read_bytes()
        backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r+")
        with closing(backed.file):
            yield backed
        assert (tmp_path / "cells.h5ad").read_bytes() == before


def assert_same_results(found, expected):
    assert set(found.varp) == set(expected.varp)
    for name in expected.varp:
        assert_same(*(sparse.csr_array(each.varp[name]).toarray() for each in (found, expected)))
    pd.testing.assert_frame_equal(
        found.var, expected.var, rtol=1e-5, atol=1e-6, check_names=False, check_index_type=False
    )


def run_everything(adata):
    for key, options in CALLS.items():
        scx.tl.coexpression(adata, key_added=key, **options)
    scx.tl.differential_coexpression(adata, "arm", reference="a", sample_key="donor")
    scx.tl.gene_modules(adata, key="cscore")
    scx.pp.fit_gamma_params(adata)


def test_the_in_memory_answer(in_memory, outside):
    run_everything(outside)
    assert_same_results(outside, in_memory)
    assert_same(outside.obsm["X_module"], in_memory.obsm["X_module"])
    assert len(scx.get.edges(outside, key="rank", group="a")) >= 45


@pytest.mark.parametrize("flavor", ["calibrated", "original"])
def test_covariates_on_more_cells_than_are_kept_dense(cells, flavor, monkeypatch):
    options = {"covariates": ["donor", "arm", "age"], "flavor": flavor, "n_top_genes": 40}
    expected = scx.tl.coexpression(cells, copy=True, **options)
    monkeypatch.setattr(_dense, "_KEEP_UP_TO", 0)
    monkeypatch.setattr(_cells, "_DENSE_ENTRIES_PER_PART", 70 * 512)
    assert_same_results(scx.tl.coexpression(cells, copy=True, **options), expected)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("chunks", [(77, 33), (900, 80)])
def test_thinning_stays_lazy_and_ignores_the_chunks(cells, chunks, dense):
    lazy = chunked(cells, chunks, dense)
    for adata in (cells, lazy):
        scx.pp.thin_counts(adata, np.linspace(0.2, 1, 900), rng=0)
        scx.tl.inject_de_signal(adata, layer="thinned", null_fraction=0.5, rng=0)
        scx.tl.coexpression(adata, layer="de")
    assert isinstance(lazy.layers["de"], da.Array)
    assert (sparse.csr_matrix(lazy.layers["de"].compute()) != cells.layers["de"]).nnz == 0
    assert lazy.uns["coexpr"]["params"]["depth"] == "obs['de_depth']"
    assert_same_results(lazy, cells)


@pytest.mark.parametrize("chunk_size", [1, 300, 5000])
def test_a_lazy_simulation_has_the_same_cells(cells, chunk_size):
    scx.pp.fit_gamma_params(cells, depth="row_sums")
    scx.tl.coexpression(cells, n_top_genes=20)
    eager, lazy = (scx.tl.simulate_copula(cells, rng=0, chunk_size=n) for n in (None, chunk_size))
    assert (lazy.X.compute() != eager.X).nnz == 0
    for adata in (eager, lazy):
        scx.tl.coexpression(adata)
    assert_same_results(lazy, eager)


def test_values_that_are_not_counts(cells):
    cells.X = cells.X.astype(float)
    cells.X.data[-1] = 0.5
    with pytest.raises(ValueError, match=r"fractional values \(such as 0\.5\)"):
        scx.tl.coexpression(chunked(cells, 100))


def test_a_truncated_file_is_an_error(cells, tmp_path):
    cells.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    with closing(backed.file):
        assert backed.X.shape == cells.shape
        os.truncate(tmp_path / "cells.h5ad", 100_000)
        with pytest.raises(OSError, match="damaged or was changed"):
            scx.tl.coexpression(backed)
    assert (list(backed.uns), list(backed.varp)) == ([], [])


def test_a_damaged_zarr_store_is_an_error(cells, tmp_path):
    cells.write_zarr(tmp_path / "cells.zarr")
    files = [path for path in (tmp_path / "cells.zarr/X/data").rglob("*") if path.is_file()]
    os.truncate(max(files, key=lambda path: path.stat().st_size), 1000)
    with pytest.raises(OSError, match="damaged or was changed"):
        scx.tl.coexpression(ad.experimental.read_lazy(tmp_path / "cells.zarr"))


@pytest.mark.parametrize(("room", "n_passes"), [(True, 1), (False, 4)])
def test_a_slow_source_is_read_once_if_there_is_room_for_a_copy(cells, room, n_passes, monkeypatch):
    monkeypatch.setattr(_spill.Spill, "has_room", room)
    lazy, reads = chunked(cells, (100, 80)), []
    lazy.X = lazy.X.map_blocks(lambda block: reads.append(0) or block, meta=cells.X[:0, :0])
    for adata in (cells, lazy):
        scx.tl.coexpression(adata, depth="row_sums", correct_depth=False)
    assert len(reads) == 9 * n_passes
    assert_same_results(lazy, cells)


@pytest.mark.parametrize("largest", [255, 256, 2**16, 2**24 + 1, 2**40 + 1])
def test_the_working_copy_is_exact(largest):
    counts = sparse.csr_matrix(([1, largest, 3], ([0, 0, 2], [0, 69_999, 256])), (4, 70_000))
    piece = _spill.Piece(np.arange(4), _spill.Packed.of([counts[:1], counts[1:]]))
    found = _spill.join(piece.within(slice(0, 3)), piece.within(slice(3, 4)))[0].as_csr()
    assert (found.astype(np.int64) != counts).nnz == 0


def test_array_functions_load_what_they_are_given(cells, outside):
    design = np.c_[np.ones(900), np.arange(900) % 2]
    for function in (partial(scx.stats.voom_test, design=design), scx.stats.kendall_tau):
        assert_same(function(outside.X), function(cells.X), 1e-10)


def test_what_a_backed_object_cannot_do(cells, tmp_path):
    cells.write_h5ad(tmp_path / "rows.h5ad")
    rows = ad.read_h5ad(tmp_path / "rows.h5ad", backed="r")
    with closing(rows.file):
        for call, message in [
            (partial(scx.tl.coexpression, rows, copy=True), "cannot be copied"),
            (partial(scx.tl.coexpression, rows[:100]), "a view of one"),
            (partial(scx.pp.thin_counts, rows, 0.5), "read_lazy"),
        ]:
            with pytest.raises(ValueError, match=message):
                call()


def test_the_original_rank_flavor_refuses_genes_that_cannot_fit(cells, monkeypatch):
    monkeypatch.setattr(_memory, "free_memory", lambda: 500_000)
    with pytest.raises(MemoryError, match=f"this flavor on {cells.X.nnz:,} non-zeros"):
        scx.tl.coexpression(chunked(cells, 300), "rank", flavor="original")


def test_the_command_reads_a_large_file_from_disk(cells, tmp_path, capsys, monkeypatch):
    cells.write_h5ad(tmp_path / "cells.h5ad")
    arguments = [str(tmp_path / "cells.h5ad"), "--top", "0", "--no-correct-depth"]
    assert __main__.main(arguments) == 0
    expected, read = capsys.readouterr().out, []
    monkeypatch.setattr(_read, "_LOAD_UP_TO", 0)
    rows_of = _sources._sparse_rows
    monkeypatch.setattr(
        _sources, "_sparse_rows", lambda *given: read.append(given[-1].start) or rows_of(*given)
    )
    assert __main__.main(arguments) == 0
    assert capsys.readouterr().out == expected
    assert len(read) == 4 * len(set(read)) > 4


def only_from_the_cluster(parts, add_up=_runners.add_up):
    assert parts.__qualname__ == "_collect", "a band left the cluster"
    return add_up(parts)


def counted_read(block, folder, fatal):
    """Leave a numbered file for each read of a block. The `fatal` one kills its worker."""
    for number in range(1000):
        try:
            (folder / str(number)).touch(exist_ok=False)
        except FileExistsError:
            continue
        if number == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        break
    return block


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_on_a_cluster_even_when_a_worker_dies(cells, in_memory, tmp_path, monkeypatch):
    def watched(name, fatal=None):
        adata = chunked(cells, (100, 80))
        (tmp_path / name).mkdir()
        adata.X = adata.X.map_blocks(counted_read, tmp_path / name, fatal, meta=cells.X[:0, :0])
        return adata

    def kill_a_holder_of_copies(*given, add_up=_runners._ClusterRunner.add_up):
        if given[-1] == "summing pairs":
            held = client.has_what()
            address = max(held, key=lambda each: len(held[each]))
            os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
        return add_up(*given)

    lazy, once = chunked(cells, (100, 80)), watched("once")
    early, late = watched("early", fatal=7), watched("late")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        with monkeypatch.context() as patch:
            patch.setattr(_tasks.FromDask, "run", lambda *_: pytest.fail("read here"))
            patch.setattr(_runners, "add_up", only_from_the_cluster)
            run_everything(lazy)
        for matrix in (lazy.X.persist(), lazy.X.rechunk((250, 30))):
            lazy.X = matrix
            scx.tl.coexpression(lazy, key_added="rank", **CALLS["rank"])
        before = set(client.run(os.getpid).values())
        for adata in (once, early):
            scx.tl.coexpression(adata, key_added="cscore", **CALLS["cscore"])
        client.wait_for_workers(2)
        assert set(client.run(os.getpid).values()) != before
        monkeypatch.setattr(_runners._ClusterRunner, "add_up", kill_a_holder_of_copies)
        scx.tl.coexpression(late, key_added="cscore", **CALLS["cscore"])
    assert_same_results(lazy, in_memory)
    n_reads = {folder.name: len(list(folder.iterdir())) for folder in tmp_path.iterdir()}
    assert n_reads["once"] == 9 < min(n_reads["early"], n_reads["late"])
    for name, adata in product(once.varp, (once, early, late)):
        assert_same(adata.varp[name], lazy.varp[name], 0)


def test_an_interrupt_leaves_no_spill_and_no_result(cells, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(_runners, "join", interrupt)
    lazy = chunked(cells, 100)
    with pytest.raises(KeyboardInterrupt):
        scx.tl.coexpression(lazy, "rank")
    assert (list(tmp_path.iterdir()), list(lazy.uns), list(lazy.varp)) == ([], [], [])


def test_every_reader_takes_an_object_that_was_opened_lazily(cells, tmp_path):
    run_everything(cells)
    scx.tl.inject_de_signal(cells, rng=0)
    cells.write_h5ad(tmp_path / "cells.h5ad")

    def read_all(adata):
        simulated = scx.tl.simulate_copula(adata, correlation="cscore", rng=0)
        study = {"n_per_group": 20, "n_genes": 30, "n_replicates": 2, "rng": 0}
        for plot in (scx.pl.heatmap, scx.pl.network):
            plot(adata, key="cscore")
        points = [
            scx.pl.real_vs_simulated(adata, simulated)[1].lines[0].get_xydata(),
            scx.pl.estimated_effects(adata).lines[1].get_xydata(),
        ]
        plt.close("all")
        return [
            scx.get.edges(adata, key="cscore"),
            scx.get.matrix(adata, key="rank", group="a"),
            scx.get.edges(adata, key="rank"),
            scx.get.matrix(adata, key="original"),
            scx.get.modules(adata),
            scx.tl.de_power(adata, null_fraction=0.5, effect_sd=2, **study),
            pd.DataFrame(np.vstack(points)),
        ]

    lazy = ad.experimental.read_lazy(tmp_path / "cells.h5ad")
    for found, expected in zip(read_all(lazy), read_all(cells), strict=True):
        np.testing.assert_array_equal(found.to_numpy(str), expected.to_numpy(str))
    scx.tl.coexpression(lazy, key_added="rank")
    assert [name for name in lazy.varp if name.startswith("rank_group")] == []
