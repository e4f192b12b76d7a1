"""Numbers by which records know a picture again, under any name and in any dataset.

A row has two: one of its face, which often survives resizing and recompression, and one of the
picture that the face was cut from, which holds for any crop. 0 stands for none.
"""

import hashlib

import cv2
import numpy as np


def exact(image: np.ndarray) -> int:
    """Equal only for equal pixels. A blank picture shows no one, and has none."""
    if image.min() == image.max():
        return 0
    return int.from_bytes(hashlib.sha1(np.ascontiguousarray(image).data).digest()[:8])


def coarse(face: np.ndarray) -> int:
    """Of an 8 x 8 thumbnail in 16 greys.

    Some copies of a face get another, since a grey rounds the other way. One match among a
    person's images is enough to know them by.
    """
    grey = cv2.cvtColor(face, cv2.COLOR_RGB2GRAY).astype(np.float32)
    levels = (cv2.resize(grey, (8, 8), interpolation=cv2.INTER_AREA) // 16).astype(np.uint8)
    # With so little contrast, different people's thumbnails could be equal.
    return exact(levels if np.ptp(levels) >= 4 else face)


def among(fingerprints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which rows of (N, 2) fingerprints show a picture of the `known` ones."""
    return (np.isin(fingerprints, known) & (fingerprints != 0)).any(1)
