"""Reads rows from a dataset's ArrayRecord shards, with a bounded number of them open."""

import resource
import shutil
import threading
from typing import Any

import filelock
import numpy as np
from array_record.python.array_record_module import ArrayRecordReader
from etils import epath

from gazejax.errors import GazeError, retried
from gazejax.media import outputs, paths, stored

# With fewer bytes than this left on the disk, further shards are read from their bucket.
_KEPT_FREE = 5e9


class Shards:
    """Any number of threads may read at once. A bucket's shard is copied to this host's disk."""

    def __init__(self, folder: epath.Path, splits: list[str], digest: str):
        self._copies = (
            paths.cache_folder() / "records" / digest if paths.is_remote(folder) else None
        )
        self._files: list[epath.Path] = []
        info = stored.read_json(folder / "dataset_info.json", {"name": str, "splits": list})
        counts = {split["name"]: split["shardLengths"] for split in info["splits"]}
        for split in splits:
            stem, total = f"{info['name']}-{split}.array_record", len(counts[split])
            self._files += [folder / f"{stem}-{i:05d}-of-{total:05d}" for i in range(total)]
        self._starts = np.cumsum([0, *(int(count) for split in splits for count in counts[split])])
        # Checkpoints, logs and other datasets need their share of the process's open files.
        self._most_open = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8
        self._idle: dict[int, Any] = {}
        self._lock = threading.Lock()

    def read(self, rows: np.ndarray) -> list[bytes]:
        shard_of_row = np.searchsorted(self._starts, rows, "right") - 1
        records: dict[int, bytes] = {}
        for shard in np.unique(shard_of_row).tolist():
            wanted = rows[shard_of_row == shard]
            positions = (wanted - self._starts[shard]).tolist()
            try:
                found = retried(self._read_shard, shard, positions)
            except (OSError, RuntimeError, ValueError, IndexError) as error:
                raise self._explained(self._files[shard], error) from error
            records.update(zip(wanted.tolist(), found, strict=True))
        return [records[row] for row in rows.tolist()]

    def _local(self, shard: int) -> str:
        """A random read of a bucket is a request. One copy replaces every epoch's thousands."""
        file = self._files[shard]
        if self._copies is None:
            return str(file)
        copy = self._copies / file.name
        self._copies.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{copy}.lock"):
            if not copy.exists():
                if shutil.disk_usage(self._copies).free < _KEPT_FREE:
                    return str(file)
                outputs.write(copy, file.read_bytes())
        return str(copy)

    def _read_shard(self, shard: int, positions: list[int]) -> list[bytes]:
        with self._lock:
            reader = self._idle.pop(shard, None)
        if reader is None:
            reader = ArrayRecordReader(
                self._local(shard), "readahead_buffer_size:0", file_reader_buffer_size=2**15
            )
            if not reader.ok():
                reader.close()  # Only this raises the reason.
        records = [reader.read([position])[0] for position in positions]
        # Rows come at random, so the readers that are open are as good to keep as any others.
        with self._lock:
            if len(self._idle) < self._most_open:
                self._idle[shard] = reader
        return records

    @staticmethod
    def _explained(file: epath.Path, error: Exception) -> GazeError:
        """ArrayRecord raises one kind of error for everything. A plain read tells them apart."""
        cause = paths.read_error(file) or (error if isinstance(error, OSError) else None)
        if cause is None and " failed: " not in str(error):
            return GazeError(f"The records in {file} are damaged: {error}. Build them again.")
        return GazeError(f"Cannot read {file}: {cause or error}. The same command tries again.")
