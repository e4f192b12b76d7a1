"""Times `gazejax build xgaze` on 224-pixel HDF5 files, and measures its peak memory.

    python benchmarks/build.py --images=10000

The files are written as the release's are, one LZF chunk a face. Every subject is a link to one
file of 1,000 rendered faces, with noise so that they compress like photographs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import psutil

from gazejax.data_builders.synthetic import render_record

ROWS = 1000


def write_subject(path):
    records = [render_record(number, 224) for number in range(50)] * (ROWS // 50)
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        shape = (224, 224, 3)
        faces = file.create_dataset(
            "face_patch", (ROWS, *shape), np.uint8, chunks=(1, *shape), compression="lzf"
        )
        for row, record in enumerate(records):
            faces[row] = np.clip(record.face[..., ::-1] + rng.normal(0, 4, shape), 0, 255)
        file["face_gaze"] = [record.gaze for record in records]
        file["face_head_pose"] = [record.head_pose for record in records]


def resident_bytes(process):
    """Of a process and its workers together."""
    try:
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    images = parser.parse_args().images
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source", "train")
        source.mkdir(parents=True)
        write_subject(Path(folder, "subject.h5"))
        for number in range(images // ROWS):
            (source / f"subject{number:04d}.h5").hardlink_to(Path(folder, "subject.h5"))

        flags = [f"--source={source}", f"--data_dir={folder}/data", "--json"]
        start, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "gazejax", "build", "xgaze", *flags]
        build = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
        while build.poll() is None:
            peak = max(peak, resident_bytes(build))
            time.sleep(0.2)
        seconds = time.perf_counter() - start
        result = json.loads(build.stdout.readlines()[-1])
        size = sum(path.stat().st_size for path in Path(result["path"]).iterdir())
    print(
        f"{result['examples']} images, {size / 1e9:.2f} GB of records: "
        f"{result['examples'] / seconds:.0f} images/s with start-up, "
        f"peak memory {peak / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
