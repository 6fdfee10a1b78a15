"""The memory that is free, under the limits of containers, schedulers and shells."""

import subprocess
import sys

import pytest

from sc_coexpr._runtime import memory

MB = 10**6
V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", 9223372036854771712
V2 = "memory.max", "memory.current", "", "max"


@pytest.fixture(params=["v1", "v2"])
def set_up(request, tmp_path, monkeypatch):
    """Return a function that puts this process in a mock cgroup; groups have limit, use, cache."""
    is_v1 = request.param == "v1"
    limit_file, used_file, prefix, unlimited = V1 if is_v1 else V2
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)

    def set_up(own, groups):
        lines = f"5:cpu,cpuacct:/other\n4:memory:{own}\n0::/\n" if is_v1 else f"0::{own}\n"
        (tmp_path / "own").write_text(lines)
        for name, (limit, used, cache) in groups.items():
            folder = tmp_path / ("memory" * is_v1) / name
            folder.mkdir(parents=True, exist_ok=True)
            (folder / limit_file).write_text(f"{limit * MB if limit else unlimited}\n")
            (folder / used_file).write_text(f"{used * MB}\n")
            half = cache * MB // 2
            (folder / "memory.stat").write_text(
                f"shmem 7\n{prefix}active_file {half}\n{prefix}inactive_file {half}\n"
            )

    return set_up


@pytest.mark.parametrize(
    ("own", "groups", "free"),
    [
        ("/", {"": (100, 30, 0)}, 70),
        ("/docker/a:b", {"": (100, 30, 0)}, 70),
        ("/", {"": (100, 99, 60)}, 61),
        ("/", {"": (100, 120, 0)}, 0),
        ("/job/step/task", {"job/step/task": (None, 5, 0), "job": (50, 20, 0)}, 30),
        ("/job/step", {"job/step": (40, 5, 0), "job": (50, 45, 0), "other": (1, 0, 0)}, 5),
    ],
)
def test_the_tightest_group_counts_and_its_cache_is_free(set_up, own, groups, free):
    set_up(own, groups)
    assert memory.free_memory() == free * MB


def test_without_a_limit_the_host_counts(set_up, tmp_path):
    set_up("/job", {"job": (None, 5, 0)})
    assert 100 * MB < memory.free_memory() < 2**50
    (tmp_path / "own").unlink()
    assert 100 * MB < memory.free_memory() < 2**50


def test_a_limit_refuses_work(set_up):
    set_up("/", {"": (200, 100, 0)})
    with pytest.raises(MemoryError, match=r"0\.2 GB of memory, and 0\.1 GB are free"):
        memory.require_memory(200 * MB, "this", "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_ulimit():
    code = """
import psutil, resource
from sc_coexpr._runtime.memory import free_memory
limit = psutil.Process().memory_info().vms + 10**8
resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
print(free_memory())
"""
    free = int(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert 80 * MB < free <= 100 * MB
