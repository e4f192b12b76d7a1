"""The time and peak memory of a whole-set head on as many features as ETH-XGaze gives ResNet-50.

    python benchmarks/whole_set.py [--head=ridge] [--rows=750000]

The features are random, and are handed over a block at a time, as the cache does.
"""

import argparse
import resource
import time

import numpy as np

from gazejax.readout import heads
from gazejax.readout.shots import BLOCK, Shots

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--head", choices=heads.SOLVERS, default="ridge")
parser.add_argument("--rows", type=int, default=750_000)
args = parser.parse_args()

features = np.random.default_rng(0).random((BLOCK, 2048), np.float32)
rows = np.arange(args.rows)[None]
start = time.perf_counter()
heads.fit_gaze(
    Shots(lambda some: features[some % BLOCK], rows, features[rows % BLOCK, :2]), args.head
)
gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"{args.head}, {args.rows:,} rows: {time.perf_counter() - start:.0f} s, {gigabytes:.2f} GB")
