"""Linear heads from linear algebra: ridge regression, and least absolute deviations.

A solver takes some draws' shots. It returns (draws, D, K) weights for their standardised features,
and a (draws, 1, K) bias.
"""

import numpy as np

from gazejax.readout.shots import Shots

Solution = tuple[np.ndarray, np.ndarray]
# Relative to the number of shots, which is each standardised feature's sum of squares.
PENALTIES = np.logspace(-4, 2, 19)
# A ridge's degrees of freedom, as a share of those that would pass through every label.
MOST_FREEDOM = 0.9


class _Components:
    """The principal components of shots in memory: features = basis @ (scales * directions)."""

    def __init__(self, shots: Shots):
        ((features, targets),) = shots.blocks()
        basis, scales, self.directions = np.linalg.svd(features, full_matrices=False)
        spanned = scales > 1e-6 * scales[:, :1]
        self.basis, self.spanned = basis * spanned[:, None], spanned[..., None]
        self.scales, self.targets = np.where(spanned, scales, 1)[..., None], targets.astype(float)

    def solution(self, fitted: np.ndarray) -> Solution:
        """The smallest head that gives these (draws, shots, K) values."""
        weights = self.directions.mT @ (self.basis.mT @ fitted / self.scales)
        return weights, fitted.mean(1, keepdims=True)

    def project(self, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """The mean of (draws, shots, K) values, and the `kept` share of each component."""
        return values.mean(1, keepdims=True) + self.basis @ (kept * (self.basis.mT @ values))

    def best_shrinkage(self) -> np.ndarray:
        """The (draws, components, K) shares that a ridge keeps, by exact leave-one-out error."""
        count, squares = self.targets.shape[1], self.basis**2
        penalties = count * PENALTIES[:, None, None, None]
        shrinks = self.spanned * self.scales**2 / (self.scales**2 + penalties)
        errors = []
        for shrink in shrinks:
            residuals = self.targets - self.project(self.targets, shrink)
            leverage = squares @ shrink + 1 / count
            errors.append(np.mean((residuals / (1 - leverage)) ** 2, 1, keepdims=True))
        interpolates = shrinks.sum(2, keepdims=True) > MOST_FREEDOM * (count - 1)
        interpolates[-1] = False  # The strongest penalty is always allowed.
        best = np.argmin(np.where(interpolates, np.inf, errors), 0)
        return np.take_along_axis(shrinks, best[None], 0)[0]


def ridge(shots: Shots) -> Solution:
    """Least squares, with each output's penalty chosen by cross-validation."""
    if shots.streamed:
        return _streamed_ridge(shots)[0]
    components = _Components(shots)
    return components.solution(components.project(components.targets, components.best_shrinkage()))


def least_absolute(shots: Shots) -> Solution:
    """The minimum of the L1 loss, by ADMM.

    That minimum passes through as many labels as there are features. So with under two labels a
    feature, it reads only the leading components: as many as a ridge has degrees of freedom,
    and at most one for three labels.
    """
    if shots.streamed:
        return _streamed_least_absolute(shots)
    components = _Components(shots)
    rank = components.spanned.sum(1, keepdims=True)
    freedom = components.best_shrinkage().sum(1, keepdims=True).round()
    used = np.where(2 * rank <= shots.count, rank, np.minimum(freedom, shots.count // 3))
    kept, targets = np.arange(components.basis.shape[2])[:, None] < used, components.targets

    fitted = components.project(targets, kept)
    threshold = 0.3 * np.abs(fitted - targets).mean(1, keepdims=True)
    dual = np.zeros_like(targets)
    for _ in range(2000):
        shifted = fitted - targets + dual
        dual = np.clip(shifted, -threshold, threshold)
        previous, fitted = fitted, components.project(targets + shifted - 2 * dual, kept)
        if np.abs(fitted - previous).max() < 1e-6:
            break
    return components.solution(fitted)


def _streamed_ridge(shots: Shots) -> tuple[Solution, np.ndarray]:
    """One draw's ridge from sums over its blocks, and the inverse of its (D, D) Gram matrix.

    Generalised cross-validation picks the penalty: with this many rows it equals leave-one-out.
    """
    mean, width = shots.targets[0].mean(0, np.float64), shots.scaling[0].shape[2]
    gram, moments = np.zeros((width, width)), np.zeros((width, len(mean)))
    for (features,), (targets,) in shots.blocks():
        gram += features.T @ features
        moments += features.T @ (targets - mean).astype(features.dtype)
    variances, directions = np.linalg.eigh(gram)
    variances, moments = np.maximum(variances, 0)[:, None], directions.T @ moments
    inverses = 1 / (variances + shots.count * PENALTIES[:, None, None])
    explained = (moments**2 * inverses * (2 - variances * inverses)).sum(1)
    residual = np.square(shots.targets[0] - mean).sum(0) - explained
    freedom = 1 + (variances * inverses).sum(1)
    best = np.argmin(residual / (shots.count - freedom) ** 2, 0)
    weights = directions @ (inverses[best, :, 0].T * moments)
    return (weights[None], mean[None, None]), directions @ (inverses[0] * directions.T)


def _streamed_least_absolute(shots: Shots) -> Solution:
    """Newton steps from the ridge, each one pass over the blocks."""
    (weights, bias), inverse_gram = _streamed_ridge(shots)
    for _ in range(15):
        slope, by_block = np.zeros_like(weights), []
        for features, targets in shots.blocks():
            by_block.append(targets - bias - features @ weights.astype(features.dtype))
            slope += features.mT @ np.sign(by_block[-1]).astype(features.dtype)
        residuals = np.concatenate(by_block, 1)
        # The loss's curvature is twice the residuals' density at zero: about 1 / their median size.
        step = np.median(np.abs(residuals), 1, keepdims=True)
        weights = weights + step * (inverse_gram @ slope)
        bias = bias + step * np.sign(residuals).mean(1, keepdims=True)
    return weights, bias
