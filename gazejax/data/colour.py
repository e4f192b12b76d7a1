"""Colour transformations of (N, H, W, 3) images in [0, 1], with one draw for each image."""

import jax
import jax.numpy as jnp

# Red, green and blue, each (N, H, W, 1). Kept apart, they let XLA make one pass of many steps.
Channels = list[jax.Array]


def per_image(values: jax.Array) -> jax.Array:
    return values[:, None, None, None]


def chance(key: jax.Array, probability: float, images: jax.Array) -> jax.Array:
    """A mask that broadcasts over the images."""
    return per_image(jax.random.bernoulli(key, probability, (len(images),)))


def _channels(images: jax.Array) -> Channels:
    return jnp.split(images, 3, -1)


def _luma(channels: Channels) -> jax.Array:
    return 0.299 * channels[0] + 0.587 * channels[1] + 0.114 * channels[2]


def grey(images: jax.Array) -> jax.Array:
    """Luma, as one channel."""
    return _luma(_channels(images))


def _blend(channels: Channels, base: jax.Array | float, factor: jax.Array) -> Channels:
    return [jnp.clip(base + per_image(factor) * (channel - base), 0, 1) for channel in channels]


def adjust_brightness(channels: Channels, factor: jax.Array) -> Channels:
    return _blend(channels, 0, factor)


def adjust_contrast(channels: Channels, factor: jax.Array) -> Channels:
    return _blend(channels, _luma(channels).mean((1, 2), keepdims=True), factor)


def adjust_saturation(channels: Channels, factor: jax.Array) -> Channels:
    return _blend(channels, _luma(channels), factor)


def adjust_hue(channels: Channels, turns: jax.Array) -> Channels:
    """Rotates the HSV hue by a fraction of the colour circle."""
    red, green, blue = channels
    high = jnp.maximum(red, jnp.maximum(green, blue))
    chroma = high - jnp.minimum(red, jnp.minimum(green, blue))
    sixths = jnp.where(
        high == red,
        green - blue,
        jnp.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / jnp.maximum(chroma, 1e-8)

    def channel(offset: int) -> jax.Array:
        sector = sixths + 6 * per_image(turns) + offset
        sector = sector - 6 * jnp.floor(sector / 6)
        return high - chroma * jnp.clip(jnp.minimum(sector, 4 - sector), 0, 1)

    return [channel(5), channel(3), channel(1)]


def jitter(key: jax.Array, images: jax.Array, strength: float) -> jax.Array:
    """SimCLR's colour distortion: jitter four times in five, then grey one time in five.

    Brightness, contrast and saturation change by up to `strength`, and hue by a quarter of it.
    """
    amount_key, jitter_key, grey_key = jax.random.split(key, 3)
    amounts = strength * jax.random.uniform(amount_key, (4, len(images)), minval=-1)
    amounts = amounts * jax.random.bernoulli(jitter_key, 0.8, (len(images),))
    brightness, contrast, saturation = jnp.maximum(1 + amounts[:3], 0)
    channels = adjust_brightness(_channels(images), brightness)
    channels = adjust_contrast(channels, contrast)
    channels = adjust_saturation(channels, saturation)
    channels = adjust_hue(channels, amounts[3] / 4)
    is_grey, luma = chance(grey_key, 0.2, images), _luma(channels)
    red, green, blue = (jnp.where(is_grey, luma, channel) for channel in channels)
    # A concatenation here would be fifty times slower on a CPU.
    which = jnp.arange(3)
    return jnp.where(which == 0, red, jnp.where(which == 1, green, blue))
