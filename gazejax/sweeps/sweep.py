"""Fills in a table: works out its runs, trains those that are unfinished, and scores them."""

import dataclasses
import shlex
import subprocess
import sys
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from data_builders.build import open_dataset
from gazejax.config import defaults, loading
from gazejax.config.defaults import full_name
from gazejax.data import record, splits
from gazejax.errors import GazeError, one_of
from gazejax.evaluation import scoring
from gazejax.evaluation.protocol import Evaluation, Target, interval_over_people
from gazejax.runs import resume
from gazejax.runs.run import Run
from gazejax.runs.workdir import Workdir
from gazejax.sweeps import band_table, beca_tables, own_tables, swat_tables, synthetic_table
from gazejax.sweeps.plan import Cell, Training

TABLES = beca_tables.TABLES | swat_tables.TABLES | band_table.TABLES | own_tables.TABLES
TABLES |= synthetic_table.TABLES


@dataclasses.dataclass(frozen=True)
class Job:
    """One training command. A job of stage n starts from one of stage n - 1."""

    arguments: list[str]
    workdir: Workdir
    stage: int

    def finished(self) -> bool:
        run = Run.begun_in(self.workdir)
        return run is not None and run.finished()


class Sweep:
    """`overrides` apply to every run, `folds` narrows the folds that are averaged, and each run is
    trained once for each of `seeds`."""

    def __init__(
        self,
        table: str,
        root: epath.PathLike,
        data_dir: str | None = None,
        overrides: list[str] | None = None,
        folds: list[int] | None = None,
        seeds: list[int] | None = None,
    ):
        self.table, self.root = one_of(table, TABLES, "The table"), Workdir(root).path
        self.data_dir = str(record.data_root(data_dir))
        self.overrides, self.folds = overrides or [], folds
        self.jobs: dict[epath.Path, Job] = {}
        self.notes: set[str] = set()
        if seeds and "seed" in loading.overridden(self.overrides):
            raise GazeError("Give only one of --seeds and --config.seed.")
        each_seed: list[int | None] = list(dict.fromkeys(seeds)) if seeds else [None]
        self.cells = [
            (cell, [self._evaluations(cell, seed) for seed in each_seed]) for cell in TABLES[table]
        ]
        if not self.jobs:
            raise GazeError(
                f"Nothing of {table} can run with the records in {self.data_dir}. "
                + " ".join(sorted(self.notes))
            )

    def _built(self, preset: str) -> bool:
        name = defaults.PRESETS[preset]["name"]
        # Synthetic faces are rendered on first use.
        built = name == "synthetic" or record.dataset_path(name, self.data_dir).exists()
        if not built:
            self.notes.add(f"{full_name(name)} is not built.")
        return built

    def _folds(self, data: ConfigDict) -> list[int]:
        # ETH-XGaze's one held-out fold stands in for its private test set.
        if data.split not in ("fold", "person") or data.name == "xgaze":
            return [data.fold]
        present = splits.folds_present(open_dataset(data.name, self.data_dir), data)
        chosen = [fold for fold in present if self.folds is None or fold in self.folds]
        if not chosen:
            raise GazeError(f"{data.name} has none of the folds {self.folds}, only {present}.")
        return chosen

    def _evaluations(self, cell: Cell, seed: int | None) -> list[tuple[Job, Target]]:
        run = cell.run if seed is None else cell.run.seeded(seed)
        band_stands_in = (
            run.preset == "columbia" and not cell.target and not self._built("columbia")
        )
        if band_stands_in and self._built("columbia_band"):
            self.notes.add("The Columbia column is the band crop on its short schedule.")
            run = dataclasses.replace(run, preset="columbia_band")
        if not all([self._built(run.preset), self._built(cell.target or run.preset)]):
            return []
        # Fine-tuning without its pretraining would be another row's experiment.
        if run.config.startswith("finetune") and run.init and not self._built(run.init.preset):
            return []
        if cell.target:
            data = defaults.data_for(defaults.PRESETS[cell.target]["name"])
            job = self._job(run, None)
            return [(job, Target(data.name, data.split, fold)) for fold in self._folds(data)]
        flags = self._flags(run, None)
        data = loading.load(f"{run.config}:{run.preset}", flags).data
        fixed = any(flag.partition("=")[0] == "--config.data.fold" for flag in flags)
        folds = [data.fold] if fixed and not self.folds else self._folds(data)
        return [(self._job(run, fold), Target()) for fold in folds]

    def _flags(self, run: Training, fold: int | None) -> list[str]:
        fields = dict(run.fields)
        if "epochs" in loading.overridden(self.overrides):
            fields.pop("steps", None)
        flags = loading.as_flags(fields) + self.overrides
        if loading.load(run.config).method.name == "frozen":
            flags.append("--config.steps=0")
        return flags if fold is None else [*flags, f"--config.data.fold={fold}"]

    def _job(self, run: Training, fold: int | None) -> Job:
        spec, flags, stage = f"{run.config}:{run.preset}", self._flags(run, fold), 0
        if run.init and self._built(run.init.preset):
            parent = self._job(run.init, fold if run.init.preset == run.preset else None)
            flags.append(f"--config.init={parent.workdir.path}")
            stage = parent.stage + 1
        elif run.init:
            self.notes.add(f"Runs that should start from {run.init.preset} start from ImageNet.")
        path = self.root / resume.folder_name(loading.load(spec, flags))
        arguments = ["pretrain", f"--config={spec}", *flags]
        arguments += [f"--workdir={path}", f"--data_dir={self.data_dir}"]
        return self.jobs.setdefault(path, Job(arguments, Workdir(path), stage))

    def unfinished(self) -> list[Job]:
        jobs = (job for job in self.jobs.values() if not job.finished())
        return sorted(jobs, key=lambda job: job.stage)

    def commands(self) -> list[str]:
        """Shell lines for the unfinished runs. Those of one stage can run side by side."""
        lines, stage = [], 0
        for job in self.unfinished():
            if job.stage != stage:
                lines.append(f"# Stage {job.stage + 1}: these start from the runs above.")
                stage = job.stage
            lines.append(shlex.join(["gazejax", *job.arguments]))
        return lines

    def train(self) -> None:
        jobs = self.unfinished()
        for number, job in enumerate(jobs, 1):
            print(f"Run {number} of {len(jobs)}: {job.workdir.path.name}", file=sys.stderr)
            if _run(job.arguments):
                raise GazeError(f"{job.workdir.path} did not finish. The same sweep resumes it.")

    def results(self) -> list[dict[str, Any]]:
        cells = []
        for cell, by_seed in self.cells:
            scores = [[_score(cell, *where, self.data_dir) for where in own] for own in by_seed]
            named = {"row": cell.row, "column": cell.column, "published_deg": cell.published}
            cells.append(named | _pooled(scores))
        return cells


