"""From a config to a trained and evaluated work directory: the one place that wires it all."""

import hashlib
import json
import math
import sys
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from gazejax import checkpoints, cluster, exposure
from gazejax.config import earlier
from gazejax.data import grouping, record, splits
from gazejax.data.dataset import Dataset, Faces
from gazejax.data.pipeline import Loader, Sampler
from gazejax.data_builders.build import open_dataset
from gazejax.errors import GazeError
from gazejax.evaluation import fitted, scoring
from gazejax.evaluation.embedder import Embedder
from gazejax.evaluation.online import OnlineProbe
from gazejax.evaluation.probe import Probe
from gazejax.evaluation.protocol import Protocol, Target
from gazejax.methods import base
from gazejax.models import arrays, pretrained
from gazejax.training import lock, loop, recovery, resume
from gazejax.training.mesh import Mesh
from gazejax.training.step import Trainer
from gazejax.workdir import Workdir


def run_name(config: ConfigDict) -> str:
    """A folder name by which the same config finds its run again, and another gets a new one."""
    fields = json.dumps(resume.fields(config, resume.OPERATIONAL), sort_keys=True)
    return f"{config.name}-{config.preset}-{hashlib.sha256(fields.encode()).hexdigest()[:6]}"


def default_workdir(config: ConfigDict, root: epath.PathLike) -> epath.Path:
    """The config's own folder in `root`, unless it began a run there under earlier defaults."""
    for folder in sorted(epath.Path(root).glob(f"{config.name}-{config.preset}-*")):
        work = Workdir(folder)
        if earlier.kept_settings(config, work) and not work.finished():
            begun = earlier.as_begun(config, work)
            begun.steps = begun.steps or work.config.steps
            if run_name(begun) == run_name(work.config):
                return folder
    return epath.Path(root) / run_name(config)


def train_and_evaluate(
    config: ConfigDict, workdir: epath.PathLike, data_dir: epath.PathLike | None = None
) -> dict[str, Any]:
    """Trains or resumes, then evaluates on the test subjects if there are labels to do it with."""
    work, mesh = Workdir(workdir), Mesh(fsdp=config.mesh.fsdp)
    work.check_own()
    if kept := earlier.kept_settings(config, work):
        listed = ", ".join(f"{name}={value}" for name, value in kept.items())
        print(f"This run began under earlier defaults, and keeps {listed}.")
    config = earlier.as_begun(config, work)
    config.init = config.init and str(Workdir(config.init).path)
    mesh.check_batch(config.batch_size)
    probe = Probe(config.probe.shots, config.probe.draws, config.seed, config.probe.head)
    dataset = open_dataset(config.data.name, data_dir)
    split = _split(config, dataset, work)
    face_size = tuple(config.data.size) or dataset.size
    method = base.abstract(config, face_size)
    faces = Faces(dataset, face_size, config.data.cache_gb * 2**30)
    loader = Loader(faces, method.needs)
    rows = _training_rows(config, loader, split)
    supervised = "gaze" in method.needs
    sampler = _sampler(config, method, loader, rows)
    if config.steps is None:
        config.steps = max(config.epochs * sampler.per_epoch, config.min_steps)

    run = {
        "dataset": dataset.name,
        "dataset_digest": dataset.digest,
        "data_dir": str(record.data_root(data_dir)),
        "face_size": face_size,
        "crop": dataset.crop(rows),
        "supervised": supervised,
        "mirrored": method.encoder.spec.mirrored,
        "train_images": len(rows),
        "train_subjects": dataset.subjects(rows),
        "test_subjects": dataset.subjects(split.test),
    }
    resume.check(work, config, run)
    cluster.check_same((resume.fields(config, ()), run["dataset_digest"]), "configs or records")
    trainer = Trainer(config, face_size, mesh, sampler.per_epoch)
    if work.steps():
        start, seen = arrays.Arrays(), work.run["seen_subjects"]
    else:
        if config.init:
            exposure.refuse_seen(Workdir(config.init), dataset, split)
        start, seen = _starting_point(config, method)
        seen = splits.add_seen(dataset, rows, seen)

    with lock.exclusive(work):
        # Another job may have come and gone since the first look.
        work = Workdir(workdir)
        resume.check(work, config, run)
        cluster.check_same(work.steps(), f"checkpoints in {work.path}, which they must share")
        state = recovery.restore(trainer, work) if work.steps() else trainer.init(start)
        _announce(trainer, dataset, split, rows, work, int(state.step))
        is_new = not work.steps()
        work.describe(config, run | {"seen_subjects": seen})
        if is_new or not (work.path / exposure.FILE).exists():
            has_parent = config.init and Workdir(config.init).exists()
            before = exposure.pictures(Workdir(config.init)) if has_parent else exposure.Pictures()
            exposure.of_rows(dataset, rows, split.test, before).save(work)
        embedder = Embedder(method.encoder, Loader(faces, method.encoder.needs), mesh)
        online = OnlineProbe.create(embedder, rows)
        loop.train(trainer, state, lambda step: mesh.read(loader, sampler[step]), work, online)
        return _evaluate(work, dataset, split, probe)


