"""Steadies one person's gaze while it rests, and lets it jump when they look elsewhere."""

import collections

import numpy as np

# The longest average, in frames, and a gap in seconds after which it starts afresh.
LONGEST, FORGET_AFTER = 8, 0.5
# In deviations of the noise: a step that is a saccade at once, and one that is if it is repeated.
_SURE, _LIKELY = 4.0, 2.2
_NOISE_AT_FIRST, _LEAST_NOISE = np.radians(1.0), np.radians(0.02)


class Smoother:
    """A running mean of the present fixation. It uses no later frame, so it suits a live camera."""

    def __init__(self) -> None:
        self._steps: collections.deque[np.ndarray] = collections.deque(maxlen=60)
        self._mean = self._last = self._last_score = np.zeros(2)
        self._count, self._seconds = 0, -np.inf

    def _noise(self) -> np.ndarray:
        """Each angle's deviation, from its median step, which saccades hardly move."""
        if len(self._steps) < 3:
            return np.full(2, _NOISE_AT_FIRST)
        return np.maximum(np.median(np.abs(self._steps), 0) / 0.954, _LEAST_NOISE)

    def __call__(self, angles: np.ndarray, seconds: float) -> np.ndarray:
        score = np.zeros(2)
        if seconds - self._seconds > FORGET_AFTER:
            self._count = 0
        else:
            score = (angles - self._mean) / (self._noise() * np.sqrt(1 + 1 / self._count))
            self._steps.append(angles - self._last)
            repeated = (score * self._last_score > 0) & (
                np.minimum(abs(score), abs(self._last_score)) > _LIKELY
            )
            if (abs(score) > _SURE).any():
                self._count, score = 0, np.zeros(2)
            elif repeated.any():
                self._count, self._mean, score = 1, self._last, np.zeros(2)
        self._count = min(self._count + 1, LONGEST)
        self._mean = self._mean + (angles - self._mean) / self._count
        self._last, self._last_score, self._seconds = angles, score, seconds
        return self._mean
