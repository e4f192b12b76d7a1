"""What every builder shares: shards written on all cores, and an account of skipped rows."""

import copy
import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import cv2
import joblib
import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import example_serializer, writer
from tqdm import tqdm

from gazejax.data import fingerprints, record
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.faces.screen import Screen

ROWS_PER_SHARD = 500


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `gazejax build` that some builder reads. None means not given."""

    size: int | None = None
    count: int | None = None
    angle_order: str | None = None
    keep_scaling: bool | None = None
    detect: bool | None = None
    subject_level: int | None = None
    subject_pattern: str | None = None
    trust_labels: bool | None = None
    fps: float | None = None
    camera: str | None = None
    focal_length: float | None = None
    screen: Screen | None = None


class Excluded(Exception):
    """A sound row that cannot be used, such as an image with no eye corners to crop by."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """Some rows and a picklable function that reads one. `origin` + str(row) names a row."""

    rows: Sequence[Any]
    read: Callable[[Any], Record]
    origin: str = ""


def shards(rows: Sequence[Any], read: Callable[[Any], Record], origin: str = "") -> list[Shard]:
    starts = range(0, len(rows), ROWS_PER_SHARD)
    return [Shard(rows[start : start + ROWS_PER_SHARD], read, origin) for start in starts]


def crops(*names: str) -> list[tfds.core.BuilderConfig]:
    return [tfds.core.BuilderConfig(name=name) for name in names]


@dataclasses.dataclass(frozen=True)
class ShardExamples:
    """Yields a shard's examples, then writes its labels and skipped rows to `notes`.

    A file carries them back from a worker, on this machine or on a Beam cluster.
    """

    shard: Shard
    notes: epath.Path

    def __call__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        kept, skipped, sizes, digest = [], [], set(), hashlib.sha256()
        marks = []
        # A reader may hold an open file, which then goes with this copy.
        read = copy.copy(self.shard.read)
        for row in self.shard.rows:
            source = f"{self.shard.origin}{row}"
            try:
                example = read(row)
                labels, pixels = record.labels(example, source), record.pixels(example)
            except (Excluded, ValueError, OSError, cv2.error) as error:
                corrupt = not isinstance(error, Excluded)
                skipped.append({"source": source, "reason": str(error), "corrupt": corrupt})
                continue
            kept.append({name: np.asarray(value).tolist() for name, value in labels.items()})
            marks.append(_fingerprints(example))
            sizes.add(example.face.shape[:2])
            digest.update(json.dumps(kept[-1]).encode() + pixels["face"].getvalue())
            kept[-1] |= {name: value.tolist() for name, value in example.indexed.items()}
            yield source, labels | pixels
        notes = {"kept": kept, "skipped": skipped, "sizes": list(sizes), "fingerprints": marks}
        self.notes.write_text(json.dumps(notes | {"digest": digest.hexdigest()}))


def _fingerprints(example: Record) -> tuple[int, int]:
    if example.cut_from is None:
        return fingerprints.coarse(example.face), 0
    # Resizing a small face would blur its thumbnail into another.
    face = example.cut_from if example.is_resized else example.face
    return fingerprints.coarse(face), fingerprints.exact(example.cut_from)


def _tfds_features() -> tfds.features.FeaturesDict:
    optional: dict[str, Any] = {}
    for name, shape in record.OPTIONAL_SHAPES.items():
        optional[name] = tfds.features.Tensor(shape=shape, dtype=np.float32)
        optional[f"has_{name}"] = np.bool_
    return tfds.features.FeaturesDict(
        {
            "face": tfds.features.Image(shape=(None, None, 3), encoding_format="jpeg"),
            "eyes": tfds.features.Tensor(shape=(), dtype=np.str_),
            "has_eyes": np.bool_,
            "subject": tfds.features.Text(),
            "source": tfds.features.Text(),
            **optional,
        }
    )


def _write_shard(examples: ShardExamples, path: epath.Path) -> None:
    features = _tfds_features()
    writer.ShardWriter(
        features,
        example_serializer.ExampleSerializer(features.get_serialized_info()),
        writer.ExampleWriter(tfds.core.FileFormat.ARRAY_RECORD),
    ).write(examples(), path)


class GazeBuilder(tfds.core.dataset_builder.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A subclass lists its crops and implements `plan`."""

    VERSION = tfds.core.Version(record.TFDS_VERSION)
    # Shown when the source folder is not what the builder reads.
    LAYOUT: ClassVar[str] = ""
    # Whose people these are, if not this dataset's own.
    PEOPLE: ClassVar[str] = ""
    # The fields of `Options` that this builder reads.
    OPTIONS: ClassVar[tuple[str, ...]] = ("size",)

    def __init_subclass__(cls) -> None:
        # Once registered, TFDS would try to open built records through a class that needs a source.
        super().__init_subclass__(skip_registration=True)

    def __init__(self, *, source: Path, options: Options, **kwargs: Any):
        self.source, self.options = source, options
        self.notes: dict[str, list[epath.Path]] = {}
        # Facts for the dataset's metadata, such as the virtual camera of its crops.
        self.facts: dict[str, Any] = {}
        super().__init__(file_format="array_record", **kwargs)

    def plan(self) -> dict[str, list[Shard]]:
        """Each split's shards, in order."""
        raise NotImplementedError

    @property
    def crop(self) -> str:
        return self.builder_config.name

    @property
    def size(self) -> int:
        """The side of a square crop."""
        return self.options.size or 224

    def wrong_source(self, problem: str) -> GazeError:
        return GazeError(f"{self.source} {problem}. {self.LAYOUT}")

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=_tfds_features()
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[ShardExamples]]:
        plan = {split: shards for split, shards in self.plan().items() if shards}
        for split, planned in plan.items():
            self.notes[split] = [
                epath.Path(self.data_dir_root) / f"{split}-{i}.json" for i in range(len(planned))
            ]
        return {split: list(map(ShardExamples, plan[split], self.notes[split])) for split in plan}

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        if download_config and download_config.beam_runner:
            super()._download_and_prepare(dl_manager, download_config)
        else:  # TFDS would write the shards one by one.
            for split, examples in self._shard_iterators_per_split(dl_manager).items():
                paths = self._get_filename_template(split).sharded_filepaths(len(examples))
                workers = joblib.Parallel(
                    min(joblib.cpu_count(), len(paths)), return_as="generator"
                )
                written = workers(map(joblib.delayed(_write_shard), examples, paths))
                list(tqdm(written, f"{self.name} {split}", len(paths), unit="shard"))
        # After Beam too, where TFDS sorts the shards' lengths as text, 10 before 2.
        self.info.set_splits(tfds.core.SplitDict(list(map(self._split_info, self.notes))))

    def _split_info(self, split: str) -> tfds.core.SplitInfo:
        lengths = [len(json.loads(path.read_text())["kept"]) for path in self.notes[split]]
        template = self._get_filename_template(split)
        size = sum(path.stat().length for path in template.sharded_filepaths(len(lengths)))
        return tfds.core.SplitInfo(split, lengths, size, template)
