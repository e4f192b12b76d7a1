"""PeCLR (Spurr et al., 2021): NT-Xent after each view's own rotation is undone in its feature."""

import jax
import jax.numpy as jnp

from gazejax import losses
from gazejax.data.views import Batch
from gazejax.methods.base import Output
from gazejax.methods.equivariant import TransformedViews, turn_features


def undo_turn(z: jax.Array, turn: jax.Array) -> jax.Array:
    """Turns the feature's points back about their centroid, which gets no gradient."""
    z = losses.l2_normalize(z)
    centroid = jax.lax.stop_gradient(z.reshape(len(z), 2, -1).mean(-1))
    centroid = jnp.repeat(centroid, z.shape[1] // 2, axis=1)
    return turn_features(z - centroid, turn.mT) + centroid


class PeCLR(TransformedViews):
    def __call__(self, batch: Batch, key: jax.Array) -> Output:
        z, turns, pictures = self.project_views(batch, key)
        first, second = map(undo_turn, z, turns)
        return Output(losses.info_nce(first, second, self.options.temperature), {}, pictures)


METHOD = PeCLR
