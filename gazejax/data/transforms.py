"""SwAT's eight transformations of (N, H, W, 3) images in [0, 1], and the policy that mixes them."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from gazejax.data import colour

# In the order of application.
NAMES = ("sobel", "blur", "colour", "noise", "cutout", "flip", "rotate", "scale")
BLUR_RADIUS = 6
NOISE_DEVIATION = 30 / 255


def _filter(images: jax.Array, taps: jax.Array, axis: int) -> jax.Array:
    """Correlates one axis with (N or 1, K) taps. The border is mirrored."""
    radius, length = taps.shape[1] // 2, images.shape[axis]
    padding = [(radius, radius) if other == axis else (0, 0) for other in range(4)]
    padded = jnp.pad(images, padding, mode="reflect")
    shifted = (jax.lax.slice_in_dim(padded, k, k + length, axis=axis) for k in range(len(taps.T)))
    return sum(
        (colour.per_image(t) * s for t, s in zip(taps.T, shifted, strict=True)), jnp.zeros(())
    )


def sobel(images: jax.Array) -> jax.Array:
    """The magnitude of the luma's gradient, clipped to 1, as one channel."""
    luma, slope, smooth = colour.grey(images), jnp.array([[-1, 0, 1]]), jnp.array([[1, 2, 1]])
    down = _filter(_filter(luma, slope, 1), smooth, 2)
    across = _filter(_filter(luma, smooth, 1), slope, 2)
    return jnp.minimum(jnp.sqrt(down**2 + across**2), 1)


def blur(images: jax.Array, sigma: jax.Array) -> jax.Array:
    taps = jax.nn.softmax(-0.5 * (jnp.arange(-BLUR_RADIUS, BLUR_RADIUS + 1) / sigma[:, None]) ** 2)
    # Without the barrier, the compiler would redo the first pass for each tap of the second.
    return _filter(jax.lax.optimization_barrier(_filter(images, taps, 1)), taps, 2)


def add_noise(key: jax.Array, images: jax.Array) -> jax.Array:
    return jnp.clip(images + NOISE_DEVIATION * jax.random.normal(key, images.shape), 0, 1)


def cutout(images: jax.Array, position: jax.Array) -> jax.Array:
    """Blacks out a square of 64 / 224 of the shorter side. (N, 2) values in [0, 1) place it."""
    side = round(64 * min(images.shape[1:3]) / 224)

    def covered(axis: int) -> jax.Array:
        length = images.shape[1 + axis]
        offset = jnp.arange(length) - jnp.floor(position[:, axis, None] * (length - side + 1))
        return (offset >= 0) & (offset < side)

    return jnp.where(covered(0)[:, :, None, None] & covered(1)[:, None, :, None], 0, images)


def orientation(flip: jax.Array, angle: jax.Array) -> jax.Array:
    """(N, 2, 2) matrices on (x, y): a horizontal flip, then a counter-clockwise turn."""
    cos, sin, sign = jnp.cos(angle), jnp.sin(angle), jnp.where(flip, -1.0, 1.0)
    return jnp.stack([sign * cos, sin, -sign * sin, cos], -1).reshape(-1, 2, 2)


def warp(
    images: jax.Array, turn: jax.Array, scale: jax.Array, shift: jax.Array | None = None
) -> jax.Array:
    """Turns and scales about the centre, then shifts by (N, 2) pixels, in one bilinear resampling.

    `turn` comes from `orientation`. What enters from outside the picture is black.
    """
    height, width = images.shape[1:3]
    shift = jnp.zeros((len(images), 2)) if shift is None else shift
    x = per_pixel(1 / scale) * (jnp.arange(width) - (width - 1) / 2 - per_pixel(shift[:, 0]))
    y = jnp.arange(height)[:, None] - (height - 1) / 2 - per_pixel(shift[:, 1])
    y = per_pixel(1 / scale) * y
    # An orthogonal matrix's inverse is its transpose.
    columns = per_pixel(turn[:, 0, 0]) * x + per_pixel(turn[:, 1, 0]) * y + (width - 1) / 2
    rows = per_pixel(turn[:, 0, 1]) * x + per_pixel(turn[:, 1, 1]) * y + (height - 1) / 2
    return jax.lax.platform_dependent(
        images, rows, columns, tpu=sample_by_products, default=sample_by_gathers
    )


