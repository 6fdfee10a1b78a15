"""Slow, obvious twins of the tests over donors, and simulated studies."""

from itertools import permutations

import anndata as ad
import numpy as np
import pandas as pd
from scipy import linalg, sparse, stats

from sc_coexpr.stats.network.dispersion import moderated_dispersion
from sc_coexpr.stats.network.moderation import variance_prior

MODULE = np.resize([1, 2, 0, 0, 0], 150)
SETS = {f"M{k}": [f"g{j}" for j in np.flatnonzero(k == MODULE)] for k in (1, 2)}
DESIGNS = {
    "unpaired": (range(8), range(8, 16)),
    "paired": (range(8), range(8)),
    "partly paired": (range(8), range(4, 12)),
}


def sample(rng, n_cells, strengths, means, depth=1.0):
    """Return log-normal Poisson counts whose two modules have those `strengths`, and the depth."""
    r, module = np.r_[0, strengths][MODULE[: len(means)]], MODULE[: len(means)]
    normal = np.sqrt(1 - r) * rng.normal(size=(n_cells, len(means)))
    normal += np.sqrt(r) * rng.normal(size=(n_cells, 3))[:, module]
    depth = depth * rng.lognormal(0, 0.4, n_cells)
    return rng.poisson(depth[:, None] * means * np.exp(0.65 * normal - 0.21)), depth


def join(samples, **columns):
    """Return an AnnData of `samples`. Each of `columns` has a value for each."""
    counts, depth = (np.concatenate(each) for each in zip(*samples, strict=True))
    obs = {name: np.repeat(own, [len(d) for _, d in samples]) for name, own in columns.items()}
    return ad.AnnData(
        sparse.csr_matrix(counts),
        pd.DataFrame({**obs, "seq_depth": 1000 * depth}).rename(index="c{}".format),
        pd.DataFrame(index=[f"g{j}" for j in range(counts.shape[1])]),
    )


def study(donors, n_cells, *, lost=False, depth=1.0, fold=1.0, spread=0.1, n_genes=150, seed=0):
    """Donors differ in their genes' means and, by `spread`, in how strong their modules are."""
    rng, samples, who, arms = np.random.default_rng(seed), [], [], []
    for arm, own_donors in enumerate(donors):
        for donor in own_donors:
            own = np.random.default_rng([1, seed, donor])
            means = np.geomspace(10, 0.7, n_genes) * np.exp(own.normal(0, 0.2, n_genes))
            means[MODULE[:n_genes] == 1] *= fold**arm
            strengths = 0.6 + spread * (own.normal(size=2) + rng.normal(0, 0.5, 2))
            strengths = strengths.clip(0, 0.9) * [not (lost and arm), 1]
            size = n_cells if np.isscalar(n_cells) else rng.choice(n_cells)
            samples.append(sample(rng, size, strengths, means, depth**arm))
            who.append(donor), arms.append(["ctrl", "stim", "other"][arm])
    return join(samples, donor=who, arm=arms)


class Model:
    """Generalised least squares, with Bell and McCaffrey's variance, in full matrices."""

    def __init__(self, donors, sizes, tested, covariates, half_weight):
        cells = np.array([stats.hmean(sizes[donors == donor]) for donor in donors])
        self.weights = cells / (cells + half_weight) / np.sum(cells / (cells + half_weight))
        same = donors[:, None] == donors
        guess = (same + np.eye(len(donors))) / 2 / np.sqrt(np.outer(self.weights, self.weights))
        self.whiten = linalg.fractional_matrix_power(guess, -0.5).real
        design = self.whiten @ np.c_[tested, np.ones(len(donors)), covariates]
        self.slope = np.linalg.pinv(design)[0] @ self.whiten
        self.residual = np.eye(len(donors)) - design @ np.linalg.pinv(design)
        self.members = np.unique(same, axis=0)
        terms = self.terms(self.slope) @ np.linalg.inv(self.whiten)
        self.df = np.trace(terms @ terms.T) ** 2 / np.sum((terms @ terms.T) ** 2)

    def terms(self, coefficients):
        """Return ``[donor, sample]``: each donor's term in the error of Σ coefficient · value."""
        whitened = np.linalg.solve(self.whiten, coefficients)
        return np.array(
            [
                whitened[own]
                @ linalg.fractional_matrix_power(self.residual[np.ix_(own, own)], -0.5).real
                @ (self.residual @ self.whiten)[own]
                for own in self.members
            ]
        )

    def ratio(self, numerators, denominators):
        """Return the slope of one correlation, its variance, and the pooled correlation."""
        if not hasattr(self, "both"):
            self.both = self.terms(self.slope), self.terms(self.weights)
        r = np.clip(self.weights @ numerators, -1, 1)
        values = numerators - r * denominators
        plain, of_mean = (each @ values for each in self.both)
        carried = plain - (self.slope @ denominators) * of_mean
        return self.slope @ values, max(plain @ plain, carried @ carried), r


