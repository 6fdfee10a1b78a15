"""The last step of every estimator: from sums to an estimate and a z for each pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._pairs.pair_matrix import PairMatrix
from ..._pairs.tiles import Layout, Pairs, Tile, first_columns
from ..._runtime.types import Array, Flavor, Matrix
from ..._runtime.workers import Workers, spans
from .depth.error import DepthError, fit_depth_error
from .design import Design
from .factors import Support
from .fdr import FdrTable, normalised_weights
from .genes import GeneFit
from .permutation import PermutationTest
from .shrinkage import Factors, GeneScale, Shrinkage


class Options(NamedTuple):
    """What an estimator is asked for."""

    flavor: Flavor = "calibrated"
    shrink: bool = False
    keeps_plain: bool = True
    """Whether the plain estimate of every pair is wanted, as it must be without `shrink`."""
    se: bool = False
    store: Literal["all", "edges"] = "all"


@dataclass
class Network:
    """An estimator's result, for the tested genes in the order in which they were given."""

    matrices: dict[str, Matrix]
    """By name: "estimate", "z", and any others. With targets, they have those rows alone. If only
    edges are kept, they are sparse, and hold each pair once."""
    fdr: FdrTable
    by_gene: dict[str, Array]
    """"undefined" (no variance to correlate), "biological_share", and any others."""
    diagnostics: dict[str, Any]
    factors: Factors | None = None


class Estimates(NamedTuple):
    """An estimator's plain estimates. Genes are in the order of the layout."""

    plain: Callable[[Pairs], Array]
    """Not yet clipped. Unless the options keep them, only those of the `plain_block` exist."""
    undefined: Array
    scale: Callable[[], GeneScale]
    standard_error: Callable[[Array, Pairs], Array] | None = None


class PairStatistics(NamedTuple):
    """How an estimator's sums become its results."""

    storage: dict[str, PairMatrix]
    """Sums whose memory the "z", the "plain" estimates and their "se" take over."""
    test: PermutationTest | Callable[[Pairs], Array]
    estimates: Callable[[GeneFit, DepthError], Estimates]
    """Takes the fit of the genes, once that is free of the error."""
    fit: GeneFit | None = None
    """The estimator's own fit of the genes, if it has one."""


def _depth_error(
    test: PermutationTest, layout: Layout, design: Design, fit: GeneFit, workers: Workers
) -> DepthError:
    reference = np.flatnonzero(design.reference[layout.order])
    t = first_columns(test.standardised, len(layout.order), reference[-1] + 1, workers)
    sensitivity = fit.depth_sensitivity[layout.order] * test.n_cells**0.25
    return fit_depth_error(t.take(reference, axis=1), reference, sensitivity, test.carrying_cells)


