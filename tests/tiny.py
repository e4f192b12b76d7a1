"""A model that compiles in seconds. As a program, it is `gazejax` with that model.

`tiny.py --jobs JSON COORDINATOR COUNT ID` runs several commands in one job of several processes.
"""

import json
import sys

from flax import nnx

from gazejax import cli
from gazejax.data.loader import Faces
from gazejax.models import backbones, decoders, layers
from gazejax.parallel import cluster

BACKBONE = backbones.Backbone(backbones.resnet((1,)))


class LinearDecoder(nnx.Module):
    """Stands in for the convolutional decoder, which takes long to compile."""

    def __init__(self, features, size, dtype, rngs):
        self.size, self.linear = size, layers.linear(features, size[0] * size[1] * 3, rngs)

    def __call__(self, z):
        return nnx.sigmoid(self.linear(z)).reshape(len(z), *self.size, 3)


def run_jobs(commands, coordinator, count, index):
    read, faces_of = [], Faces.__getitem__
    Faces.__getitem__ = lambda self, rows: read.append(len(rows)) or faces_of(self, rows)
    with cluster.joined(coordinator, int(count), int(index)):
        for command in json.loads(commands):
            cli.main(command)
    print(f"sizes of reads: {sorted(set(read))}", file=sys.stderr)


if __name__ == "__main__":
    backbones.BACKBONES["tiny"], decoders.ConvDecoder = BACKBONE, LinearDecoder
    run_jobs(*sys.argv[2:]) if sys.argv[1] == "--jobs" else cli.main()
