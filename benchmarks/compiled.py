"""Compiles one real training step for H100s, with no GPU, and counts what it does.

python benchmarks/compiled.py --config=beca_infomse_vit_tiny:xgaze --batch_size=256

It needs Python 3.12 and the `cuda` extra. Nothing runs or is autotuned: the figures are estimates.
"""

import argparse
import collections
import json
import math
import os
import re
from pathlib import Path

import numpy as np

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  registers_per_core_limit: 65536
  registers_per_block_limit: 65536  core_count: 132  fpus_per_core: 128
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  device_memory_size: 84978434048
  clock_rate_ghz: 1.98  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA"  dnn_version_info { major: 9 minor: 14 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
# JAX takes three quarters of a card's memory. A kernel moves at most about 3 TB a second.
USABLE_BYTES, BYTES_A_SECOND = 0.75 * 84978434048, 3e12
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")
_ARRAY = r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]"


def traced_step(config, size, devices):
    """The trainer's step, traced from shapes alone."""
    import jax

    from gazejax.training.step import Trainer

    trainer = Trainer(config, size, devices, per_epoch=100)
    fields = {
        "face": ("face", (*size, 3), np.uint8),
        "eyes": ("eye_corners", (4, 2), np.float32),
        "gaze": ("gaze", (2,), np.float32),
        "person": ("person", (), np.int32),
    }
    batch = {
        name: jax.ShapeDtypeStruct((config.batch_size, *shape), dtype)
        for name, shape, dtype in map(fields.get, ("face", *trainer.method.needs))
    }
    return trainer.step.trace(trainer.abstract_state, batch)


def arrays_in(types):
    """The bytes an element, and the shape, of each array in an HLO type."""
    return [
        (max(int(bits or 8) // 8, 1), tuple(map(int, re.findall(r"\d+", shape))))
        for bits, shape in re.findall(_ARRAY, types)
    ]


def bytes_in(types):
    return sum(size * math.prod(shape) for size, shape in arrays_in(types))


def collectives(text):
    """Each collective's kind, and the type of what it leaves on a device."""
    found = re.findall(rf"= (.*?) ({'|'.join(COLLECTIVES)})(?:-done)?\(", text)
    return [(kind, types) for types, kind in found]


def kernels(text):
    """Each kernel's name, and the bytes that it reads and writes if no cache helps it."""
    written = {}
    for line in text[text.index("\nENTRY ") :].splitlines():
        if match := re.match(r"\s*(?:ROOT )?(%\S+) = (.*?) ([a-z-]+)\(([^)]*)\)", line):
            name, types, operation, operands = match.groups()
            if operation == "custom-call":  # A library's last result is its scratch space.
                types = re.sub(r", [su]8\[\d+\]\{0\}\)$", ")", types)
            written[name] = bytes_in(types)
            if operation in ("fusion", "custom-call", "copy", "sort"):
                read = sum(written.get(operand, 0) for operand in re.findall(r"%[\w.-]+", operands))
                yield name, read + written[name]


def measure(program, samples_a_device):
    text, memory = program.as_text(), program.memory_analysis()
    traffic = [size for _, size in kernels(text)]
    by_kind = collections.defaultdict(lambda: {"count": 0, "megabytes": 0})
    for kind, types in collectives(text):
        by_kind[kind]["count"] += 1
        by_kind[kind]["megabytes"] += bytes_in(types) / 1e6
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "kernels": len(traffic),
        "traffic_gb": sum(traffic) / 1e9,
        "samples_per_second_at_best": samples_a_device * BYTES_A_SECOND / sum(traffic),
        "scratch_gb": memory.temp_size_in_bytes / 1e9,
        "memory_gb": (memory.temp_size_in_bytes + held) / 1e9,
        "collectives": dict(by_kind),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", required=True, metavar="NAME:PRESET")
    parser.add_argument("--batch_size", type=int, help="over all devices (default: the config's)")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--dump", type=Path, metavar="FILE", help="write the program's text there")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    args, overrides = parser.parse_known_args()

    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    from jax.experimental import topologies

    from gazejax.config import loading
    from gazejax.media.images import BAND_SIZE
    from gazejax.models.kernels import Hardware, compiling_for
    from gazejax.parallel.mesh import Devices

    config = loading.load(args.config, ["--config.steps=1000", *overrides])
    config.batch_size = args.batch_size or config.batch_size
    size = config.data.size or (BAND_SIZE if config.data.name.endswith("/band") else (224, 224))
    jax.devices()  # This loads the CUDA plugin.
    try:
        shape = f"1x1x{args.devices}"
        cards = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology=shape)
    except (RuntimeError, TypeError) as error:
        parser.exit(1, f'On Python 3.12, pip install ".[cuda]". No GPU is needed. ({error})\n')
    devices = Devices(cards.devices, config.mesh.state_shards)
    with compiling_for(Hardware("gpu", has_fused_attention=True, memory=USABLE_BYTES)):
        program = traced_step(config, size, devices).lower().compile()
    if args.dump:
        args.dump.write_text(program.as_text())
    result = measure(program, config.batch_size / args.devices)
    print(
        f"{args.config}, batch {config.batch_size} on {args.devices} H100(s). Estimates for each: "
        "{kernels} kernels move {traffic_gb:.1f} GB, so at best {samples_per_second_at_best:,.0f} "
        "samples/s; {memory_gb:.1f} GB of memory, {scratch_gb:.1f} of it scratch".format(**result)
    )
    for kind, total in result["collectives"].items():
        print(f"  {total['count']} {kind}: {total['megabytes']:.1f} MB")
    if args.json:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
