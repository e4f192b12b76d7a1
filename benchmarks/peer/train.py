"""Trains for ever, with a line in WORKDIR/metrics.jsonl every `log_every` steps, as gazejax does.

python -m peer.train plain|tuned CONFIG_JSON DATA_DIR WORKDIR
"""

import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch

from gazejax.data.dataset import Dataset

from . import batched_views, methods, plain_views

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
# Where a CPU has no bfloat16 it is emulated, far slower than float32, and no expert would use it.
HAS_BFLOAT16 = ON_GPU or torch.cpu._is_avx512_bf16_supported()


def plain_batches(dataset, config):
    loader = torch.utils.data.DataLoader(
        plain_views.Samples(dataset, config["method"]),
        config["batch_size"],
        shuffle=True,
        num_workers=min(os.cpu_count(), 16),
        pin_memory=ON_GPU,
        drop_last=True,
        persistent_workers=True,
    )
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield [torch.cat([part.to(DEVICE, non_blocking=True) for part in parts]) for parts in batch]


def cached_batches(dataset, config):
    """Like gazejax, this decodes a dataset that fits only once."""
    faces = torch.from_numpy(np.stack(dataset.images(range(len(dataset))))).to(DEVICE)
    corners = torch.from_numpy(dataset.index["eye_corners"]).to(DEVICE)
    make_views, size = torch.compile(batched_views.make), config["batch_size"]
    while True:
        for rows in torch.randperm(len(faces), device=DEVICE).split(size)[: len(faces) // size]:
            views, *others = make_views(faces[rows], corners[rows], config["method"])
            yield views.contiguous(memory_format=torch.channels_last), *others


def optimizer_for(model, options, fused):
    rate, decay = options["learning_rate"], options["weight_decay"]
    if options["name"] == "lars":
        return methods.Lars(list(model.parameters()), rate, decay, fused)
    groups = [
        {
            "params": [p for p in model.parameters() if (p.ndim > 1) == decays],
            "weight_decay": decay * decays,
        }
        for decays in (True, False)
    ]
    return torch.optim.AdamW(groups, rate, (0.9, options["beta2"]), fused=fused)


def train(form, config, data_dir, workdir):
    tuned, dataset = form == "tuned", Dataset(config["data"]["name"], data_dir)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    model = loss_of = methods.create(config, dataset.size).to(DEVICE)
    if tuned:
        model.to(memory_format=torch.channels_last)
        loss_of = torch.compile(model, mode="reduce-overhead" if ON_GPU else None)
    optimizer = optimizer_for(model, config["optimizer"], tuned or None)
    batches = (cached_batches if tuned else plain_batches)(dataset, config)
    for step, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=tuned and HAS_BFLOAT16):
            loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        if hasattr(model, "prototypes"):
            model.prototypes.data.copy_(torch.nn.functional.normalize(model.prototypes.data))
        if step % config["log_every"] == 0:
            entry = {"step": step, "loss": loss.item()}
            if ON_GPU:
                entry["peak_device_gb"] = torch.cuda.max_memory_allocated() / 1e9
            with (workdir / "metrics.jsonl").open("a") as file:
                print(json.dumps(entry), file=file)


if __name__ == "__main__":
    train(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
