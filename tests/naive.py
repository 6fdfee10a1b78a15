"""Slow, obvious versions of the kernels: dense, in float64, straight from the formulas."""

import math

import numpy as np
from scipy import optimize, stats
from statsmodels.nonparametric.smoothers_lowess import lowess

from sc_coexpr.stats import bridge_tt
from sc_coexpr.stats.network.strata import depth_strata


def kendall_tau(x, variant):
    first, second = np.triu_indices(len(x), 1)
    signs = 1.0 * (x[first] > x[second]) - (x[first] < x[second])
    total = signs.T @ signs
    untied = np.maximum(np.diag(total), 1)
    return total / (len(signs) if variant == "a" else np.sqrt(np.outer(untied, untied)))


def cscore_fit(x, s):
    mean = s @ x / (s @ s)
    m = np.outer(s, mean)
    variance = s**2 @ ((x - m) ** 2 - m) / np.sum(s**4)
    for _ in range(11):
        before = mean**2 / variance
        t = np.median(before[before > 0])
        w = m + m**2 / t
        mean = s @ (x / w) / (s**2 @ (1 / w))
        m = np.outer(s, mean)
        w = m + m**2 / t
        variance = s**2 @ (((x - m) ** 2 - m) / w**2) / (s**4 @ w**-2)
        after = mean**2 / variance
        both = (before > 0) & (after > 0)
        if np.abs(np.log(after[both] / before[both])).max() <= 0.05:
            break
    return mean, variance, np.median(after[after > 0])


def cscore(x, s, flavor):
    """Cells must be in depth order."""
    mean, variance, t = cscore_fit(x, s)
    m, s = np.outer(s, mean), s[:, None]

    def sums(w):
        return (s * (x - m) / w).T @ (s * (x - m) / w), (s**2 / w).T @ (s**2 / w)

    sd = np.sqrt(np.where(variance > 0, variance, np.inf))
    estimate = np.clip(np.divide(*sums(m + m**2 / t)) / np.outer(sd, sd), -1, 1)
    if flavor == "original":
        score, information = sums(m + s**2 * variance)
        z = score / np.sqrt(np.where(information > 0, information, np.inf))
    else:
        dispersion = np.maximum(variance / mean**2, 1e-9)
        posterior = (1 + dispersion * x) / (1 + dispersion * m)
        z = score_test((np.cbrt(posterior) - 1) / dispersion, s[:, 0])
    return _with_diagonal(estimate, z)


def permutation_moments(u, strata, log_depth=None):
    total = variance = third = 0
    for stratum in np.unique(strata):
        part = u[strata == stratum] - u[strata == stratum].mean(axis=0)
        m, b = len(part), (part**3).sum(axis=0)
        df = m - 1
        if log_depth is not None:
            x = np.c_[np.ones(m), log_depth[strata == stratum]]
            part, df = part - x @ np.linalg.lstsq(x, part)[0], m - 2
        a = (part**2).sum(axis=0)
        b = np.clip(b, -4 * a**1.5, 4 * a**1.5)
        total = total + part.T @ part
        variance = variance + np.outer(a, a) / df
        third = third + np.outer(b, b) * m / ((m - 1) * (m - 2))
    return total, variance, third


def score_test(u, depth, autocorrelation=()):
    strata = depth_strata(depth)
    for i in range(len(depth) - 2, -1, -1):  # no stratum spans more than a factor of 6
        if strata[i] == strata[i + 1] and depth[strata == strata[i]].max() > 6.00001 * depth[i]:
            strata[i + 1 :] += 1
    kept = np.bincount(strata)[strata] > 2
    u, depth, strata = u[kept], depth[kept], np.unique(strata[kept], return_inverse=True)[1]
    total, variance, third = permutation_moments(u, strata, np.log(depth))
    variance = variance + 1e-3 * np.outer(np.diag(total), np.diag(total)) / len(kept)
    local = np.empty_like(u)
    for cells in (strata == k for k in range(strata.max() + 1)):
        alone = permutation_moments(u[cells], strata[cells], np.log(depth[cells]))[0]
        local[cells] = np.diag(alone) / cells.sum()
    for lag, rho in enumerate(autocorrelation, 1):
        cross = local[:-lag].T @ local[lag:]
        variance = variance + rho**2 * (cross + cross.T)
    t = np.abs(total) / np.sqrt(variance)
    skew = np.maximum(np.sign(total) * third / variance**1.5, 1e-8)
    z = 6 * (np.cbrt(1 + skew * t / 2) - 1) / skew + skew / 6
    x = skew * z**3 / 6
    z = np.sqrt(z**2 + np.log(4) * x / np.sqrt(x**2 + 2.4) * z**2 / (z**2 + 1))
    sums = [
        np.minimum((u[cells] ** 8).sum(axis=0), local[cells].sum(axis=0) ** 4)
        for cells in (strata == k for k in range(strata.max() + 1))
    ]
    eighth = sum(np.outer(h, h) / m for h, m in zip(sums, np.bincount(strata), strict=True))
    eighth = eighth / variance**4
    tail = np.minimum(np.minimum(1 / t**2, eighth / t**8), 0.06)
    limit = stats.norm.isf(tail / 2) * np.maximum(t / (1.5 * eighth ** (1 / 6)), 1)
    return np.sign(total) * np.minimum(np.minimum(z, t), limit)


