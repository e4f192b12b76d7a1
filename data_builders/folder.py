"""A user's own pictures, with or without a table of labels."""

import dataclasses
import functools
import re
from pathlib import Path

from data_builders import base, folder_detection, folder_subjects
from gazejax import geometry
from gazejax.data import label_tables
from gazejax.data.label_tables import Label
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.faces import landmarks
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
            "their folder could hold anyone, and no subject cell or --subject_level says who"
        )
    if cutter:
        return cutter(image, picture.subject, gaze)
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
    OPTIONS = ("size", "detect", "subject_level", "trust_labels")
    LAYOUT = (
        "Expected face crops (JPEG, PNG or other pictures), with a subfolder for each person:\n"
        "  ada/001.jpg, ada/002.jpg, ben/001.jpg ...\n"
        "  and optionally labels.csv, with the columns image, subject, pitch_deg, yaw_deg\n"
        "With --detect, they may be uncropped photos and videos."
    )

    def plan(self) -> dict[str, list[base.Shard]]:
        cutter = self._cutter()
        found = files.under(self.source)
        # `inspect` may have been run in this folder.
        found = [path for path in found if path.parent != self.source or not outputs.is_own(path)]
        clips = set(filter(video.is_video, found))
        stills = {p for p in found if re.fullmatch(images.PICTURES, p.name, re.IGNORECASE)} - clips
        others = [
            p for p in found if p not in stills and p not in clips and not label_tables.is_read(p)
        ]
        files.report_left_out(others, "are not pictures or videos")
        if not cutter:
            files.report_left_out(sorted(clips), "are videos, which need --detect")
            clips = set()
        names = [path.relative_to(self.source).as_posix() for path in sorted(stills | clips)]
        videos = {path.relative_to(self.source).as_posix() for path in clips}
        if not names:
            raise self.wrong_source("holds no pictures")
        labels = label_tables.read(self.source, names, bool(self.options.trust_labels))
        stated = {name: label.subject for name, label in labels.items() if label.subject}
        subjects = folder_subjects.assign(names, stated, self.options.subject_level)
        pictures = [
            Picture(name, subjects.get(name, ""), labels.get(name))
            for name in sorted({*names, *labels} - videos)
        ]
        if self.options.subject_level:
            self.facts["subject_level"] = self.options.subject_level
        uncut = _BAND if self.crop == "band" else crop_kinds.AsGiven(size=self.size)
        self.facts["crop"] = (cutter.recipe if cutter else uncut).to_json()
        read = functools.partial(
            read_picture, source=self.source, crop=self.crop, size=self.size, cutter=cutter
        )
        shards = base.shards(pictures, read)
        for name in sorted(videos):
            assert cutter
            if name in labels and labels[name].field("gaze") is not None:
                raise GazeError(f"{labels[name].where} gives one gaze to the whole video {name}.")
            shards.append(folder_detection.video_shard(self.source, name, subjects[name], cutter))
        return {"train": shards}

    def _cutter(self) -> folder_detection.Cutter | None:
        if not self.options.detect:
            return None
        landmarks.detector()  # A missing model is not each picture's fault.
        recipe: crop_kinds.Crop = crop_kinds.Normalised.usual(self.size, geometry.ETH_FACE)
        if self.crop == "band":
            recipe = _BAND
        return folder_detection.Cutter(recipe)
