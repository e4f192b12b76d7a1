"""ViT-tiny and its blocks, with timm's layout and parameter names."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from gazejax.models import layers

WIDTH, HEADS, PATCH = 192, 3, 16
token_init = nnx.initializers.normal(0.02)


def layer_norm(dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(WIDTH, epsilon=1e-6, dtype=dtype, rngs=rngs)


def patch_grid(size: tuple[int, ...], patch: int = PATCH) -> tuple[int, int]:
    return -(-size[0] // patch), -(-size[1] // patch)


def to_patches(images: jax.Array, patch: int = PATCH) -> jax.Array:
    """(N, H, W, C) -> (N, patches, patch * patch * C). Zeros fill the last row and column."""
    batch, height, width, _ = images.shape
    rows, columns = patch_grid((height, width), patch)
    images = jnp.pad(images, ((0, 0), (0, -height % patch), (0, -width % patch), (0, 0)))
    patches = images.reshape(batch, rows, patch, columns, -1).swapaxes(2, 3)
    return patches.reshape(batch, rows * columns, -1)


def from_patches(patches: jax.Array, size: tuple[int, ...], patch: int = PATCH) -> jax.Array:
    """Undoes `to_patches` for images of `size`."""
    rows, columns = patch_grid(size, patch)
    images = patches.reshape(len(patches), rows, columns, patch, -1).swapaxes(2, 3)
    return images.reshape(len(patches), rows * patch, columns * patch, -1)[:, : size[0], : size[1]]


class Block(nnx.Module):
    def __init__(self, dtype: DTypeLike, rngs: nnx.Rngs):
        self.norm1 = layer_norm(dtype, rngs)
        self.qkv = layers.Linear(WIDTH, 3 * WIDTH, rngs)
        self.proj = layers.Linear(WIDTH, WIDTH, rngs)
        self.norm2 = layer_norm(dtype, rngs)
        self.fc1 = layers.Linear(WIDTH, 4 * WIDTH, rngs)
        self.fc2 = layers.Linear(4 * WIDTH, WIDTH, rngs)

    def __call__(self, x: jax.Array, kept: int | None = None) -> jax.Array:
        """Only the first `kept` tokens are computed, though they attend to all."""
        query, key, value = (
            part.reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)
            for part in jnp.split(self.qkv(self.norm1(x)), 3, -1)
        )
        x, query = x[:, :kept], query[:, :, :kept] * query.shape[-1] ** -0.5
        scores = jnp.matmul(query, key.swapaxes(2, 3), preferred_element_type=jnp.float32)
        weights = jax.nn.softmax(scores).astype(value.dtype)
        x = x + self.proj((weights @ value).swapaxes(1, 2).reshape(x.shape))
        hidden = self.fc1(self.norm2(x))
        # The exact GELU, which the imported weights were trained with.
        return x + self.fc2(0.5 * hidden * (1 + jax.lax.erf(hidden * 2**-0.5)))


class Transformer(nnx.Module):
    """Blocks and a last LayerNorm. The residual stream stays in float32."""

    def __init__(self, depth: int, dtype: DTypeLike, rngs: nnx.Rngs):
        self.blocks = nnx.List([Block(dtype, rngs) for _ in range(depth)])
        self.norm = layer_norm(dtype, rngs)

    def __call__(self, tokens: jax.Array, kept: int | None = None) -> jax.Array:
        tokens = tokens.astype(jnp.float32)
        for block in self.blocks[:-1]:
            tokens = block(tokens)
        return self.norm(self.blocks[-1](tokens, kept))


class ViT(nnx.Module):
    """Normalised (N, H, W, 3) images of `size` -> the (N, 192) class token."""

    width = WIDTH

    def __init__(self, size: tuple[int, int], dtype: DTypeLike, rngs: nnx.Rngs):
        self.grid = patch_grid(size)
        self.patch_embed = layers.Linear(PATCH * PATCH * 3, WIDTH, rngs)
        self.cls_token = nnx.Param(token_init(rngs.params(), (WIDTH,)))
        positions = 1 + self.grid[0] * self.grid[1]
        self.pos_embed = nnx.Param(token_init(rngs.params(), (positions, WIDTH)))
        self.transformer = Transformer(12, dtype, rngs)

    def tokens(
        self, x: jax.Array, visible: jax.Array | None = None, kept: int | None = None
    ) -> jax.Array:
        """The class token and the patches' tokens: all, or those at the (N, K) indices."""
        patches = self.patch_embed(to_patches(x)) + self.pos_embed[1:]
        if visible is not None:
            patches = jnp.take_along_axis(patches, visible[..., None], 1)
        first = jnp.broadcast_to(self.cls_token[...] + self.pos_embed[0], (x.shape[0], 1, WIDTH))
        return self.transformer(jnp.concatenate([first, patches], 1), kept)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.tokens(x, kept=1)[:, 0]
