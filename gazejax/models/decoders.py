"""Decoders from a low-dimensional feature to a picture.

BeCa's two give RGB through a sigmoid: InfoMSE would otherwise drive the pixels far outside 0 to 1.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from gazejax.models import layers, vit

# The blocks of BeCa's transformer decoder, and of MAE's.
TRANSFORMER = vit.Shape(width=192, depth=4, heads=3)


class ConvDecoder(nnx.Module):
    """A linear layer to 512 channels, seven up-sampling blocks down to 4, and a convolution.

    The 72 x 60 eye target starts from 1 x 1; a side above 128 pixels starts from more.
    """

    def __init__(self, features: int, size: tuple[int, int], dtype: DTypeLike, rngs: nnx.Rngs):
        sizes = [vit.patch_grid(size, 2**halvings) for halvings in range(7, -1, -1)]
        self.start, self.dtype = sizes[0], dtype
        self.expand = layers.linear(features, 512 * self.start[0] * self.start[1], rngs)
        widths = [512 // 2**block for block in range(8)]
        self.ups = nnx.List(
            [layers.UpConv(widths[i], widths[i + 1], sizes[i + 1], rngs) for i in range(7)]
        )
        self.norms = nnx.List([layers.batch_norm(width, dtype, rngs) for width in widths[1:]])
        self.to_rgb = layers.conv(4, 3, rngs, size=3, init=layers.default_init)
        # Left to chance, all four channels can take one sign, and then nothing is ever brighter
        # than grey. So two start out brightening their pixel, and two darkening it.
        self.to_rgb.kernel[1, 1] += jnp.array([[1.0], [1.0], [-1.0], [-1.0]])
        self.bias = nnx.Param(jnp.zeros(3))

    def __call__(self, z: jax.Array) -> jax.Array:
        x = self.expand(z.astype(self.dtype)).reshape(len(z), *self.start, 512)
        for up, norm in zip(self.ups, self.norms, strict=True):
            x = nnx.leaky_relu(norm(up(x)), 0.2)
        return nnx.sigmoid(self.to_rgb(x) + self.bias[...])


def sincos_positions(rows: int, columns: int) -> np.ndarray:
    """Fixed (rows * columns, 192) position codes: half for the row, half for the column."""
    frequencies = 10000.0 ** -np.linspace(0, 1, TRANSFORMER.width // 4, endpoint=False)
    phases = np.indices((rows, columns)).reshape(2, -1).T[..., None] * frequencies
    codes = np.concatenate([np.sin(phases), np.cos(phases)], -1)
    return codes.reshape(rows * columns, -1).astype(np.float32)


class TransformerDecoder(nnx.Module):
    """Adds the feature to one position code for each 12 x 12 patch, then runs four blocks."""

    patch = 12

    def __init__(self, features: int, size: tuple[int, int], dtype: DTypeLike, rngs: nnx.Rngs):
        self.size = size
        self.expand = layers.linear(features, TRANSFORMER.width, rngs)
        self.transformer = vit.Transformer(TRANSFORMER, dtype, rngs)
        self.to_pixels = layers.linear(TRANSFORMER.width, self.patch * self.patch * 3, rngs)

    def __call__(self, z: jax.Array) -> jax.Array:
        tokens = self.expand(z)[:, None] + sincos_positions(*vit.patch_grid(self.size, self.patch))
        pixels = self.to_pixels(self.transformer(tokens)).astype(jnp.float32)
        return nnx.sigmoid(vit.from_patches(pixels, self.size, self.patch))


class BlobDecoder(nnx.Module):
    """Draws an eye as a few Gaussian blobs, such as an iris and a lid, each behind a mask.

    The feature does nothing but slide the blobs, linearly, so it has to follow their positions.
    """

    blobs = 4

    def __init__(self, features: int, size: tuple[int, int], rngs: nnx.Rngs):
        self.size = size
        # The first blob starts as a dark iris in the middle.
        iris = np.arange(self.blobs) == 0
        self.slide = layers.linear(features, 2 * self.blobs, rngs, bias=False)
        self.slide.kernel[...] *= 0.2
        spread = 0.2 * jax.random.normal(rngs.params(), (2, self.blobs))
        self.centre = nnx.Param(jnp.where(iris, 0, spread).ravel())
        self.log_radius = nnx.Param(jnp.full(2 * self.blobs, -1.2, jnp.float32))
        shade = 0.1 * jax.random.normal(rngs.params(), (self.blobs,))
        self.shade = nnx.Param(jnp.where(iris, -0.7, shade))
        self.mask = nnx.Param(jnp.zeros((self.blobs, *size)))
        self.mask_by_appearance = nnx.Param(jnp.zeros((self.blobs, *size)))

    def __call__(self, z: jax.Array, appearance: jax.Array) -> jax.Array:
        """(..., D) features and the person's (..., H, W) mean eye -> (..., H, W), unbounded."""
        centres, radii = self.centre[...] + self.slide(z), jnp.exp(self.log_radius[...])

        def profile(axis: int) -> jax.Array:
            # Positions are in half widths.
            pixels = (2 * np.arange(self.size[axis]) - self.size[axis] + 1) / self.size[1]
            centre, radius = (jnp.split(a, 2, -1)[axis][..., None] for a in (centres, radii))
            return jnp.exp(-0.5 * jnp.square((pixels - centre) / radius))

        masks = self.shade[...][:, None, None] + self.mask[...]
        masks = masks + self.mask_by_appearance[...] * appearance[..., None, :, :]
        return 3 * (profile(0)[..., None] * profile(1)[..., None, :] * masks).sum(-3)
