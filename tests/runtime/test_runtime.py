"""Threads, forks, interrupts, imports and the compile cache."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
import register_kernels
from helpers import assert_same, network, simulate
from threadpoolctl import threadpool_info, threadpool_limits

import sc_coexpr as scx
from sc_coexpr._kernels.compiler.jit import kernel
from sc_coexpr._runtime import workers as _workers
from sc_coexpr._runtime.blas import _hand_back, one_blas_thread
from sc_coexpr.stats.network import finish as _network


def python(code, **environment):
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_any_number_of_threads_gives_the_same_bits(method, flavor):
    adata = simulate(1700, 300)
    one, many = (network(adata, method, flavor=flavor, n_jobs=n) for n in (1, 5))
    assert_same(many, one, 0)


def test_blas_is_held_to_one_thread_whichever_thread_asks():
    def n_threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    held = one_blas_thread()(n_threads)
    held()  # this loads SciPy's BLAS
    # Not in a with block, within which threadpoolctl lets no other thread set a limit.
    limit, before = threadpool_limits(2), n_threads()
    _hand_back()
    with ThreadPoolExecutor(1) as pool:
        found = [held(), pool.submit(held).result(), held()]
    after = n_threads()
    limit.restore_original_limits()
    _hand_back()
    assert (set().union(*found) <= {1}, after) == (True, before)


def test_calls_from_several_threads(adata, method):
    expected = network(adata, method)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: network(adata, method), range(8)))
    assert_same([*results, network(adata, method)], [expected] * 9, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_call_again():
    code = """
import os, anndata, numpy as np, sc_coexpr as scx
adata = anndata.AnnData(np.random.default_rng(0).poisson(1, (50, 300)))
def run():
    return scx.tl.coexpression(adata, "rank", shrink=True, copy=True).varp["coexpr"]
expected = run()
if os.fork() == 0:
    os._exit(int((run() != expected).any()))
print(os.wait()[1])
"""
    assert python(code) == "0"


def test_an_interrupted_call_writes_nothing(adata, method, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(_network.FdrTable, "from_tally", interrupt)
    with pytest.raises(KeyboardInterrupt):
        scx.tl.coexpression(adata, method)
    assert (list(adata.uns), list(adata.varp), list(adata.var)) == ([], [], [])


def test_only_slow_work_shows_a_bar(monkeypatch, capsys):
    adata = simulate(100, 300)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(_workers, "_SECONDS_BEFORE_BAR", 1e9)
    scx.tl.coexpression(adata)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(_workers, "_SECONDS_BEFORE_BAR", 0)
    scx.tl.coexpression(adata, n_jobs=1)
    assert "finishing pairs" in capsys.readouterr().err


@pytest.mark.parametrize(("module", "shown"), [("io", False), ("ipykernel.iostream", True)])
def test_a_bar_shows_in_a_notebook_and_not_in_a_log(module, shown, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"__module__": module})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_workers, "_SECONDS_BEFORE_BAR", 0)
    scx.tl.coexpression(simulate(100, 300), n_jobs=1)
    assert bool(stream.getvalue()) == shown


def test_import_loads_nothing_heavy():
    code = """
import sys, anndata
before = set(sys.modules)
import sc_coexpr
print(sorted({"numba", "scanpy", "matplotlib", "scipy.stats"} & (set(sys.modules) - before)))
"""
    assert python(code) == "[]"


def test_runs_with_nowhere_to_cache():
    code = "import sc_coexpr as scx; print(scx.stats.kendall_tau([[1, 1], [2, 3]])[0, 1])"
    # This locator serves only notebook cells, so numba finds no place for a cache.
    assert python(code, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator") == "1.0"


def overwrite_the_middle(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 4 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 4)
    path.write_bytes(data)


def block_with_a_folder(path):
    """Make a file unreadable and unwritable, even to root."""
    path.unlink()
    path.mkdir()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "harm", [lambda path: path.write_bytes(b""), overwrite_the_middle, block_with_a_folder]
)
def test_a_broken_cache_file_is_compiled_again(suffix, harm, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def comes_from_the_cache():
        def double(x):
            return 2 * x

        compiled = kernel(double)
        assert compiled(21) == 42
        return bool(compiled.stats.cache_hits)

    assert [comes_from_the_cache(), comes_from_the_cache()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    harm(path)
    assert not comes_from_the_cache()
    assert comes_from_the_cache() == path.is_file()


def test_kernels_for_a_cpu_with_few_registers(tmp_path):
    code = f"""
import sys; sys.path.append({str(Path(__file__).parent)!r})
import numpy as np, register_kernels
from sc_coexpr._kernels.compiler import vector
np.save({str(tmp_path / "generic.npy")!r}, register_kernels.results())
print(vector.REGISTER_FLOATS)
"""
    assert python(code, NUMBA_CPU_NAME="generic") == "64"
    assert_same(np.load(tmp_path / "generic.npy"), register_kernels.results())
