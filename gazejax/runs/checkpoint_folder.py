"""Which checkpoints a run has, by Orbax's file names. It does without Orbax's slow import."""

import zlib

from gazejax.errors import GazeError
from gazejax.runs.workdir import Workdir


class CheckpointFolder:
    def __init__(self, workdir: Workdir):
        self.path, self._remote = workdir.path / "checkpoints", workdir.remote

    def steps(self) -> list[int]:
        """The steps that have a finished checkpoint, oldest first."""
        folders = self.path.iterdir() if self.path.exists() else ()
        # Orbax renames a finished folder. A bucket cannot, so there it adds a marker.
        return sorted(
            int(folder.name)
            for folder in folders
            if folder.name.isdigit()
            and (not self._remote or (folder / "commit_success.txt").exists())
        )

    def newest(self) -> int:
        if not (steps := self.steps()):
            raise GazeError(f"{self.path.parent} has no checkpoint yet.")
        return steps[-1]

    def identity(self) -> str:
        """Tells the newest checkpoint from any other, also after the directory is copied."""
        step = self.newest()
        stamp = (self.path / str(step) / "_CHECKPOINT_METADATA").read_bytes()
        return f"{step}-{zlib.crc32(stamp):08x}"
