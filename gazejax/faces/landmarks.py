"""Finds the faces in a picture: YuNet proposes them, and the mesh model confirms and fits them."""

from collections.abc import Callable, Iterable

import numpy as np

from gazejax.faces import networks
from gazejax.faces.face import Face

# An RGB picture -> each face's (68, 2) pixel positions, in the order of the 300-W annotations.
Detector = Callable[[np.ndarray], list[np.ndarray]]
# A face's 68 landmarks, and the whole face if the built-in detector found it.
Found = tuple[np.ndarray, Face | None]
EYE_CORNERS = [36, 39, 42, 45]
# YuNet finds faces of about 15 to 300 pixels, so each size of search suits a range of faces.
COARSE, FINEST = 320, 1600
# It misses heads that lean far, so the coarse search is repeated with the picture turned.
TILT = np.radians(45)
PRESENT_ABOVE = 0.5


def searches(shape: tuple[int, ...]) -> list[tuple[int, float]]:
    """The size and the tilt of each search that a picture needs."""
    fine = [(min(max(shape[:2]) // 2, FINEST), 0.0)] if max(shape[:2]) > 2.5 * COARSE else []
    return [(COARSE, 0.0), *fine, (COARSE, TILT), (COARSE, -TILT)]


def refined(image: np.ndarray, square: networks.Square, score: float, passes: int) -> Face | None:
    """The face in about this square, if there is one. Each pass centres the crop better."""
    face = None
    for _ in range(passes):
        points, presence = networks.mesh(image, square)
        face = Face(points, min(score, presence))
        square = face.square
    return face if presence > PRESENT_ABOVE else None


def search(image: np.ndarray, how: Iterable[tuple[int, float]], known: list[Face]) -> list[Face]:
    """The faces that these searches find, beside the known ones."""
    proposed = [found for size, tilt in how for found in networks.candidates(image, size, tilt)]
    faces = list(known)
    for square, score in sorted(proposed, key=lambda found: -found[1]):
        if any(
            np.linalg.norm(square.centre - f.square.centre) < 0.2 * f.square.side for f in faces
        ):
            continue
        face = refined(image, square, score, passes=3)
        if face and not any(map(face.overlaps, faces)):
            faces.append(face)
    return faces[len(known) :]


class Finder:
    """The built-in `Detector`. `faces` gives more than the 68 landmarks."""

    def __init__(self) -> None:
        networks.load()

    def faces(self, image: np.ndarray) -> list[Face]:
        """From image left to right."""
        found = search(image, searches(image.shape), [])
        return sorted(found, key=lambda face: face.square.centre[0])

    def __call__(self, image: np.ndarray) -> list[np.ndarray]:
        return [face.landmarks for face in self.faces(image)]


def detector() -> Detector:
    return Finder()


def find(detector: Detector, image: np.ndarray) -> list[Found]:
    if isinstance(detector, Finder):
        return [(face.landmarks, face) for face in detector.faces(image)]
    return [(points, None) for points in detector(image)]
