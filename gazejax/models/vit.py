"""Vision transformers of any width, depth and patch, with timm's layout and parameter names."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from gazejax.models import gpu_kernels, kernels, layers

token_init = nnx.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class Shape:
    """With `layer_scale`, a learned gain follows each attention and MLP, as in DINOv2."""

    width: int
    depth: int
    heads: int
    patch: int = 16
    layer_scale: bool = False


def patch_grid(size: tuple[int, ...], patch: int) -> tuple[int, int]:
    return math.ceil(size[0] / patch), math.ceil(size[1] / patch)


def to_patches(images: jax.Array, patch: int) -> jax.Array:
    """(N, H, W, C) -> (N, patches, patch * patch * C). Zeros fill the last row and column."""
    batch, height, width, _ = images.shape
    rows, columns = patch_grid((height, width), patch)
    images = jnp.pad(images, ((0, 0), (0, -height % patch), (0, -width % patch), (0, 0)))
    patches = images.reshape(batch, rows, patch, columns, -1).swapaxes(2, 3)
    return patches.reshape(batch, rows * columns, -1)


def from_patches(patches: jax.Array, size: tuple[int, ...], patch: int) -> jax.Array:
    """Undoes `to_patches` for images of `size`."""
    rows, columns = patch_grid(size, patch)
    images = patches.reshape(len(patches), rows, columns, patch, -1).swapaxes(2, 3)
    return images.reshape(len(patches), rows * patch, columns * patch, -1)[:, : size[0], : size[1]]


def _layer_norm(width: int, dtype: DTypeLike, rngs: nnx.Rngs) -> Any:
    return nnx.LayerNorm(width, epsilon=1e-6, dtype=dtype, rngs=rngs)


def _scaled(x: jax.Array, gain: nnx.Param | None) -> jax.Array:
    return x if gain is None else x * gain[...].astype(x.dtype)


class Block(nnx.Module):
    """x + attention(norm(x)), then x + MLP(norm(x))."""

    def __init__(self, shape: Shape, dtype: DTypeLike, rngs: nnx.Rngs):
        width, self.heads = shape.width, shape.heads
        self.norm1 = _layer_norm(width, dtype, rngs)
        self.qkv = layers.linear(width, 3 * width, rngs)
        self.proj = layers.linear(width, width, rngs)
        self.norm2 = _layer_norm(width, dtype, rngs)
        self.fc1 = layers.linear(width, 4 * width, rngs)
        self.fc2 = layers.linear(4 * width, width, rngs)
        self.ls1 = nnx.Param(jnp.ones(width)) if shape.layer_scale else None
        self.ls2 = nnx.Param(jnp.ones(width)) if shape.layer_scale else None

    def __call__(
        self, x: jax.Array, tokens: int, length: int, kept: int | None = None
    ) -> jax.Array:
        """(N * tokens, width). Of each picture's `tokens`, the first `length` are not padding.

        Only the first `kept` are computed, though they attend to all.
        """
        width = x.shape[1]

        def attend(x: jax.Array, *parts: jax.Array) -> tuple[jax.Array, jax.Array]:
            query, key, value = (
                p.reshape(-1, tokens, self.heads, width // self.heads) for p in parts
            )
            attended = kernels.attention(query[:, :kept], key, value, length)
            x = x.reshape(-1, tokens, width)[:, :kept].reshape(-1, width)
            return x, attended.reshape(x.shape)

        if kernels.hardware().platform == "gpu":
            return self._with_folded_weights(x, attend)
        x, attended = attend(x, *jnp.split(self.qkv(self.norm1(x)), 3, -1))
        x = x + _scaled(self.proj(attended), self.ls1)
        # The exact GELU, which the imported weights were trained with.
        hidden = jax.nn.gelu(self.fc1(self.norm2(x)), approximate=False)
        return x + _scaled(self.fc2(hidden), self.ls2)

    def _with_folded_weights(self, x: jax.Array, attend: Callable[..., Any]) -> jax.Array:
        """The same function, with every gain and offset that can be moved into the weights, which
        are far smaller than x. Each would cost a GPU a pass over memory for its gradient."""
        dtype, epsilon = x.dtype, self.norm1.epsilon

        def folded(linear: Any, before: Any = None, offset: Any = 0, after: Any = None) -> Any:
            """The weights and bias of after * linear(before * x + offset)."""
            kernel = linear.kernel[...]
            bias = linear.bias[...] + (kernel.T * offset).sum(1)
            kernel = _scaled(kernel.T, before).T
            return _scaled(kernel, after).astype(dtype), _scaled(bias, after).astype(dtype)

        kernel, bias = folded(self.qkv, self.norm1.scale, self.norm1.bias[...])
        # The softmax cancels the keys' bias, and its weights sum to 1, so the values' can follow.
        query_bias, _, value_bias = jnp.split(bias, 3)
        x, parts = gpu_kernels.norm_products(
            x, jnp.split(kernel, 3, 1), [query_bias, None, None], epsilon
        )
        x, attended = attend(x, *parts)
        kernel, bias = folded(self.proj, offset=value_bias, after=self.ls1)
        x = x + (attended @ kernel + bias)
        kernel, bias = folded(self.fc1, self.norm2.scale, self.norm2.bias[...])
        x, (hidden,) = gpu_kernels.norm_products(x, [kernel], [bias], epsilon)
        kernel, bias = folded(self.fc2, after=self.ls2)
        return x + (gpu_kernels.gelu(hidden) @ kernel + bias)


class Transformer(nnx.Module):
    """Blocks and a last LayerNorm, on (N, tokens, width)."""

    def __init__(self, shape: Shape, dtype: DTypeLike, rngs: nnx.Rngs):
        self.blocks = nnx.List([Block(shape, dtype, rngs) for _ in range(shape.depth)])
        self.norm = _layer_norm(shape.width, dtype, rngs)
        self.dtype = dtype

    def __call__(self, tokens: jax.Array, kept: int | None = None) -> jax.Array:
        """All the tokens, or the first `kept`."""
        count, length, width = tokens.shape
        x, padded = tokens.astype(self.dtype), kernels.padded_length(length, self.dtype)
        if padded > length:
            x = jnp.pad(x, ((0, 0), (0, padded - length), (0, 0)))
        # As one matrix, the stream has no axes that a compiler could transpose between kernels.
        x = x.reshape(-1, width)
        for block in self.blocks[:-1]:
            x = block(x, padded, length)
        x = self.norm(self.blocks[-1](x, padded, length, kept))
        return x.reshape(count, kept or padded, width)[:, :length]


class ViT(nnx.Module):
    """Normalised (N, H, W, 3) images of `size` -> the (N, width) class token."""

    def __init__(self, shape: Shape, size: tuple[int, int], dtype: DTypeLike, rngs: nnx.Rngs):
        self.width, self.patch = shape.width, shape.patch
        self.grid = patch_grid(size, shape.patch)
        self.patch_embed = layers.linear(shape.patch * shape.patch * 3, shape.width, rngs)
        self.cls_token = nnx.Param(token_init(rngs.params(), (shape.width,)))
        positions = 1 + self.grid[0] * self.grid[1]
        self.pos_embed = nnx.Param(token_init(rngs.params(), (positions, shape.width)))
        self.transformer = Transformer(shape, dtype, rngs)

    def tokens(
        self, x: jax.Array, visible: jax.Array | None = None, kept: int | None = None
    ) -> jax.Array:
        """The class token and the patches' tokens: all, or those at the (N, K) indices."""
        patches = self.patch_embed(to_patches(x, self.patch)) + self.pos_embed[1:]
        if visible is not None:
            patches = jnp.take_along_axis(patches, visible[..., None], 1)
        first = self.cls_token[...] + self.pos_embed[0]
        first = jnp.broadcast_to(first, (x.shape[0], 1, self.width))
        return self.transformer(jnp.concatenate([first, patches], 1), kept)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.tokens(x, kept=1)[:, 0]
