"""Finds faces and their 68 landmarks, with dlib."""

import functools
import os
from collections.abc import Callable

import cv2
import numpy as np

from gazejax import geometry
from gazejax.errors import GazeError, extra

# An RGB picture -> each face's (68, 2) pixel positions, in the order of the 300-W annotations.
Detector = Callable[[np.ndarray], list[np.ndarray]]
EYE_CORNERS = [36, 39, 42, 45]
DEBIAN_MODEL = "/usr/share/dlib/shape_predictor_68_face_landmarks.dat"
# Pictures are searched at about this many pixels, where a face must be 80 wide.
SEARCH_PIXELS = 1280 * 720


@functools.cache
def detector(model_file: str | None = None) -> Detector:
    dlib = extra("dlib", "faces")
    try:
        landmarks_of = dlib.shape_predictor(os.path.expanduser(model_file or DEBIAN_MODEL))
    except RuntimeError as error:
        raise GazeError(
            f"Cannot read dlib's 68-point model from {model_file or DEBIAN_MODEL}. Run "
            "`apt install libdlib-data`, or give shape_predictor_68_face_landmarks.dat, from "
            "dlib.net, with --landmarks=FILE."
        ) from error
    faces_in = dlib.get_frontal_face_detector()

    def detect(image: np.ndarray) -> list[np.ndarray]:
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        scale = min((SEARCH_PIXELS / grey.size) ** 0.5, 2)
        size = tuple(max(round(side * scale), 1) for side in grey.shape)
        searched = cv2.resize(grey, size[::-1], interpolation=cv2.INTER_AREA)
        found = []
        for box in faces_in(searched):
            ends = [[box.left(), box.top()], [box.right(), box.bottom()]]
            whole = geometry.resize_points(ends, size, grey.shape).round().astype(int)
            points = landmarks_of(grey, dlib.rectangle(*whole.ravel().tolist())).parts()
            if len(points) != 68:
                raise GazeError(f"{model_file} gives {len(points)} landmarks, not 68.")
            found.append(np.array([[point.x, point.y] for point in points], float))
        return sorted(found, key=lambda points: points[:, 0].mean())

    return detect
