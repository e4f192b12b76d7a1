"""BeCa (Wang et al., 2024): InfoNCE between two colour views, plus decoding the eyes.

The weights of the two terms also give SimCLR, the auto-encoders and InfoMSE alone.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from gazejax import losses
from gazejax.data import colour, views
from gazejax.data.record import EYES_SIZE
from gazejax.errors import GazeError, one_of
from gazejax.methods.base import Method, Output
from gazejax.models import decoders, layers
from gazejax.models.vit import ViT


class BeCa(Method):
    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        options, features = self.options, self.encoder.features
        decodes = bool(options.gamma or options.beta)
        if not (decodes or options.contrast):
            raise GazeError("method.contrast, method.gamma and method.beta are all zero: no loss.")
        self.decodes_eyes = one_of(options.target, ("eyes", "face"), "method.target") == "eyes"
        self.projection = layers.Linear(features, 128, rngs) if options.contrast else None
        is_vit = isinstance(self.encoder.backbone, ViT)
        decoder = decoders.TransformerDecoder if is_vit else decoders.ConvDecoder
        size = EYES_SIZE if self.decodes_eyes else face_size
        self.decoder = decoder(features, size, self.encoder.dtype, rngs) if decodes else None

    @property
    def needs(self) -> tuple[str, ...]:
        return ("eyes",) if self.decoder and self.decodes_eyes else self.encoder.needs

    def target(self, batch: views.Batch) -> jax.Array:
        """What is decoded: the clean picture, whichever view the encoder saw."""
        if self.decodes_eyes:
            target, parts = views.eyes(batch, self.options.eye_width), 2
        else:
            target, parts = views.to_float(batch["face"]), 1
        return views.standardize(target, parts) if self.options.standardize else target

    def __call__(self, batch: views.Batch, key: jax.Array) -> Output:
        options = self.options
        # Only the contrastive term needs a second view.
        count = 2 if self.projection else 1
        shown = jnp.repeat(self.encoder.images(batch), count, axis=0)
        shown = colour.jitter(key, shown, options.jitter)
        z = self.encoder(shown)

        loss, scalars, pictures = jnp.zeros(()), {}, {"view": shown[::count]}
        if self.projection:
            first, second = views.unpair(self.projection(z))
            scalars["info_nce"] = losses.info_nce(first, second, options.temperature)
            loss += options.contrast * scalars["info_nce"]
        if self.decoder:
            target = self.target(batch)
            decoded = self.decoder(z).reshape(len(target), count, *target.shape[1:])
            pictures |= {"target": target, "reconstruction": decoded[:, 0]}
            scalars["mse"] = losses.mse(decoded, target[:, None])
            loss += options.gamma * scalars["mse"]
            if options.beta:
                each_view = [decoded[:, view] for view in range(count)]
                info_mse = [losses.info_mse(view, target, options.c) for view in each_view]
                scalars["info_mse"] = jnp.stack(info_mse).mean()
                loss += options.beta * scalars["info_mse"]
                # The compiler shares these logits with the loss.
                nearest = losses.info_mse_logits(each_view[0], target, options.c).argmax(1)
                scalars["match_accuracy"] = jnp.mean(nearest == jnp.arange(len(target)))
        return Output(loss, scalars, pictures)


METHOD = BeCa
