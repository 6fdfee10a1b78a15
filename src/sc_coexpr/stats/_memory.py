"""Refusing work whose result cannot fit in memory."""


def require_memory(n_bytes: float, subject: str, advice: str) -> None:
    """Raise MemoryError, before anything is computed, unless `n_bytes` are free."""
    import psutil

    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise MemoryError(
            f"Computing {subject} takes {n_bytes / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB are free. {advice}"
        )
