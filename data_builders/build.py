"""Runs a builder in a staging folder, indexes its records, and only then puts them in place."""

import collections
import contextlib
import functools
import hashlib
import importlib
import io
import json
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from data_builders import destination, label_signs
from data_builders.base import GazeBuilder, Options
from gazejax.config.defaults import full_name
from gazejax.data import record
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError, extra, listing, one_of
from gazejax.parallel import cluster

BUILDERS = {
    "synthetic": "Synthetic",
    "columbia": "Columbia",
    "mpiifacegaze": "Mpiifacegaze",
    "gaze360": "Gaze360",
    "xgaze": "Xgaze",
    "folder": "Folder",
}
SKIPPED_FILE = "skipped.json"
MAX_CORRUPT_SHARE, MAX_COUNT = 0.01, 10_000_000


def build(
    name: str,
    source: str | Path | None = None,
    data_dir: epath.PathLike | None = None,
    options: Options | None = None,
    *,
    save_as: str | None = None,
    beam: list[str] | None = None,
    replace: bool = False,
) -> dict[str, Any]:
    """Builds NAME[/CROP] afresh. Records of that name are replaced once the new ones are whole.

    Unless told to `replace` them, it refuses to where they are of another folder's pictures.
    `save_as` names the records differently. `beam` holds the flags of an Apache Beam pipeline.
    """
    family, crop = full_name(name).split("/", 1)
    builder_class, options = _builder_class(family, crop), options or Options()
    _check_options(options, builder_class, crop)
    if family != "synthetic" and (source is None or not Path(source).expanduser().is_dir()):
        problem = f"{source} is not a folder" if source else f"{family} needs --source=DIR"
        raise GazeError(f"{problem}. {builder_class.LAYOUT}")
    if save_as is not None:
        if not re.fullmatch(r"\w[\w-]*", save_as) or save_as in BUILDERS.keys() - {family}:
            raise GazeError("--name takes letters, digits, _ and -, and no other builder's name.")
        name = f"{save_as}/{crop}"
    name, source = full_name(name), Path(source or ".").expanduser().resolve()
    make = functools.partial(builder_class, source=source, options=options, config=crop)
    return run_builder(make, name, source, data_dir, options, beam=beam, replace=replace)


def run_builder(
    make: Callable[..., GazeBuilder],
    name: str,
    source: Path,
    data_dir: epath.PathLike | None,
    options: Options,
    *,
    beam: list[str] | None = None,
    replace: bool = False,
) -> dict[str, Any]:
    """Stages the records of `make(data_dir=...)`, checks them, and puts them in place as `name`."""
    how, path = _download_config(beam), record.dataset_path(name, data_dir)
    earlier = destination.earlier_records(path, name)
    if earlier is not None and not replace:
        destination.check_source(earlier, source)
    staging = record.data_root(data_dir) / f".incomplete-{uuid.uuid4().hex}"
    try:
        builder = make(data_dir=staging)
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS would announce a download.
            builder.download_and_prepare(download_config=how)
        _write_index(builder)
        built = Dataset(name, path=builder.data_path)
        if built.is_folder and not options.trust_labels:
            label_signs.check(built)
        if earlier is not None and not replace:
            destination.check_people(earlier, built)
        path.parent.mkdir(parents=True, exist_ok=True)
        replaced = path.exists()
        if replaced:
            path.rename(staging / "replaced")
        builder.data_path.rename(path)
    finally:
        staging.rmtree(missing_ok=True)
    found = {"found": _who(built), "together": built.together}
    return {"dataset": name, "path": str(path), "replaced": replaced, **built.metadata, **found}


def _who(dataset: Dataset) -> dict[str, dict[str, int]]:
    """Each subject's counts of images and labels."""
    subjects, subject_of_row = np.unique(dataset.index["subject"], return_inverse=True)
    counts = np.bincount(subject_of_row), np.bincount(subject_of_row, dataset.index["has_gaze"])
    return {
        subject: {"images": int(images), "labels": int(labels)}
        for subject, images, labels in zip(subjects.tolist(), *counts, strict=True)
    }


def render_if_synthetic(name: str, data_dir: epath.PathLike | None) -> None:
    """The synthetic faces are built on first use. Every process of a job must call this."""
    if name.split("/")[0] == "synthetic":
        with cluster.lead_first():
            if not record.dataset_path(name, data_dir).exists():
                build(name, data_dir=data_dir)


def open_dataset(name: str, data_dir: epath.PathLike | None) -> Dataset:
    render_if_synthetic(name, data_dir)
    return Dataset(name, data_dir)


