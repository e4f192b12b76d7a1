"""Self-training without labels: targets that are the features, less each person's own distortion.

A person's looks shift, stretch and shear their features a little. Where they looked can do the same,
by much more. So a difference between people is undone only while it is small enough to be looks.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

# More people than this share their statistics.
SLOTS = 4096
# How many of a person's latest images their statistics follow.
MEMORY = 64
# Looks alone spread people's means by a quarter of the variance within a person. Offsets are
# undone wholly up to the first of these shares, and not at all from the second.
OFFSETS_ARE_LOOKS, OFFSETS_ARE_GAZE = 0.4, 0.8
# Looks change a person's deviation by a sixth or so. A log ratio well past this is left alone.
GAINS_ARE_LOOKS = 0.5


def _map_eigenvalues(function: Callable[[jax.Array], jax.Array], matrix: jax.Array) -> jax.Array:
    values, vectors = jnp.linalg.eigh(matrix)
    return (vectors * function(jnp.maximum(values, 0))[..., None, :]) @ vectors.mT


def _inverse_root(covariance: jax.Array) -> jax.Array:
    return _map_eigenvalues(lambda variance: jax.lax.rsqrt(variance + 1e-3), covariance)


def gain_correction(variance: jax.Array) -> jax.Array:
    """exp(-s exp(-(s / GAINS_ARE_LOOKS)^2)), where s is the log of the deviation."""
    s = 0.5 * jnp.log(variance + 1e-3)
    return jnp.exp(-s * jnp.exp(-jnp.square(s / GAINS_ARE_LOOKS)))


def real_share(variance: jax.Array) -> jax.Array:
    """How much of people's offsets stays, in a direction in which they have this variance."""
    return jnp.clip((variance - OFFSETS_ARE_LOOKS) / (OFFSETS_ARE_GAZE - OFFSETS_ARE_LOOKS), 0, 1)


class Alignment(nnx.Module):
    """Keeps each person's running count, sum and sum of products, as one matrix.

    Unless it is `cautious`, it undoes every difference, as runs of format 1 did.
    """

    def __init__(self, features: int, cautious: bool = True):
        self.cautious = cautious
        self.moments = nnx.Variable(jnp.zeros((SLOTS, 1 + features, 1 + features)))

    def _update(self, z: jax.Array, slot: jax.Array) -> jax.Array:
        extended = jnp.concatenate([jnp.ones((len(z), 1)), z], 1)
        added = jax.ops.segment_sum(extended[:, :, None] * extended[:, None], slot, SLOTS)
        self.moments[...] = self.moments[...] * (1 - 1 / MEMORY) ** added[:, :1, :1] + added
        return self.moments[...]

    def __call__(self, z: jax.Array, person: jax.Array) -> jax.Array:
        """(N, D) targets, of covariance about 1 over everyone. No gradient flows."""
        slot, z = person % SLOTS, jax.lax.stop_gradient(z)
        moments = self._update(z, slot)
        counts, sums = moments[:, :1, :1], moments[:, :1, 1:]
        means = sums / jnp.maximum(counts, 1)
        # Even and odd features are not mixed, or a target would not flip with its face.
        same_parity = np.kron(np.eye(2), np.ones((z.shape[1] // 2,) * 2))
        scatters = (moments[:, 1:, 1:] - sums.mT * means) * same_parity
        # Whitening everyone first leaves each person only their own distortion to undo.
        with jax.default_matmul_precision("highest"):
            shared = _inverse_root(scatters.sum(0) / counts.sum())
            own = shared @ (scatters / jnp.maximum(counts, 1))[slot] @ shared
            deviations = (z[:, None] - means[slot]) @ shared
            if not self.cautious:
                return (deviations @ _inverse_root(own))[:, 0]
            deviations = deviations @ _map_eigenvalues(gain_correction, own)
            offsets, weights = means @ shared, counts / counts.sum()
            offsets = _real_offsets(offsets, weights)
            between = (weights * offsets.mT * offsets).sum(0) * same_parity
            return ((deviations + offsets[slot]) @ _inverse_root(jnp.eye(len(shared)) + between))[
                :, 0
            ]


def _real_offsets(offsets: jax.Array, weights: jax.Array) -> jax.Array:
    """The part of people's (P, 1, D) mean features that is where they looked.

    A face's looks are nearly symmetric, so they hardly move an odd feature: all of that stays.
    """
    even, odd = jnp.split(offsets, 2, -1)
    even = even - (weights * even).sum(0)
    kept = _map_eigenvalues(real_share, (weights * even.mT * even).sum(0))
    return jnp.concatenate([even @ kept, odd], -1)
