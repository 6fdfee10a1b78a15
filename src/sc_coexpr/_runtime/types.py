"""Type names shared by the package."""

from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A NumPy array or a SciPy sparse matrix or array; they share no static type."""
Flavor: TypeAlias = Literal["calibrated", "original"]
