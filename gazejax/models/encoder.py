"""The encoder that every method trains and every evaluation reads."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from gazejax.data import views
from gazejax.data.record import EYES_SIZE
from gazejax.errors import GazeError, one_of
from gazejax.models import layers
from gazejax.models.resnet import ResNet
from gazejax.models.vit import ViT


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A backbone's ImageNet weights, the pixel statistics they expect, and a ResNet's shape.

    A `mirrored` one reads a face's left half and its flipped right half, one after the other.
    """

    weights: str
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    depths: tuple[int, ...] = ()
    bottleneck: bool = False
    mirrored: bool = False


BACKBONES = {
    "resnet18": Backbone("timm/resnet18.tv_in1k", depths=(2, 2, 2, 2)),
    "resnet50": Backbone("timm/resnet50.tv_in1k", depths=(3, 4, 6, 3), bottleneck=True),
    "vit_tiny": Backbone("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", (0.5,) * 3, (0.5,) * 3),
}
BACKBONES |= {
    # The last stage would see a half band as 2 x 2 pixels.
    "resnet18_mirrored": dataclasses.replace(
        BACKBONES["resnet18"], depths=(2, 2, 2), mirrored=True
    ),
    "vit_tiny_mirrored": dataclasses.replace(BACKBONES["vit_tiny"], mirrored=True),
}


class Encoder(nnx.Module):
    """RGB images in [0, 1] -> float32 features: the backbone's, or a linear bottleneck's.

    With a mirrored backbone, flipping an image keeps the first half of its features (the even
    ones) and negates the second (the odd ones), exactly.
    """

    def __init__(self, model: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        self.spec = BACKBONES[one_of(model.backbone, BACKBONES, "model.backbone")]
        self.dtype = layers.compute_dtype(model.precision)
        self.reads_eyes = one_of(model.input, ("face", "eyes"), "model.input") == "eyes"
        self.needs = ("eyes",) if self.reads_eyes else ()
        self.size = EYES_SIZE if self.reads_eyes else face_size
        if self.spec.mirrored and (self.reads_eyes or model.features % 2):
            raise GazeError(f"{model.backbone} needs model.input=face and an even model.features.")
        parts = 2 if self.spec.mirrored else 1
        # What the backbone is given. Halves of an odd width share the middle column.
        self.part_size = (self.size[0], -(-self.size[1] // parts))
        self.backbone = (
            ResNet(self.spec.depths, self.spec.bottleneck, self.dtype, rngs)
            if self.spec.depths
            else ViT(self.part_size, self.dtype, rngs)
        )
        self.features = model.features or parts * self.backbone.width
        self.bottleneck = (
            layers.Linear(self.backbone.width, model.features, rngs) if model.features else None
        )

    def images(self, batch: views.Batch) -> jax.Array:
        """The batch's pictures that this encoder reads, in [0, 1]."""
        return views.eyes(batch) if self.reads_eyes else views.to_float(batch["face"])

    def normalize(self, images: jax.Array) -> jax.Array:
        return ((images - jnp.array(self.spec.mean)) / jnp.array(self.spec.std)).astype(self.dtype)

    @property
    def flip_signs(self) -> np.ndarray:
        """What a flip multiplies a mirrored encoder's features by."""
        return np.repeat(np.array([1, -1], np.float32), self.features // 2)

    def pool(self, images: jax.Array) -> jax.Array:
        """The backbone's features of (..., H, W, 3) images."""
        features = self.backbone(self.normalize(images.reshape(-1, *images.shape[-3:])))
        return features.astype(jnp.float32).reshape(*images.shape[:-3], features.shape[-1])

    def unflip(self, features: jax.Array) -> jax.Array:
        """(N, 2, D) features of the left and flipped right halves -> two estimates of a face's."""
        return features * np.stack([np.ones_like(self.flip_signs), self.flip_signs])

    def __call__(self, images: jax.Array) -> jax.Array:
        if not self.spec.mirrored:
            pooled = self.pool(images)
            return pooled if self.bottleneck is None else self.bottleneck(pooled)
        width = self.part_size[1]
        pooled = self.pool(jnp.stack([images[:, :, :width], jnp.flip(images, 2)[:, :, :width]], 1))
        if self.bottleneck is None:
            return self.unflip(jnp.concatenate([pooled, pooled], -1)).mean(1)
        return self.unflip(self.bottleneck(pooled)).mean(1)