def rank(x, s):
    """Cells must be in depth order. Counts must stay under 16, where each has its own bin."""
    n, p = x.shape
    pairs = np.array([(i, j) for i in range(n) for j in range(i + 1, min(i + 17, n))])
    first, second = pairs.T
    y = x / s[:, None]
    signs = np.sign(y[first] - y[second]) * (x[first] != x[second])

    def by_cell(values, parity):
        sums = np.zeros((n, p))
        np.add.at(sums, first, values)
        np.add.at(sums, second, parity * values)
        return sums

    share = (stats.rankdata(x, axis=0) - 0.5) / n
    level = (stats.norm.ppf(share) - np.log(1 - share)) / 2
    scores = by_cell(signs * (0.1 + np.abs(level[first] - level[second])), -1)
    laplacian = 33 * np.eye(99) - (np.abs(np.arange(99)[:, None] - np.arange(99)) <= 16)
    covariance = (laplacian @ laplacian)[49, 49:82]
    z = score_test(scores, s, covariance[1:] / covariance[0])

    strata, degree = depth_strata(s), np.bincount(pairs.ravel())
    untied, balance = by_cell(np.abs(signs), 1), by_cell(signs, -1)
    variance = 0
    for cells in (strata == k for k in range(strata.max() + 1)):
        alone = untied[cells].sum(axis=0) / 2
        shared = np.maximum((balance[cells] ** 2 - untied[cells]).sum(axis=0), 0)
        variance += np.outer(alone, alone) / (degree[cells].sum() / 2)
        variance += np.outer(shared, shared) / (degree[cells] @ (degree[cells] - 1))
    tau, variance = signs.T @ signs / len(pairs), variance / len(pairs) ** 2
    delta = stats.norm.ppf((x == 0).mean(axis=0))
    estimate = np.zeros((p, p))
    for j, k in zip(*np.triu_indices(p, 1), strict=True):
        estimate[j, k] = estimate[k, j] = _posterior_mode(tau[j, k], variance[j, k], *delta[[j, k]])
    return _with_diagonal(estimate, z)


def _posterior_mode(tau, variance, delta_1, delta_2):
    step = 1e-3
    below, above = bridge_tt([-step, step], delta_1, delta_2)
    slope, bend = (above - below) / (2 * step), (above + below) / step**2
    kappa = variance / (slope * 0.5**2)
    goal = tau + bend * variance / (2 * (slope + kappa) ** 2)

    def gap(r):
        return bridge_tt(r, delta_1, delta_2) + kappa * r - goal

    return optimize.brentq(gap, -1, 1, xtol=1e-7) if gap(-1) < 0 < gap(1) else np.sign(goal)


def _with_diagonal(estimate, z):
    np.fill_diagonal(estimate, 1)
    np.fill_diagonal(z, 0)
    return np.stack([estimate, z])


def nearest_correlation(matrix):
    """Higham's alternating projections, with Dykstra's correction."""
    result, correction = matrix.copy(), 0
    for _ in range(3000):
        shifted = result - correction
        values, vectors = np.linalg.eigh(shifted)
        result = vectors * np.maximum(values, 0) @ vectors.T
        correction = result - shifted
        if np.abs(np.diag(result) - 1).max() < 1e-9:
            break
        np.fill_diagonal(result, 1)
    return result


def negative_binomial_loss(x, s, mean, shape):
    return -stats.nbinom.logpmf(x, shape, shape / (shape + s * mean)).sum()


def fit_negative_binomial(x, s):
    fit = optimize.minimize(
        lambda logs: negative_binomial_loss(x, s, *np.exp(logs)),
        [np.log(x.sum() / s.sum()), 1],
        method="Nelder-Mead",
        bounds=[(None, None), (-13, 13)],
        options={"xatol": 1e-7, "fatol": 1e-10},
    )
    return np.exp(fit.x)


