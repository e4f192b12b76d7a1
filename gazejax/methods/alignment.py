"""Self-training without labels: targets that are the features, less each cluster's distortion.

A cluster is a set of look-alikes, or a person. Their looks shift, stretch and shear their features
a little. Where they happened to look can do the same, by much more. So a difference between
clusters is undone only while it is small enough to be looks.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from gazejax import symmetry

# Clusters take turns in this many slots, and their statistics fade over this many steps.
SLOTS, MEMORY_STEPS = 4096, 200
# Looks alone spread the clusters' means by a quarter of the variance within one. Offsets are
# undone wholly up to the first of these shares, and not at all from the second.
OFFSETS_ARE_LOOKS, OFFSETS_ARE_GAZE = 0.4, 0.8
# Looks change a cluster's deviation by a sixth or so. A log ratio well past this is left alone.
GAINS_ARE_LOOKS = 0.5
# A cluster's covariance starts as everyone's, with the weight of this many images.
PRIOR_IMAGES = 4


def _map_eigenvalues(function: Callable[[jax.Array], jax.Array], matrix: jax.Array) -> jax.Array:
    values, vectors = jnp.linalg.eigh(matrix)
    return (vectors * function(jnp.maximum(values, 0))[..., None, :]) @ vectors.mT


def _inverse_root(covariance: jax.Array) -> jax.Array:
    return _map_eigenvalues(lambda variance: jax.lax.rsqrt(variance + 1e-3), covariance)


def gain_correction(variance: jax.Array) -> jax.Array:
    """exp(-s exp(-(s / GAINS_ARE_LOOKS)^2)), where s is the log of the deviation."""
    s = 0.5 * jnp.log(variance + 1e-3)
    return jnp.exp(-s * jnp.exp(-jnp.square(s / GAINS_ARE_LOOKS)))


def real_offsets(offsets: jax.Array, weights: jax.Array) -> jax.Array:
    """The part of the clusters' (P, 1, D) mean features that is where they looked.

    A face's looks are nearly symmetric, so they hardly move an odd feature: all of that stays.
    """

    def kept_share(variance: jax.Array) -> jax.Array:
        return jnp.interp(variance, np.array([OFFSETS_ARE_LOOKS, OFFSETS_ARE_GAZE]), np.arange(2.0))

    even, odd = symmetry.split(offsets)
    even = even - (weights * even).sum(0)
    kept = _map_eigenvalues(kept_share, (weights * even.mT * even).sum(0))
    return jnp.concatenate([even @ kept, odd], -1)


class Alignment(nnx.Module):
    """Keeps each cluster's running count, sum and sum of products, as one matrix."""

    def __init__(self, features: int):
        self.moments = nnx.Variable(jnp.zeros((SLOTS, 1 + features, 1 + features)))

    def _kept_share(self, added: jax.Array) -> jax.Array | float:
        return 1 - 1 / MEMORY_STEPS

    def _update(self, z: jax.Array, slot: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each slot's (1, 1) count, (1, D) mean and (D, D) scatter about that mean."""
        extended = jnp.concatenate([jnp.ones((len(z), 1)), z], 1)
        added = jax.ops.segment_sum(extended[:, :, None] * extended[:, None], slot, SLOTS)
        moments = self.moments[...] = self.moments[...] * self._kept_share(added) + added
        counts, sums = moments[:, :1, :1], moments[:, :1, 1:]
        means = sums / jnp.maximum(counts, 1e-6)
        # Even and odd features are not mixed, or a target would not flip with its face.
        return (
            counts,
            means,
            (moments[:, 1:, 1:] - sums.mT * means) * symmetry.same_parity(z.shape[1]),
        )

    def __call__(self, z: jax.Array, cluster: jax.Array) -> jax.Array:
        """(N, D) targets, of covariance about 1 over everyone. No gradient flows."""
        slot, z = cluster % SLOTS, jax.lax.stop_gradient(z)
        counts, means, scatters = self._update(z, slot)
        with jax.default_matmul_precision("highest"):
            # Whitening everyone first leaves each cluster only its own distortion to undo.
            shared = _inverse_root(scatters.sum(0) / counts.sum())
            deviations = (z[:, None] - means[slot]) @ shared
            own_scatter = shared @ scatters[slot] @ shared
            return self._targets(deviations, own_scatter, means @ shared, counts, slot)[:, 0]

    def _targets(
        self,
        deviations: jax.Array,
        scatter: jax.Array,
        means: jax.Array,
        counts: jax.Array,
        slot: jax.Array,
    ) -> jax.Array:
        identity, weights = jnp.eye(means.shape[-1]), counts / counts.sum()
        covariance = (scatter + PRIOR_IMAGES * identity) / (counts[slot] + PRIOR_IMAGES)
        deviations = deviations @ _map_eigenvalues(gain_correction, covariance)
        offsets = real_offsets(means, weights)
        between = (weights * offsets.mT * offsets).sum(0) * symmetry.same_parity(len(identity))
        return (deviations + offsets[slot]) @ _inverse_root(identity + between)


class WholeAlignment(Alignment):
    """What runs of format 1 trained with: it undoes every difference between people."""

    def _kept_share(self, added: jax.Array) -> jax.Array:
        return (1 - 1 / 64) ** added[:, :1, :1]

    def _targets(
        self,
        deviations: jax.Array,
        scatter: jax.Array,
        means: jax.Array,
        counts: jax.Array,
        slot: jax.Array,
    ) -> jax.Array:
        return deviations @ _inverse_root(scatter / counts[slot])