class Finish:
    """What all pairs share: the depth's error, the genes' weights, and the priors of shrinkage.

    These come from the first sums, which hold every pair with a leading gene.
    """

    def __init__(
        self, sums: PairStatistics, design: Design, fit: GeneFit, options: Options, workers: Workers
    ) -> None:
        self.layout = layout = sums.storage["z"].layout
        self._design, self._options, self._workers = design, options, workers
        self._fit, self._back = sums.fit or fit, np.argsort(layout.order)
        self._error = DepthError.none(len(layout.order))
        self._shrinkage: Shrinkage | None = None
        self._support = Support(len(design.cells), fit.n_detected[layout.order])
        if isinstance(sums.test, PermutationTest):
            test = sums.test
            self._support = Support(test.n_cells, test.carrying_cells, test.heaviest_share)
            if design.reference.any():
                self._error = _depth_error(test, layout, design, fit, workers)
                self._fit = self._fit.without_offset(self._error.offset[self._back])
        self.targets = np.flatnonzero(design.targets[design.tested])
        self.weights = None
        if options.flavor == "calibrated":
            self.weights = normalised_weights(self._fit.weight_in_fdr[design.tested], self.targets)
        self.use(sums)

    def use(self, sums: PairStatistics) -> None:
        """Go on with the sums of another stripe of pairs."""
        self._test, self._estimates = sums.test, sums.estimates(self._fit, self._error)
        self._undefined = self._estimates.undefined
        if isinstance(self._test, PermutationTest) and self._design.reference.any():
            self._test.take_out(self._error)

    def release(self) -> None:
        """Let go of a stripe's sums, before the next are added up."""
        del self._test, self._estimates

    def bound(self, pairs: Pairs) -> Array:
        """Return a value that is no smaller in size than z, and quicker to compute."""
        return self._test.t(pairs) if isinstance(self._test, PermutationTest) else self._test(pairs)

    def test(self, pairs: Pairs) -> tuple[Array, Array]:
        """Return z, and the evidence from which the shrunk estimate follows."""
        if not isinstance(self._test, PermutationTest):
            return (z := self._test(pairs)), z
        return self._test(pairs)

    def fit_priors(self, leading: Array) -> Shrinkage:
        """Fit the priors to the evidence of every gene with the `leading` ones."""
        scale = self._estimates.scale()
        self._shrinkage = Shrinkage(leading, scale, self._support, self._workers)
        return self._shrinkage

    def estimates(self, pairs: Pairs, seen: Array, *, in_block: bool) -> dict[str, Array]:
        """Return each matrix but z, for pairs of which all or none are in the `plain_block`."""
        keeps_plain, to_error = self._options.keeps_plain, self._estimates.standard_error
        plain = self._estimates.plain(pairs) if in_block or keeps_plain else None
        values = {}
        if self._shrinkage:
            values["estimate"] = self._shrinkage.estimate(pairs, seen, plain if in_block else None)
        if plain is not None and keeps_plain:
            values["unshrunk" if values else "estimate"] = np.clip(plain, -1, 1)
        if plain is not None and to_error:
            values["se"] = to_error(plain, pairs)
        return values

    def network(self, matrices: dict[str, Matrix], fdr: FdrTable, n_clipped: int) -> Network:
        """Return the result."""
        tested, places = self._design.tested, self._back[self._design.tested]
        by_gene = {
            "undefined": self._undefined[places],
            "biological_share": self._fit.biological_share[tested],
            **({} if self.weights is None else {"weight": self.weights}),
        }
        diagnostics = {"n_clipped": n_clipped, "converged": self._fit.converged}
        factors = self._shrinkage.factors.take(places) if self._shrinkage else None
        return Network(matrices, fdr, by_gene, diagnostics, factors)


def finish_all(
    sums: PairStatistics, design: Design, fit: GeneFit, options: Options, workers: Workers
) -> Network:
    """Write the results of all pairs over their sums."""
    finish, z = Finish(sums, design, fit, options, workers), sums.storage["z"]
    layout, plain = z.layout, "unshrunk" if options.shrink else "estimate"
    results = {"z": z, "estimate": PairMatrix(layout)} if options.shrink else {"z": z}
    results |= {plain: sums.storage["plain"]} if options.keeps_plain else {}
    results |= {"se": sums.storage["se"]} if options.se else {}

    def write_test(tile: Tile) -> None:
        own, seen = finish.test(tile)
        if options.shrink:
            results["estimate"].hold(tile, seen)
        z.write(tile, own, diagonal=0)

    def write_estimates(tile: Tile) -> None:
        seen, in_block = results["estimate"][tile], tile.rows.stop <= layout.n_plain
        for name, values in finish.estimates(tile, seen, in_block=in_block).items():
            results[name].write(tile, values, diagonal=name != "se")

    workers.map(write_test, layout.tiles(all_leading=options.shrink), "testing pairs")
    if options.shrink:
        held = results["estimate"].__getitem__
        finish.fit_priors(first_columns(held, len(layout.order), layout.n_leading, workers))
    workers.map(write_estimates, layout.tiles(), "finishing pairs")
    names: list[str] = [name for name in ("estimate", "z", "unshrunk", "se") if name in results]
    matrices = {name: results[name].result(workers, design.tested) for name in names}
    fdr = FdrTable.of(matrices["z"], finish.targets, finish.weights, workers)
    n_clipped = (
        _count_clipped(matrices[plain], finish.targets, workers) if options.keeps_plain else 0
    )
    return finish.network(matrices, fdr, n_clipped)


def _count_clipped(estimate: Array, targets: Array, workers: Workers) -> int:
    """Return the number of distinct pairs whose estimate is ±1."""

    def count(rows: slice) -> int:
        return int(np.count_nonzero(np.abs(estimate[rows]) == 1))

    total = sum(workers.map(count, spans(len(estimate), 64)))
    twice = np.count_nonzero(np.abs(estimate[:, targets]) == 1) if len(targets) else total
    return int(total - (twice + len(estimate)) // 2)
