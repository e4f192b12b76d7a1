"""ETH-XGaze: the 224 and 448 HDF5 releases, and GazeHub's layout."""

import dataclasses
import functools
import json
import re
from pathlib import Path

import numpy as np

from data_builders import base, gazehub, hdf5, xgaze_annotations
from gazejax import geometry
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.media import crop_kinds, files

# As the owners' split file lists them: the leaderboard's order, which is not sorted.
TEST_ORDER = [
    f"subject{number:04d}"
    for number in (1, 2, 20, 23, 37, 64, 68, 70, 82, 87, 49, 91, 112, 114, 118)
]
SPLITS = {
    "train": "train",
    "test": "test",
    "test_specific": "test_specific",
    "test_person_specific": "test_specific",
}
GAZEHUB_HEADERS = [
    "face gaze head origin cam_index frame_index normmat",
    "face head origin cam_index frame_index normmat",
]
_ANNOTATION_KEYS = ["frame_index", "cam_index", "face_mat_norm"]


def _leaderboard_place(subject: str) -> tuple[int, str]:
    return TEST_ORDER.index(subject) if subject in TEST_ORDER else len(TEST_ORDER), subject


@dataclasses.dataclass
class SubjectFile(hdf5.Reader):
    annotation_file: Path | None
    cameras: dict[int, np.ndarray]

    @functools.cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        """The labels in memory, and the pixels as a handle."""
        keys = ["face_gaze", "face_head_pose", *(_ANNOTATION_KEYS if self.annotation_file else [])]
        labels = {key: self.file[key][()].astype(float) for key in keys if key in self.file}
        return labels | {"face_patch": self.file["face_patch"]}

    @functools.cached_property
    def _annotations(self) -> xgaze_annotations.Annotations | None:
        path = self.annotation_file
        return xgaze_annotations.Annotations(path, self.cameras) if path else None

    def _eye_corners(self, row: int) -> np.ndarray:
        arrays, corners = self._arrays, None
        if self._annotations:
            frame, camera = (int(arrays[key][row].item()) for key in ("frame_index", "cam_index"))
            # The release counts cameras from 1, and the owners' example writer from 0.
            camera -= int(arrays["cam_index"].min() > 0)
            rotation = arrays["face_mat_norm"][row]
            corners = self._annotations.eye_corners(frame, camera, rotation, self.size)
        if corners is None:
            virtual = geometry.VirtualCamera.of_size(self.size)
            corners = virtual.eye_corners(geometry.ETH_FACE, arrays["face_head_pose"][row])
        return corners

    def __call__(self, row: int) -> Record:
        arrays = self._arrays
        return Record(
            face=self.face(arrays["face_patch"][row]),
            subject=self.path.stem.lower(),
            gaze=arrays["face_gaze"][row] if "face_gaze" in arrays else None,
            head_pose=arrays["face_head_pose"][row],
            eye_corners=self._eye_corners(row),
        )


def _origin(line: gazehub.Line) -> tuple[str, int]:
    """The subject and the row of its HDF5 file."""
    match = re.fullmatch(r"(subject\d+)/(\d+)\.jpg", "/".join(line.parts("origin")[-2:]).lower())
    if not match:
        raise GazeError("its origin is not subjectNNNN/ROW.jpg")
    return match[1], int(match[2])


def _test_place(line: gazehub.Line) -> tuple[tuple[int, str], int]:
    try:
        subject, row = _origin(line)
    except GazeError:  # Reading the line will report it.
        subject, row = "", 0
    return _leaderboard_place(subject), row


def read_gazehub(line: gazehub.Line, size: int, yaw_first: bool) -> Record:
    order = [1, 0] if yaw_first else [0, 1]
    head_pose = line.vector("head", 2)[order]
    return Record(
        face=line.face(size),
        subject=_origin(line)[0],
        gaze=line.vector("gaze", 2)[order] if "gaze" in line.file.columns else None,
        head_pose=head_pose,
        eye_corners=geometry.VirtualCamera.of_size(size).eye_corners(geometry.ETH_FACE, head_pose),
    )


