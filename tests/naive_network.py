"""Slow, obvious versions of our own statistics: dense, in float64, with no tables."""

import naive
import numpy as np
from scipy import linalg, stats

from sc_coexpr.stats.network.strata import depth_strata


def scores(x, s):
    mean, variance, _ = naive.cscore_fit(x, s)
    phi = np.maximum(variance / mean**2, 1e-9)
    return (np.cbrt((1 + phi * x) / (1 + phi * np.outer(s, mean))) - 1) / phi


def design(s, batch, x=None):
    """Return the strata, and the design matrices of their means and trends and of a numeric `x`.

    Cells must be in order of batch and then of depth, with 30 or more in a batch.
    """
    own = np.concatenate([depth_strata(s[batch == b]) for b in np.unique(batch)])
    strata = np.unique(batch * 1000 + own, return_inverse=True)[1]
    members = strata[:, None] == np.unique(strata)
    base = np.c_[members, members * np.log(s)[:, None]]
    if x is None:
        return strata, base, base[:, :0]
    x, saturating = (x - x.mean()) / x.std(), s / (1 + s)
    by_batch = [(batch == b) * x**power for b in np.unique(batch) for power in (1, 2, 3)]
    with_depth = [x * saturating, x * np.minimum(s, 6), x**2 * saturating]
    return strata, base, np.transpose([*by_batch, *with_depth])


def residuals(values, columns):
    return values - columns @ np.linalg.lstsq(columns, values)[0]


def t_with_covariates(x, s, batch, numeric=None):
    """Return T over its standard deviation."""
    strata, base, terms = design(s, batch, numeric)
    u = residuals(scores(x, s), np.c_[base, terms])
    free = 1 - (linalg.orth(np.c_[base, terms]) ** 2).sum(axis=1)
    variance = 1e-3 * np.outer(*[(u**2).sum(axis=0)] * 2) / len(s)
    for cells in (strata == k for k in np.unique(strata)):
        variance += np.outer(*[(u[cells] ** 2).sum(axis=0)] * 2) / free[cells].sum()
    if terms.size:
        along = linalg.orth(residuals(terms, base), 1e-9).T @ u**2
        variance += np.maximum(along.T @ along, 0)
    return u.T @ u / np.sqrt(variance)


def estimate_with_covariates(x, s, batch, numeric=None):
    mean, total, shape = naive.cscore_fit(x, s)
    columns = np.hstack(design(s, batch, numeric)[1:])
    g = s[:, None] / (1 + np.outer(s, mean / shape))
    u = g * (x / s[:, None] - mean)
    left, free = residuals(u, columns), 1 - (linalg.orth(columns) ** 2).sum(axis=1)
    covariance = left.T @ left / (g.T * free @ g)
    variance = np.diag(covariance) - mean * ((free / s) @ g**2) / (free @ g**2)
    between = np.maximum(total - variance, 0)
    share, fitted = between / (mean**2 + between), (u - left) / np.linalg.norm(u - left, axis=0)
    profiles = np.vstack([np.sqrt(1 - share), np.sqrt(share) * fitted])
    overlap = np.maximum(profiles.T @ profiles, 0.5)
    return np.clip(covariance / np.sqrt(np.outer(variance, variance)) / overlap, -1, 1)


def least_squares_depth_error(t, reference, c):
    """Return α from one regression over all pairs of reference genes, and one for each other."""
    pairs = [(j, k) for j in reference for k in reference if j < k]
    columns = np.zeros((len(pairs), len(t)))
    for row, (j, k) in enumerate(pairs):
        columns[row, [j, k]] = c[k], c[j]
    alpha = np.linalg.lstsq(columns, [t[pair] for pair in pairs])[0]
    for j in np.setdiff1d(np.arange(len(t)), reference):
        rest = t[j, reference] - c[j] * alpha[reference]
        alpha[j] = rest @ c[reference] / np.sum(c[reference] ** 2)
    return alpha


def em(likelihood, pseudo, steps):
    weights = np.full(len(pseudo), 1 / len(pseudo))
    for _ in range(steps):
        posterior = likelihood * weights / (likelihood @ weights)[:, None]
        weights = (posterior.sum(axis=0) + pseudo) / (len(likelihood) + pseudo.sum())
    return likelihood * weights / (likelihood @ weights)[:, None]


def one_factor(correlation, d, n):
    """Return the loadings of under 200 genes of known reliability `d`, and their revised d."""
    gamma, shared = len(d) / n, np.zeros(len(d))
    for _ in range(2):
        values, vectors = np.linalg.eigh(correlation + np.diag(shared))
        value, vector = values[-1], vectors[:, -1]
        theta = max(np.roots([1, 1 + gamma - value, gamma]))
        shared = vector**2 * theta**2 / value
    seen = vector * np.sqrt(value) * theta / (1 + theta)
    means, sds = np.r_[0, 0, 0, np.linspace(-0.9, 0.9, 10)], np.r_[0, 0.015, 0.05, [0.09] * 10]
    gap, variance = seen[:, None] - np.outer(np.sqrt(d), means), np.outer(d, sds**2) + 1 / n
    pseudo = 0.02 + 0.01 * len(d) * (np.arange(13) == 0)
    posterior = em(stats.norm.pdf(gap, scale=np.sqrt(variance)), pseudo, 30)
    each = means + np.sqrt(d)[:, None] * sds**2 * gap / variance
    rho = (posterior * each).sum(axis=1)
    error = np.sqrt((posterior * (each**2 + sds**2 / n / variance)).sum(axis=1) - rho**2)
    rho /= np.sqrt((1 - gamma / theta**2) / (1 + 1 / theta))
    size = stats.truncnorm.mean(-np.inf, (1 - np.abs(rho)) / error, np.abs(rho), error)
    loading = rho * np.sqrt(d)
    return loading, (loading**2 + 0.01 * d) / (size**2 + 0.01)


def shrink(correlation, d, slope, n):
    """Return the posterior means above the diagonal, for genes that share one factor."""
    loading, d = one_factor(correlation, d, n)
    j, k = np.triu_indices(len(d), 1)
    sd = np.sqrt((1 - loading**2) * (1 - 1 / len(d)) / np.sqrt(n))
    scale = np.sqrt(np.maximum(d, loading**2))
    noise, common = sd[j] * sd[k], loading[j] * loading[k]
    t = ((correlation[j, k] - common) / noise)[:, None]
    widths = np.r_[0, np.outer([1, -1], 0.8 * 2.0 ** np.arange(-9, 1)).ravel()]
    prior_sd = np.outer(scale[j] * scale[k] / noise, widths)
    total = np.sqrt(1 + prior_sd**2)
    likelihood = stats.skewnorm.pdf(t, prior_sd, scale=total) + 1e-300
    posterior = em(likelihood, np.where(widths == 0, 1, 0.005), 200)
    spread = prior_sd / total
    means = spread * stats.truncnorm.mean(-t * spread, np.inf, t * spread)
    m = np.clip((common + noise * (posterior * means).sum(axis=1)) / (scale[j] * scale[k]), -1, 1)
    return m * (slope[j] * slope[k] + (1 - slope[j] * slope[k]) * m)
