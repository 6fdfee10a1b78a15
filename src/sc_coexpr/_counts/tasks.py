"""Work on counts that is described first and done later, in this process or by dask."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from .._runtime.types import Matrix
from .damage import reading

Result = TypeVar("Result", covariant=True)
Next = TypeVar("Next")


class FromDask(NamedTuple):
    """An input that dask provides: a future, or nested lists of an array's delayed blocks."""

    source: object

    def run(self) -> object:
        """Compute the input on the calling thread."""
        import dask

        with reading():
            return dask.compute(self.source, scheduler="sync")[0]

    def delayed(self) -> object:
        """Return the input as an argument for a delayed function."""
        return self.source


class Task(Generic[Result]):
    """A call of `function` on the results of `inputs`, to be made when and where it is needed."""

    def __init__(self, function: Callable[..., Result], *inputs: "Task[object] | FromDask") -> None:
        self._function, self._inputs = function, inputs

    def then(self, function: Callable[..., Next], *arguments: object) -> "Task[Next]":
        """Return one task that goes on to call ``function(result, *arguments)``."""
        first = self._function
        return Task(lambda *inputs: function(first(*inputs), *arguments), *self._inputs)

    def run(self) -> Result:
        """Make the call on the calling thread."""
        return self._function(*(each.run() for each in self._inputs))

    def delayed(self) -> Any:
        """Return the call as a `dask.delayed` object."""
        from dask import delayed

        return delayed(self._function)(*(each.delayed() for each in self._inputs))


def shared(value: Next) -> Task[Next]:
    """Return a task for a large value, which a graph holds once however many tasks follow it."""
    from dask import delayed

    return Task(lambda value: value, FromDask(delayed(value, traverse=False)))


def lazy_matrix(chunks: Sequence[Task[Matrix]], rows: Sequence[slice], like: Matrix) -> Matrix:
    """Stack `chunks`, one for each run of `rows`, as a dask array. `like` is one with no rows."""
    from dask import array

    block = partial(array.from_delayed, dtype=like.dtype, meta=like[:, :0])
    shapes = [(run.stop - run.start, like.shape[1]) for run in rows]
    return array.concatenate([*map(block, (chunk.delayed() for chunk in chunks), shapes)])
