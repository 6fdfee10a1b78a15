import os

import matplotlib
import pytest
from helpers import reference, simulate
from hypothesis import settings

import sc_coexpr as scx

# For xdist's processes, which already fill the cores: idle BLAS threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
matplotlib.use("agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(params=["cscore", "rank"])
def method(request):
    return request.param


@pytest.fixture(params=["calibrated", "original"])
def flavor(request):
    return request.param


@pytest.fixture
def adata():
    """300 cells by 90 genes, from dense to sparse, the first 10 correlated."""
    return simulate(300, 90, module=10)


@pytest.fixture(scope="session")
def r_counts():
    table = reference("small_counts")
    return table.iloc[:, 3:].to_numpy(), table["depth"].to_numpy()


@pytest.fixture(scope="session")
def _pbmc():
    return scx.datasets.pbmc()


@pytest.fixture
def pbmc(_pbmc):
    return _pbmc.copy()
