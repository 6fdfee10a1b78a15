"""Random streams for fixed pieces of work, so that a seed's result does not depend on threads."""

from typing import TypeAlias

import numpy as np

Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None


class Streams:
    """As many independent generators as there are pieces, from one draw of `rng`."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._entropy = rng.integers(2**63, size=2).tolist()

    def __getitem__(self, piece: int) -> np.random.Generator:
        seed = np.random.SeedSequence(self._entropy, spawn_key=(piece,))
        return np.random.Generator(np.random.SFC64(seed))


def recorded_seed(rng: Seed) -> str | None:
    """Return an integer seed in a form that can be saved, however large; a generator cannot be."""
    return str(rng) if isinstance(rng, int | np.integer) else None
