"""SwAT (Farkhondeh et al., 2022), and SwAV, which is SwAT without the feature transform layer."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from gazejax import losses
from gazejax.data.views import Batch
from gazejax.methods.base import Output
from gazejax.methods.equivariant import TransformedViews, equalize


class SwAT(TransformedViews):
    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        shape = (self.options.prototypes, self.options.outputs)
        self.prototypes = nnx.Param(jax.random.normal(rngs.params(), shape))

    def __call__(self, batch: Batch, key: jax.Array) -> Output:
        options = self.options
        z, turns, pictures = self.project_views(batch, key)
        # Before the layer, which would turn even one constant feature into many.
        spread = losses.l2_normalize(z[0]).var(0).sum()
        if options.equivariant:
            z = equalize(z, turns)
        first, second = (
            losses.pairwise_dot(losses.l2_normalize(v), self.prototypes[...]) for v in z
        )
        codes = (
            losses.sinkhorn(first, options.epsilon, options.iterations),
            losses.sinkhorn(second, options.epsilon, options.iterations),
        )
        nearest = jax.nn.one_hot(first.argmax(1), options.prototypes, dtype=bool)
        scalars = {
            "feature_spread": spread,
            "prototypes_used": nearest.any(0).sum().astype(jnp.float32),
            "code_entropy": jax.scipy.special.entr(codes[0]).sum(1).mean(),
        }
        loss = losses.swapped_prediction((first, second), codes, options.temperature)
        return Output(loss, scalars, pictures)

    def frozen(self, epoch: jax.Array) -> dict[str, jax.Array]:
        return {"prototypes": epoch < self.options.freeze_epochs}

    def constrain(self) -> None:
        self.prototypes[...] = losses.l2_normalize(self.prototypes[...])

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        uniform = scalars["code_entropy"] > 0.98 * math.log(self.options.prototypes)
        if uniform or scalars["prototypes_used"] < 1.5 or scalars["feature_spread"] < 0.01:
            return [
                "the prototypes have collapsed: the codes no longer tell images apart. "
                "Lower --config.method.epsilon or the learning rate."
            ]
        return []


METHOD = SwAT
