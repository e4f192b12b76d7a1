"""Follows faces from frame to frame, and keeps one number for each person."""

import dataclasses

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from gazejax.faces import landmarks, networks
from gazejax.faces.face import Face
from gazejax.media import images

# In seconds: between searches at every size; for which a lost face is looked for where it was;
# and for which its number is kept for it.
SEARCH_EVERY, LOOKED_FOR, REMEMBERED = 0.5, 1.0, 60.0
_THUMBNAIL = 12


class Follower:
    """The faces of each frame. Refitting a known face's mesh costs much less than a search."""

    def __init__(self) -> None:
        self._last_seen: list[tuple[Face, float]] = []
        self._searched = self._before = self._lost_at = -np.inf

    def __call__(self, image: np.ndarray, seconds: float) -> list[Face]:
        faces: list[Face] = []
        lost = []
        for earlier, when in self._last_seen:
            face = self._refitted(image, earlier)
            if face and not any(map(face.overlaps, faces)):
                faces.append(face)
            elif abs(seconds - when) < LOOKED_FOR:
                lost.append((earlier, when))
        searches = landmarks.searches(image.shape)
        just_lost = any(when == self._before for _, when in lost)
        self._lost_at = seconds if just_lost else self._lost_at
        if just_lost or not 0 <= seconds - self._searched < SEARCH_EVERY:
            faces += landmarks.search(image, searches, faces)
            self._searched = seconds
        elif seconds - self._lost_at < LOOKED_FOR or not faces:
            faces += landmarks.search(image, searches[:1], faces)
        lost = [(earlier, when) for earlier, when in lost if not any(map(earlier.overlaps, faces))]
        self._last_seen, self._before = [(face, seconds) for face in faces] + lost, seconds
        return sorted(faces, key=lambda face: face.square.centre[0])

    @staticmethod
    def _refitted(image: np.ndarray, earlier: Face) -> Face | None:
        face = earlier
        # A face that has moved was not centred in its crop, and is fitted once more.
        for _ in range(3):
            before, found = face.square, landmarks.refined(image, face.square, 1.0, passes=1)
            if found is None:
                return None
            face, now = found, found.square
            moved = np.linalg.norm(now.centre - before.centre) + abs(now.side - before.side)
            if moved < 0.06 * before.side:
                break
        return face


@dataclasses.dataclass
class _Person:
    centre: np.ndarray
    side: float
    looks: np.ndarray
    seconds: float
    velocity: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))

    @classmethod
    def seen(cls, image: np.ndarray, points: np.ndarray, seconds: float) -> "_Person":
        square = networks.Square.around(points, points[45] - points[36])
        square = dataclasses.replace(square, side=max(square.side, 4))
        matrix = np.linalg.inv(square.to_picture(4 * _THUMBNAIL))
        small = images.warp(image, matrix, (4 * _THUMBNAIL,) * 2)
        looks = cv2.resize(small, (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA).ravel()
        return cls(square.centre, square.side, _unit(looks - looks.mean()), seconds)

    def cost(self, now: "_Person") -> float:
        """Low if `now` is where this person was heading, and looks like them."""
        gone = now.seconds - self.seconds
        expected = self.centre + self.velocity * min(gone, LOOKED_FOR)
        apart = min(np.linalg.norm(now.centre - at) for at in (expected, self.centre)) / self.side
        unlike = 1 - float(self.looks @ now.looks)
        if gone <= LOOKED_FOR:
            possible = (apart < 1 and unlike < 0.6) or unlike < 0.2
        else:
            possible = (apart < 1.5 and unlike < 0.3) or unlike < 0.1
        off_course = min(float(np.linalg.norm(now.centre - expected)) / self.side, 2)
        return unlike + 0.3 * off_course + 0.1 * (gone > LOOKED_FOR) if possible else _IMPOSSIBLE

    def update(self, now: "_Person") -> None:
        if 0 < (gone := now.seconds - self.seconds) <= LOOKED_FOR:
            self.velocity += 0.3 * ((now.centre - self.centre) / gone - self.velocity)
        self.centre, self.side, self.seconds = now.centre, now.side, now.seconds
        # Slowly, so that a face that passes in front does not become the one that is remembered.
        self.looks = _unit(0.9 * self.looks + 0.1 * now.looks)


_IMPOSSIBLE = 1e6


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-9)


class Numbering:
    """Gives each frame's faces their people's numbers, from 0 in the order of first sight."""

    def __init__(self) -> None:
        self.people: dict[int, _Person] = {}
        self._count = 0

    def __call__(self, image: np.ndarray, found: list[np.ndarray], seconds: float) -> list[int]:
        """`found` has each face's 68 landmarks."""
        self.people = {n: p for n, p in self.people.items() if seconds - p.seconds < REMEMBERED}
        seen, known = [_Person.seen(image, points, seconds) for points in found], list(self.people)
        costs = np.reshape(
            [[self.people[n].cost(now) for n in known] for now in seen], (len(seen), len(known))
        )
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        numbers = {
            face: known[person] for face, person in pairs if costs[face, person] < _IMPOSSIBLE
        }
        for face, now in enumerate(seen):
            if face in numbers:
                self.people[numbers[face]].update(now)
            else:
                numbers[face], self.people[self._count] = self._count, now
                self._count += 1
        return [numbers[face] for face in range(len(seen))]
