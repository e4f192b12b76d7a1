"""Gaze360: the original release and GazeHub's layout."""

import dataclasses
import functools
import sys
from pathlib import Path

import numpy as np
import scipy.io

from data_builders import base, gazehub
from gazejax import geometry
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.geometry import EYE_SIZE
from gazejax.media import crop_kinds, files, images

# By their number in the metadata. A fourth, of unused frames, shows test people too.
SPLITS = ("train", "val", "test")
GAZEHUB_HEADER = "Face Left Right Origin 3DGaze 2DGaze"
_BOXES = [f"person_{part}_bbox" for part in ("head", "face", "eye_left", "eye_right")]


def gaze_angles(direction: np.ndarray) -> np.ndarray:
    """Gaze360's x points left and its y up."""
    return geometry.vector_to_angles(direction * [-1, -1, 1])


@dataclasses.dataclass(frozen=True, slots=True)
class Frame:
    """`boxes` are the head's, the face's and the eyes', as shares of the camera's whole picture."""

    recording: str
    person: int
    number: int
    direction: np.ndarray
    boxes: np.ndarray

    def __str__(self) -> str:
        return f"{self.recording}/head/{self.person:06d}/{self.number:06d}.jpg"


def _corners_of_boxes(boxes: np.ndarray) -> np.ndarray:
    """Corners whose patches cover these (2, 4) eye boxes. The image-left eye comes first."""
    centres = boxes[:, :2] + boxes[:, 2:] / 2 - 0.5
    widths = np.maximum(boxes[:, 2], boxes[:, 3] * EYE_SIZE[1] / EYE_SIZE[0])
    corners = centres[:, None] + widths[:, None, None] / 3 * np.array([[-1, 0], [1, 0]])
    return corners[np.argsort(centres[:, 0])].reshape(4, 2)


def read_frame(frame: Frame, folder: Path, size: int, crop_face: bool) -> Record:
    image = images.read_image(files.inside(folder, str(frame)))
    head, boxes = frame.boxes[0], frame.boxes[1:]
    if not head[2:].min() > 0:
        raise GazeError("its head box is empty")
    detected = boxes[:, 2] > 0
    boxes = (boxes - [*head[:2], 0, 0]) * np.tile(image.shape[1::-1] / head[2:], 2)
    matrix = images.square_around(boxes[0], size) if crop_face else images.whole(image, size)
    corners = geometry.transform_points(matrix, _corners_of_boxes(boxes[1:]))
    in_view = ((corners.reshape(2, 2, 2).mean(1) - size / 2) ** 2 < size**2 / 4).all()
    return Record(
        face=images.warp(image, matrix, (size, size)),
        subject=f"{frame.recording}/{frame.person:06d}",
        gaze=gaze_angles(frame.direction),
        eye_corners=corners if detected[1:].all() and in_view else None,
    )


def read_gazehub(line: gazehub.Line, size: int) -> Record:
    recording, _, person, _ = line.parts("origin")[-4:]
    return Record(
        face=line.face(size),
        subject=f"{recording}/{person}",
        gaze=gaze_angles(line.vector("3dgaze", 3)),
        eyes=line.eyes(),
    )


def read_metadata(path: Path) -> tuple[list[Frame], np.ndarray]:
    """Every frame, and the number of its split."""
    try:
        table = scipy.io.loadmat(path)
        names = [str(np.ravel(cell)[0]) for cell in table["recordings"].ravel()]
        recording, person, number, split = (
            table[key].ravel().astype(int)
            for key in ("recording", "person_identity", "frame", "split")
        )
        boxes = np.stack([table[key].astype(float) for key in _BOXES], 1)
        columns = ([names[r] for r in recording], person.tolist(), number.tolist())
        frames = [Frame(*row) for row in zip(*columns, table["gaze_dir"], boxes, strict=True)]
    except (OSError, LookupError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise GazeError(f"{path} is not Gaze360's metadata: {error!r}") from error
    return frames, split


class Gaze360(base.GazeBuilder):
    """Gaze360 (Kellnhofer, Recasens, Stent, Matusik and Torralba, 2019). Non-commercial use."""

    # The detected faces; every head; and the heads that look within 90 degrees of the camera.
    BUILDER_CONFIGS = base.crops("face", "all", "front180")
    LAYOUT = (
        "Expected, at any depth:\n"
        "  metadata.mat, imgs/rec_000/head/000000/000000.jpg ...\n"
        f"{gazehub.LAYOUT}\n"
        "The owners explain how to get it at https://github.com/erkil1452/gaze360"
    )

    def plan(self) -> dict[str, list[base.Shard]]:
        box = crop_kinds.FaceBox if self.crop == "face" else crop_kinds.HeadBox
        self.facts["crop"] = box(size=self.size).to_json()
        found = files.by_name(files.under(self.source, r"metadata\.mat", skip=("imgs", "Image")))
        return self._original(found["metadata"]) if found else self._gazehub()

    def _in_subset(self, frame: Frame) -> bool:
        if self.crop == "face":
            return frame.boxes[1, 2] > 0
        return self.crop == "all" or frame.direction[2] <= 0

    def _original(self, metadata: Path) -> dict[str, list[base.Shard]]:
        folder = metadata.parent / "imgs"
        if not folder.is_dir():
            raise self.wrong_source("has no imgs/ beside metadata.mat")
        frames, numbers = read_metadata(metadata)
        chosen = {
            split: [
                frames[row] for row in np.flatnonzero(numbers == n) if self._in_subset(frames[row])
            ]
            for n, split in enumerate(SPLITS)
        }
        train, test = ({frame.recording for frame in chosen[split]} for split in ("train", "test"))
        self.facts["recordings_in_train_and_test"] = shared = sorted(train & test)
        if shared:
            print(
                f"The official train and test sets share the recordings {', '.join(shared)}. One "
                "person can have several track numbers in a recording, and so be in both.",
                file=sys.stderr,
            )
        read = functools.partial(
            read_frame, folder=folder, size=self.size, crop_face=self.crop == "face"
        )
        return {split: base.shards(rows, read) for split, rows in chosen.items()}

    def _gazehub(self) -> dict[str, list[base.Shard]]:
        labels = gazehub.label_files(self.source)
        if not labels.keys() & SPLITS:
            raise self.wrong_source("holds no Gaze360 files")
        if self.crop != "face":
            raise self.wrong_source(f"has detected faces only; {self.crop} needs the original")
        read = functools.partial(read_gazehub, size=self.size)
        return {
            split: base.shards(gazehub.read_lines(labels[split], [GAZEHUB_HEADER]), read)
            for split in SPLITS
            if split in labels
        }
