"""One face in a picture: its mesh, and the pose and the landmarks that follow from that."""

import dataclasses
import functools

import numpy as np
from scipy.spatial.transform import Rotation

from gazejax.faces import networks

# Points of the mesh, from image left to right.
EYE_CORNERS = [33, 133, 362, 263]
_FOREHEAD, _CHIN = 10, 152
# The points nearest to the 68 of the 300-W annotations: jaw, brows, nose, eyes and lips.
_AS_68 = [
    *(127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356),
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300),
    *(168, 197, 5, 4, 75, 97, 2, 326, 305),
    *(33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380),
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 78, 82, 13, 312, 308, 317, 14, 87),
]


@dataclasses.dataclass(frozen=True, eq=False)
class Face:
    """`mesh` is (468, 3): x and y in the picture, and depth in the same pixels."""

    mesh: np.ndarray
    confidence: float

    @property
    def landmarks(self) -> np.ndarray:
        return self.mesh[_AS_68, :2]

    @property
    def eye_corners(self) -> np.ndarray:
        return self.mesh[EYE_CORNERS, :2]

    @functools.cached_property
    def square(self) -> networks.Square:
        """Where the mesh model should look for this face again."""
        return networks.Square.around(self.mesh[:, :2], self.eye_corners[3] - self.eye_corners[0])

    @functools.cached_property
    def rotation(self) -> np.ndarray:
        """From the head's axes to those of an upright camera that points at it.

        It is the rotation that best lays a mean face on the whole mesh.
        """
        return Rotation.align_vectors(self.mesh - self.mesh.mean(0), _mean_mesh())[0].as_matrix()

    @property
    def roll(self) -> float:
        """How far the head leans, clockwise in the picture."""
        return float(np.arctan2(self.rotation[1, 0], self.rotation[0, 0]))

    def overlaps(self, other: "Face") -> bool:
        """Whether the two are one face, or one is a part of the other."""
        larger = max(self.square.side, other.square.side)
        return bool(np.linalg.norm(self.square.centre - other.square.centre) < 0.22 * larger)


@functools.cache
def _mean_mesh() -> np.ndarray:
    """What the model answers for a blank picture, in the axes of a head that faces the camera."""
    blank = networks.Square(np.zeros(2), networks.MESH_SIZE, np.array([1.0, 0]))
    points = networks.mesh(np.full((1, 1, 3), 128, np.uint8), blank)[0]
    jaw = _AS_68[:17]
    across = points[[*jaw[9:], *EYE_CORNERS[2:]]].mean(0) - points[
        [*jaw[:8], *EYE_CORNERS[:2]]
    ].mean(0)
    forwards = np.cross(across, points[_CHIN] - points[_FOREHEAD])
    axes = np.stack([across, np.cross(forwards, across), forwards], 1)
    return (points - points.mean(0)) @ (axes / np.linalg.norm(axes, axis=0))