def _pooled(by_seed: list[list[dict[str, Any]]]) -> dict[str, Any]:
    """The mean of each seed's folds' results, with 95% intervals over people and over seeds."""
    folds = [fold for own in by_seed for fold in own]
    names = ("error_deg", "error_std_deg", "error_interval_deg", "seed_interval_deg")
    if not folds:
        return dict.fromkeys(names) | {"seeds": 0, "folds": []}
    mean, spread = (float(np.mean([fold[name] for fold in folds])) for name in names[:2])
    people, errors = map(
        np.array, zip(*(p for f in folds for p in f["error_by_subject"].items()), strict=True)
    )
    # People count alike in their interval, which is then laid about the mean over images.
    over_people = interval_over_people(errors - errors.mean() + mean, people)
    means = np.array([np.mean([fold["error_deg"] for fold in own]) for own in by_seed])
    over_seeds = interval_over_people(means, np.arange(len(means)))
    pooled = dict(zip(names, (mean, spread, over_people, over_seeds), strict=True))
    return pooled | {"seeds": len(by_seed), "folds": folds}


def _run(arguments: list[str]) -> int:
    # A process for each run gives the accelerator's memory back.
    return subprocess.call([sys.executable, "-m", "gazejax", *arguments], stdout=sys.stderr)


def _score(cell: Cell, job: Job, target: Target, data_dir: str) -> dict[str, Any]:
    evaluation = Evaluation(
        Run.open(job.workdir.path), dataclasses.replace(target, data_dir=data_dir)
    )
    # A supervised run with few labels has those of the first draw of its own seed.
    return scoring.score(
        evaluation, dataclasses.replace(cell.probe, seed=evaluation.run.config.seed)
    )[0]
