"""Reads pretrained weights into a backbone, and writes them back for timm, with no PyTorch."""

import math
import os
import re
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy
from PIL import Image

from gazejax.errors import GazeError
from gazejax.media import paths
from gazejax.models import arrays
from gazejax.models.encoder import Encoder
from gazejax.models.vit import ViT

_OTHER_WAYS = (
    "Give a local file with --config.model.weights=FILE.safetensors, "
    "or train from scratch with --config.model.weights=none."
)

# Our parameter path -> timm's key, applied in order.
_RENAMES: list[tuple[str, Any]] = [
    (r"^stem\.(conv|bn)", r"\g<1>1"),
    (r"^stages\.(\d)", lambda match: f"layer{int(match[1]) + 1}"),
    (r"units\.(\d)\.(conv|bn)", lambda match: f"{match[2]}{int(match[1]) + 1}"),
    (r"downsample\.conv", "downsample.0"),
    (r"downsample\.bn", "downsample.1"),
    (r"^transformer\.", ""),
    (r"\.(qkv|proj)\.", r".attn.\1."),
    (r"\.(fc\d)\.", r".mlp.\1."),
    (r"^patch_embed", "patch_embed.proj"),
    (r"\.(ls\d)$", r".\1.gamma"),
    (r"\.(kernel|scale)$", ".weight"),
    (r"\.(mean|var)$", r".running_\1"),
]
# The key of DINOv2 in the transformers library -> timm's.
_FROM_TRANSFORMERS: list[tuple[str, Any]] = [
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.attention\.", "attn."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
]


def _renamed(key: str, renames: list[tuple[str, Any]]) -> str:
    for pattern, replacement in renames:
        key = re.sub(pattern, replacement, key)
    return key


def timm_key(key: str) -> str:
    return _renamed(key, _RENAMES)


def _in_timms_layout(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if "embeddings.cls_token" not in tensors:
        return tensors
    tensors = {_renamed(key, _FROM_TRANSFORMERS): value for key, value in tensors.items()}
    tensors.pop("mask_token", None)
    for key in [key for key in tensors if ".query." in key]:
        parts = [tensors.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        tensors[key.replace("query", "qkv")] = np.concatenate(parts)
    return tensors


def read_weights(source: str) -> dict[str, np.ndarray]:
    """The tensors of a Hugging Face model OWNER/NAME, or of a local file, by timm's keys."""
    path = os.path.expanduser(source)
    is_file = source.endswith(".safetensors") or os.path.exists(path)
    if paths.is_hub_name(source) and not is_file:
        try:
            path = huggingface_hub.hf_hub_download(source, "model.safetensors")
        except Exception as error:  # The hub's errors share no narrower base.
            raise GazeError(
                f"Could not download the weights {source} from Hugging Face "
                f"({type(error).__name__}). {_OTHER_WAYS}"
            ) from error
    try:
        return _in_timms_layout(safetensors.numpy.load_file(path))
    except (OSError, safetensors.SafetensorError) as error:
        raise GazeError(f"Could not read the weights {source}: {error}. {_OTHER_WAYS}") from error


def resize_positions(
    positions: np.ndarray, old: tuple[int, int], new: tuple[int, int]
) -> np.ndarray:
    """Resamples position embeddings as timm does: bicubic, antialiased, class token kept."""
    planes = positions[1:].T.reshape(-1, *old).astype(np.float32)
    resized = [Image.fromarray(p).resize(new[::-1], Image.Resampling.BICUBIC) for p in planes]
    return np.concatenate([positions[:1], np.array(resized).reshape(len(planes), -1).T])


def _patch_weights(kernel: np.ndarray, patch: int) -> np.ndarray:
    """(P, P, 3, D) -> (patch * patch * 3, D). A smaller patch acts as if it were enlarged to P."""
    if (factor := len(kernel) // patch) > 1 and len(kernel) % patch == 0:
        kernel = kernel.reshape(patch, factor, patch, factor, 3, -1).sum((1, 3))
    return kernel.reshape(-1, kernel.shape[-1])


def backbone_arrays(encoder: Encoder, source: str) -> dict[str, np.ndarray]:
    """The backbone's starting weights, named as in the encoder, which may be abstract.

    `source` is "imagenet" for the backbone's usual weights, "none", OWNER/NAME or a file.
    """
    source = encoder.spec.weights if source == "imagenet" else source
    if source.lower() == "none":
        return {}
    tensors = read_weights(source)
    backbone = encoder.backbone
    converted = {}
    spare = r"fc|head|layer4|blocks" if encoder.spec.is_partial else "fc|head"
    unused = {key for key in tensors if not re.search(rf"^({spare})\.|num_batches_tracked", key)}
    for name, expected in arrays.of(backbone).items():
        key = timm_key(name)
        if key not in tensors:
            raise GazeError(f"The weights do not fit this backbone: they have no {key}.")
        unused.discard(key)
        value = tensors[key].astype(np.float32)
        if name.endswith("kernel"):
            value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
        if key == "patch_embed.proj.weight":
            value = _patch_weights(value, backbone.patch)
        elif key == "cls_token":
            value = value[0, 0]
        elif key == "pos_embed" and isinstance(backbone, ViT):
            side = math.isqrt(value.shape[1] - 1)
            value = resize_positions(value[0], (side, side), backbone.grid)
        if value.shape != expected.shape:
            raise GazeError(
                f"The weights do not fit this backbone: {key} has shape {value.shape}, "
                f"not {expected.shape}."
            )
        converted[f"backbone.{name}"] = value
    if unused:
        raise GazeError(f"The weights do not fit this backbone: it has no {min(unused)}.")
    return converted


def timm_tensors(encoder: Encoder) -> dict[str, np.ndarray]:
    """The backbone's state as timm's model has it, with no classifier."""
    tensors = {}
    for name, array in arrays.of(encoder.backbone).items():
        key, value = timm_key(name), np.asarray(array)
        if key == "patch_embed.proj.weight":
            value = value.reshape(encoder.backbone.patch, encoder.backbone.patch, 3, -1)
        if name.endswith("kernel"):
            value = value.transpose(3, 2, 0, 1) if value.ndim == 4 else value.T
        elif key in ("cls_token", "pos_embed"):
            value = value.reshape(1, -1, value.shape[-1])
        tensors[key] = np.ascontiguousarray(value)
        if key.endswith("running_mean"):
            tensors[key.replace("running_mean", "num_batches_tracked")] = np.zeros((), np.int64)
    return tensors


def transfer(values: arrays.Arrays, source: Encoder, target: Encoder) -> arrays.Arrays:
    """One encoder's arrays for another of the same backbone. A bottleneck goes along if it fits."""
    if isinstance(source.backbone, ViT) and isinstance(target.backbone, ViT):
        name = "backbone.pos_embed"
        positions = resize_positions(values[name], source.backbone.grid, target.backbone.grid)
        values = values | {name: positions}
    shapes = {name: value.shape for name, value in arrays.of(target).items()}
    return {name: value for name, value in values.items() if shapes.get(name) == value.shape}
