"""The three face models' files: from a folder that the user names, or once from their makers."""

import os
from pathlib import Path

import pooch

from gazejax.errors import GazeError

FOLDER_VARIABLE = "GAZEJAX_FACE_MODELS"
DETECTOR, MESH, IRIS = "yunet_n_dynamic.onnx", "face_landmark.tflite", "iris_landmark.tflite"
# Each file's folder at its makers', and its SHA-256. All three are under Apache-2.0.
SOURCES = {
    DETECTOR: (
        "https://raw.githubusercontent.com/ShiqiYu/libfacedetection.train/"
        "0047ac24afb1a50a0c6105001c89d1b5b805dbf1/onnx/",
        "104ee26c71d5c270ce79a6b3dced91c91013260d29a6bf18f9296c5b8c4c2b12",
    ),
    MESH: (
        "https://storage.googleapis.com/mediapipe-assets/",
        "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
    ),
    IRIS: (
        "https://storage.googleapis.com/mediapipe-assets/",
        "d1744d2a09c25f501d39eba4faff47e53ecca8852c5ce19bce8eeac39357521f",
    ),
}


def path(name: str) -> str:
    """The file, with its checksum checked. With the variable set, nothing is downloaded."""
    address, checksum = SOURCES[name]
    if folder := os.environ.get(FOLDER_VARIABLE):
        file = Path(folder).expanduser() / name
        if not file.is_file() or pooch.file_hash(str(file)) != checksum:
            problem = "is not the expected file" if file.is_file() else "does not exist"
            raise GazeError(f"{file}, in {FOLDER_VARIABLE}, {problem}. Get {address}{name}")
        return str(file)
    cache = pooch.os_cache("gazejax") / "face_models"
    try:
        return pooch.retrieve(address + name, checksum, name, cache, downloader=_DOWNLOADER)
    except (OSError, ValueError) as error:
        raise GazeError(
            f"Could not download {address}{name}: {error}\nOn a machine with no internet, put "
            f"{', '.join(SOURCES)} in a folder, and set {FOLDER_VARIABLE} to it."
        ) from error


_DOWNLOADER = pooch.HTTPDownloader(timeout=30)
