"""A run's config, records and people: all that training and evaluation share."""

import dataclasses
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from gazejax.config import defaults
from gazejax.errors import GazeError
from gazejax.media import crop_kinds, stored
from gazejax.parallel import cluster
from gazejax.runs.checkpoint_folder import CheckpointFolder
from gazejax.runs.workdir import Workdir

FORMAT_VERSION = 2
# The fields that each method has gained since format 1, with the values that such a run had.
_FORMAT_1_METHODS = {
    "beca": {"equalize": False, "scaled": False},
    "gazejax": {"adaptive": False},
    "supervised": {"head_by_width": False},
}
_REQUIRED = {
    "dataset": str,
    "dataset_digest": str,
    "data_dir": str,
    "face_size": list,
    "crop": {"kind": str},
    "supervised": bool,
    "train_images": int,
    "train_subjects": list,
    "seen_subjects": dict,
}


@dataclasses.dataclass(frozen=True)
class Run:
    """`config` is stored in config.json, and the fields after it in run.json."""

    workdir: Workdir
    config: ConfigDict
    dataset: str
    dataset_digest: str
    data_dir: str
    # The (height, width) that the encoder reads, and how its training faces were cut.
    face_size: tuple[int, int]
    crop: crop_kinds.Crop
    supervised: bool
    train_images: int
    train_subjects: list[str]
    # For each dataset's people, those whom these weights, or any that they started from, have seen.
    seen_subjects: dict[str, list[str]]
    # None in format 1, which did not name them.
    test_subjects: list[str] | None = None
    # Whether the features are half even and half odd.
    mirrored: bool = False
    # The fields of the `Screen` that its records' targets were on.
    screen: dict[str, Any] | None = None
    # The format that the run began in, which says whose defaults it was given.
    first_format: int = FORMAT_VERSION

    @classmethod
    def open(cls, path: epath.PathLike) -> "Run":
        workdir = Workdir(path)
        if not workdir.exists():
            raise GazeError(f"{workdir.path} is not a gazejax work directory: it has no run.json.")
        fields = workdir.read_json("run.json", {"format_version": int})
        if (version := fields["format_version"]) not in (1, FORMAT_VERSION):
            raise GazeError(
                f"{workdir.path} has format {version}, and this release reads formats up to "
                f"{FORMAT_VERSION}. Upgrade gazejax."
            )
        stored.check(fields, _REQUIRED, workdir.path / "run.json")
        with stored.interpreting(workdir.path / "run.json"):
            height, width = fields["face_size"]
            # Release 0.1.0 did not always record a crop's size.
            crop = crop_kinds.from_json({"size": width} | fields["crop"])
        fields = {"first_format": version} | fields | {"face_size": (height, width), "crop": crop}
        known = {name: fields[name] for name in _STORED if name in fields}
        return cls(workdir, _read_config(workdir), **known)

    @classmethod
    def begun_in(cls, workdir: Workdir) -> "Run | None":
        """The run that a command in this folder would resume, if there is one."""
        return cls.open(workdir.path) if CheckpointFolder(workdir).steps() else None

    @cluster.lead_only
    def save(self) -> None:
        fields = {name: getattr(self, name) for name in _STORED} | {"crop": self.crop.to_json()}
        # In this order, so that a crash between them leaves a directory that is known as ours.
        self.workdir.write_json("run.json", {"format_version": FORMAT_VERSION, **fields})
        self.workdir.write_json("config.json", self.config.to_dict())

    @property
    def path(self) -> epath.Path:
        return self.workdir.path

    @property
    def checkpoints(self) -> CheckpointFolder:
        return CheckpointFolder(self.workdir)

    def finished(self) -> bool:
        return self.checkpoints.steps()[-1:] == [self.config.steps]

    def check_finished(self) -> None:
        if (step := self.checkpoints.newest()) != self.config.steps:
            raise GazeError(
                f"{self.path} is unfinished: it is at step {step} of {self.config.steps}. "
                "Rerun its training command, or give --unfinished."
            )


_STORED = [f.name for f in dataclasses.fields(Run) if f.name not in ("workdir", "config")]


def _read_config(workdir: Workdir) -> ConfigDict:
    """The stored config, with the fields that it was too early to have."""
    fields = workdir.read_json("config.json", defaults.stored_fields())
    method = fields["method"]["name"].removeprefix("gazejax.methods.")
    fields["method"] = _FORMAT_1_METHODS.get(method, {}) | fields["method"]
    return ConfigDict({"snapshots": 0, "min_steps": 0} | fields)
