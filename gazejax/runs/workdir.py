"""A run's folder, as files: whose they are, and how they are read and written."""

import contextlib
import json
from typing import Any

from etils import epath

from gazejax.errors import GazeError
from gazejax.media import outputs, paths, stored

# Everything that a run may write.
_OWN_FILES = ("run.json", "config.json", "result.json", "head.json", "metrics.jsonl", "report.html")
_OWN_FOLDERS = ("checkpoints", "snapshots", "tensorboard", "pictures", "features", "analysis")
_OWN_NAMES = (*_OWN_FILES, "pictures.npz", *_OWN_FOLDERS)


class Workdir:
    def __init__(self, path: epath.PathLike):
        self.path = paths.absolute(path)
        self.remote = paths.is_remote(path)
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
        outputs.write(self.path / name, data)
