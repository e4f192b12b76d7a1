"""A user's own pictures, with or without a table of labels."""

import dataclasses
import functools
import os
import re
from pathlib import Path

from data_builders import base, folder_detection, folder_subjects, folder_videos
from gazejax import geometry
from gazejax.data import label_tables
from gazejax.data.label_tables import Label
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.faces import landmarks
from gazejax.faces.camera import Camera
from gazejax.faces.sightings import Memory
from gazejax.media import crop_kinds, files, images, outputs, video

_BAND = crop_kinds.Band(size=images.BAND_SIZE[1], level=True)


@dataclasses.dataclass(frozen=True, slots=True)
class Picture:
    """`name` is its path from the source folder. `subject` is empty where it cannot be told."""

    name: str
    subject: str
    label: Label | None

    def __str__(self) -> str:
        return self.name


def read_picture(
    picture: Picture, source: Path, crop: str, size: int, cutter: folder_detection.Cutter | None
) -> Record:
    label = picture.label or Label("")
    gaze, head_pose, corners = map(label.field, ("gaze", "head_pose", "eye_corners"))
    path = files.inside(source, picture.name) if picture.label else source / picture.name
    image = images.read_image(path)
    if not picture.subject:
        raise base.Excluded(
            "their folder could hold anyone, and no subject cell or --subject flag says who"
        )
    if cutter:
        return cutter.only_face(image, picture.subject, label)
    if corners is not None:
        corners = images.left_to_right(corners.reshape(4, 2), image.shape)
    if crop == "face":
        shape, matrix = (size, size), images.whole(image, size)
    elif corners is None:
        raise base.Excluded("no eye corners in labels.csv")
    else:
        turn = images.levelling(corners)
        shape, matrix = images.BAND_SIZE, images.band_matrix(corners, turn)
        gaze, head_pose = (
            None if angles is None else geometry.turn_angles(turn, angles)
            for angles in (gaze, head_pose)
        )
    return Record(
        face=images.warp(image, matrix, shape),
        subject=picture.subject,
        gaze=gaze,
        head_pose=head_pose,
        eye_corners=None if corners is None else geometry.transform_points(matrix, corners),
        cut_from=image,
        is_resized=crop == "face" and image.shape[0] == image.shape[1],
    )


class Folder(base.GazeBuilder):
    """A folder of face crops, or of photos and videos in which to find the faces."""

    BUILDER_CONFIGS = base.crops("face", "band")
    OPTIONS = (
        *("size", "detect", "subject_level", "subject_pattern", "trust_labels"),
        *("fps", "camera", "focal_length", "screen"),
    )
    LAYOUT = (
        "Expected face crops (JPEG, PNG or other pictures), with a subfolder for each person:\n"
        "  ada/001.jpg, ada/002.jpg, ben/001.jpg ...\n"
        "  and optionally labels.csv, with the columns image, subject, pitch_deg, yaw_deg\n"
        "Or videos; or, with --detect, uncropped photos and videos."
    )

    def plan(self) -> dict[str, list[base.Shard]]:
        options = self.options
        stills, videos = self._files()
        # A video is never a ready crop.
        cutter = self._cutter() if options.detect or (videos and not stills) else None
        if not cutter:
            files.report_left_out(
                [self.source / v for v in videos], "are videos, which need --detect"
            )
            videos = []
            if options.screen or options.camera or options.focal_length or options.fps:
                raise GazeError("The flags about screens, cameras and frames need --detect.")
        if not (names := sorted(stills + videos)):
            raise self.wrong_source("holds no pictures")
        labels = label_tables.read(self.source, names, bool(options.trust_labels))
        for label in labels.values():  # A missing flag is the table's fault, not a row's.
            for row in (label, *label.moments):
                if not row.problem:
                    row.target(options.screen)
        subjects = self._subjects(names, labels, bool(videos))

        uncut = _BAND if self.crop == "band" else crop_kinds.AsGiven(size=self.size)
        self.facts["crop"] = (cutter.crop if cutter else uncut).to_json()
        pictures = [
            Picture(name, subjects.get(name, ""), labels.get(name))
            for name in sorted({*stills, *labels} - set(videos))
        ]
        read = functools.partial(
            read_picture, source=self.source, crop=self.crop, size=self.size, cutter=cutter
        )
        shards = base.shards(pictures, read)
        if cutter:
            named = "anonymous" not in self.facts
            clips = [
                folder_videos.Clip(
                    self.source,
                    name,
                    subjects[name] if named else None,
                    labels[name].moments if name in labels else [],
                )
                for name in videos
            ]
            shards += folder_videos.shards(clips, cutter, options.fps)
        return {"train": shards}

    def _files(self) -> tuple[list[str], list[str]]:
        """The pictures and the videos, by their paths from the source."""
        stills, videos, others = [], [], []
        for path in files.under(self.source):
            name = path.relative_to(self.source).as_posix()
            if path.parent == self.source and outputs.is_own(path):
                continue  # `inspect` may have been run in this folder.
            if video.is_video(path):
                videos.append(name)
            elif re.fullmatch(images.PICTURES, path.name, re.IGNORECASE):
                stills.append(name)
            elif not label_tables.is_read(path):
                others.append(path)
        files.report_left_out(others, "are not pictures or videos")
        return stills, videos

    def _subjects(
        self, names: list[str], labels: dict[str, Label], has_videos: bool
    ) -> dict[str, str]:
        level, pattern = self.options.subject_level, self.options.subject_pattern
        stated = {name: label.subject for name, label in labels.items() if label.subject}
        subjects = folder_subjects.assign(names, stated, level, pattern)
        if level or pattern:
            self.facts["subject_level"] = level or 0
        elif has_videos and not stated and len(set(subjects.values())) == 1:
            # No one has said who is who. The folder's name may still be someone's.
            self.facts["anonymous"] = subjects[names[0]]
        return subjects

    def _cutter(self) -> folder_detection.Cutter:
        options = self.options
        landmarks.detector()  # A missing model is not each picture's fault.
        if options.camera and options.focal_length:
            raise GazeError("Give only one of --camera and --focal_length.")
        camera = Camera.read(Path(options.camera).expanduser()) if options.camera else None
        self.facts["detected"] = True
        if options.screen:
            self.facts["screen"] = options.screen.to_json()
        crop: crop_kinds.Crop = crop_kinds.Normalised.usual(self.size, geometry.ETH_FACE)
        # This builder's own data directory is a staging folder within the user's.
        memory = Memory(os.path.join(os.path.dirname(self.data_dir_root), ".detections"))
        return folder_detection.Cutter(
            _BAND if self.crop == "band" else crop,
            memory,
            camera,
            options.focal_length,
            options.screen,
        )
