"""The projection head of SwAV, PeCLR and Barlow Twins."""

import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from gazejax.models import layers


class Projector(nnx.Module):
    """Linear layers through `widths`, with BatchNorm and ReLU between them."""

    def __init__(self, widths: tuple[int, ...], dtype: DTypeLike, rngs: nnx.Rngs):
        self.dtype = dtype
        # BatchNorm would cancel a hidden layer's bias.
        self.hidden = nnx.List(
            [
                layers.linear(inputs, outputs, rngs, bias=False)
                for inputs, outputs in itertools.pairwise(widths[:-1])
            ]
        )
        self.norms = nnx.List([layers.batch_norm(width, dtype, rngs) for width in widths[1:-1]])
        self.output = layers.linear(widths[-2], widths[-1], rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(self.dtype)
        for linear, norm in zip(self.hidden, self.norms, strict=True):
            x = nnx.relu(norm(linear(x)))
        return self.output(x).astype(jnp.float32)
