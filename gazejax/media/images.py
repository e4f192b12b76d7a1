"""Reads source pictures as RGB and crops them."""

import math
import warnings
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from gazejax import geometry
from gazejax.errors import GazeError

PICTURES = r".*\.(jpe?g|jpe|jfif|png|bmp|tiff?|webp|p[gp]m|hei[cf]|avif|gif)"
MAX_PIXELS = 50_000_000
BAND_SIZE, BAND_EYE_DISTANCE = (64, 128), 68

pillow_heif.register_heif_opener()


def read_image(path: Path) -> np.ndarray:
    """An upright (H, W, 3) uint8 RGB array, whatever the file's mode, depth and orientation."""
    too_large = GazeError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            if file.width * file.height > MAX_PIXELS:
                raise too_large
            image = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError:
        raise too_large from None
    except SyntaxError as error:  # Pillow's name for a broken PNG.
        raise GazeError(str(error)) from error
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def warp(image: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Applies a source-to-crop homography, antialiased. Pixels past the edge repeat it."""
    corner, right = geometry.transform_points(np.linalg.inv(matrix), [[0, 0], [size[1], 0]])
    factor = min(max(math.ceil(np.linalg.norm(right - corner) / size[1] - 0.25), 1), 16)
    enlarge = similarity(factor, (-0.5, -0.5), (-0.5, -0.5))
    large = cv2.warpPerspective(
        image,
        enlarge @ matrix,
        (size[1] * factor, size[0] * factor),
        borderMode=cv2.BORDER_REPLICATE,
    )
    return cv2.resize(large, size[::-1], interpolation=cv2.INTER_AREA)


def similarity(scale: float, source: ArrayLike, target: ArrayLike) -> np.ndarray:
    """The homography that scales about the point `source` and moves it to `target`."""
    x, y = np.subtract(target, np.multiply(scale, source))
    return np.array([[scale, 0, x], [0, scale, y], [0, 0, 1]])


def levelling(corners: np.ndarray) -> np.ndarray:
    """The 3 x 3 rotation about the camera's axis that puts the two eyes on one level.

    It turns (x, y, 1) pixel positions and (x, y, z) directions alike.
    """
    left, right = corners.reshape(2, 2, 2).mean(1)
    if not (apart := np.linalg.norm(right - left)) >= 2:
        raise GazeError("its eye corners coincide")
    cos, sin = (right - left) / apart
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def eye_aligned(
    corners: np.ndarray, distance: float, midpoint: tuple[float, float], turn: np.ndarray
) -> np.ndarray:
    """The homography that applies `turn`, and sets the eyes `distance` apart about `midpoint`."""
    left, right = geometry.transform_points(turn, corners).reshape(2, 2, 2).mean(1)
    scale = distance / float(np.linalg.norm(right - left))
    return similarity(scale, (left + right) / 2, midpoint) @ turn


def square_around(box: ArrayLike, size: int) -> np.ndarray:
    """The homography that fits an (x, y, width, height) box, measured at pixel edges, in a square.

    Stretching the box would change the apparent gaze.
    """
    corner, extent = np.reshape(box, (2, 2))
    if not extent.min() >= 1:
        raise GazeError("its face box is empty")
    return similarity(size / extent.max(), corner + extent / 2 - 0.5, ((size - 1) / 2,) * 2)


def whole(image: np.ndarray, size: int) -> np.ndarray:
    """The homography that fits a whole picture in a square."""
    return square_around([0, 0, image.shape[1], image.shape[0]], size)


def band_matrix(corners: np.ndarray, turn: np.ndarray) -> np.ndarray:
    centre = ((BAND_SIZE[1] - 1) / 2, (BAND_SIZE[0] - 1) / 2)
    return eye_aligned(corners, BAND_EYE_DISTANCE, centre, turn)


def face_matrix(corners: np.ndarray, head_yaw: float, size: int, turn: np.ndarray) -> np.ndarray:
    """A whole face by its eyes alone, framed like ETH-XGaze's."""
    apart, x, y = np.array([101 * np.cos(head_yaw), 112, 74]) * size / 224
    return eye_aligned(corners, apart, (x, y), turn)


def landmark_box(landmarks: np.ndarray, size: int) -> np.ndarray:
    """MPIIFaceGaze's unnormalised crop, about the eye and mouth corners."""
    side = 1.5 * np.linalg.norm(landmarks[:, None] - landmarks, axis=-1).max()
    return square_around([*(landmarks.mean(0) + 0.5 - side / 2), side, side], size)


def left_to_right(corners: np.ndarray, image_size: tuple[int, ...]) -> np.ndarray:
    """Four corners in the record's order. Sources disagree on which eye is "left"."""
    centre = corners.mean(0)
    if not (0 <= centre[0] < image_size[1] and 0 <= centre[1] < image_size[0]):
        raise GazeError(f"its eye corners lie outside the {image_size[1]} x {image_size[0]} image")
    return corners[np.argsort(corners[:, 0], kind="stable")]


def check_proportions(given: tuple[int, ...], size: tuple[int, int], what: str) -> None:
    """Refuses a (height, width) that would be stretched to reach `size`."""
    height, width = given
    if not height or abs(size[0] * width / (size[1] * height) - 1) > 0.02:
        raise GazeError(
            f"{what} {height} x {width} (height x width). Stretching them to {size[0]} x {size[1]} "
            "would change the apparent gaze: keep their proportions."
        )


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    method = cv2.INTER_AREA if size[0] < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=method)