def per_pixel(values: jax.Array) -> jax.Array:
    return values[:, None, None]


def sample_by_gathers(images: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """Bilinear samples of each image at its (N, H, W) positions."""

    def sample(channel: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return jax.scipy.ndimage.map_coordinates(channel, [rows, columns], order=1)

    return jax.vmap(jax.vmap(sample, (2, None, None), 2))(images, rows, columns)


def sample_by_products(images: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """The same for a turn of under 90 degrees, as two matrix products: a TPU gathers slowly.

    Each column of the output is a straight line through the source. The first pass samples every
    source row where that line crosses it, and the second interpolates between those rows (Catmull
    and Smith, 1980). With no turn, that is exactly bilinear.
    """

    def weights(positions: jax.Array, length: int) -> jax.Array:
        return jnp.maximum(1 - jnp.abs(positions[..., None] - jnp.arange(length)), 0)

    height, width = images.shape[1:3]
    slope = (columns[:, -1:] - columns[:, :1]) / (rows[:, -1:] - rows[:, :1])
    crossings = columns[:, :1] + slope * (jnp.arange(height)[:, None] - rows[:, :1])
    on_lines = jnp.einsum("nrxw,nrwc->nrxc", weights(crossings, width), images)
    return jnp.einsum("nyxr,nrxc->nyxc", weights(rows, height), on_lines)


def random_scale(key: jax.Array, probability: float, count: int) -> jax.Array:
    whether, how_much = jax.random.split(key)
    scale = jax.random.uniform(how_much, (count,), minval=0.7, maxval=1.4)
    return jnp.where(jax.random.uniform(whether, (count,)) < probability, scale, 1)


def view(
    key: jax.Array, images: jax.Array, p: Mapping[str, float], jitter: float
) -> tuple[jax.Array, jax.Array]:
    """Applies each transformation with its probability. Returns the images and their turns."""
    count = len(images)
    keys = dict(zip(NAMES, jax.random.split(key, (len(NAMES), 2)), strict=True))
    chosen = {name: jax.random.uniform(keys[name][0], (count,)) < p[name] for name in NAMES}

    def uniform(name: str, low: float, high: float, *shape: int) -> jax.Array:
        return jax.random.uniform(keys[name][1], (count, *shape), minval=low, maxval=high)

    clean = images
    steps = {
        "blur": lambda x: blur(x, uniform("blur", 0.1, 2)),
        "colour": lambda x: colour.jitter(keys["colour"][1], x, jitter),
        "noise": lambda x: add_noise(keys["noise"][1], x),
        # It replaces the three above, which is how a Sobel view skips them.
        "sobel": lambda _: sobel(clean),
        "cutout": lambda x: cutout(x, uniform("cutout", 0, 1, 2)),
    }
    for name, step in steps.items():
        if p[name]:
            images = jnp.where(colour.per_image(chosen[name]), step(images), images)

    angle = chosen["rotate"] * uniform("rotate", -jnp.pi / 4, jnp.pi / 4)
    turn = orientation(chosen["flip"], angle)
    if p["flip"] or p["rotate"] or p["scale"]:
        images = warp(images, turn, random_scale(keys["scale"][1], p["scale"], count))
    return images, turn


def two_views(
    key: jax.Array, images: jax.Array, p: Mapping[str, float], jitter: float
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    """Both views, then both turns. Only the first may be Sobel, and only the second flipped."""
    first_key, second_key = jax.random.split(key)
    first, first_turn = view(first_key, images, {**p, "flip": 0}, jitter)
    second, second_turn = view(second_key, images, {**p, "sobel": 0}, jitter)
    return (first, second), (first_turn, second_turn)
