"""Ray-casts cartoon faces whose gaze, head pose and eye corners are exact.

The head is an ellipsoid with a nose. A ray that meets it between the lids goes on to an eyeball
that turns with the gaze. Lengths are millimetres; the head's frame has x to image right, y down
and z into the head, with its origin on the face's centre, at which the camera points.
"""

import dataclasses

import numpy as np

from gazejax import geometry
from gazejax.media.crop_kinds import Rendered

CAMERA_DISTANCE, FIELD_OF_VIEW = Rendered.DISTANCE, Rendered.FIELD_OF_VIEW
EYEBALL_RADIUS = 15.5
SIDES = (-1, 1)


@dataclasses.dataclass(frozen=True)
class Person:
    head_radii: np.ndarray
    eye_offset: float
    eye_level: float
    eye_half_width: float
    eye_opening: float
    iris_angle: float
    brow_lift: float
    brow_thickness: float
    nose_radii: np.ndarray
    mouth_half_width: float
    hairline: float
    beard: float
    skin: np.ndarray
    iris: np.ndarray
    hair: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Person":
        def between(a: list[float], b: list[float]) -> np.ndarray:
            return np.add(a, rng.uniform() * np.subtract(b, a)) * rng.uniform(0.94, 1.06, 3)

        return cls(
            head_radii=rng.uniform([72, 98, 56], [80, 112, 66]),
            eye_offset=rng.uniform(29, 34),
            eye_level=rng.uniform(-20, -16),
            eye_half_width=rng.uniform(14, 16),
            eye_opening=rng.uniform(6, 8),
            iris_angle=rng.uniform(0.38, 0.45),
            brow_lift=rng.uniform(14, 20),
            brow_thickness=rng.uniform(1.5, 3.5),
            nose_radii=rng.uniform([10, 20, 15], [15, 26, 22]),
            mouth_half_width=rng.uniform(19, 27),
            hairline=rng.uniform(-75, -52),
            beard=rng.uniform(0.3, 0.8) * (rng.uniform() < 0.25),
            skin=between([0.93, 0.77, 0.67], [0.42, 0.28, 0.2]),
            iris=between([0.18, 0.1, 0.05], [0.25, 0.4, 0.48]),
            hair=between([0.06, 0.05, 0.05], [0.5, 0.36, 0.2]),
        )

    @property
    def head_centre(self) -> np.ndarray:
        return np.array([0, 0, self.head_radii[2] - 5])

    def on_skin(self, x: float, y: float) -> np.ndarray:
        inside = 1 - (x / self.head_radii[0]) ** 2 - (y / self.head_radii[1]) ** 2
        return np.array([x, y, self.head_centre[2] - self.head_radii[2] * np.sqrt(inside)])

    def eyeball_centre(self, side: int) -> np.ndarray:
        return self.on_skin(side * self.eye_offset, self.eye_level) + np.array([0, 0, 12.5])

    def eye_corners(self) -> np.ndarray:
        xs = [eye * self.eye_offset + end * self.eye_half_width for eye in SIDES for end in SIDES]
        return np.array([self.on_skin(x, self.eye_level) for x in xs])


@dataclasses.dataclass(frozen=True)
class Scene:
    """Angles are the camera's, as in the record. `light` points from the face to the lamp."""

    gaze: np.ndarray
    head_pose: np.ndarray
    light: np.ndarray
    ambient: float
    tint: np.ndarray
    background: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator, turn: tuple[int, int] = (15, 25)) -> "Scene":
        """The head's pitch and yaw go up to `turn` degrees either way."""
        head_pose = np.radians(rng.uniform(np.negative(turn), turn))
        return cls(
            gaze=head_pose + np.radians(rng.uniform([-18, -28], [18, 28])),
            head_pose=head_pose,
            light=geometry.angles_to_vector(np.radians(rng.uniform([-15, -50], [45, 50]))),
            ambient=rng.uniform(0.5, 0.8),
            tint=rng.uniform(0.85, 1.05) * rng.uniform(0.95, 1.05, 3),
            background=rng.uniform(0.25, 0.7) * rng.uniform(0.85, 1.15, 3),
        )


def project(points: np.ndarray, head_pose: np.ndarray, size: int) -> np.ndarray:
    """Points in the head's frame -> (x, y) pixels."""
    scale = size / FIELD_OF_VIEW
    return (size - 1) / 2 + geometry.project_head_points(points, head_pose, scale, CAMERA_DISTANCE)


