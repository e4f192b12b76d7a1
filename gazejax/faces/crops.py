"""Cuts a face out of a picture in the way that a dataset's builder did."""

import dataclasses
from typing import Any

import numpy as np

from gazejax import geometry
from gazejax.data_builders import face_renderer, images
from gazejax.errors import GazeError
from gazejax.faces.camera import Camera
from gazejax.faces.landmarks import EYE_CORNERS

_FROM_LANDMARKS = ("band", "eye_aligned", "normalised", "rendered", "landmark_box", "face_box")


@dataclasses.dataclass(frozen=True)
class Crop:
    """`rotation` turns a direction in the real camera's frame into the frame of the labels."""

    face: np.ndarray
    eye_corners: np.ndarray
    head_pose: np.ndarray
    rotation: np.ndarray


def check(recipe: dict[str, Any]) -> None:
    if recipe["kind"] not in _FROM_LANDMARKS:
        raise GazeError(
            f"This model's faces were not cut by landmarks (their crop is {recipe['kind']}), so "
            "the same crop cannot be found in a photo. Give faces that are cut alike, with "
            "--cropped, or train on records from `gazejax build folder --detect`."
        )


def towards_lens(camera: Camera, landmarks: np.ndarray) -> np.ndarray:
    """The rotation to the upright frame in which (0, 0) looks from these eyes into the lens."""
    return geometry.look_at(camera.ray(landmarks[EYE_CORNERS].mean(0)), np.array([1.0, 0, 0]))


def cut(
    image: np.ndarray,
    landmarks: np.ndarray,
    camera: Camera,
    recipe: dict[str, Any],
    pose: np.ndarray | None = None,
) -> Crop:
    """`recipe` is a dataset's `crop`, with a `size`. The picture and landmarks are undistorted.

    `pose` is a `Face.rotation`. Without it, the head's pose is fitted to six landmarks, roughly.
    """
    kind, size, corners = recipe["kind"], recipe["size"], landmarks[EYE_CORNERS]
    default = "mpii" if kind == "rendered" else "eth"
    face = geometry.FACES[recipe.get("face_model", default)]
    head, centre = camera.locate(face, landmarks)
    shape, rotation = (size, size), towards_lens(camera, landmarks)
    if pose is not None:
        head = rotation.T @ pose
    # Bands and eye-aligned faces of release 0.3.0 and before were not levelled.
    turn = images.levelling(corners) if recipe.get("level") else np.eye(3)
    if kind == "band":
        shape, matrix, rotation = (
            images.BAND_SIZE,
            images.band_matrix(corners, turn),
            turn @ rotation,
        )
    elif kind == "eye_aligned":
        rotation = turn @ rotation
        matrix = images.face_matrix(corners, geometry.head_angles(rotation @ head)[1], size, turn)
    elif kind == "landmark_box":
        six = landmarks[list(geometry.MPII_FACE.landmarks)]
        matrix, rotation = images.landmark_box(six, size), np.eye(3)
    elif kind == "face_box":
        matrix = images.square_around(bounds(landmarks), size)
    else:
        distance = recipe.get("distance", face_renderer.CAMERA_DISTANCE)
        focal = recipe.get("focal_length", size * distance / face_renderer.FIELD_OF_VIEW)
        virtual = geometry.VirtualCamera(focal, distance, size)
        matrix, rotation = virtual.normalize(camera.intrinsics, head, centre)
    return Crop(
        images.warp(image, matrix, shape),
        geometry.transform_points(matrix, corners),
        geometry.head_angles(rotation @ head),
        rotation,
    )


def turned_label(gaze: np.ndarray, crop: Crop, camera: Camera, landmarks: np.ndarray) -> np.ndarray:
    """A user's label, whose (0, 0) is into the lens, for a crop that may have levelled the head."""
    turn = crop.rotation @ towards_lens(camera, landmarks).T
    return geometry.turn_angles(turn, gaze)


def bounds(landmarks: np.ndarray) -> np.ndarray:
    """(x, y, width, height)."""
    return np.concatenate([landmarks.min(0), np.ptp(landmarks, axis=0)])
