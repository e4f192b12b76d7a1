"""Rendered faces: the dataset that needs no download."""

import functools

import numpy as np

from data_builders import base, face_renderer
from gazejax.data.record import Record
from gazejax.media import crop_kinds

PEOPLE, DEFAULT_COUNT, DEFAULT_SIZE = 50, 5000, 96
# Each crop's largest pitch and yaw of the head, in degrees.
TURNS = {"face": (15, 25), "turned": (30, 60)}


def render_record(number: int, size: int, crop: str = "face") -> Record:
    """Image `number`, which is the same in every build."""
    subject = number % PEOPLE
    person = face_renderer.Person.random(np.random.default_rng([0, subject]))
    scene = face_renderer.Scene.random(np.random.default_rng([1, number]), TURNS[crop])
    return Record(
        face=face_renderer.render(person, scene, size),
        subject=f"{subject:04d}",
        gaze=scene.gaze,
        head_pose=scene.head_pose,
        eye_corners=face_renderer.project(person.eye_corners(), scene.head_pose, size),
    )


class Synthetic(base.GazeBuilder):
    """Procedurally rendered faces of 50 people, with exact labels and eye corners."""

    BUILDER_CONFIGS = base.crops(*TURNS)
    OPTIONS = ("size", "count")

    def plan(self) -> dict[str, list[base.Shard]]:
        size = DEFAULT_SIZE if self.options.size is None else self.options.size
        count = DEFAULT_COUNT if self.options.count is None else self.options.count
        self.facts["crop"] = crop_kinds.Rendered(size=size).to_json()
        render = functools.partial(render_record, size=size, crop=self.crop)
        return {"train": base.shards(range(count), render)}