def moments(samples, sides, reference):
    """Return each sample's corrected covariances, whole variances, noise and effective cells."""
    counts = np.array([x.sum(axis=0) for x, _ in samples])
    depths, sizes = np.array([(s.sum(), len(s)) for _, s in samples]).T
    rates = [counts[sides == k].sum(axis=0) / depths[sides == k].sum() for k in np.unique(sides)]
    lowest = np.min(
        [counts[sides == k].sum(axis=0) / sizes[sides == k].sum() for k in set(sides)], 0
    )
    results = []
    for (x, s), side in zip(samples, sides, strict=True):
        prior = rates[side] * s.sum()
        means = prior * (x.sum(axis=0) + 10) / (prior + 10) / len(s)
        s = s / s.mean()
        expected = np.outer(s, means)
        a = np.minimum(np.minimum(lowest / 2, 0.5), expected)
        t, w = 1 - a / expected, (s / (1 + s)) ** 2 / np.sum((s / (1 + s)) ** 2)
        covariance = np.cov((1 - t**x) / a, rowvar=False, aweights=w)
        noise = (w * (1 - w)) @ ((t ** (2 * x) - (2 * t - 1) ** x) / a**2) / (1 - w @ w)
        c, alpha = w @ (x * t ** np.maximum(x - 1, 0) / expected), np.zeros(len(means))
        if reference.any():
            # Each gene's corrected covariances with the other reference genes have a mean of 0.
            others = (1 - np.eye(len(c))) * reference / (1 / means + 0.25)
            system = np.diag(others @ c) + c[:, None] * others
            alpha = np.linalg.solve(system, (others * covariance).sum(axis=1))
        free = covariance - np.diag(noise) - np.outer(alpha, c) - np.outer(c, alpha)
        results.append((free, covariance.diagonal(), noise, 1 / (w @ w)))
    return [np.array(each) for each in zip(*results, strict=True)]


def standardised(samples, sides, reference, weights):
    """Return `moments` in units of the moderated variance, with the reliability for the noise."""
    covariances, totals, noise, n = moments(samples, sides, reference)
    variance, noise = np.einsum("s,sjj->j", weights, covariances), weights @ noise
    n_cells = np.full(len(noise), 1 / np.sum(weights**2 / (n - 1)))
    moderated = moderated_dispersion(variance, noise, n_cells)[0]
    scaled = covariances / np.sqrt(np.outer(moderated, moderated))
    return scaled, totals / moderated, moderated / (moderated + noise), n


def pair_z(samples, sides, reference, model):
    """Return z for the pairs below the diagonal, row by row."""
    scaled, totals, _, n = standardised(samples, sides, reference, model.weights)
    rows = []
    for j, k in zip(*np.tril_indices(totals.shape[1], -1), strict=True):
        own = (scaled[:, j, j] + scaled[:, k, k]) / 2
        change, variance, r = model.ratio(scaled[:, j, k], 1 + own - model.weights @ own)
        noise = np.sum(model.slope**2 * totals[:, j] * totals[:, k] / (n - 1))
        strength = np.searchsorted([2, 3, 4, 6, 9, 14], 2 * abs(r) / np.sqrt(noise))
        rows.append((change / np.sqrt(noise), variance / noise, strength))
    change, ratio, strength = np.array(rows).T
    z, logs = np.empty(len(rows)), np.empty(0)
    for kind in range(7):
        own = strength == kind
        logs = np.log(ratio[own]) if own.sum() >= 30 else np.r_[logs, np.log(ratio[own])]
        scale, prior_df = variance_prior(logs.mean(), logs.var(ddof=1), model.df)
        df = model.df + min(prior_df, 12)
        moderated = np.maximum((model.df * ratio[own] + (df - model.df) * scale) / df, ratio[own])
        z[own] = stats.norm.ppf(stats.t.cdf(change[own] / np.sqrt(moderated), df))
    return z


def coherence_sums(scaled, d, genes, weights):
    """Return each sample's numerator and denominator for one set, pair by pair."""
    pairs = list(permutations(genes, 2))
    numerators = sum(d[j] * d[k] * scaled[:, j, k] for j, k in pairs)
    denominators = sum(d[j] * d[k] * (scaled[:, j, j] + scaled[:, k, k]) / 2 for j, k in pairs)
    return numerators / (weights @ denominators), denominators / (weights @ denominators)