def _builder_class(family: str, crop: str) -> type[GazeBuilder]:
    one_of(family, BUILDERS, "The dataset")
    builder = getattr(importlib.import_module(f"data_builders.{family}"), BUILDERS[family])
    one_of(crop, builder.builder_configs, f"The crop of {family}")
    return builder


def _check_options(options: Options, builder: type[GazeBuilder], crop: str) -> None:
    for option, value in vars(options).items():
        if value is not None and (
            option not in builder.OPTIONS or (option, crop) == ("size", "band")
        ):
            raise GazeError(f"--{option} does not apply to {builder.name}/{crop}.")
    if options.size is not None and not 16 <= options.size <= 1024:
        raise GazeError(f"--size is {options.size}; it must be from 16 to 1024.")
    if options.fps is not None and not 0 < options.fps <= 1000:
        raise GazeError(f"--fps is {options.fps}; it must be above 0, and at most 1,000.")
    if options.count is not None and not 1 <= options.count <= MAX_COUNT:
        raise GazeError(f"--count is {options.count}; it must be from 1 to {MAX_COUNT:,}.")


def _download_config(beam: list[str] | None) -> tfds.download.DownloadConfig:
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    if beam is not None:
        pipeline_options = extra("apache_beam.options.pipeline_options", "beam")
        config.beam_options = pipeline_options.PipelineOptions(beam)
        runner = config.beam_options.view_as(pipeline_options.StandardOptions).runner
        # DirectRunner would first download a program to run on.
        config.beam_runner = runner or "FnApiRunner"
    return config


def _write_index(builder: GazeBuilder) -> None:
    """Merges the shards' notes into the index and the metadata."""
    columns, skipped = collections.defaultdict(list), []
    sizes: set[tuple[int, ...]] = set()
    splits: collections.Counter[str] = collections.Counter()
    digest = hashlib.sha256()
    for split, paths in builder.notes.items():
        for path in paths:
            notes = json.loads(path.read_text())
            skipped += notes["skipped"]
            sizes.update(map(tuple, notes["sizes"]))
            digest.update(f"{split}{notes['digest']}".encode())
            if kept := notes["kept"]:
                splits[split] += len(kept)
                columns["split"].append(np.full(len(kept), split))
                columns["fingerprints"].append(np.array(notes["fingerprints"], np.uint64))
                for field in kept[0]:
                    dtype = np.float32 if field in record.OPTIONAL_SHAPES else None
                    columns[field].append(np.array([row[field] for row in kept], dtype))
    _check_skipped(skipped, splits.total())
    if len(sizes) != 1:
        raise GazeError(f"The faces in {builder.source} differ in size: {sorted(sizes)}.")
    index: dict[str, Any] = {field: np.concatenate(parts) for field, parts in columns.items()}
    # The file names stay in the shards alone: as fixed-width text they would dwarf the labels.
    del index["source"]
    metadata = {
        "format_version": record.FORMAT_VERSION,
        # Crops of one dataset show the same people.
        "people": builder.PEOPLE or builder.name,
        "source": str(builder.source) if builder.name == "folder" else "",
        "size": sizes.pop(),
        "digest": digest.hexdigest()[:16],
        "examples": splits.total(),
        "splits": dict(splits),
        "subjects": len(np.unique(index["subject"])),
        "skipped": len(skipped),
        **builder.facts,
    }
    with (builder.data_path / record.INDEX_FILE).open("wb") as file:
        np.savez(file, **index)
    (builder.data_path / SKIPPED_FILE).write_text(json.dumps(skipped, indent=1))
    (builder.data_path / record.METADATA_FILE).write_text(json.dumps(metadata, indent=1))


def _check_skipped(skipped: list[dict[str, Any]], kept: int) -> None:
    corrupt = [f"{row['source']}: {row['reason']}" for row in skipped if row["corrupt"]]
    excluded = collections.Counter(row["reason"] for row in skipped if not row["corrupt"])
    for reason, rows in excluded.items():
        print(f"Left out {rows} images: {reason}.", file=sys.stderr)
    named = listing(corrupt, 20, "\n  ")
    if len(corrupt) > MAX_CORRUPT_SHARE * (kept + len(skipped)):
        raise GazeError(
            f"{len(corrupt)} of {kept + len(skipped)} rows are unreadable, which is above the "
            f"limit of {MAX_CORRUPT_SHARE:.0%}. Nothing was built.\n  {named}"
        )
    if not kept:
        raise GazeError("No usable image was found. Nothing was built.")
    if corrupt:
        print(f"Skipped {len(corrupt)} unreadable rows:\n  {named}", file=sys.stderr)
