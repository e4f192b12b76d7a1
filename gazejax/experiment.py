"""From a config to a trained and evaluated work directory: the one place that wires it all."""

import math
import sys
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from data_builders.build import open_dataset
from gazejax.config.defaults import flattened
from gazejax.data import grouping, record, splits
from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.data.sampler import Sampler
from gazejax.errors import GazeError
from gazejax.evaluation import scoring
from gazejax.evaluation.online import online_probe
from gazejax.evaluation.probe import Probe
from gazejax.methods import base
from gazejax.models import arrays, encoder, pretrained
from gazejax.parallel import cluster
from gazejax.parallel.mesh import Devices, explaining_memory
from gazejax.readout import fitted, fitting
from gazejax.runs import checkpoints, earlier, exposure, lock, resume
from gazejax.runs.run import FORMAT_VERSION, Run
from gazejax.runs.workdir import Workdir
from gazejax.training import feeds, recovery
from gazejax.training.loop import Callback, Loop
from gazejax.training.schedule import Schedule
from gazejax.training.step import Trainer


def train_and_evaluate(
    config: ConfigDict,
    workdir: epath.PathLike,
    data_dir: epath.PathLike | None = None,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Trains or resumes, then evaluates on the test subjects if there are labels to do it with."""
    folder, devices = Workdir(workdir), Devices(state_shards=config.mesh.state_shards)
    folder.check_own()
    begun = Run.begun_in(folder)
    config = _as_begun(config, begun)
    parent = Run.open(config.init) if config.init and not begun else None
    devices.check_batch(config.batch_size)
    probe = Probe.of(config)

    dataset = open_dataset(config.data.name, data_dir)
    # A resumed run keeps its test people, and so does a run that goes on from another.
    resumable = begun and begun.dataset_digest == dataset.digest
    split = exposure.split_for(begun if resumable else parent, dataset, config.data)
    face_size = tuple(config.data.size) or dataset.size
    method = base.abstract(config, face_size)
    loader = Loader(Faces(dataset, face_size), method.needs)
    rows = _training_rows(config, loader, split)
    sampler = _sampler(config, method, loader, rows)
    if config.steps is None:
        config.steps = max(config.epochs * sampler.per_epoch, config.min_steps)

    seen_before = parent.seen_subjects if parent else {}
    run = Run(
        folder,
        config,
        dataset=dataset.name,
        dataset_digest=dataset.digest,
        data_dir=str(record.data_root(data_dir)),
        face_size=face_size,
        crop=dataset.crop_of(rows),
        supervised="gaze" in method.needs,
        mirrored=method.encoder.spec.mirrored,
        train_images=len(rows),
        train_subjects=dataset.subjects(rows),
        test_subjects=dataset.subjects(split.test),
        seen_subjects=begun.seen_subjects if begun else splits.add_seen(dataset, rows, seen_before),
        screen=screen.to_json() if (screen := fitting.screen_of(dataset)) else None,
        first_format=begun.first_format if begun else FORMAT_VERSION,
    )
    resume.check(begun, run)
    cluster.check_same((flattened(config), dataset.digest), "configs or records")
    if parent:
        exposure.refuse_seen(parent, dataset, split)
    trainer = Trainer(config, face_size, devices, sampler.per_epoch, method)
    start = {} if begun else _starting_arrays(config, method, parent)

    with lock.exclusive(folder), explaining_memory(config.batch_size):
        # Another job may have come and gone since the first look.
        begun = Run.begun_in(folder)
        resume.check(begun, run)
        cluster.check_same(
            run.checkpoints.steps(), f"checkpoints in {run.path}, which they must share"
        )
        state = recovery.restore(trainer, run) if begun else trainer.init(start)
        _announce(run, trainer, split, int(state.step))
        run.save()
        if not begun or not (run.path / exposure.FILE).exists():
            exposure.note_pictures(run, dataset, rows, split.test)
        schedule = Schedule.of(config)
        feed = feeds.create(config.data, sampler, loader, devices, schedule)
        online = online_probe(run, Loader(loader.faces, method.encoder.needs), rows, devices)
        Loop(run, trainer, feed, schedule, online, callback).train(state)
        return _evaluate(run, dataset, split, probe)


def _as_begun(config: ConfigDict, begun: Run | None) -> ConfigDict:
    """A copy of the config, with the defaults under which the run began."""
    if kept := earlier.kept_settings(config, begun):
        listed = ", ".join(f"{name}={value}" for name, value in kept.items())
        print(f"This run began under earlier defaults, and keeps {listed}.")
    config = earlier.as_begun(config, begun)
    config.init = config.init and str(Workdir(config.init).path)
    return config


def _evaluate(run: Run, dataset: Dataset, split: splits.Split, probe: Probe) -> dict[str, Any]:
    if not run.supervised:
        fitted.bring_up_to_date(run, dataset, split.train)
    try:
        _, result, _ = scoring.best_available(run, probe)
    except scoring.NoLabels as error:
        print(f"Not evaluated. {error}", file=sys.stderr)
        return {"workdir": str(run.path), "step": run.config.steps}
    if cluster.is_lead():
        run.workdir.write_json("result.json", result)
    return result


def _training_rows(config: ConfigDict, loader: Loader, split: splits.Split) -> np.ndarray:
    rows = loader.usable(split.train)
    if config.data.subjects:
        rows = splits.of_subjects(loader.dataset, rows, config.data.subjects)
    if config.data.shots:  # The probe's first draw, so that both can have the same labels.
        rows = np.sort(rows[splits.draw_shots(len(rows), config.data.shots, config.seed)[0]])
    return rows


def _sampler(config: ConfigDict, method: base.Method, loader: Loader, rows: np.ndarray) -> Sampler:
    """The order of the rows. A balanced method's `person` becomes its cluster of look-alikes."""
    dataset = loader.dataset
    if "gaze" in method.needs:
        # A few labels may repeat in a batch. A self-supervised loss would take them for negatives.
        rows = np.tile(rows, math.ceil(config.batch_size / len(rows)))
    if not method.balanced:
        people = dataset.index["subject"][rows] if method.by_person else None
        return Sampler(rows, config.batch_size, config.seed, people, method.group)
    if dataset.is_folder:  # A public dataset's makers have chosen its frames.
        rows = grouping.without_repeats(dataset, rows)
    clusters, people = grouping.look_alikes(dataset, rows, method.by_person, method.group)
    loader.people = np.zeros(len(dataset), np.int32)
    loader.people[rows] = clusters
    return Sampler(rows, config.batch_size, config.seed, clusters, method.group, people)


def _starting_arrays(config: ConfigDict, method: base.Method, parent: Run | None) -> arrays.Arrays:
    """The encoder's first arrays: pretrained weights, or those of the run that it starts from."""
    if parent is None:
        return pretrained.backbone_arrays(method.encoder, config.model.weights)
    if parent.config.model.backbone != config.model.backbone:
        raise GazeError(
            f"{parent.path} trained a {parent.config.model.backbone}, "
            f"and this config has a {config.model.backbone}."
        )
    source = encoder.abstract(parent.config.model, parent.face_size)
    return pretrained.transfer(checkpoints.encoder_arrays(parent), source, method.encoder)


def _announce(run: Run, trainer: Trainer, split: splits.Split, step: int) -> None:
    config, devices = run.config, trainer.devices
    count = sum(value.size for value in arrays.of(trainer.method).values())
    left_out = len(split.train) - run.train_images
    lines = [
        f"{config.name} on {run.dataset}, {split.name}: {run.train_images} images of "
        f"{len(run.train_subjects)} people" + (f" ({left_out} left out)" if left_out else ""),
        f"{config.steps} steps of {config.batch_size} on {devices.size} {devices.platform} "
        f"device(s); {count / 1e6:.2f}M values in {np.dtype(trainer.method.encoder.dtype).name}",
        f"Resuming {run.path} at step {step}" if step else f"In {run.path}",
    ]
    print(*lines, sep="\n", flush=True)
