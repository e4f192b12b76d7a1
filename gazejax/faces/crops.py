"""Cuts a face out of a picture in the way that a dataset's builder did."""

import dataclasses
from typing import Any

import numpy as np

from gazejax import geometry
from gazejax.errors import GazeError
from gazejax.faces.camera import Camera
from gazejax.faces.landmarks import EYE_CORNERS
from gazejax.faces.screen import Screen
from gazejax.media import crop_kinds, images


@dataclasses.dataclass(frozen=True)
class CutFace:
    """`rotation` turns a direction in the real camera's frame into the frame of the labels."""

    face: np.ndarray
    eye_corners: np.ndarray
    head_pose: np.ndarray
    rotation: np.ndarray


def check(crop: crop_kinds.Crop) -> None:
    if isinstance(crop, crop_kinds.AsGiven | crop_kinds.HeadBox):
        raise GazeError(
            f"This model's faces were not cut by landmarks (their crop is {crop.kind}), so "
            "the same crop cannot be found in a photo. Give faces that are cut alike, with "
            "--cropped, or train on records from `gazejax build folder --detect`."
        )


def towards_lens(camera: Camera, landmarks: np.ndarray) -> np.ndarray:
    """The rotation to the upright frame in which (0, 0) looks from these eyes into the lens."""
    return geometry.look_at(camera.ray(landmarks[EYE_CORNERS].mean(0)), np.array([1.0, 0, 0]))


def gaze_vector(
    angles: np.ndarray | None,
    target: np.ndarray | None,
    to_lens: np.ndarray,
    eyes: np.ndarray,
    screen: Screen | None,
) -> np.ndarray | None:
    """A user's label as a direction for the camera, from angles or a point on the screen."""
    if target is not None and screen:
        return screen.direction(eyes, target)
    return None if angles is None else geometry.angles_to_vector(angles) @ to_lens


def cut(
    image: np.ndarray,
    landmarks: np.ndarray,
    camera: Camera,
    crop: crop_kinds.Crop,
    pose: np.ndarray | None = None,
) -> CutFace:
    """The face with these (68, 2) landmarks. They and the picture are undistorted.

    `pose` is a `Face.rotation`. Without it, the head's pose is fitted to six landmarks, roughly.
    """
    size, corners = crop.size, landmarks[EYE_CORNERS]
    head, centre = camera.locate(_face_model(crop), landmarks)
    shape, rotation = (size, size), towards_lens(camera, landmarks)
    if pose is not None:
        head = rotation.T @ pose
    turn = images.levelling(corners) if is_levelled(crop) else np.eye(3)
    match crop:
        case crop_kinds.Band():
            shape, rotation = images.BAND_SIZE, turn @ rotation
            matrix = images.band_matrix(corners, turn)
        case crop_kinds.EyeAligned():
            rotation = turn @ rotation
            head_yaw = geometry.head_angles(rotation @ head)[1]
            matrix = images.face_matrix(corners, head_yaw, size, turn)
        case crop_kinds.LandmarkBox():
            six = landmarks[list(geometry.MPII_FACE.landmarks)]
            matrix, rotation = images.landmark_box(six, size), np.eye(3)
        case crop_kinds.FaceBox():
            matrix = images.square_around(bounds(landmarks), size)
        case crop_kinds.Normalised() | crop_kinds.Rendered():
            matrix, rotation = _virtual_camera(crop).normalize(camera.intrinsics, head, centre)
    return CutFace(
        images.warp(image, matrix, shape),
        geometry.transform_points(matrix, corners),
        geometry.head_angles(rotation @ head),
        rotation,
    )


def described(crop: crop_kinds.Crop, size: tuple[int, int]) -> dict[str, Any]:
    """Every number of `cut`, for a program that lacks gazejax. `size` is what the model reads."""
    shape = images.BAND_SIZE if isinstance(crop, crop_kinds.Band) else (crop.size, crop.size)
    described: dict[str, Any] = {"kind": crop.kind, "cut_size": shape, "input_size": size}
    if isinstance(crop, crop_kinds.ByEyes):
        # Where the crop puts the eyes of a head that faces the camera.
        corners, unturned = np.array([[0.0, 0], [0, 0], [10, 0], [10, 0]]), np.eye(3)
        if isinstance(crop, crop_kinds.Band):
            matrix = images.band_matrix(corners, unturned)
        else:
            matrix = images.face_matrix(corners, 0, crop.size, unturned)
        described["eye_centres"] = geometry.transform_points(matrix, corners[1:3]).tolist()
        described["level"] = crop.level
        described["narrows_with_head_yaw"] = isinstance(crop, crop_kinds.EyeAligned)
    if isinstance(crop, crop_kinds.Normalised | crop_kinds.Rendered):
        face, camera = _face_model(crop), _virtual_camera(crop)
        described |= {"focal_length": camera.focal_length, "distance_mm": camera.distance}
        described["face_points_mm"] = (face.points - face.centre).tolist()
        described["landmarks"] = face.landmarks
    if isinstance(crop, crop_kinds.LandmarkBox):
        described |= {"landmarks": geometry.MPII_FACE.landmarks, "side_in_greatest_distances": 1.5}
    return described


def is_levelled(crop: crop_kinds.Crop) -> bool:
    return isinstance(crop, crop_kinds.ByEyes) and crop.level


def _face_model(crop: crop_kinds.Crop) -> geometry.FaceModel:
    if isinstance(crop, crop_kinds.Normalised):
        return geometry.FACES[crop.face_model]
    return geometry.MPII_FACE if isinstance(crop, crop_kinds.Rendered) else geometry.ETH_FACE


def _virtual_camera(crop: crop_kinds.Normalised | crop_kinds.Rendered) -> geometry.VirtualCamera:
    if isinstance(crop, crop_kinds.Normalised):
        return geometry.VirtualCamera(crop.focal_length, crop.distance, crop.size)
    focal_length = crop.size * crop.DISTANCE / crop.FIELD_OF_VIEW
    return geometry.VirtualCamera(focal_length, crop.DISTANCE, crop.size)


def bounds(landmarks: np.ndarray) -> np.ndarray:
    """(x, y, width, height)."""
    return np.concatenate([landmarks.min(0), np.ptp(landmarks, axis=0)])