class Xgaze(base.GazeBuilder):
    """ETH-XGaze (Zhang, Park, Beeler, Bradley, Tang and Hilliges, 2020). Non-commercial use."""

    BUILDER_CONFIGS = base.crops("face")
    OPTIONS = ("size", "angle_order")
    LAYOUT = (
        "Expected, at any depth:\n"
        "  train/subject0000.h5 ..., test/subject0001.h5 ..., train_test_split.json\n"
        "  and optionally annotation_train/subject0000.csv ... with cam00.xml ...\n"
        f"{gazehub.LAYOUT}\n"
        "The owners offer it at https://ait.ethz.ch/xgaze"
    )

    def plan(self) -> dict[str, list[base.Shard]]:
        found = files.under(self.source, r"subject\d+\.(h5|csv)|train_test_split\.json", ("Image",))
        by_type = {
            suffix: files.by_name([path for path in found if path.suffix.lower() == suffix])
            for suffix in (".h5", ".csv", ".json")
        }
        if by_type[".h5"]:
            splits = self._splits(by_type[".h5"], by_type[".json"].get("train_test_split"))
            plan = self._plan_hdf5(splits, by_type[".csv"])
        else:
            plan = self._plan_gazehub()
        self.facts["crop"] = crop_kinds.Normalised.usual(self.size, geometry.ETH_FACE).to_json()
        self.facts["leaderboard_rows"] = sum(len(shard.rows) for shard in plan.get("test", []))
        return plan

    def _splits(self, subjects: dict[str, Path], listing: Path | None) -> dict[str, list[Path]]:
        """Each split's files, in the split file's order where there is one."""
        listed: dict[str, str] = {}
        try:
            for split, names in (json.loads(files.read_text(listing)) if listing else {}).items():
                listed |= {Path(name).stem.lower(): split for name in names}
        except (ValueError, AttributeError, TypeError) as error:
            raise GazeError(f"{listing} does not map splits to lists of files: {error}") from error
        absent = [
            name for name, split in listed.items() if split == "test" and name not in subjects
        ]
        self.facts["missing_test_subjects"] = absent
        ordered = dict.fromkeys([*listed, *sorted(subjects, key=_leaderboard_place)])
        splits: dict[str, list[Path]] = {split: [] for split in SPLITS.values()}
        for name in (name for name in ordered if name in subjects):
            split = listed.get(name, subjects[name].parent.name.lower())
            if split not in SPLITS:
                raise self.wrong_source(f"does not say which split {subjects[name].name} is in")
            splits[SPLITS[split]].append(subjects[name])
        return splits

    def _plan_hdf5(
        self, splits: dict[str, list[Path]], annotations: dict[str, Path]
    ) -> dict[str, list[base.Shard]]:
        cameras = xgaze_annotations.read_cameras(self.source) if annotations else {}
        if annotations and not cameras:
            raise self.wrong_source("has annotation files but not the calibration that they need")
        plan: dict[str, list[base.Shard]] = {split: [] for split in splits}
        for split, paths in splits.items():
            for path in paths:
                annotation = annotations.get(path.stem.lower())
                keys = [
                    "face_patch",
                    "face_head_pose",
                    *(["face_gaze"] if split == "train" else []),
                ]
                shape, *_ = hdf5.shapes(path, keys + (_ANNOTATION_KEYS if annotation else []))
                if shape[1:] not in ((224, 224, 3), (448, 448, 3)):
                    raise GazeError(
                        f"{path} has faces of shape {shape[1:]}, not 224 or 448 square."
                    )
                reader = SubjectFile(path, self.size, annotation, cameras)
                plan[split] += base.shards(range(shape[0]), reader, f"{path.name} row ")
        return plan

    def _plan_gazehub(self) -> dict[str, list[base.Shard]]:
        labels, order, plan = gazehub.label_files(self.source), self.options.angle_order, {}
        for split in ("train", "test"):
            path = labels.get(split) or labels.get(f"{split}yp")
            if path is None:
                continue
            if path.stem.lower() != split and order is None:
                raise GazeError(
                    f"{path.name} may hold (yaw, pitch), and nothing in it tells. Say which it is "
                    "with --angle_order=yaw_pitch or --angle_order=pitch_yaw."
                )
            lines = gazehub.read_lines(path, GAZEHUB_HEADERS, split)
            read = functools.partial(read_gazehub, size=self.size, yaw_first=order == "yaw_pitch")
            plan[split] = base.shards(
                sorted(lines, key=_test_place) if split == "test" else lines, read
            )
        if not plan:
            raise self.wrong_source("holds no ETH-XGaze files")
        return plan