def tmm(counts):
    counts = counts[:, counts.any(axis=0)]
    totals = counts.sum(axis=1)
    quartiles = np.quantile(counts, 0.75, axis=1) / totals
    nearest = np.abs(quartiles - quartiles.mean()).argmin()
    ref = nearest if np.median(quartiles) > 0 else np.sqrt(counts).sum(axis=1).argmax()
    means = []
    for row, total in zip(counts, totals, strict=True):
        x, y = (each[(row > 0) & (counts[ref] > 0)] for each in (row, counts[ref]))
        m = np.array([math.log2(ratio) for ratio in x / total / (y / totals[ref])])
        a = np.array(
            [math.log2(u) + math.log2(v) for u, v in zip(x / total, y / totals[ref], strict=True)]
        )
        kept = np.ones(len(m), bool)
        for values, trim in ((m, 0.3), (a, 0.05)):
            cut, ranks = int(len(m) * trim), stats.rankdata(values)
            kept &= (ranks >= cut + 1) & (ranks <= len(m) - cut)
        weights = 1 / (1 / x - 1 / total + 1 / y - 1 / totals[ref])
        means.append(np.average(m[kept], weights=weights[kept]) if kept.any() else 0)
    return np.exp2(means - np.mean(means))


def voom(counts, design):
    """Return the last coefficient, its unscaled variance and the residual variance, by gene."""
    size, df = counts.sum(axis=1, keepdims=True) + 1, len(design) - design.shape[1]
    y = np.log2((counts + 0.5) / size * 1e6)
    fitted = design @ np.linalg.lstsq(design, y)[0]
    x, root_sd = np.log2(counts + 0.5).mean(axis=0), (((y - fitted) ** 2).sum(axis=0) / df) ** 0.25
    curve = lowess(root_sd, x, 0.5, 3, 0.01 * np.ptp(x))
    weights = np.interp(fitted + np.log2(size / 1e6), *curve.T) ** -4
    results = []
    for values, w in zip(y.T, weights.T, strict=True):
        inverse = np.linalg.inv(design.T * w @ design)
        beta = inverse @ (design.T * w) @ values
        results.append([beta[-1], inverse[-1, -1], w @ (values - design @ beta) ** 2 / df])
    return np.transpose(results)


def cscore_error(x, s):
    mean, variance, t = cscore_fit(x, s)
    s = s[:, None]
    g = s / (1 + s * mean / t)
    u, sd = g * (x / s - mean), np.sqrt(np.where(variance > 0, variance, np.nan))
    q = u**2 - g**2 * (variance + mean / s) - u * (g**2 / s).sum(axis=0) / g.sum(axis=0)
    q /= variance * (g**2).sum(axis=0)
    error = np.zeros((len(mean),) * 2)
    for j, k in zip(*np.triu_indices(len(mean), 1), strict=True):
        weights = g[:, j] * g[:, k] / (g[:, j] @ g[:, k])
        terms = u[:, j] * u[:, k] / (g[:, j] @ g[:, k] * sd[j] * sd[k])
        r, scales = np.clip(terms.sum(), -1, 1), (q[:, j] + q[:, k]) / 2
        squares = np.sum((terms - r * scales) ** 2) - terms.sum() ** 2 * (weights @ weights)
        error[j, k] = np.minimum(np.sqrt(squares / max(1 - 2 * scales @ scales, 1e-6)), 2)
    return error


def cscore_adjusted(x, s, covariates):
    """Return the estimates and the original z, by a least-squares fit for each gene and pair."""
    d = np.c_[np.ones(len(s)), covariates - covariates.mean(axis=0)]
    s, n_genes = s[:, None], x.shape[1]

    def fit(scale, y, w):
        z = scale * d
        inverse = np.linalg.pinv(z.T / w @ z)
        return inverse @ (z.T / w) @ y, inverse[0, 0]

    def by_gene(scale, y, w):
        w = np.broadcast_to(np.where(w > 0, w, 1), x.shape)
        return np.transpose([fit(scale, y[:, j], w[:, j])[0] for j in range(n_genes)])

    beta = by_gene(s, x, np.ones(1))
    m = s * d @ beta
    variance = by_gene(s**2, (x - m) ** 2 - m, np.ones(1))[0]
    for _ in range(11):
        before = beta[0] ** 2 / variance
        t = np.median(before[before > 0])
        beta = by_gene(s, x, m + s**2 * beta[0] ** 2 / t)
        m = s * d @ beta
        variance = by_gene(s**2, (x - m) ** 2 - m, (m + m**2 / t) ** 2)[0]
        after = beta[0] ** 2 / variance
        if np.quantile(np.abs(np.log(after / before)), 0.95) <= 0.05:
            break
    w, v = m + s**2 * beta[0] ** 2 / np.median(after), m + s**2 * variance
    estimate, z = np.zeros((2, n_genes, n_genes))
    for j, k in np.ndindex(n_genes, n_genes):
        y = (x - m)[:, j] * (x - m)[:, k]
        estimate[j, k] = fit(s**2, y, w[:, j] * w[:, k])[0][0] / np.sqrt(variance[j] * variance[k])
        coefficients, error = fit(s**2, y, v[:, j] * v[:, k])
        z[j, k] = coefficients[0] / np.sqrt(error)
    return _with_diagonal(np.clip(estimate, -1, 1), z)
