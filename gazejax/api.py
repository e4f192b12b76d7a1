"""`gazejax.NAME`: the command line's work, from Python. Each imports what it needs when called."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from gazejax.config import defaults, loading
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.inference import model_file
from gazejax.inference.model import Model
from gazejax.methods import base
from gazejax.models import backbones
from gazejax.runs.run import Run

PathLike = str | os.PathLike[str]
register_backbone = backbones.register


def from_arrays(
    faces: ArrayLike,
    subjects: ArrayLike | None = None,
    eye_corners: ArrayLike | None = None,
    gaze: ArrayLike | None = None,
    head_pose: ArrayLike | None = None,
    *,
    data_dir: PathLike | None = None,
    trust_labels: bool = False,
) -> Dataset:
    """Stores arrays as records, as `gazejax build` does files, and returns them for `pretrain`.

    Args:
        faces: uint8 RGB (N, H, W, 3), or grey (N, H, W).
        subjects: (N,) names or numbers. Without them, no one can be held out for testing.
        eye_corners: (N, 4, 2) positions (x, y) in the faces' pixels.
        gaze, head_pose: (N, 2) pitch and yaw in radians; +pitch is up, +yaw towards image left.
            In these three, NaN marks a face that has none.
        data_dir: where records are kept; by default TFDS_DATA_DIR or ~/tensorflow_datasets.
        trust_labels: skips the check of the gaze's signs against the irises.
    """
    from data_builders import arrays

    labels = {"eye_corners": eye_corners, "gaze": gaze, "head_pose": head_pose}
    return arrays.to_records(faces, subjects, labels, data_dir, trust_labels)


def from_folder(
    source: PathLike,
    crop: str = "face",
    *,
    name: str = "folder",
    data_dir: PathLike | None = None,
    replace: bool = False,
    **options: Any,
) -> Dataset:
    """`gazejax build folder/CROP`, whose other flags are the `options`, such as detect=True."""
    from data_builders.base import Options
    from data_builders.build import build

    where: dict[str, Any] = {"save_as": name, "replace": replace}
    built = build(f"folder/{crop}", os.fspath(source), data_dir, Options(**options), **where)
    return Dataset(built["dataset"], data_dir)


def pretrain(
    config: str,
    data: Dataset | str | None = None,
    fields: Mapping[str, Any] | None = None,
    *,
    workdir: PathLike | None = None,
    data_dir: PathLike | None = None,
    method: type[base.Method] | Mapping[str, Any] | None = None,
    backbone: str | backbones.Build | None = None,
    callback: Callable[[int, dict[str, float]], None] | None = None,
    **more_fields: Any,
) -> Model:
    """Trains or resumes, as `gazejax pretrain` does, and returns the model.

    Args:
        config: a shipped config's name or a file, with `:PRESET` or not.
        data: what `from_arrays` returned, or the name of built records. By default the preset's.
        fields: config fields by dotted name, such as {"data.fold": 2}, or in nested dictionaries.
            Keywords do the same: `steps=600`, `optimizer={"learning_rate": 1e-3}`.
        workdir: by default a folder under runs/ that is named after the config.
        method: a `Method` subclass that replaces the config's, or fields of the config's `method`.
        backbone: a registered name, or a class that is called with (size, dtype, rngs).
        callback: is given the step and the logged scalars, each time that they are logged.
    """
    from gazejax import experiment
    from gazejax.evaluation.protocol import summary
    from gazejax.runs import resume

    nested = {**(fields or {}), **more_fields}
    given = traverse_util.flatten_dict(nested, sep=".")
    if isinstance(method, Mapping):
        given |= traverse_util.flatten_dict({"method": dict(method)}, sep=".")
    if backbone is not None:
        given["model.backbone"] = _backbone_name(backbone)
    if isinstance(data, Dataset):
        data_dir = data_dir or data.data_dir
        data = data.name
    if data is not None:
        given["data.name"] = data
        config = config if ":" in config else f"{config}:{defaults.preset_for(data)}"
    section = None
    if isinstance(method, type):
        options = {
            k.removeprefix("method."): v for k, v in given.items() if k.startswith("method.")
        }
        section = ConfigDict(options | {"name": base.register(method)})
    resolved = loading.with_fields(config, given, section)
    workdir = workdir or resume.default_workdir(resolved, "runs")
    result = experiment.train_and_evaluate(resolved, workdir, data_dir, callback)
    if "error_deg" in result:
        print(summary(result))
    return load(workdir)


def _backbone_name(backbone: str | backbones.Build) -> str:
    if isinstance(backbone, str):
        return backbone
    register_backbone(backbone.__name__, backbone)
    return backbone.__name__


def load(path: PathLike, data_dir: str | None = None) -> Model:
    """A model, from a work directory, a .gazejax file, or a Hugging Face repository OWNER/NAME."""
    if file := model_file.find(path):
        return Model.of_file(file)
    run = Run.open(path)
    model = Model.of_run(run, data_dir)
    if not run.finished():
        step, steps = run.checkpoints.newest(), run.config.steps
        warnings.warn(f"{path} is unfinished: it is at step {step} of {steps}.", stacklevel=2)
    return model


def probe(
    model: Model | PathLike,
    data: Dataset | str | None = None,
    *,
    shots: int | str = 100,
    draws: int = 20,
    seed: int = 0,
    head: str | None = None,
    split: str | None = None,
    fold: int | None = None,
    data_dir: PathLike | None = None,
) -> dict[str, Any]:
    """Fits heads on `shots` labels, 0 or "all", and scores them on people whom a run never saw.

    It takes `pretrain`'s model or a work directory, and returns `gazejax probe --json`'s result.
    """
    from gazejax.evaluation.probe import Probe
    from gazejax.evaluation.protocol import Evaluation, Target

    run = model.run if isinstance(model, Model) else Run.open(model)
    if run is None:
        raise GazeError("A probe needs the work directory: a file does not say whom it has seen.")
    if isinstance(data, Dataset):
        data_dir = data_dir or data.data_dir
        data = data.name
    target = Target(data, split, fold, os.fspath(data_dir) if data_dir else None)
    return Probe.asked(shots, head, draws=draws, seed=seed)(Evaluation(run, target))
