"""Times each verb on a dataset of 224-pixel faces, and measures its peak memory.

    python benchmarks/verbs.py --images=10000

It starts from HDF5 files that are written as ETH-XGaze's are, one LZF chunk a face.
Every subject is a link to one file of 1,000 rendered faces, with noise so that they compress like
photographs. The model reads them at 32 pixels, so that what grows with the dataset would show.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
import psutil

from data_builders.synthetic import render_record
from gazejax.config.loading import as_flags
from gazejax.data.dataset import Dataset
from gazejax.runs.workdir import Workdir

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


def timed(title, *arguments, until=lambda: False):
    """Runs a verb, to its end or until it is told to stop."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "gazejax", *arguments]
    verb = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while verb.poll() is None:
        peak = max(peak, resident_bytes(verb))
        if until():
            verb.terminate()
            verb.wait()
            break
        time.sleep(0.1)
    assert verb.returncode == 0 or until(), f"{title} failed"
    print(f"{title}: {time.perf_counter() - start:.1f} s, {peak / 1e9:.2f} GB", flush=True)


def decoding_rate(dataset):
    cv2.setNumThreads(1)
    batches = np.random.default_rng(0).integers(len(dataset), size=(21, 256))
    dataset.images(batches[0])
    start = time.process_time()
    for rows in batches[1:]:
        dataset.images(rows)
    return batches[1:].size / (time.process_time() - start)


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

        data, run = f"--data_dir={folder}/data", Workdir(f"{folder}/run")
        timed("--help", "--help")
        timed("build", "build", "xgaze", f"--source={source}", data)
        timed("inspect", "inspect", "xgaze", f"--output={folder}/sheet.png", data)
        print(f"decoding: {decoding_rate(Dataset('xgaze', f'{folder}/data')):.0f} images/s a core")
        small = as_flags({"data.size": (32, 32), "batch_size": 64, "log_every": 5, "steps": 20})
        pretrain = ["pretrain", "--config=simclr_resnet18:xgaze", f"--workdir={run.path}", data]
        timed(
            "pretrain",
            *pretrain,
            *small,
            "--config.steps=999",
            until=lambda: len(run.metrics()) > 6,
        )
        for name in ("samples_per_second", "input_wait"):
            print(f"  {name}: {statistics.median(entry[name] for entry in run.metrics()[1:]):.3f}")
        timed("probe, with embedding", "probe", f"--workdir={run.path}", "--draws=100")
        timed("probe again", "probe", f"--workdir={run.path}", "--draws=100")
        finetune = ["finetune", "--config=finetune_beca:xgaze", f"--init={run.path}", "--shots=100"]
        timed("finetune", *finetune, f"--workdir={folder}/tuned", data, *small, "--no_report")


if __name__ == "__main__":
    main()
