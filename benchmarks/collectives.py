"""Reads a training step's collectives from its compiled program, on simulated devices.

python benchmarks/collectives.py --devices=8
"""

import argparse
import collections
import math
import re

import jax
import numpy as np

CASES = ("beca_infomse_resnet18", "swat_resnet50", "barlow_twins_resnet18")
KINDS = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")


def compiled_step(config, size, mesh):
    from gazejax.training.step import Trainer

    trainer = Trainer(config, size, mesh, per_epoch=100)
    batch = {"face": jax.ShapeDtypeStruct((config.batch_size, *size, 3), np.uint8)}
    if "eyes" in trainer.method.needs:
        batch["eye_corners"] = jax.ShapeDtypeStruct((config.batch_size, 4, 2), np.float32)
    return trainer.step.lower(trainer.abstract_state, batch).compile()


def collectives(program):
    """Each collective's kind, and the (bits, shape) of every array it leaves on a device."""
    for result, kind in re.findall(rf"= (.*?) ({'|'.join(KINDS)})(?:-done)?\(", program.as_text()):
        arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", result)
        yield kind, [(int(b or 8), tuple(map(int, re.findall(r"\d+", s)))) for b, s in arrays]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=8)
    parser.add_argument("--fsdp", type=int, default=1)
    parser.add_argument("--per_device", type=int, default=16, help="samples on each device")
    parser.add_argument("--configs", nargs="+", default=CASES)
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", args.devices)

    from gazejax.config import loading
    from gazejax.models import layers
    from gazejax.training.mesh import Mesh

    flags = {"batch_size": args.devices * args.per_device, "steps": 100}
    flags["model.precision"] = "float32"
    for name in args.configs:
        config = loading.load(f"{name}:xgaze", loading.as_flags(flags))
        counts, sizes = collections.Counter(), collections.Counter()
        with layers.portable():
            program = compiled_step(config, (224, 224), Mesh(fsdp=args.fsdp))
        for kind, arrays in collectives(program):
            counts[kind] += 1
            sizes[kind] += sum(bits / 8e6 * math.prod(shape) for bits, shape in arrays)
        listed = (f"{counts[kind]} {kind}, {sizes[kind]:.2f} MB" for kind in KINDS if counts[kind])
        print(f"{name}, {args.devices} devices, fsdp {args.fsdp}:", "; ".join(listed), flush=True)


if __name__ == "__main__":
    main()
