"""Noticing that stored counts are damaged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def reading(file: Any = None) -> Iterator[None]:
    """Report a failed read of the counts in one line."""
    try:
        yield
        # HDF5 reads zeros past the end of a file that was cut short while it was open.
        if file is not None and os.fstat(file.id.get_vfd_handle()).st_size < file.id.get_filesize():
            raise OSError("it is truncated")
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise OSError(
            f"Cannot read the counts: {error}. If they are in a file, it is damaged or was changed."
        ) from error
