"""Training on gaze labels with an L1 loss: the supervised baseline, and all fine-tuning."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from gazejax import losses
from gazejax.data import colour, transforms
from gazejax.data.views import Batch
from gazejax.methods.base import Method, Output
from gazejax.models import layers

# The widest feature that a head reads at its full size.
NARROW = 16


def mirror(
    images: jax.Array, gaze: jax.Array, flip: jax.Array, eyes: bool
) -> tuple[jax.Array, jax.Array]:
    """Where `flip` is true: mirrors the image, negates yaw, and swaps stacked `eyes`."""
    mirrored = images[:, :, ::-1]
    if eyes:
        mirrored = jnp.roll(mirrored, images.shape[1] // 2, axis=1)
    images = jnp.where(colour.per_image(flip), mirrored, images)
    return images, jnp.where(flip[:, None], gaze * jnp.array([1, -1]), gaze)


class Supervised(Method):
    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        features = self.encoder.features
        self.norm = (
            layers.batch_norm(features, jnp.float32, rngs, affine=False)
            if self.options.head_norm
            else None
        )
        self.head = layers.linear(features, 2, rngs)
        # A random head would answer with angles of a radian, and wreck the encoder to mend that.
        self.head.kernel[...] *= 0.01
        # Adam moves every weight by about its rate, and so a prediction by that times the sum of
        # the features: tens of degrees a step for 512 of them. Scaled, any width moves as 16 do.
        self.gain = min(NARROW / features, 1.0) if self.options.head_by_width else 1.0

    @property
    def needs(self) -> tuple[str, ...]:
        return (*self.encoder.needs, "gaze")

    def gaze(self, features: jax.Array) -> jax.Array:
        return self.head(self.gain * (features if self.norm is None else self.norm(features)))

    def affine_head(self) -> tuple[np.ndarray, np.ndarray]:
        """The (1, D, 2) weights and (1, 1, 2) bias that `gaze` amounts to in inference."""
        width = self.encoder.features
        with jax.default_matmul_precision("highest"):
            outputs = np.asarray(self.gaze(jnp.eye(width + 1, width)), np.float64)[None]
        return outputs[:, :-1] - outputs[:, -1:], outputs[:, -1:]

    def __call__(self, batch: Batch, key: jax.Array) -> Output:
        options, images = self.options, self.encoder.images(batch)
        count = len(images)
        flip_key, scale_key, shift_key, colour_key = jax.random.split(key, 4)
        flip = jax.random.bernoulli(flip_key, options.flip, (count,))
        images, gaze = mirror(images, batch["gaze"], flip, self.encoder.reads_eyes)
        if options.jitter:
            images = colour.jitter(colour_key, images, options.jitter)
        if options.scale or options.shift:
            shift = options.shift * jax.random.uniform(shift_key, (count, 2), minval=-1)
            scale = transforms.random_scale(scale_key, options.scale, count)
            upright = jnp.broadcast_to(jnp.eye(2), (count, 2, 2))
            images = transforms.warp(images, upright, scale, shift * images.shape[2])
        return Output(losses.gaze_l1(self.gaze(self.encoder(images)), gaze), {}, {"view": images})


METHOD = Supervised
