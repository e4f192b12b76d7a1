"""A run's work directory: the only thing that training and evaluation share."""

import contextlib
import functools
import json
import os
import zlib
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from gazejax import cluster, paths, stored
from gazejax.config import defaults
from gazejax.errors import GazeError

FORMAT_VERSION = 2
# The fields that each method has gained since format 1, with the values that such a run had.
_FORMAT_1_METHODS = {
    "beca": {"equalize": False, "scaled": False},
    "gazejax": {"adaptive": False},
    "supervised": {"head_by_width": False},
}
_RUN = {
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
# Everything that a run may write.
_OWN_NAMES = (
    *("run.json", "config.json", "result.json", "head.json", "metrics.jsonl", "report.html"),
    *(
        "pictures.npz",
        "checkpoints",
        "snapshots",
        "tensorboard",
        "pictures",
        "features",
        "analysis",
    ),
)


class Workdir:
    """Of several processes, only the lead's writes take effect."""

    def __init__(self, path: epath.PathLike):
        self.path = paths.absolute(path)
        self.remote = paths.is_remote(path)
        self.checkpoints = self.path / "checkpoints"
        self.metrics_file = self.path / "metrics.jsonl"

    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    def check_own(self) -> None:
        """Refuses a folder where a run would write over files that are not gazejax's."""
        try:
            ours = {"format_version", "seen_subjects"} <= self.read_json("run.json").keys()
        except (GazeError, FileNotFoundError):
            ours = False
        taken = [name for name in _OWN_NAMES if (self.path / name).exists()]
        if taken and not ours:
            raise GazeError(
                f"{self.path} holds another program's files, or its run.json is damaged: a run "
                f"would write over {', '.join(taken)}. Use another --workdir."
            )

    @functools.cached_property
    def run(self) -> dict[str, Any]:
        """The dataset, the face size and the subjects that the weights have seen."""
        if not self.exists():
            raise GazeError(f"{self.path} is not a gazejax work directory: it has no run.json.")
        run = self.read_json("run.json", {"format_version": int})
        if run["format_version"] not in (1, FORMAT_VERSION):
            raise GazeError(
                f"{self.path} has format {run['format_version']}, and this release reads "
                f"formats up to {FORMAT_VERSION}. Upgrade gazejax."
            )
        stored.check(run, _RUN, self.path / "run.json")
        return run

    @property
    def face_size(self) -> tuple[int, int]:
        height, width = self.run["face_size"]
        return height, width

    @property
    def crop(self) -> dict[str, Any]:
        """How the training faces were cut. Release 0.1.0 did not always record these two."""
        return {"size": self.face_size[1], "grey": False} | self.run["crop"]

    @property
    def mirrored(self) -> bool:
        """Whether the features are half even and half odd. Before release 0.3.0 none were."""
        return self.run.get("mirrored", False)

    @functools.cached_property
    def config(self) -> ConfigDict:
        assert self.run  # Its checks come first.
        fields = {"snapshots": 0, "min_steps": 0} | self.read_json(
            "config.json", defaults.stored_fields()
        )
        method = fields["method"]["name"].removeprefix("gazejax.methods.")
        fields["method"] = _FORMAT_1_METHODS.get(method, {}) | fields["method"]
        return ConfigDict(fields)

    @property
    def first_format(self) -> int:
        """The format that the run began in, which says whose defaults it was given."""
        return self.run.get("first_format", self.run["format_version"])

    def describe(self, config: ConfigDict, run: dict[str, Any]) -> None:
        first = self.first_format if self.steps() else FORMAT_VERSION
        self.run = {"format_version": FORMAT_VERSION, "first_format": first, **run}
        self.config = config
        # In this order, so that a crash between them leaves a directory that is known as ours.
        self.write_json("run.json", self.run)
        self.write_json("config.json", config.to_dict())

    def steps(self) -> list[int]:
        """The steps that have a finished checkpoint, oldest first."""
        folders = self.checkpoints.iterdir() if self.checkpoints.exists() else ()
        # Orbax renames a finished folder. A bucket cannot, so there it adds a marker.
        return sorted(
            int(folder.name)
            for folder in folders
            if folder.name.isdigit()
            and (not self.remote or (folder / "commit_success.txt").exists())
        )

    def final_step(self) -> int:
        if not (self.run and self.steps()):
            raise GazeError(f"{self.path} has no checkpoint yet.")
        return self.steps()[-1]

    def checkpoint_identity(self) -> str:
        """Tells the newest checkpoint from any other, also after the directory is copied."""
        step = self.final_step()
        stamp = (self.checkpoints / str(step) / "_CHECKPOINT_METADATA").read_bytes()
        return f"{step}-{zlib.crc32(stamp):08x}"

    def finished(self) -> bool:
        return bool(self.steps()) and self.final_step() == self.config.steps

    def check_finished(self) -> None:
        if self.final_step() != self.config.steps:
            raise GazeError(
                f"{self.path} is unfinished: it is at step {self.final_step()} of "
                f"{self.config.steps}. Rerun its training command, or give --unfinished."
            )

    def metrics(self) -> list[dict[str, float]]:
        """The logged entries. One that a crash cut short, or that is damaged, is passed over."""
        text = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        entries = []
        for line in text.split(b"\n")[:-1]:
            with contextlib.suppress(ValueError, AttributeError):
                entry = json.loads(line)
                if all(isinstance(v, int | float) for v in entry.values()) and "step" in entry:
                    entries.append(entry)
        return entries

    def read_json(self, name: str, fields: stored.Fields | None = None, remedy: str = "") -> Any:
        return stored.read_json(self.path / name, fields, remedy)

    def write_json(self, name: str, value: Any) -> None:
        self.write_bytes(name, json.dumps(value, indent=1).encode())

    def write_bytes(self, name: str, data: bytes) -> None:
        """Writes all or nothing."""
        if not cluster.is_lead():
            return
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
