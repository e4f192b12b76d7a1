"""Prepares recordings as they really are for a method that compares pictures of one person.

Near-identical frames are thinned, and the rest are sorted into clusters of look-alikes:
pictures that show one person in one pose and light, and so differ in little but the eyes.
No label is read, and the result is a function of the pixels alone.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from gazejax.data.dataset import Dataset, blocks
from gazejax.data.sampler import positions_by_value

# A cluster has about this many images, or fewer if its person would get under FEWEST_CLUSTERS.
CLUSTER_SIZE, FEWEST_CLUSTERS = 20, 5
# Clustering takes this many neighbouring rows at a time, so that its cost grows linearly.
_CLUSTERED_AT_ONCE = 10_000
# A frame repeats another if its eyes differ by under this share of a large difference.
REPEAT_BELOW = 0.1
# Each frame is compared with this many of its person's kept frames, the latest.
_COMPARED = 1000


def _described(rows: np.ndarray, describe: Callable[[np.ndarray], list[np.ndarray]]) -> np.ndarray:
    return np.concatenate([np.reshape(describe(part), (len(part), -1)) for part in blocks(rows)])


def _thumbnail(image: np.ndarray, width: int, height: int) -> np.ndarray:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)


def _clusters(thumbnails: np.ndarray, fewest: int) -> np.ndarray:
    """k-means, after which each cluster of under `fewest` is shared out among the others."""
    from sklearn.cluster import KMeans  # Slow to import.

    count = max(len(thumbnails) // CLUSTER_SIZE, min(FEWEST_CLUSTERS, len(thumbnails) // fewest), 1)
    count = min(count, len(np.unique(thumbnails, axis=0)))
    distances = KMeans(count, n_init=1, random_state=0).fit_transform(thumbnails.astype(float))
    nearest = distances.argmin(1)
    while len(sizes := np.unique_counts(nearest).counts) > 1 and sizes.min() < fewest:
        distances[:, np.unique(nearest)[sizes.argmin()]] = np.inf
        nearest = distances.argmin(1)
    return nearest


def _eye_thumbnails(dataset: Dataset, rows: np.ndarray) -> list[np.ndarray]:
    thumbnails = []
    for face, corners in zip(dataset.images(rows), dataset.index["eye_corners"][rows], strict=True):
        for left, right in corners.reshape(2, 2, 2):
            width = max(int(np.linalg.norm(right - left)), 2)
            eye = cv2.getRectSubPix(face, (width, width // 2), ((left + right) / 2).tolist())
            thumbnails.append(_thumbnail(eye, 8, 4))
    return thumbnails


def without_repeats(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The rows whose eyes differ from those in their person's earlier rows that were kept.

    People come back to the same looks. Such repeats would form clusters that show only one gaze.
    """
    eyes = _described(rows, lambda some: _eye_thumbnails(dataset, some)).astype(np.float32)
    keep, generator = np.zeros(len(rows), bool), np.random.default_rng(0)
    for own in positions_by_value(dataset.index["subject"][rows]):
        pairs = generator.choice(own, (2, 1000))
        large = np.percentile(np.linalg.norm(eyes[pairs[0]] - eyes[pairs[1]], axis=1), 95)
        kept = [own[0]]
        for row in own[1:]:
            distances = np.linalg.norm(eyes[kept[-_COMPARED:]] - eyes[row], axis=1)
            if distances.min() > REPEAT_BELOW * large:
                kept.append(row)
        keep[kept] = True
    return rows[keep]


def look_alikes(
    dataset: Dataset, rows: np.ndarray, use_names: bool, fewest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, numbered from 1, and a number for its person.

    Clusters come from thumbnails that are too coarse to show the gaze, and never span two named
    people. A name does not count if it has under `fewest` images, or is the only one, since that
    may well be a whole folder of people. There, each cluster stands for a person.
    """
    _, person, counts = np.unique(dataset.index["subject"][rows], False, True, True)
    person[(counts[person] < fewest) | (len(counts) == 1) | (not use_names)] = -1
    small = _described(rows, lambda some: [_thumbnail(f, 16, 8) for f in dataset.images(some)])
    cluster, first = np.zeros(len(rows), int), 0
    for own in positions_by_value(person):
        for part in np.array_split(own, math.ceil(len(own) / _CLUSTERED_AT_ONCE)):
            cluster[part] = first + _clusters(small[part], fewest)
            first += len(part)
    cluster = 1 + np.unique(cluster, return_inverse=True)[1].astype(np.int32)
    return cluster, np.where(person < 0, -cluster, person)
