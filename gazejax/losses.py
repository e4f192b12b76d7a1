"""Losses as pure functions of arrays.

All of them compute in float32. Under `jax.jit` with a sharded batch they span the global batch.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def _float32(x: ArrayLike) -> jax.Array:
    return jnp.asarray(x, jnp.float32)


def pairwise_dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """a @ b.T in true float32: accelerators would round the operands by default."""
    return jnp.matmul(a, b.T, precision=jax.lax.Precision.HIGHEST)


def l2_normalize(x: ArrayLike) -> jax.Array:
    """Scales rows to unit length. A row of zeros stays zero, with a finite gradient."""
    x = _float32(x)
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, -1, keepdims=True), 1e-24))


def _diagonal_cross_entropy(logits: jax.Array) -> jax.Array:
    """Mean cross-entropy where row i's class is i."""
    # A mask, unlike a gather, leaves the rows on their devices.
    own = jnp.eye(len(logits), logits.shape[1], dtype=bool)
    return -jnp.where(own, jax.nn.log_softmax(logits), 0).sum(1).mean()


def info_nce(z1: ArrayLike, z2: ArrayLike, temperature: float) -> jax.Array:
    """NT-Xent between two (B, D) views, as the mean over the 2B anchors."""
    a, b = l2_normalize(z1), l2_normalize(z2)
    across = pairwise_dot(a, b) / temperature
    itself = jnp.eye(len(a), dtype=bool)

    def one_direction(anchors: jax.Array, other_view: jax.Array) -> jax.Array:
        same_view = jnp.where(itself, -jnp.inf, pairwise_dot(anchors, anchors) / temperature)
        return _diagonal_cross_entropy(jnp.concatenate([other_view, same_view], 1))

    return (one_direction(a, across) + one_direction(b, across.T)) / 2


def mse(prediction: ArrayLike, target: ArrayLike) -> jax.Array:
    """The squared error, as the mean over every element."""
    return jnp.mean(jnp.square(_float32(prediction) - _float32(target)))


def total_variance(x: ArrayLike) -> jax.Array:
    """The mean over a batch of |x_i - mean|^2, which is a sum over each sample."""
    return _float32(x).var(0).sum()


def _by_columns(pictures: jax.Array) -> jax.Array:
    """(B, pixels), where each device of the current mesh holds a few pixels of every picture.

    All pairs can then be compared without any device gathering the pictures.
    """
    flat, mesh = pictures.reshape(len(pictures), -1), jax.sharding.get_abstract_mesh()
    if mesh.size <= 1 or not mesh.are_all_axes_auto:
        return flat
    flat = jnp.pad(flat, ((0, 0), (0, -flat.shape[1] % mesh.size)))
    # Pinning the rows first keeps the new layout from spreading back into the model.
    flat = jax.lax.with_sharding_constraint(flat, jax.P(mesh.axis_names))
    return jax.lax.with_sharding_constraint(flat, jax.P(None, mesh.axis_names))


def info_mse_logits(prediction: ArrayLike, target: ArrayLike, c: ArrayLike) -> jax.Array:
    """(B, B) values of -|prediction_i - target_j|^2 / c, up to a constant in each row."""
    return _nearness(_by_columns(_float32(prediction)), _by_columns(_float32(target)), c)


def _nearness(predictions: jax.Array, targets: jax.Array, c: ArrayLike) -> jax.Array:
    # Distances ignore a common shift. Removing it keeps the expanded square from cancelling.
    centre = jax.lax.stop_gradient(targets.mean(0))
    predictions, targets = predictions - centre, targets - centre
    return (2 * pairwise_dot(predictions, targets) - jnp.sum(targets * targets, 1)) / c


def info_mse(prediction: ArrayLike, target: ArrayLike, c: ArrayLike) -> jax.Array:
    """InfoMSE: each prediction must lie nearer to its own target than to the batch's others.

    The squared distance is summed over a sample, and the loss is the mean over the batch.
    """
    return _diagonal_cross_entropy(info_mse_logits(prediction, target, c))


