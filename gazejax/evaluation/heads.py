"""Linear heads on frozen features, fitted for many draws at once.

Features are (draws, shots, D) and targets (draws, shots, K). Each draw is standardised by its own
shots alone, which is what an affine-free BatchNorm converges to.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from gazejax import geometry

# Relative to the number of shots, which is each standardised feature's sum of squares.
_PENALTIES = np.logspace(-4, 2, 19)


@dataclasses.dataclass(frozen=True)
class Heads:
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(N, D) -> (draws, N, K)."""
        return features @ self.weights + self.bias

    def gaze(self, features: np.ndarray) -> np.ndarray:
        """(N, D) -> (draws, N, 2), of heads from `fit_gaze`."""
        outputs = self(features)
        return geometry.vector_to_angles(outputs) if outputs.shape[-1] == 3 else outputs


def _ridge(basis: np.ndarray, scales: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Least squares, with each output's penalty chosen by exact leave-one-out error."""
    shots = targets.shape[1]
    mean = targets.mean(1, keepdims=True)
    coordinates, squares = basis.mT @ (targets - mean), basis**2
    shrinks = scales**2 / (scales**2 + shots * _PENALTIES[:, None, None, None])
    errors = []
    for shrink in shrinks:
        residuals = targets - mean - basis @ (shrink * coordinates)
        leverage = squares @ shrink + 1 / shots
        errors.append(np.mean((residuals / (1 - leverage)) ** 2, 1, keepdims=True))
    best = np.take_along_axis(shrinks * coordinates, np.argmin(errors, 0)[None], 0)[0]
    return mean + basis @ best


def _least_absolute(basis: np.ndarray, scales: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The minimum of the L1 loss, by ADMM, in place of an unstated number of epochs."""

    def project(values: np.ndarray) -> np.ndarray:
        return values.mean(1, keepdims=True) + basis @ (basis.mT @ values)

    fitted = project(targets)
    threshold = 0.3 * np.abs(fitted - targets).mean(1, keepdims=True)
    dual = np.zeros_like(targets)
    for _ in range(2000):
        shifted = fitted - targets + dual
        dual = np.clip(shifted, -threshold, threshold)
        previous, fitted = fitted, project(targets + shifted - 2 * dual)
        if np.abs(fitted - previous).max() < 1e-6:
            break
    return fitted


# Each takes an orthonormal basis of the centred features and returns the fitted targets.
SOLVERS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "ridge": _ridge,
    "l1": _least_absolute,
}


def fit(features: np.ndarray, targets: np.ndarray, solver: str) -> Heads:
    """Of the heads that fit equally well, as with more features than shots, the smallest."""
    features, targets = features.astype(np.float64), targets.astype(np.float64)
    mean = features.mean(1, keepdims=True)
    deviation = np.sqrt(features.var(1, keepdims=True) + 1e-6)
    basis, scales, directions = np.linalg.svd((features - mean) / deviation, full_matrices=False)
    spanned = scales > 1e-6 * scales[:, :1]
    basis, scales = basis * spanned[:, None], np.where(spanned, scales, 1)[..., None]
    fitted = SOLVERS[solver](basis, scales, targets)
    weights = directions.mT @ (basis.mT @ fitted / scales) / deviation.mT
    return Heads(weights, fitted.mean(1, keepdims=True) - mean @ weights)


def odd_half(width: int) -> np.ndarray:
    """Which of a mirrored encoder's features a flip negates."""
    return np.arange(width) >= width // 2


def fit_gaze(
    features: np.ndarray, gaze: np.ndarray, solver: str, odd: np.ndarray | None = None
) -> Heads:
    """Given which features are `odd`, left and right are read from those, and the rest are not."""
    # Yaw jumps at 180 degrees, which no linear head can follow; a vector does not jump.
    wide = np.abs(gaze[..., 1]).max() > np.pi / 2
    targets = geometry.angles_to_vector(gaze) if wide else gaze
    if odd is None:
        return fit(features, targets, solver)
    sideways = np.array([True, False, False] if wide else [False, True])
    of_odd, of_even = (fit(features * used, targets, solver) for used in (odd, ~odd))
    return Heads(
        np.where(sideways, of_odd.weights, of_even.weights),
        np.where(sideways, of_odd.bias, of_even.bias),
    )
