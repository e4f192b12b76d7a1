"""The encoder that every method trains and every evaluation reads."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from gazejax import symmetry
from gazejax.data import views
from gazejax.errors import GazeError, one_of
from gazejax.geometry import EYES_SIZE
from gazejax.models import backbones, kernels, layers


class Encoder(nnx.Module):
    """RGB images in [0, 1] -> float32 features: the backbone's, or a linear bottleneck's.

    With a mirrored backbone, the features have the symmetry that `gazejax.symmetry` describes.
    """

    def __init__(self, model: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        self.spec = backbones.get(model.backbone)
        self.dtype = kernels.compute_dtype(model.precision)
        self.reads_eyes = one_of(model.input, ("face", "eyes"), "model.input") == "eyes"
        self.needs = ("eyes",) if self.reads_eyes else ()
        self.size = EYES_SIZE if self.reads_eyes else face_size
        if self.spec.mirrored and (self.reads_eyes or model.features % 2):
            raise GazeError(f"{model.backbone} needs model.input=face and an even model.features.")
        parts = 2 if self.spec.mirrored else 1
        # What the backbone is given. Halves of an odd width share the middle column.
        self.part_size = (self.size[0], math.ceil(self.size[1] / parts))
        self.backbone = self.spec.build(self.part_size, self.dtype, rngs)
        self.features = model.features or parts * self.backbone.width
        self.bottleneck = (
            layers.linear(self.backbone.width, model.features, rngs) if model.features else None
        )

    def images(self, batch: views.Batch) -> jax.Array:
        """The batch's pictures that this encoder reads, in [0, 1]."""
        return views.eyes(batch) if self.reads_eyes else views.to_float(batch["face"])

    def normalize(self, images: jax.Array) -> jax.Array:
        return ((images - jnp.array(self.spec.mean)) / jnp.array(self.spec.std)).astype(self.dtype)

    def pool(self, images: jax.Array) -> jax.Array:
        """The backbone's features of (..., H, W, 3) images."""
        features = self.backbone(self.normalize(images.reshape(-1, *images.shape[-3:])))
        return features.astype(jnp.float32).reshape(*images.shape[:-3], features.shape[-1])

    def unflip(self, features: jax.Array) -> jax.Array:
        """(N, 2, D) features of the left and flipped right halves -> two estimates of a face's."""
        signs = symmetry.flip_signs(self.features)
        return features * np.stack([np.ones_like(signs), signs])

    def __call__(self, images: jax.Array) -> jax.Array:
        if not self.spec.mirrored:
            pooled = self.pool(images)
            return pooled if self.bottleneck is None else self.bottleneck(pooled)
        width = self.part_size[1]
        pooled = self.pool(jnp.stack([images[:, :, :width], jnp.flip(images, 2)[:, :, :width]], 1))
        if self.bottleneck is None:
            return self.unflip(jnp.concatenate([pooled, pooled], -1)).mean(1)
        return self.unflip(self.bottleneck(pooled)).mean(1)


def abstract(model: ConfigDict, face_size: tuple[int, int]) -> Encoder:
    """The encoder of a config's `model` section, for inference, with shapes in place of arrays."""
    encoder = nnx.eval_shape(lambda: Encoder(model, face_size, nnx.Rngs(0)))
    encoder.eval()
    return encoder