def _hit(
    origin: np.ndarray, rays: np.ndarray, centre: np.ndarray, radii: np.ndarray | float
) -> np.ndarray:
    """How far along each ray an ellipsoid begins; infinite where the ray misses."""
    start, step = (origin - centre) / radii, rays / radii
    a, b = np.einsum("nc,nc->n", step, step), step @ start
    discriminant = b * b - a * (start @ start - 1)
    return np.where(discriminant > 0, (-b - np.sqrt(np.abs(discriminant))) / a, np.inf)


def _paint(colour: np.ndarray, paint: np.ndarray | float, cover: np.ndarray) -> None:
    rows = np.flatnonzero(cover > 0)
    colour[rows] += np.minimum(cover[rows], 1)[:, None] * (paint - colour[rows])


def _eyeball(
    person: Person, side: int, origin: np.ndarray, rays: np.ndarray, gaze: np.ndarray, blur: float
) -> np.ndarray:
    centre = person.eyeball_centre(side)
    # A ray that slips past the ball takes the colour of its rim.
    nearest = rays @ (centre - origin)
    reach = np.minimum(_hit(origin, rays, centre, EYEBALL_RADIUS), nearest)
    normals = origin + reach[:, None] * rays - centre
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    from_pupil = EYEBALL_RADIUS * np.arccos(np.clip(normals @ gaze, -1, 1))
    colour = np.tile([0.95, 0.93, 0.91], (len(rays), 1))
    iris_radius = EYEBALL_RADIUS * person.iris_angle
    _paint(colour, person.iris, 0.5 + (iris_radius - from_pupil) / blur)
    _paint(colour, 0.02, 0.5 + (0.42 * iris_radius - from_pupil) / blur)
    return colour


def render(person: Person, scene: Scene, size: int) -> np.ndarray:
    """A (size, size, 3) uint8 RGB picture."""
    rotation = geometry.head_rotation(scene.head_pose)
    blur = FIELD_OF_VIEW / size  # Painted edges fade over one pixel, which antialiases them.
    across = (np.arange(size) - (size - 1) / 2) * blur
    rays = np.stack(np.broadcast_arrays(across, across[:, None], CAMERA_DISTANCE), -1)
    rays = (rays / np.linalg.norm(rays, axis=-1, keepdims=True)).reshape(-1, 3) @ rotation
    origin = -CAMERA_DISTANCE * rotation[2]
    gaze = geometry.angles_to_vector(scene.gaze) @ rotation

    nose_centre = np.array([0, 10, 0])
    to_head = _hit(origin, rays, person.head_centre, person.head_radii)
    to_nose = _hit(origin, rays, nose_centre, person.nose_radii)
    reach = np.minimum(to_head, to_nose)
    on_face = np.isfinite(reach)
    rays, on_nose = rays[on_face], (to_nose < to_head)[on_face]
    points = origin + reach[on_face, None] * rays
    normals = (points - person.head_centre) / person.head_radii**2
    normals[on_nose] = (points[on_nose] - nose_centre) / person.nose_radii**2
    x, y, _ = points.T

    colour = np.tile(person.skin, (len(points), 1))
    _paint(colour, person.hair, person.beard * np.clip((y - 36 + 0.004 * x * x) / 8, 0, 1))
    _paint(colour, person.hair, 0.5 + (person.hairline + 0.006 * x * x - y) / blur)
    lips = 6 * (1 - (x / person.mouth_half_width) ** 2) - np.abs(y - 48)
    _paint(colour, person.skin * [0.85, 0.5, 0.55], 0.5 + lips / blur)
    for side in SIDES:
        along = (x - side * person.eye_offset) / person.eye_half_width
        arch, below = 1 - along**2, y - person.eye_level
        brow = person.brow_thickness - np.abs(below + person.brow_lift + 2 * arch)
        _paint(colour, person.hair, 0.5 + np.minimum(brow, 8 * (arch + 0.6)) / blur)
        # The lids follow the eye up and down, as real ones do.
        upper = below + arch * (person.eye_opening - 8 * gaze[1])
        lower = arch * (0.8 * person.eye_opening + 3 * gaze[1]) - below
        opening = np.where(on_nose, -np.inf, np.minimum(upper, lower))
        _paint(colour, 0.4 * person.skin, 0.5 + (opening + 0.9) / blur)
        eye = np.flatnonzero(opening > -blur / 2)
        ball = _eyeball(person, side, origin, rays[eye], gaze, blur)
        colour[eye] += np.minimum(0.5 + opening[eye, None] / blur, 1) * (ball - colour[eye])

    facing = normals @ (scene.light @ rotation) / np.linalg.norm(normals, axis=1)
    picture = np.tile(scene.background, (size * size, 1))
    picture[on_face] = colour * (scene.ambient + 0.4 * np.maximum(facing, 0))[:, None]
    return np.clip(255 * picture * scene.tint + 0.5, 0, 255).astype(np.uint8).reshape(size, size, 3)
