"""The encoder that every method trains and every evaluation reads."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from gazejax.data import views
from gazejax.data.record import EYES_SIZE
from gazejax.errors import one_of
from gazejax.models import layers
from gazejax.models.resnet import ResNet
from gazejax.models.vit import ViT


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A backbone's ImageNet weights, the pixel statistics they expect, and a ResNet's shape."""

    weights: str
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    depths: tuple[int, ...] = ()
    bottleneck: bool = False


BACKBONES = {
    "resnet18": Backbone("timm/resnet18.tv_in1k", depths=(2, 2, 2, 2)),
    "resnet50": Backbone("timm/resnet50.tv_in1k", depths=(3, 4, 6, 3), bottleneck=True),
    "vit_tiny": Backbone("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", (0.5,) * 3, (0.5,) * 3),
}


class Encoder(nnx.Module):
    """RGB images in [0, 1] -> float32 features: the backbone's, or a linear bottleneck's."""

    def __init__(self, model: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        self.spec = BACKBONES[one_of(model.backbone, BACKBONES, "model.backbone")]
        self.dtype = layers.compute_dtype(model.precision)
        self.reads_eyes = one_of(model.input, ("face", "eyes"), "model.input") == "eyes"
        self.needs = ("eyes",) if self.reads_eyes else ()
        self.size = EYES_SIZE if self.reads_eyes else face_size
        self.backbone = (
            ResNet(self.spec.depths, self.spec.bottleneck, self.dtype, rngs)
            if self.spec.depths
            else ViT(self.size, self.dtype, rngs)
        )
        self.features = model.features or self.backbone.width
        self.bottleneck = (
            layers.Linear(self.backbone.width, model.features, rngs) if model.features else None
        )

    def images(self, batch: views.Batch) -> jax.Array:
        """The batch's pictures that this encoder reads, in [0, 1]."""
        return views.eyes(batch) if self.reads_eyes else views.to_float(batch["face"])

    def normalize(self, images: jax.Array) -> jax.Array:
        return ((images - jnp.array(self.spec.mean)) / jnp.array(self.spec.std)).astype(self.dtype)

    def __call__(self, images: jax.Array) -> jax.Array:
        features = self.backbone(self.normalize(images)).astype(jnp.float32)
        return features if self.bottleneck is None else self.bottleneck(features)
