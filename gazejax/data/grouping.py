"""Prepares recordings as they really are for a method that compares pictures of one person.

Runs of near-identical frames are thinned. Where nothing says who is who, look-alikes stand in.
No label is read, and the result is a function of the pixels alone.
"""

from collections.abc import Callable

import cv2
import numpy as np

from gazejax.data.dataset import Dataset

# Look-alikes come in clusters of about this many, which then show one person in one pose.
CLUSTER_SIZE = 20
# Clustering takes this many neighbouring rows at a time, so that its cost grows linearly.
_CLUSTERED_AT_ONCE = 10_000
# A frame repeats the last one if its eyes differ by under this share of a large difference.
REPEAT_BELOW = 0.1


def _described(rows: np.ndarray, describe: Callable[[np.ndarray], list[np.ndarray]]) -> np.ndarray:
    parts = np.split(rows, range(256, len(rows), 256))
    return np.concatenate([np.reshape(describe(part), (len(part), -1)) for part in parts])


def _thumbnail(image: np.ndarray, width: int, height: int) -> np.ndarray:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)


def look_alikes(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Each row's cluster, from 0, by k-means on thumbnails that are too coarse to show the gaze."""
    from sklearn.cluster import KMeans  # Slow to import.

    clusters, first = [], 0
    for part in np.array_split(rows, -(-len(rows) // _CLUSTERED_AT_ONCE)):
        small = _described(part, lambda some: [_thumbnail(f, 16, 8) for f in dataset.images(some)])
        count = max(min(len(part) // CLUSTER_SIZE, len(np.unique(small, axis=0))), 1)
        labels = KMeans(count, n_init=1, random_state=0).fit_predict(small.astype(np.float64))
        clusters.append(first + labels)
        first += count
    return np.concatenate(clusters)


def _eye_thumbnails(dataset: Dataset, rows: np.ndarray) -> list[np.ndarray]:
    thumbnails = []
    for face, corners in zip(dataset.images(rows), dataset.index["eye_corners"][rows], strict=True):
        for left, right in corners.reshape(2, 2, 2):
            width = max(int(np.linalg.norm(right - left)), 2)
            eye = cv2.getRectSubPix(face, (width, width // 2), ((left + right) / 2).tolist())
            thumbnails.append(_thumbnail(eye, 8, 4))
    return thumbnails


def without_repeats(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The rows whose eyes differ from those of their person's last row that was kept."""
    eyes = _described(rows, lambda some: _eye_thumbnails(dataset, some)).astype(np.float32)
    subjects, keep = dataset.index["subject"][rows], np.ones(len(rows), bool)
    order, generator = np.argsort(subjects, kind="stable"), np.random.default_rng(0)
    for own in np.split(order, np.flatnonzero(subjects[order][1:] != subjects[order][:-1]) + 1):
        pairs = generator.choice(own, (2, 1000))
        large = np.percentile(np.linalg.norm(eyes[pairs[0]] - eyes[pairs[1]], axis=1), 95)
        last = own[0]
        for row in own[1:]:
            keep[row] = np.linalg.norm(eyes[row] - eyes[last]) > REPEAT_BELOW * large
            last = row if keep[row] else last
    return rows[keep]


def people(dataset: Dataset, rows: np.ndarray, use_names: bool, fewest: int) -> np.ndarray:
    """A person's number, from 1, for each of these rows.

    Look-alikes stand in for subjects with under `fewest` images, and for a lone subject, who may
    well be a whole folder of people.
    """
    _, person, counts = np.unique(dataset.index["subject"][rows], False, True, True)
    unnamed = (counts[person] < fewest) | (len(counts) == 1) | (not use_names)
    if unnamed.any():
        person[unnamed] = len(counts) + look_alikes(dataset, rows[unnamed])
    return (1 + np.unique(person, return_inverse=True)[1]).astype(np.int32)
