"""Reads a camera's calibration as OpenCV, ROS and MATLAB write it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import scipy.io
import yaml

from gazejax.errors import GazeError

_MATRIX = ("cameramatrix", "intrinsicmatrix", "intrinsics", "k", "mtx")
_DISTORTION = ("distortioncoefficients", "distcoeffs", "distortion", "dist", "d", "kc")


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The 3 x 3 intrinsics and the distortion, in OpenCV's conventions."""
    try:
        named = {re.sub(r"[\W_]", "", name.lower()): value for name, value in _fields(path)}
        intrinsics, distortion = _interpreted(named)
    except GazeError as error:
        raise GazeError(f"Cannot use the calibration in {path}: {error}.") from error
    except Exception as error:  # SciPy, PyYAML and OpenCV raise many kinds for a bad file.
        raise GazeError(f"Cannot read the camera's calibration from {path}: {error!r}") from error
    return intrinsics, distortion


def _fields(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix.lower() == ".mat":
        yield from _flattened(scipy.io.loadmat(path, simplify_cells=True))
    elif path.suffix.lower() == ".npz":
        yield from np.load(path).items()
    elif "opencv" in (text := path.read_text("utf-8-sig")):
        file = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        for key in file.root().keys():  # noqa: SIM118
            node = file.getNode(key)
            yield key, node.mat() if node.isMap() else node.real()
    else:  # ROS's YAML, or JSON. A dump of a ROS topic ends with "---".
        yield from _flattened(next(yaml.safe_load_all(text)))


def _flattened(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and "data" not in value:
            yield from _flattened(value)
        else:
            yield name, value["data"] if isinstance(value, dict) else value


def _interpreted(named: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    if named.get("distortionmodel") in ("equidistant", "fisheye") or named.get("fisheyemodel"):
        raise GazeError("it is of a fisheye model, which is not supported")
    if "fc" in named:  # Bouguet's toolbox for MATLAB.
        (fx, fy), (x, y) = named["fc"], named["cc"]
        named["k"] = [fx, 0, x, 0, fy, y, 0, 0, 1]
    if not (key := next((name for name in _MATRIX if name in named), None)):
        raise GazeError(
            "it has no camera matrix. In MATLAB, save toStruct(cameraParams), and not the object"
        )
    intrinsics = np.array(named[key], float).reshape(3, 3)
    if intrinsics[2, :2].any():  # MATLAB's IntrinsicMatrix is transposed.
        intrinsics = intrinsics.T
    if "radialdistortion" in named:  # MATLAB, which counts pixels from 1.
        radial = np.ravel(named["radialdistortion"])
        distortion = np.r_[
            radial[:2], np.ravel(named.get("tangentialdistortion", [0, 0])), radial[2:]
        ]
        intrinsics[:2, 2] -= 1
    else:
        distortion = np.ravel(next((named[name] for name in _DISTORTION if name in named), [0] * 5))
    if not (np.isfinite(intrinsics).all() and (intrinsics.diagonal()[:2] > 20).all()):
        raise GazeError("its focal lengths are not in pixels")
    if len(distortion) not in (4, 5, 8, 12, 14):
        raise GazeError(f"it has {len(distortion)} coefficients of distortion")
    return intrinsics, distortion.astype(float)[None]
