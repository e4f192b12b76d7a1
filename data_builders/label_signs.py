"""Checks the signs of a user's labels against where the irises are in the pictures."""

import cv2
import numpy as np

from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError

MOST_IMAGES = 1000
_AXES = ("pitch", "yaw")
_RULES = ("+pitch is up", "+yaw is towards image left")


def iris_offset(face: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """How far up and to image left the eyes' darkest parts lie, in eye widths."""
    grey, offsets = cv2.cvtColor(face, cv2.COLOR_RGB2GRAY), []
    for left, right in corners.reshape(2, 2, 2):
        # 32 x 16 pixels from corner to corner.
        x, y = (right - left) / 32
        turn = np.array([[x, -y], [y, x]])
        matrix = np.c_[turn, (left + right) / 2 - turn @ [15.5, 9.5]]
        eye = cv2.warpAffine(grey, matrix, (32, 16), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        darkness = np.maximum(np.percentile(eye, 30) - eye, 0) + 1e-6
        offsets.append(-np.tensordot(np.indices(eye.shape), darkness) / darkness.sum() / 32)
    return np.mean(offsets, 0)


def correlations(dataset: Dataset) -> tuple[np.ndarray, int]:
    """Of each label's axis (rows) with each of the iris's (columns), and the degrees of freedom.

    The head's turn is held constant: eyes that stay on one point move against it.
    """
    index = dataset.index
    rows = np.flatnonzero(index["has_gaze"] & index["has_eye_corners"])
    rows = np.random.default_rng(0).permutation(rows)[:MOST_IMAGES]
    if len(rows) < 8:
        return np.zeros((2, 2)), 0
    corners = index["eye_corners"][rows]
    irises = np.array(list(map(iris_offset, dataset.images(rows), corners)))
    widths = np.linalg.norm(corners[:, 1::2] - corners[:, 0::2], axis=-1) + 1e-6
    held = np.c_[np.ones(len(rows)), np.log(widths[:, 0] / widths[:, 1]), index["head_pose"][rows]]
    values = np.c_[index["gaze"][rows], irises]
    values -= held @ np.linalg.lstsq(held, values)[0]
    values /= np.linalg.norm(values, axis=0) + 1e-6
    return values[:, :2].T @ values[:, 2:], len(rows) - 6


def check(dataset: Dataset) -> None:
    """Refuses labels that run against the irises by more than chance would, one time in 500."""
    r, freedom = correlations(dataset)
    beyond_chance = np.abs(np.arctanh(0.999 * r)) * freedom**0.5 > 2.9
    own, across = r.diagonal(), np.abs(r[::-1].diagonal())
    flipped = [axis for axis in (0, 1) if own[axis] < -0.15 and beyond_chance[axis, axis]]
    if beyond_chance[::-1].diagonal().any() and across.sum() > np.abs(own).sum() + 0.4:
        problem = "The labels' pitch and yaw seem to be swapped: pitch is up and down"
    elif flipped:
        problem = " ".join(
            f"The labels' {_AXES[axis]} runs against the irises in the pictures (a correlation "
            f"of {own[axis]:.2f}). Negate it: {_RULES[axis]}."
            for axis in flipped
        ).removesuffix(".")
    else:
        return
    has_targets = "screen" in dataset.metadata
    mirrored = " With targets on a screen, a mirrored recording does this." if has_targets else ""
    raise GazeError(
        f"{problem}.{mirrored} If you are sure of them, give --trust_labels. Nothing was built."
    )
