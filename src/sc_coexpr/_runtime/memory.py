"""Refusing work whose result cannot fit in memory."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""For cgroup v2 and v1, by folder: the files of the limit and its use, and memory.stat's prefix."""
_NO_LIMIT = 1 << 60
"""cgroup v1 has no word for "unlimited", and writes a number near 2^63."""


def _room_in_group(folder: Path, limit_file: str, used_file: str, prefix: str) -> Iterator[int]:
    """Yield the bytes left under one cgroup's limit, if it has one."""
    with suppress(OSError, ValueError):  # no such group here, or the limit is "max"
        if (limit := int((folder / limit_file).read_text())) < _NO_LIMIT:
            words = (folder / "memory.stat").read_text().split()
            stat = dict(zip(words[::2], words[1::2], strict=True))
            # Cached files count as used, but the kernel drops them to make room.
            cache = sum(int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
            yield limit - int((folder / used_file).read_text()) + cache


def _room_in_groups() -> Iterator[int]:
    """Yield the bytes left in this process's cgroups and all above them.

    SLURM limits the job, some levels above a task's group. A container sees its group as the root.
    """
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            for kind in _FILES.keys() & controllers.split(","):
                group = Path(name.lstrip("/"))
                for each in (group, *group.parents):
                    yield from _room_in_group(_GROUPS / controllers / each, *_FILES[kind])


def free_memory() -> int:
    """Return the bytes that can be had without swapping, within cgroups and ``ulimit -v``."""
    import psutil

    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            room.append(limit - process.memory_info().vms)
    return max(min([*room, *_room_in_groups()]), 0)


def require_memory(n_bytes: float, subject: str, advice: str) -> None:
    """Raise MemoryError, before anything is computed, unless `n_bytes` are free."""
    if n_bytes > (free := free_memory()):
        raise MemoryError(
            f"Computing {subject} takes {n_bytes / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB are free. {advice}"
        )
