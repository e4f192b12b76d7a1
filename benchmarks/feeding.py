"""Faces a second through the grain pipeline, from 1,500 shards of 224-pixel JPEGs, with no model.

python benchmarks/feeding.py --workers 0 2
"""

import argparse
import functools
import itertools
import tempfile
import time
from unittest import mock

import numpy as np

from data_builders import base, synthetic
from data_builders.build import build
from gazejax.data import pipeline
from gazejax.data.dataset import Dataset
from gazejax.data.loader import Faces, Loader
from gazejax.data.sampler import Sampler

SHARDS, ROWS_A_SHARD, BATCH, TIMED_BATCHES = 1500, 8, 256, 60


@functools.cache
def noisy_face(number, size, crop):
    """Noise brings a rendered face to a photo's 18 kB."""
    record = RENDER(number, size, crop)
    noise = np.random.default_rng(number).normal(0, 4, record.face.shape)
    record.face[:] = np.clip(record.face + noise, 0, 255)
    return record


RENDER = synthetic.render_record


def main():
    from gazejax.parallel.mesh import Devices

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    parser.add_argument("--data_dir", help="keep the records there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.data_dir or temporary
        try:
            dataset = Dataset("shards", folder)
        except ValueError:
            with (
                mock.patch.object(base, "ROWS_PER_SHARD", ROWS_A_SHARD),
                mock.patch.object(
                    synthetic, "render_record", lambda n, size, crop: noisy_face(n % 50, size, crop)
                ),
                mock.patch("joblib.cpu_count", lambda: 1),
            ):
                options = base.Options(size=224, count=SHARDS * ROWS_A_SHARD)
                build("synthetic", data_dir=folder, options=options, save_as="shards")
            dataset = Dataset("shards", folder)
        loader = Loader(Faces(dataset, dataset.size), ["eyes"])
        sampler = Sampler(np.arange(len(dataset)), BATCH, 0)
        for workers in args.workers:
            with pipeline.batches(sampler, loader, Devices(), slice(0, 1000), workers) as batches:
                list(itertools.islice(batches, 20))
                start = time.perf_counter()
                count = sum(BATCH for _ in itertools.islice(batches, TIMED_BATCHES))
                rate = count / (time.perf_counter() - start)
            print(
                f"{workers} workers on {pipeline.cores()} core(s): {rate:,.0f} faces/s", flush=True
            )


if __name__ == "__main__":
    main()
