"""The one registry of backbones. `model.backbone` is a name in it, or that plus `_mirrored`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from flax import nnx
from jax.typing import DTypeLike

from gazejax.config.defaults import MIRRORED
from gazejax.errors import GazeError
from gazejax.models import vit
from gazejax.models.resnet import ResNet

# (size, dtype, rngs) -> a module that turns normalised (N, *size, 3) images into (N, module.width).
Build = Callable[[tuple[int, int], DTypeLike, nnx.Rngs], Any]


@dataclasses.dataclass(frozen=True)
class Backbone:
    """How to make a backbone, its pretrained weights, and the pixel statistics that they expect.

    A `mirrored` one reads a face's left half and its flipped right half, one after the other. It is
    made by `build_mirrored`, if that is given. One that `is_partial` lacks some of the
    pretrained model's layers.
    """

    build: Build
    weights: str = "none"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    build_mirrored: Build | None = None
    mirrored: bool = False
    is_partial: bool = False


def resnet(depths: tuple[int, ...], bottleneck: bool = False) -> Build:
    return lambda size, dtype, rngs: ResNet(depths, bottleneck, dtype, rngs)


def transformer(**shape: Any) -> Build:
    return functools.partial(vit.ViT, vit.Shape(**shape))


_HALF = (0.5, 0.5, 0.5)
BACKBONES = {
    # Mirrored, a ResNet lacks its last stage, which would see half a band as 2 x 2 pixels.
    "resnet18": Backbone(
        resnet((2, 2, 2, 2)), "timm/resnet18.tv_in1k", build_mirrored=resnet((2, 2, 2))
    ),
    "resnet50": Backbone(
        resnet((3, 4, 6, 3), bottleneck=True),
        "timm/resnet50.tv_in1k",
        build_mirrored=resnet((3, 4, 6), bottleneck=True),
    ),
    "vit_tiny": Backbone(
        transformer(width=192, depth=12, heads=3),
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        mean=_HALF,
        std=_HALF,
    ),
    # For small pictures: ViT-tiny's first four blocks, on patches half as wide.
    "vit_tiny_fine": Backbone(
        transformer(width=192, depth=4, heads=3, patch=8),
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        mean=_HALF,
        std=_HALF,
        is_partial=True,
    ),
    "vit_small": Backbone(
        transformer(width=384, depth=12, heads=6),
        "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
        mean=_HALF,
        std=_HALF,
    ),
    "vit_base": Backbone(
        transformer(width=768, depth=12, heads=12),
        "timm/vit_base_patch16_224.augreg_in21k_ft_in1k",
        mean=_HALF,
        std=_HALF,
    ),
    "dinov2_small": Backbone(
        transformer(width=384, depth=12, heads=6, patch=14, layer_scale=True),
        "facebook/dinov2-small",
    ),
}
_SHIPPED = frozenset(BACKBONES)


def register(name: str, backbone: Backbone | Build) -> None:
    """Adds a backbone under this name. A bare class or function has no pretrained weights."""
    if name in _SHIPPED or name.endswith(MIRRORED):
        raise GazeError(f"The backbone's name {name!r} is taken. Choose another.")
    BACKBONES[name] = backbone if isinstance(backbone, Backbone) else Backbone(backbone)


def get(name: str) -> Backbone:
    if (backbone := BACKBONES.get(name.removesuffix(MIRRORED))) is None:
        raise GazeError(
            f"model.backbone is {name!r}; choose from {', '.join(BACKBONES)}, with {MIRRORED} "
            "after it or not. Register one of your own first, with gazejax.register_backbone."
        )
    if not name.endswith(MIRRORED):
        return backbone
    build = backbone.build_mirrored or backbone.build
    is_partial = backbone.is_partial or backbone.build_mirrored is not None
    return dataclasses.replace(backbone, build=build, mirrored=True, is_partial=is_partial)
