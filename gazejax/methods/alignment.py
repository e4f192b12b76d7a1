"""Self-training without labels: each person's features are pulled to everyone's distribution.

Where people have looked about in similar ways, whatever shifts, stretches or shears one person's
features is their appearance. Undoing that gives better features than the encoder's own, as targets.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

# More people than this share their statistics.
SLOTS = 4096
# How many of a person's latest images their statistics follow.
MEMORY = 64


def _inverse_root(covariance: jax.Array) -> jax.Array:
    values, vectors = jnp.linalg.eigh(covariance)
    return (vectors * jax.lax.rsqrt(jnp.maximum(values, 0) + 1e-3)[..., None, :]) @ vectors.mT


class Alignment(nnx.Module):
    """Keeps each person's running count, sum and sum of products, as one matrix."""

    def __init__(self, features: int):
        self.moments = nnx.Variable(jnp.zeros((SLOTS, 1 + features, 1 + features)))

    def _update(self, z: jax.Array, slot: jax.Array) -> jax.Array:
        extended = jnp.concatenate([jnp.ones((len(z), 1)), z], 1)
        added = jax.ops.segment_sum(extended[:, :, None] * extended[:, None], slot, SLOTS)
        self.moments[...] = self.moments[...] * (1 - 1 / MEMORY) ** added[:, :1, :1] + added
        return self.moments[...]

    def __call__(self, z: jax.Array, person: jax.Array) -> jax.Array:
        """(N, D) features, with each person's at mean 0 and covariance 1. No gradient flows."""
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
            own = _inverse_root(shared @ (scatters / jnp.maximum(counts, 1))[slot] @ shared)
            return ((z[:, None] - means[slot]) @ shared @ own)[:, 0]
