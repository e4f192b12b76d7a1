"""MPIIFaceGaze: the original release, the owners' normalised one, and GazeHub's layout."""

import dataclasses
import functools
from pathlib import Path

import cv2
import numpy as np

from data_builders import base, gazehub, hdf5
from gazejax import geometry
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.faces.camera import Camera
from gazejax.media import crop_kinds, files, images

GAZEHUB_HEADER = "Face Left Right Origin WhichEye 3DGaze 3DHead 2DGaze 2DHead Rmat Smat GazeOrigin"
# With fewer rows, the sign of the mean pitch is no evidence of anything.
ROWS_FOR_SIGN_CHECK = 100


class Frame(str):
    """A line of pXX.txt, named by its picture."""

    __slots__ = ()

    def __str__(self) -> str:
        return self.split()[0]


@dataclasses.dataclass(frozen=True)
class Participant:
    """Reads the frames of one folder of the original release."""

    folder: Path
    subject: str
    camera: Camera
    size: int
    normalise: bool

    def __call__(self, frame: Frame) -> Record:
        fields = frame.split()
        if len(fields) != 28:
            raise GazeError(f"its line has {len(fields)} fields, not 28")
        values = np.array(fields[3:27], float)
        landmarks = values[:12].reshape(6, 2)
        head_rotation, _, centre, target = values[12:].reshape(4, 3)
        head = cv2.Rodrigues(head_rotation)[0]
        image = images.read_image(files.inside(self.folder, fields[0]))
        if self.normalise:
            image, landmarks = self.camera.undistort(image), self.camera.undistort_points(landmarks)
            virtual = geometry.VirtualCamera.of_size(self.size)
            matrix, rotation = virtual.normalize(self.camera.intrinsics, head, centre)
        else:
            matrix, rotation = images.landmark_box(landmarks, self.size), np.eye(3)
        return Record(
            face=images.warp(image, matrix, (self.size, self.size)),
            subject=self.subject,
            gaze=geometry.vector_to_angles(rotation @ (target - centre)),
            head_pose=geometry.head_angles(rotation @ head),
            eye_corners=geometry.transform_points(matrix, landmarks[:4]),
        )


class NormalisedFile(hdf5.Reader):
    def __call__(self, row: int) -> Record:
        label, pixels = self.file["Data/label"][row].astype(float), self.file["Data/data"][row]
        corners = geometry.VirtualCamera.of_size(self.size).eye_corners(
            geometry.MPII_FACE, label[2:4]
        )
        if len(label) >= 12:
            # That these columns are landmarks is unconfirmed: trust them only near the mean face's.
            given = geometry.resize_points(
                label[4:12].reshape(4, 2), pixels.shape[1:], (self.size,) * 2
            )
            given = given[np.argsort(given[:, 0])]
            corners = given if np.abs(given - corners).max() < 0.08 * self.size else corners
        return Record(
            face=self.face(np.moveaxis(pixels, 0, -1)),
            subject=self.path.stem.lower(),
            gaze=label[:2],
            head_pose=label[2:4],
            eye_corners=corners,
        )


def read_gazehub(line: gazehub.Line, size: int, keep_scaling: bool) -> Record:
    # Copies disagree on the order of 2DGaze, so the angles come from the vector.
    scaling = line.vector("smat", 3)
    if not scaling.min() > 0:
        raise GazeError("its Smat is not positive")
    gaze = line.vector("3dgaze", 3) / (1 if keep_scaling else scaling)
    head_pose = corners = None
    # Rows for the right eye are mirrored, by a routine that spoils their head pose.
    if line["whicheye"].lower() != "right":
        head_pose = geometry.head_angles(cv2.Rodrigues(line.vector("3dhead", 3))[0])
        corners = geometry.VirtualCamera.of_size(size).eye_corners(geometry.MPII_FACE, head_pose)
    return Record(
        face=line.face(size),
        subject=line.file.path.stem.lower(),
        gaze=geometry.vector_to_angles(gaze),
        head_pose=head_pose,
        eye_corners=corners,
        eyes=line.eyes(),
    )


class Mpiifacegaze(base.GazeBuilder):
    """MPIIFaceGaze (Zhang, Sugano, Fritz and Bulling, 2017). CC BY-NC-SA 4.0."""

    BUILDER_CONFIGS = base.crops("face", "unnormalised")
    OPTIONS = ("size", "keep_scaling")
    LAYOUT = (
        "Expected, at any depth:\n"
        "  p00/p00.txt, p00/day01/0005.jpg ..., p00/Calibration/Camera.mat\n"
        "  or the normalised release's p00.mat ...\n"
        f"{gazehub.LAYOUT}\n"
        "The owners, at the Max Planck Institute for Informatics, offer it at https://www.mpi-inf.mpg.de"
    )

    def plan(self) -> dict[str, list[base.Shard]]:
        found = files.under(self.source, r"p\d\d\.(txt|mat|label)", skip=("Image",))
        if not found:
            raise self.wrong_source("holds no MPIIFaceGaze files")
        # Of several forms side by side, the one nearest to the recordings.
        planners = {".txt": self._original, ".mat": self._normalised, ".label": self._gazehub}
        suffix = next(s for s in planners if any(path.suffix.lower() == s for path in found))
        if self.crop == "unnormalised" and suffix != ".txt":
            raise self.wrong_source("is already normalised; this crop needs the original release")
        crop: crop_kinds.Crop = crop_kinds.LandmarkBox(size=self.size)
        if self.crop == "face":
            crop = crop_kinds.Normalised.usual(self.size, geometry.MPII_FACE)
        self.facts["crop"] = crop.to_json()
        paths = files.by_name([path for path in found if path.suffix.lower() == suffix])
        return {"train": [shard for path in paths.values() for shard in planners[suffix](path)]}

    def _original(self, path: Path) -> list[base.Shard]:
        camera = Camera.read(path.parent / "Calibration" / "Camera.mat")
        frames = [Frame(line) for line in files.read_text(path).splitlines() if line.strip()]
        reader = Participant(path.parent, path.stem.lower(), camera, self.size, self.crop == "face")
        return base.shards(frames, reader, f"{path.stem}/")

    def _normalised(self, path: Path) -> list[base.Shard]:
        pixels, labels = hdf5.shapes(path, ["Data/data", "Data/label"])
        if pixels[1:] != (3, 448, 448) or len(labels) != 2 or labels[1] < 4:
            raise GazeError(f"{path} has data {pixels} and labels {labels}, not (N, 3, 448, 448).")
        with hdf5.open_file(path) as file:
            pitch = file["Data/label"][:, 0]
        if len(pitch) >= ROWS_FOR_SIGN_CHECK and np.nanmean(pitch) > 0:
            raise GazeError(
                f"The mean gaze pitch in {path} is upwards, but the screens lay below the cameras. "
                "This copy has other signs or another column order than the owners' release."
            )
        return base.shards(range(len(pitch)), NormalisedFile(path, self.size), f"{path.name} row ")

    def _gazehub(self, path: Path) -> list[base.Shard]:
        keep = bool(self.options.keep_scaling)
        self.facts["gaze_scaling"] = "kept" if keep else "removed"
        read = functools.partial(read_gazehub, size=self.size, keep_scaling=keep)
        return base.shards(gazehub.read_lines(path, [GAZEHUB_HEADER]), read)
