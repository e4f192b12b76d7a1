"""Gaze in the frames of one video or camera, in order."""

import collections
from collections.abc import Iterable, Iterator

import numpy as np

from gazejax.faces import reading, tracking
from gazejax.faces.landmarks import Finder
from gazejax.inference.estimator import Estimator, Gaze, Pending
from gazejax.inference.smoothing import Smoother

# A batch is sent to the model at this many faces or frames, or this many bytes of pictures.
_BATCH, _MOST_BYTES = 16, 200_000_000


class _History:
    def __init__(self) -> None:
        self.smoother = Smoother()
        self.openness: collections.deque[float] = collections.deque(maxlen=90)


class Stream:
    """Call it with each frame and its time. A `Gaze.number` then follows its person."""

    def __init__(self, estimator: Estimator):
        self.estimator, self._numbering = estimator, tracking.Numbering()
        self._follower = tracking.Follower() if isinstance(estimator.detector, Finder) else None
        self._histories: dict[int, _History] = collections.defaultdict(_History)

    def __call__(self, image: np.ndarray, seconds: float) -> list[Gaze]:
        """The frame's faces, by number."""
        return self._smoothed(self.estimator.answer(self._examine(image, seconds)), seconds)

    def in_batches(
        self, frames: Iterable[tuple[np.ndarray, float]]
    ) -> Iterator[tuple[np.ndarray, float, list[Gaze]]]:
        """The same for many frames, of which a model is given several at a time."""
        waiting: list[tuple[np.ndarray, float, list[Pending]]] = []

        def answered() -> Iterator[tuple[np.ndarray, float, list[Gaze]]]:
            self.estimator.answer([face for _, _, pending in waiting for face in pending])
            while waiting:
                image, seconds, pending = waiting.pop(0)
                yield image, seconds, self._smoothed([face.gaze for face in pending], seconds)

        try:
            for image, seconds in frames:
                waiting.append((image, seconds, self._examine(image, seconds)))
                faces = sum(max(len(pending), 1) for _, _, pending in waiting)
                if faces >= _BATCH or len(waiting) * image.nbytes > _MOST_BYTES:
                    yield from answered()
        except ValueError:  # The frames before a damaged part still count.
            yield from answered()
            raise
        yield from answered()

    def _examine(self, image: np.ndarray, seconds: float) -> list[Pending]:
        if self._follower is None:
            found = self.estimator.find(image)
        else:
            found = [(face.landmarks, face) for face in self._follower(image, seconds)]
        pending = self.estimator.examine(image, found)
        numbers = self._numbering(image, [landmarks for landmarks, _ in found], seconds)
        for gaze, number in zip((face.gaze for face in pending), numbers, strict=False):
            gaze.number, earlier = number, self._histories[number].openness
            if gaze.status == reading.OK and self._follower:
                earlier.append(float(gaze.openness.max()))
                if earlier[-1] < reading.BLINK_BELOW * np.median(earlier):
                    gaze.status = reading.EYES_CLOSED
        for number in self._histories.keys() - self._numbering.people.keys() - {0}:
            del self._histories[number]
        return sorted(pending, key=lambda face: face.gaze.number)

    def _smoothed(self, gazes: list[Gaze], seconds: float) -> list[Gaze]:
        for gaze in gazes:
            if gaze.status == reading.OK:
                gaze.smoothed = self._histories[gaze.number].smoother(gaze.angles, seconds)
        return gazes
