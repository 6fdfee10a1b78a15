import gc

import matplotlib
import pytest
from helpers import reference, simulate
from hypothesis import settings

import sc_coexpr as scx

matplotlib.use("agg")
# numba and scanpy leave millions of objects, which the collector would go through again and again.
gc.set_threshold(100_000, 20, 100)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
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
