"""The labelled images that heads are fitted on. Their features are read a block at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np

# The most images whose features are in memory at once: 80 MB at 2,048 features.
BLOCK = 10_000
# A feature whose deviation is under this share of the features' typical one is left out. It hardly
# fires on the labelled images, and once standardised it would be enormous wherever it does fire.
DEVIATION_FLOOR = 0.1


@dataclasses.dataclass(frozen=True)
class Shots:
    """(draws, shots) `rows` of a dataset, and their (draws, shots, K) `targets`.

    `read` turns rows of any shape into their (..., D) features.
    """

    read: Callable[[np.ndarray], np.ndarray]
    rows: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, targets: np.ndarray) -> "Shots":
        """From (draws, shots, D) features in an array."""
        draws, shots, width = features.shape
        rows = np.arange(draws * shots).reshape(draws, shots)
        return cls(features.reshape(-1, width).__getitem__, rows, targets)

    @property
    def count(self) -> int:
        return self.rows.shape[1]

    @property
    def streamed(self) -> bool:
        return self.count > BLOCK

    def groups(self) -> Iterator["Shots"]:
        """As many draws at a time as fit in a block, and at least one."""
        size = max(BLOCK // self.count, 1)
        # Rows come person by person, and a head that trains on blocks needs everyone in each.
        order = np.random.default_rng(0).permutation(self.count) if self.streamed else slice(None)
        for start in range(0, len(self.rows), size):
            some = slice(start, start + size)
            yield Shots(self.read, self.rows[some][:, order], self.targets[some][:, order])

    def _features(self, start: int) -> np.ndarray:
        return self.read(self.rows[:, start : start + BLOCK]) if self.streamed else self._whole

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        return self.read(self.rows).astype(np.float64)

    @functools.cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's (draws, 1, D) mean and deviation: what a BatchNorm layer converges to.

        A feature that is left out has an infinite deviation.
        """
        # Sums about the first image's features do not cancel, as sums about zero could.
        origin = self._features(0)[:, :1].copy()
        sums, squares = np.zeros((2, *origin.shape))
        for start in range(0, self.count, BLOCK):
            shifted = self._features(start) - origin
            sums += shifted.sum(1, np.float64, keepdims=True)
            squares += np.square(shifted).sum(1, np.float64, keepdims=True)
        variance = np.maximum(squares / self.count - (sums / self.count) ** 2, 0)
        fires = variance > DEVIATION_FLOOR**2 * variance.mean(2, keepdims=True)
        return origin + sums / self.count, np.where(fires, np.sqrt(variance), np.inf)

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Standardised (draws, n, D) features with their (draws, n, K) targets."""
        for start in range(0, self.count, BLOCK):
            features = self._features(start)
            mean, deviation = (values.astype(features.dtype) for values in self.scaling)
            yield (features - mean) / deviation, self.targets[:, start : start + BLOCK]
