"""Barlow Twins (Zbontar et al., 2021) on BeCa's encoder and colour views."""

import jax
from flax import nnx
from ml_collections import ConfigDict

from gazejax import losses
from gazejax.data import colour, views
from gazejax.methods.base import Method, Output
from gazejax.models.heads import Projector


class BarlowTwins(Method):
    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        widths = (self.encoder.features, *[self.options.hidden] * 3)
        self.projector = Projector(widths, self.encoder.dtype, rngs)

    def __call__(self, batch: views.Batch, key: jax.Array) -> Output:
        images = self.encoder.images(batch)
        shown = colour.jitter(key, views.pair(images, images), self.options.jitter)
        first, second = views.unpair(self.projector(self.encoder(shown)))
        loss = losses.barlow_twins(first, second, self.options.redundancy_weight)
        return Output(loss, {}, {"view": shown[::2]})


METHOD = BarlowTwins
