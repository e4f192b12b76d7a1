"""What the step makes of a batch on the device: float images, paired views and eye patches."""

import jax
import jax.numpy as jnp

from gazejax.data import colour
from gazejax.errors import GazeError
from gazejax.geometry import EYE_SIZE

Batch = dict[str, jax.Array]
# A patch's width over the distance between its eye's corners, as in GazeHub's patches.
EYE_WIDTH = 1.5


def to_float(images: jax.Array) -> jax.Array:
    return images.astype(jnp.float32) / 255


def pair(first: jax.Array, second: jax.Array) -> jax.Array:
    """Two views as one batch of 2B. Interleaving leaves each image on its device."""
    return jnp.stack([first, second], 1).reshape(-1, *first.shape[1:])


def unpair(both: jax.Array) -> tuple[jax.Array, jax.Array]:
    both = both.reshape(-1, 2, *both.shape[1:])
    return both[:, 0], both[:, 1]


def eye_boxes(corners: jax.Array, width: float = EYE_WIDTH) -> tuple[jax.Array, jax.Array]:
    """(..., 4, 2) corners -> each eye's (..., 2, 2) centre and (..., 2) width, in pixels."""
    left, right = corners[..., 0::2, :], corners[..., 1::2, :]
    return (left + right) / 2, jnp.maximum(width * jnp.abs(right - left)[..., 0], 1)


def _sampling_weights(centre: jax.Array, step: jax.Array, outputs: int, inputs: int) -> jax.Array:
    """(..., outputs, inputs) linear interpolation, widened to antialias. Edges repeat."""
    step = step[..., None, None]
    offsets = jnp.arange(outputs)[:, None] - (outputs - 1) / 2
    positions = jnp.clip(centre[..., None, None] + step * offsets, 0, inputs - 1)
    reach = jnp.maximum(jnp.abs(step), 1)
    weights = jnp.maximum(1 - jnp.abs(positions - jnp.arange(inputs)) / reach, 0)
    return weights / weights.sum(-1, keepdims=True)


def cut(
    images: jax.Array, centres: jax.Array, steps: jax.Array, size: tuple[int, int]
) -> jax.Array:
    """(N, P, *size, C) upright patches about (N, P, 2) centres, with (N, P, 2) pixels a step.

    Both are (x, y). A negative step mirrors its patch.
    """
    down = _sampling_weights(centres[..., 1], steps[..., 1], size[0], images.shape[1])
    across = _sampling_weights(centres[..., 0], steps[..., 0], size[1], images.shape[2])
    # Two small matrix products: a gather would be slow on a TPU.
    strips = jnp.einsum("neyh,nhwc->neywc", down, images)
    return jnp.einsum("nexw,neywc->neyxc", across, strips)


def cut_eyes(faces: jax.Array, corners: jax.Array, width: float = EYE_WIDTH) -> jax.Array:
    """(N, 72, 60, 3): the image-left eye's patch above the image-right eye's."""
    centres, widths = eye_boxes(corners, width)
    steps = jnp.broadcast_to(widths[..., None] / EYE_SIZE[1], centres.shape)
    return cut(faces, centres, steps, EYE_SIZE).reshape(len(faces), -1, EYE_SIZE[1], 3)


def eyes(batch: Batch, width: float = EYE_WIDTH) -> jax.Array:
    """The batch's eye patches in [0, 1]: cut from the faces, or from the stored patches."""
    if "eyes" not in batch:
        return cut_eyes(to_float(batch["face"]), batch["eye_corners"], width)
    if width > EYE_WIDTH:
        raise GazeError(f"These records store their eye patches, at a width of only {EYE_WIDTH}.")
    if width == EYE_WIDTH:
        return to_float(batch["eyes"])
    patches = to_float(batch["eyes"]).reshape(-1, *EYE_SIZE, 3)
    centres = jnp.broadcast_to((jnp.array(EYE_SIZE[::-1]) - 1) / 2, (len(patches), 1, 2))
    middles = cut(patches, centres, jnp.full(centres.shape, width / EYE_WIDTH), EYE_SIZE)
    return middles.reshape(batch["eyes"].shape)


def equalize(images: jax.Array, parts: int) -> jax.Array:
    """Makes each of an image's stacked parts grey, with a flat histogram over [0, 1].

    A pixel becomes the share of its part that is darker, so light and skin tone drop out, and a
    part that was equalised already stays as it is.
    """

    def ranks(levels: jax.Array) -> jax.Array:
        counts = jnp.bincount(levels, length=256)
        return ((counts.cumsum() - counts / 2) / len(levels))[levels]

    levels = jnp.round(255 * colour.grey(images)).astype(jnp.int32).reshape(len(images), parts, -1)
    flat = jax.vmap(jax.vmap(ranks))(levels)
    return jnp.broadcast_to(flat.reshape(*images.shape[:3], 1), images.shape)


def standardize(images: jax.Array, parts: int) -> jax.Array:
    """Gives each of an image's stacked parts a mean of 0.5 and a deviation of about 0.25."""
    flat = images.reshape(len(images), parts, -1)
    scores = (flat - flat.mean(-1, keepdims=True)) / (flat.std(-1, keepdims=True) + 0.01)
    return (0.5 + 0.25 * scores).reshape(images.shape)
