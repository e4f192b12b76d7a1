"""The ways in which faces are cut from pictures. Records, runs and heads each store theirs."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from gazejax import geometry

# The lowest (pitch, yaw), then the highest, in radians.
Range = list[list[float]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Crop:
    """`size` is a face's width in pixels. The other fields describe some faces that were so cut:
    whether all are grey, and the 1st and 99th percentiles of their angles."""

    kind: ClassVar[str]
    size: int
    grey: bool = False
    gaze_range: Range | None = None
    head_pose_range: Range | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.size, int) and self.size > 0 and isinstance(self.grey, bool)):
            raise ValueError("its crop's size or grey is of the wrong kind")
        for angles in (self.gaze_range, self.head_pose_range):
            if angles is not None and np.array(angles, float).shape != (2, 2):
                raise ValueError("a range of its crop is not two pairs of angles")

    def to_json(self) -> dict[str, Any]:
        known = {name: value for name, value in vars(self).items() if value is not None}
        return {"kind": self.kind, "colour_order": "RGB", **known}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ByEyes(Crop):
    """Cut by the eye corners alone. With `level`, it is rotated until the eyes are level."""

    level: bool = False


class Band(ByEyes):
    """A strip about both eyes."""

    kind = "band"


class EyeAligned(ByEyes):
    """A whole face, framed like ETH-XGaze's."""

    kind = "eye_aligned"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Normalised(Crop):
    """What a `geometry.VirtualCamera` sees. `face_model` is a key of `geometry.FACES`."""

    kind = "normalised"
    face_model: str
    focal_length: float
    distance: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.face_model not in geometry.FACES or min(self.focal_length, self.distance) <= 0:
            raise ValueError("its crop's face model or virtual camera is not valid")

    @classmethod
    def usual(cls, size: int, face: geometry.FaceModel) -> "Normalised":
        camera = geometry.VirtualCamera.of_size(size)
        return cls(face_model=face.name, **dataclasses.asdict(camera))


class Rendered(Crop):
    """The synthetic faces: FIELD_OF_VIEW millimetres across, from DISTANCE millimetres away."""

    kind = "rendered"
    DISTANCE, FIELD_OF_VIEW = 600.0, 130.0


class LandmarkBox(Crop):
    """A square about the eye and mouth corners."""

    kind = "landmark_box"


class FaceBox(Crop):
    """A square about a face detector's box."""

    kind = "face_box"


class HeadBox(Crop):
    """A square about the whole head, which no landmarks reproduce."""

    kind = "head_box"


class AsGiven(Crop):
    """Cut by the user, in a way that is not known."""

    kind = "as_given"


_CLASSES = (Band, EyeAligned, Normalised, Rendered, LandmarkBox, FaceBox, HeadBox, AsGiven)
_BY_KIND = {crop.kind: crop for crop in _CLASSES}


def from_json(fields: dict[str, Any]) -> Crop:
    """Undoes `to_json`. Fields that no release wrote raise a ValueError or a TypeError."""
    if fields["kind"] not in _BY_KIND:
        raise ValueError(f"its crop, {fields['kind']!r}, is not known")
    crop = _BY_KIND[fields["kind"]]
    names = {field.name for field in dataclasses.fields(crop)}
    return crop(**{name: value for name, value in fields.items() if name in names})


def range_of(angles: np.ndarray) -> Range | None:
    """The range that a crop notes of (N, 2) angles, if there are any."""
    return np.percentile(angles, [1, 99], 0).round(3).tolist() if len(angles) else None
