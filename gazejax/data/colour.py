"""Colour transformations of (N, H, W, 3) images in [0, 1], with one draw for each image."""

import jax
import jax.numpy as jnp


def per_image(values: jax.Array) -> jax.Array:
    return values[:, None, None, None]


def chance(key: jax.Array, probability: float, images: jax.Array) -> jax.Array:
    """A mask that broadcasts over the images."""
    return per_image(jax.random.bernoulli(key, probability, (len(images),)))


def grey(images: jax.Array) -> jax.Array:
    """Luma, as one channel."""
    return 0.299 * images[..., :1] + 0.587 * images[..., 1:2] + 0.114 * images[..., 2:]


def _blend(images: jax.Array, base: jax.Array | float, factor: jax.Array) -> jax.Array:
    return jnp.clip(base + per_image(factor) * (images - base), 0, 1)


def adjust_brightness(images: jax.Array, factor: jax.Array) -> jax.Array:
    return _blend(images, 0, factor)


def adjust_contrast(images: jax.Array, factor: jax.Array) -> jax.Array:
    return _blend(images, grey(images).mean((1, 2), keepdims=True), factor)


def adjust_saturation(images: jax.Array, factor: jax.Array) -> jax.Array:
    return _blend(images, grey(images), factor)


def adjust_hue(images: jax.Array, turns: jax.Array) -> jax.Array:
    """Rotates the HSV hue by a fraction of the colour circle."""
    red, green, blue = images[..., :1], images[..., 1:2], images[..., 2:]
    high = jnp.maximum(red, jnp.maximum(green, blue))
    chroma = high - jnp.minimum(red, jnp.minimum(green, blue))
    sixths = jnp.where(
        high == red,
        green - blue,
        jnp.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / jnp.maximum(chroma, 1e-8)
    sector = sixths + 6 * per_image(turns) + jnp.array([5.0, 3.0, 1.0])
    sector = sector - 6 * jnp.floor(sector / 6)
    return high - chroma * jnp.clip(jnp.minimum(sector, 4 - sector), 0, 1)


def jitter(key: jax.Array, images: jax.Array, strength: float) -> jax.Array:
    """SimCLR's colour distortion: jitter four times in five, then grey one time in five.

    Brightness, contrast and saturation change by up to `strength`, and hue by a quarter of it.
    """
    amount_key, jitter_key, grey_key = jax.random.split(key, 3)
    amounts = strength * jax.random.uniform(amount_key, (4, len(images)), minval=-1)
    amounts = amounts * jax.random.bernoulli(jitter_key, 0.8, (len(images),))
    for adjust, amount in zip(
        (adjust_brightness, adjust_contrast, adjust_saturation), amounts[:3], strict=True
    ):
        images = adjust(images, jnp.maximum(1 + amount, 0))
    images = adjust_hue(images, amounts[3] / 4)
    return jnp.where(chance(grey_key, 0.2, images), grey(images), images)