def info_mse_in_groups(prediction: ArrayLike, target: ArrayLike, c: ArrayLike) -> jax.Array:
    """InfoMSE on (groups, K, ...) arrays. Only a sample's own group gives its negatives."""
    a, b = (x.reshape(*x.shape[:2], -1) for x in map(_float32, (prediction, target)))
    logits = jax.vmap(_nearness, (0, 0, None))(a, b, c)
    return jax.vmap(_diagonal_cross_entropy)(logits).mean()


def match_in_groups(first: ArrayLike, second: ArrayLike) -> jax.Array:
    """Each of two (groups, K, D) estimates must lie nearest to its partner within its group."""
    return (info_mse_in_groups(first, second, 1) + info_mse_in_groups(second, first, 1)) / 2


def variance_of_group_means(z: ArrayLike) -> jax.Array:
    """The variance between groups of centred (groups, K, D) features: mean(m^2 - s^2 / K).

    m and s^2 are a group's mean and variance. Subtracting s^2 / K makes the estimate unbiased.
    """
    z = _float32(z)
    return jnp.mean(jnp.square(z.mean(1)) - z.var(1, ddof=1) / z.shape[1])


def sinkhorn(scores: ArrayLike, epsilon: float, iterations: int) -> jax.Array:
    """(B, K) codes whose rows sum to 1 and that share the batch out evenly. No gradient flows."""
    # exp(scores / epsilon) would overflow, so the scaling is done on logarithms.
    log_codes = jax.lax.stop_gradient(_float32(scores)) / epsilon
    for _ in range(iterations):
        log_codes = jax.nn.log_softmax(jax.nn.log_softmax(log_codes, axis=0), axis=1)
    return jax.nn.softmax(log_codes, axis=1)


def swapped_prediction(
    scores: tuple[ArrayLike, ArrayLike], codes: tuple[ArrayLike, ArrayLike], temperature: float
) -> jax.Array:
    """SwAV's loss: each view's (B, K) scores predict the other view's codes."""
    first, second = (
        -jnp.sum(_float32(code) * jax.nn.log_softmax(_float32(score) / temperature), 1).mean()
        for score, code in zip(scores, codes[::-1], strict=True)
    )
    return (first + second) / 2


def barlow_twins(z1: ArrayLike, z2: ArrayLike, redundancy_weight: float = 0.0051) -> jax.Array:
    """Pulls the cross-correlation of two (B, D) views towards the identity."""
    a, b = ((z - z.mean(0)) * jax.lax.rsqrt(z.var(0) + 1e-5) for z in map(_float32, (z1, z2)))
    correlation = pairwise_dot(a.T, b.T) / len(a)
    diagonal = jnp.eye(len(correlation), dtype=bool)
    return jnp.where(diagonal, (1 - correlation) ** 2, redundancy_weight * correlation**2).sum()


def masked_patch_mse(prediction: ArrayLike, patches: ArrayLike, hidden: ArrayLike) -> jax.Array:
    """MAE's loss on (B, L, P) patches, each standardised, where the (B, L) mask is true."""
    patches = _float32(patches)
    deviation = jnp.sqrt(patches.var(-1, ddof=1, keepdims=True) + 1e-6)
    target = (patches - patches.mean(-1, keepdims=True)) / deviation
    return jnp.mean(jnp.square(_float32(prediction) - target).mean(-1), where=hidden)


def gaze_l1(prediction: ArrayLike, gaze: ArrayLike) -> jax.Array:
    """The mean absolute error of (B, 2) angles. The way round through 180 degrees counts."""
    difference = _float32(prediction) - _float32(gaze)
    return jnp.abs(difference - 2 * jnp.pi * jnp.round(difference / (2 * jnp.pi))).mean()
