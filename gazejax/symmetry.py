"""Which features of a mirrored encoder are even, and which are odd.

Flipping a face from left to right keeps the first half of its features, the even ones, and negates
the second half, the odd ones. So pitch is a function of the even features, and yaw of the odd.
"""

from typing import Any

import numpy as np


def is_odd(features: int) -> np.ndarray:
    """A (features,) mask of the odd features."""
    return np.arange(features) >= features // 2


def flip_signs(features: int) -> np.ndarray:
    """The (features,) factors by which a flip multiplies the features."""
    return np.where(is_odd(features), -1, 1).astype(np.float32)


def same_parity(features: int) -> np.ndarray:
    """A (features, features) mask of the pairs that are both even or both odd."""
    return is_odd(features)[:, None] == is_odd(features)


def split(z: Any) -> tuple[Any, Any]:
    """(..., D) features -> the (..., D / 2) even ones, and the odd ones."""
    half = z.shape[-1] // 2
    return z[..., :half], z[..., half:]
