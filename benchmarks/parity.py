"""Shows that gazejax and the PyTorch peer do the same work in float32.

From equal weights and views, losses and gradients must agree to 1e-3: python benchmarks/parity.py
"""

import contextlib
import re
import sys
from unittest import mock

import jax
import numpy as np
import torch
from flax import nnx
from peer import methods
from speed import PAPERS

from data_builders.synthetic import render_record
from gazejax.config import loading
from gazejax.data import colour, transforms, views
from gazejax.methods import base
from gazejax.models import arrays, pretrained
from gazejax.parallel.mesh import Devices
from gazejax.training.step import Trainer

SIZE, BATCH, TOLERANCE = 64, 16, 1e-3
RENAMES = [
    (r"^projector\.hidden\.0", "hidden"),
    (r"^projector\.norms\.0", "norm"),
    (r"^projector\.|transformer\.", ""),
    (r"^decoder\.bias", "decoder.to_rgb.bias"),
]


def for_peer(method, values):
    """Our parameters, or their gradients, with the peer's names and layouts."""
    statistics = {name: np.zeros(v.shape) for name, v in arrays.of(method, nnx.BatchStat).items()}
    backbone = pretrained.timm_tensors(arrays.bind(method, statistics | values).encoder)
    tensors = {f"encoder.backbone.{key}": value for key, value in backbone.items()}
    for name, value in values.items():
        if not name.startswith("encoder.backbone."):
            if name.endswith("kernel"):
                axes = (2, 3, 0, 1) if ".ups." in name else (3, 2, 0, 1)
                value = value.transpose(axes if value.ndim == 4 else (1, 0))
            for pattern, replacement in RENAMES:
                name = re.sub(pattern, replacement, name)
            tensors[pretrained.timm_key(name)] = value
    return tensors


def channels_first(*images):
    return torch.tensor(np.concatenate(images)).permute(0, 3, 1, 2).contiguous()


def differences(name):
    flags = loading.as_flags({"steps": 1, "batch_size": BATCH, "model.precision": "float32"})
    config = loading.load(f"{name}:xgaze", flags)
    trainer = Trainer(config, (SIZE, SIZE), Devices(jax.devices()[:1]), 1)
    state = trainer.init(pretrained.backbone_arrays(trainer.method.encoder, "imagenet"))
    records = [render_record(number, SIZE) for number in range(BATCH)]
    batch = {
        "face": np.stack([record.face for record in records]),
        "eye_corners": np.float32([record.eye_corners for record in records]),
    }
    p = loading.load("swat_resnet50").method.p.to_dict() | {"sobel": 0, "noise": 1}
    shown, turns = jax.jit(lambda x: transforms.two_views(jax.random.key(0), x, p, 0.4))(
        batch["face"] / 255
    )
    with (
        mock.patch.object(colour, "jitter", lambda *_: views.pair(*shown)),
        mock.patch.object(transforms, "two_views", lambda *_: (shown, turns)),
        jax.default_matmul_precision("highest"),
    ):
        gradients, (output, _) = jax.device_get(jax.jit(trainer.gradients)(state, batch))

    peer = methods.create(config.to_dict(), (SIZE, SIZE))
    weights, ours = (for_peer(trainer.method, v) for v in (jax.device_get(state.params), gradients))
    for key, parameter in peer.named_parameters():
        parameter.data.copy_(torch.tensor(np.array(weights[key])))
    assert sum(p.numel() for p in peer.parameters()) == sum(g.size for g in gradients.values())
    other = torch.tensor(np.concatenate(turns))
    if "beca" in name:
        other = channels_first(views.eyes(batch, config.method.eye_width))
    views_and_other = channels_first(*shown), other

    def peers_answer(dtype):
        peer.to(dtype).zero_grad()
        # The peer's own casts would undo float64.
        with mock.patch.object(torch.Tensor, "float", lambda tensor: tensor):
            loss = peer(*(tensor.to(dtype) for tensor in views_and_other))
        loss.backward()
        return loss.item(), np.hstack([p.grad.numpy().ravel() for p in peer.parameters()])

    (loss, single), (_, double) = peers_answer(torch.float32), peers_answer(torch.float64)
    got = np.hstack([ours[key].ravel() for key, _ in peer.named_parameters()])
    return abs(output.loss / loss - 1), distance(got, single), distance(single, double)


def recipes_difference():
    """Of the losses. The peer's clusters are its groups, and its alignment has faded in."""
    config = loading.load("gazejax_resnet18", ["--config.steps=1", "--config.model.weights=none"])
    method = base.create(config, (SIZE, SIZE), jax.random.key(0))
    method.steps_taken[...] += 1
    records = [render_record(number, SIZE) for number in range(config.batch_size)]
    batch = {
        "face": np.stack([record.face for record in records]),
        "eye_corners": np.float32([record.eye_corners for record in records]),
        "person": np.arange(config.batch_size) // config.method.group,
    }
    peer = methods.create(config.to_dict(), (SIZE, SIZE))
    weights = for_peer(
        method, jax.device_get(arrays.of(method, nnx.Param)) | arrays.of(method, nnx.Not(nnx.Param))
    )
    weights = {re.sub(r"^(en|de)coder\.", "", key): value for key, value in weights.items()}
    for key, parameter in peer.named_parameters():
        parameter.data.copy_(torch.tensor(np.array(weights[key])))
    halves = method.halves(jax.random.key(1), views.to_float(batch["face"]))
    images = channels_first(halves[:, 0], halves[:, 1]), channels_first(views.eyes(batch))
    theirs = peer(*images, torch.tensor(batch["eye_corners"])).item()
    return abs(nnx.jit(lambda model: model(batch, jax.random.key(1)).loss)(method) / theirs - 1)


def distance(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@contextlib.contextmanager
def rounded_corners():
    """Both sides' ReLUs as softplus, where rounding cannot switch a unit's gradient off."""

    def leaky(softplus):
        return lambda x, slope=0, **_: slope * x + (1 - slope) * softplus(10 * x) / 10

    ours, theirs = leaky(jax.nn.softplus), leaky(torch.nn.functional.softplus)
    with (
        mock.patch.multiple(nnx, relu=ours, leaky_relu=ours),
        mock.patch.multiple(torch.nn.functional, relu=theirs, leaky_relu=theirs),
        mock.patch.object(torch.Tensor, "relu", theirs),
    ):
        yield


if __name__ == "__main__":
    print(f"gazejax_resnet18: the losses differ by {(apart := recipes_difference()):.1e}")
    assert apart < TOLERANCE
    for name in sys.argv[1:] or PAPERS:
        for kind, context in (("as it is", contextlib.nullcontext), ("softplus", rounded_corners)):
            with context():
                loss, gradients, rounding = differences(name)
            print(
                f"{name}, {kind}: the losses differ by {loss:.1e} and the gradients by "
                f"{gradients:.1e}; the peer's differ from its own in float64 by {rounding:.1e}",
                flush=True,
            )
        assert max(loss, gradients) < TOLERANCE
