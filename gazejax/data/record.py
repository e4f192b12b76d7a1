"""The common record that every builder yields, and how a built dataset lies on disk."""

import dataclasses
import io
import os
from typing import Any

import cv2
import numpy as np
from etils import epath

from gazejax.config.defaults import full_name
from gazejax.errors import GazeError
from gazejax.media import paths, stored

FORMAT_VERSION = 1
TFDS_VERSION = f"{FORMAT_VERSION}.0.0"
METADATA_FILE = "gazejax.json"
INDEX_FILE = "index.npz"

# Each optional field is stored as zeros beside a false `has_` flag when it is unknown.
OPTIONAL_SHAPES = {"gaze": (2,), "head_pose": (2,), "eye_corners": (4, 2)}


@dataclasses.dataclass(frozen=True)
class Record:
    """One face. Pixels are RGB uint8, and angles are (pitch, yaw) in radians.

    `eye_corners` holds four (x, y) positions in the face's pixels, from image left to right.
    `eyes` is for releases that have patches but no corners: the image-left one above the other.
    `cut_from` is the picture that the face came from. Only its fingerprint is stored. With
    `is_resized`, the face is that whole picture at another size. `indexed` arrays go into the index
    alone, and every record of a dataset must have the same ones.
    """

    face: np.ndarray
    subject: str
    gaze: np.ndarray | None = None
    head_pose: np.ndarray | None = None
    eye_corners: np.ndarray | None = None
    eyes: np.ndarray | None = None
    cut_from: np.ndarray | None = None
    is_resized: bool = False
    indexed: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


def labels(record: Record, source: str) -> dict[str, Any]:
    """Everything but the pixels, as stored in both the shards and the index."""
    row = {"subject": record.subject, "source": source, "has_eyes": record.eyes is not None}
    for name, shape in OPTIONAL_SHAPES.items():
        value = getattr(record, name)
        if value is not None and not np.isfinite(value).all():
            raise GazeError(f"its {name} is not finite")
        row[f"has_{name}"] = value is not None
        row[name] = np.zeros(shape, np.float32) if value is None else np.asarray(value, np.float32)
    return row


def pixels(record: Record) -> dict[str, Any]:
    # TFDS needs TensorFlow to encode an array, but not to take JPEG bytes.
    eyes = b"" if record.eyes is None else encode_jpeg(record.eyes)
    return {"face": io.BytesIO(encode_jpeg(record.face)), "eyes": eyes}


def encode_jpeg(image: np.ndarray) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


def decode_jpeg(data: bytes) -> np.ndarray:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise ValueError("not a JPEG image")
    return image


def data_root(data_dir: epath.PathLike | None) -> epath.Path:
    """The given directory, else TFDS's own: `TFDS_DATA_DIR` or ~/tensorflow_datasets."""
    root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return paths.absolute(root)


def dataset_path(name: str, data_dir: epath.PathLike | None) -> epath.Path:
    return data_root(data_dir) / full_name(name) / TFDS_VERSION


def resolved_name(name: str, data_dir: epath.PathLike | None) -> str:
    """NAME/CROP. A user's own records that exist only as a band need not be called NAME/band."""
    if "/" not in name and not dataset_path(name, data_dir).exists():
        file = dataset_path(f"{name}/band", data_dir) / METADATA_FILE
        if file.exists() and stored.read_json(file).get("people") == "folder":
            return f"{name}/band"
    return full_name(name)
