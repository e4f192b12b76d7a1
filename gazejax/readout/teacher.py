"""A head from no labels, or from a few: the geometric estimator teaches it.

One image's reading is noisy, but right on average. A linear head on self-supervised features
cannot follow that noise, and so averages it away. No gaze or head-pose label is read for this.
"""

import numpy as np
from tqdm import tqdm

from gazejax import geometry, symmetry
from gazejax.data.dataset import Dataset, blocks
from gazejax.errors import GazeError
from gazejax.faces import eyes, geometric, networks, reading
from gazejax.media import crop_kinds
from gazejax.parallel import cluster
from gazejax.readout import features, heads
from gazejax.readout.shots import Shots
from gazejax.runs.run import Run

# From this many labels, they alone make as good a head.
ENOUGH_LABELS = 10
_MOST_COMPONENTS = 16
FEWEST_IMAGES, MOST_IMAGES = 20, 2000
# The iris model needs an eye of about this many pixels from corner to corner.
_NARROWEST_EYE = 14
# benchmarks/teacher.py fits these on fold 1 of the band. They multiply `geometric.terms`, and give
# a slope of 1 against the labels: a shrunk reading would teach a shrunk head.
SIDEWAYS = np.array([0.081, 0.081, 0.77])
UPWARDS = np.array([0.207, 0.119, 0.194, 0.407, 0.77])
# The log ratio of the two eyes' widths, for each unit of the sine of the head's yaw.
WIDTH_RATIO = 0.498
# The deviations of one label about the best head, and of how far off the taught head may be.
_LABEL_NOISE, _DOUBTS = np.radians(3.7), np.radians([4, 8, 16, 32])


def readable(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Those of the rows that show real eyes, large enough and with corners. None, if too few do."""
    corners = dataset.index["eye_corners"][rows]
    widths = np.linalg.norm(corners[:, 1::2] - corners[:, 0::2], axis=-1)
    rows = rows[dataset.index["has_eye_corners"][rows] & (widths.max(1) >= _NARROWEST_EYE)]
    is_real = not isinstance(dataset.crop, crop_kinds.Rendered)
    return rows if is_real and len(rows) >= FEWEST_IMAGES else rows[:0]


def width_ratio(corners: np.ndarray) -> np.ndarray:
    """The log of the image-left eye's width over the other's, from (N, 4, 2) corners."""
    widths = np.linalg.norm(corners[:, 1::2] - corners[:, 0::2], axis=-1) + 1e-6
    return np.log(widths[:, 0] / widths[:, 1])


def _facing(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """(N, 3) directions of the heads: the face mesh's, if the build ran it, or else from the eyes'
    widths, which show a head's yaw but not its pitch."""
    if dataset.metadata.get("detected"):
        return geometry.angles_to_vector(dataset.index["head_pose"][rows])
    across = np.clip(width_ratio(dataset.index["eye_corners"][rows]) / WIDTH_RATIO, -0.95, 0.95)
    return geometric.direction(across, np.zeros(len(rows)))


def terms(dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What SIDEWAYS and UPWARDS multiply, for each row."""
    found = []
    for some in tqdm(blocks(rows), "reading eyes", leave=False, disable=None):
        all_corners = dataset.index["eye_corners"][some].astype(float)
        for face, corners, facing in zip(
            dataset.images(some), all_corners, _facing(dataset, some), strict=True
        ):
            yaw = geometry.vector_to_angles(facing)[1]
            pixel_mm = (
                reading.OUTER_CORNERS_MM * np.cos(yaw) / np.linalg.norm(corners[3] - corners[0])
            )
            measured = eyes.measure(face, corners)
            found.append(geometric.terms(measured, reading.eye_weights(yaw), pixel_mm, facing))
    sideways, upwards = zip(*found, strict=True)
    return np.array(sideways), np.array(upwards)


def _load_on_every_process() -> None:
    """If one host cannot get the face models, all must give up, or the others would wait for it."""
    problem = ""
    try:
        networks.load()
    except GazeError as error:
        problem = str(error)
    if any(cluster.gather(bool(problem))):
        raise GazeError(problem or "Another host could not load the face models.")


def _whitening(z: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """A (D, K) matrix from centred features to the leading components of the `inputs` among them,
    which are uncorrelated, and whose variances sum to 1."""
    _, scales, directions = np.linalg.svd(z * inputs, full_matrices=False)
    count = max(min(np.sum(scales > 1e-3 * scales[0]), _MOST_COMPONENTS), 1)
    return directions[:count].T / (scales[:count] + 1e-9) * np.sqrt(len(z) / count)


class Teacher:
    """`head` is taught by `count` of these rows, and `gaze` is its answer for each of those."""

    def __init__(self, run: Run, dataset: Dataset, rows: np.ndarray):
        loader = features.loader_for(run, dataset)
        rows = np.random.default_rng(0).permutation(readable(dataset, rows))[:MOST_IMAGES]
        if not len(rows):
            raise GazeError(
                f"A head with no labels needs {FEWEST_IMAGES} or more real faces with eye corners, "
                f"and eyes at least {_NARROWEST_EYE} pixels wide."
            )

        def read() -> np.ndarray:
            _load_on_every_process()
            sideways, upwards = terms(dataset, rows)
            return np.c_[upwards @ UPWARDS, sideways @ SIDEWAYS]

        readings = features.remembered(run, "readings", dataset, rows, read)
        z = features.Cache(run, loader)(rows).astype(float)
        odd = symmetry.is_odd(z.shape[1]) if run.mirrored else None
        # Averaging comes first: the arcsine would not leave a noisy reading right on average.
        averaging = heads.fit_gaze(
            Shots.of(z[None], np.clip(readings, -1.5, 1.5)[None]), "ridge", odd
        )
        down, across = averaging(z)[0].T
        self.gaze = geometry.vector_to_angles(geometric.direction(across, down))
        self.head = heads.fit_gaze(Shots.of(z[None], self.gaze[None]), "ridge", odd)
        self.count, self._mean = len(rows), z.mean(0)
        everything = np.ones(z.shape[1], bool)
        inputs = (everything, everything) if odd is None else (~odd, odd)
        self._whitening = [_whitening(z - self._mean, own) for own in inputs]

    def corrected(self, z: np.ndarray, gaze: np.ndarray) -> heads.Heads:
        """Heads that also follow (draws, shots, D) features and their (draws, shots, 2) labels.

        Each angle's correction is the mean of a Gaussian process that is linear in the features.
        The labels choose its size from `_DOUBTS`, so a teacher that they contradict is overruled.
        """
        draws, shots, _ = z.shape
        weights, bias = (np.repeat(a, draws, 0) for a in (self.head.weights, self.head.bias))
        residuals = gaze - (z @ weights + bias)
        for angle, whitening in enumerate(self._whitening):
            x = (z - self._mean) @ whitening
            priors = _DOUBTS[:, None, None, None] ** 2 * (1 + x @ x.mT)
            covariances = priors + _LABEL_NOISE**2 * np.eye(shots)
            y = residuals[..., angle, None]
            solved = np.linalg.solve(covariances, y)
            surprise = (y * solved).sum((2, 3)) + np.linalg.slogdet(covariances)[1]
            best = surprise.argmin(0)
            pull = _DOUBTS[best, None, None] ** 2 * solved[best, np.arange(draws)]
            change = (x.mT @ pull)[..., 0] @ whitening.T
            weights[..., angle] += change
            bias[:, 0, angle] += pull.sum((1, 2)) - change @ self._mean
        return heads.Heads(weights, bias)
