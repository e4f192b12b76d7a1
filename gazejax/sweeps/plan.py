"""How a table is described: cells, each with the runs behind it and its published figure."""

import dataclasses
from typing import Any

from gazejax.evaluation.probe import Probe

DATASET_TITLES = {
    "columbia": "Columbia",
    "columbia_band": "Columbia band",
    "mpiifacegaze": "MPIIFaceGaze",
    "mpiifacegaze_unnormalised": "MPIIFaceGaze*",
    "gaze360": "Gaze360",
    "xgaze": "ETH-XGaze",
}


@dataclasses.dataclass(frozen=True)
class Training:
    """A shipped config on a preset. `init` is the run that it starts from."""

    config: str
    preset: str
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    init: "Training | None" = None

    def seeded(self, seed: int) -> "Training":
        """The same run, and any that it starts from, with this seed."""
        init = self.init and self.init.seeded(seed)
        return dataclasses.replace(self, fields=self.fields | {"seed": seed}, init=init)

    def on_everyone(self) -> "Training":
        """The same run with no test subjects, as the source for another dataset."""
        return dataclasses.replace(self, fields=self.fields | {"data.split": "none"})


@dataclasses.dataclass(frozen=True)
class Cell:
    """The mean over the folds of the run's dataset, or of the preset `target` if that is given.

    A supervised run is scored by its own head, and any other by the probe.
    """

    row: str
    column: str
    published: float | None
    run: Training
    probe: Probe
    target: str | None = None
