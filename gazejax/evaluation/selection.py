"""Picks the images whose labels would teach a head the most, from their features alone."""

import numpy as np

from gazejax.errors import GazeError

MOST_PICKS = 500
# A label's variance over that of its noise: the part that is linear in the features, the part that
# is smooth in them, and its person's bias.
_LINEAR, _SMOOTH, _PERSONAL = 30.0, 2.0, 0.5


def offered(count: int) -> int:
    """The size of the random sample from which to pick `count`."""
    if not 2 <= count <= MOST_PICKS:
        raise GazeError(f"Cannot pick {count} images: pick at least 2, and at most {MOST_PICKS}.")
    return max(400, 4 * count)


def pick(features: np.ndarray, people: np.ndarray, count: int, known: int = 0) -> np.ndarray:
    """Positions, best first. Each most reduces a Gaussian process's variance over all the images.

    So the picks spread over the features' range and over people, and outliers gain nothing. The
    first `known` images already have labels.
    """
    z = features.astype(np.float64) - features.mean(0)
    z /= np.sqrt(np.square(z).sum(1).mean() + 1e-12)
    products = z @ z.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    with_gaze = 1 + _LINEAR * products + _SMOOTH * np.exp(-2 * distances)
    among_labels = with_gaze + _PERSONAL * (people[:, None] == people) + np.eye(len(z))
    picks: list[int] = []
    for turn in range(known + count):
        gains = np.einsum("ij,ij->j", with_gaze, with_gaze) / (among_labels.diagonal() + 1e-9)
        gains[picks] = -1
        picks.append(best := turn if turn < known else int(gains.argmax()))
        weights = among_labels[best] / among_labels[best, best]
        with_gaze -= np.outer(with_gaze[:, best], weights)
        among_labels -= np.outer(among_labels[best], weights)
    return np.array(picks[known:])
