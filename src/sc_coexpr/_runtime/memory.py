"""Refusing work whose result cannot fit in memory."""


def free_memory() -> int:
    """Return the bytes that can be had without swapping."""
    import psutil

    return psutil.virtual_memory().available


def require_memory(n_bytes: float, subject: str, advice: str) -> None:
    """Raise MemoryError, before anything is computed, unless `n_bytes` are free."""
    if n_bytes > (free := free_memory()):
        raise MemoryError(
            f"Computing {subject} takes {n_bytes / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB are free. {advice}"
        )