def _evaluate(work: Workdir, dataset: Dataset, split: splits.Split, probe: Probe) -> dict[str, Any]:
    supervised = work.run["supervised"]
    has_gaze = dataset.index["has_gaze"]
    labels = has_gaze[split.train].sum()
    if not supervised:
        fitted.bring_up_to_date(work, has_labels=labels >= 2)
    enough = supervised or labels >= max(probe.shots, 2)
    if not (enough and has_gaze[split.test].any()):
        print("Not evaluated: there are too few labels, or no test subjects.", file=sys.stderr)
        return {"workdir": str(work.path), "step": work.config.steps}
    result = scoring.score(Protocol(work, Target()), probe)[0]
    work.write_json("result.json", result)
    return result


def _split(config: ConfigDict, dataset: Dataset, work: Workdir) -> splits.Split:
    """The config's split. A run that goes on from another keeps that one's test people."""
    if work.steps():
        source = work if work.run["dataset_digest"] == dataset.digest else None
    else:
        source = Workdir(config.init) if config.init else None
    if (
        source
        and source.run["dataset"] == dataset.name
        and splits.same(source.config.data, config.data)
    ):
        return exposure.own_split(source, dataset, config.data)
    return splits.split(dataset, config.data)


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


def _starting_point(config: ConfigDict, method: base.Method) -> tuple[arrays.Arrays, splits.Seen]:
    """The encoder's first arrays, and the subjects whom they have seen."""
    if not config.init:
        return pretrained.backbone_arrays(method.encoder, config.model.weights), {}
    parent = Workdir(config.init)
    if parent.config.model.backbone != config.model.backbone:
        raise GazeError(
            f"{parent.path} trained a {parent.config.model.backbone}, "
            f"and this config has a {config.model.backbone}."
        )
    start = pretrained.transfer(checkpoints.load_method(parent).encoder, method.encoder)
    return start, parent.run["seen_subjects"]


def _announce(
    trainer: Trainer,
    dataset: Dataset,
    split: splits.Split,
    rows: np.ndarray,
    work: Workdir,
    step: int,
) -> None:
    config = trainer.config
    count = sum(value.size for value in arrays.of(trainer.method).values())
    left_out = len(split.train) - len(rows)
    lines = [
        f"{config.name} on {dataset.name}, {split.name}: {len(rows)} images of "
        f"{len(dataset.subjects(rows))} people" + (f" ({left_out} left out)" if left_out else ""),
        f"{config.steps} steps of {config.batch_size} on {trainer.mesh.size} "
        f"{jax.default_backend()} device(s); {count / 1e6:.2f}M values in "
        f"{np.dtype(trainer.method.encoder.dtype).name}",
        f"Resuming {work.path} at step {step}" if step else f"In {work.path}",
    ]
    print(*lines, sep="\n", flush=True)
