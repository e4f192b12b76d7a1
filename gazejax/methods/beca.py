"""BeCa (Wang et al., 2024): InfoNCE between two colour views, plus decoding the eyes.

The weights of the two terms also give SimCLR, the auto-encoders and InfoMSE alone.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from gazejax import losses
from gazejax.data import colour, views
from gazejax.errors import GazeError, one_of
from gazejax.geometry import EYES_SIZE
from gazejax.methods.base import Method, Output
from gazejax.models import decoders, layers
from gazejax.models.vit import ViT

# The paper gives gamma 1 and beta 0.01, but no scale for either term. At these scales, each gives
# about as much of the gradient at the feature as InfoNCE does.
MSE_SCALE, INFO_MSE_SCALE = 4.0, 300.0
# `method.c` is InfoMSE's C for targets of this total variance, which is about the eyes'.
REFERENCE_VARIANCE = 500.0


class BeCa(Method):
    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        options, features = self.options, self.encoder.features
        decodes = bool(options.gamma or options.beta)
        if not (decodes or options.contrast):
            raise GazeError("method.contrast, method.gamma and method.beta are all zero: no loss.")
        self.decodes_eyes = one_of(options.target, ("eyes", "face"), "method.target") == "eyes"
        self.projection = layers.linear(features, 128, rngs) if options.contrast else None
        is_vit = isinstance(self.encoder.backbone, ViT)
        decoder = decoders.TransformerDecoder if is_vit else decoders.ConvDecoder
        size = EYES_SIZE if self.decodes_eyes else face_size
        self.decoder = decoder(features, size, self.encoder.dtype, rngs) if decodes else None
        self.terms = ("info_nce", "decoding") if decodes and options.contrast else ()

    @property
    def needs(self) -> tuple[str, ...]:
        return ("eyes",) if self.decoder and self.decodes_eyes else self.encoder.needs

    def target(self, batch: views.Batch) -> jax.Array:
        """What is decoded: the clean picture, whichever view the encoder saw."""
        options, parts = self.options, 2 if self.decodes_eyes else 1
        if self.decodes_eyes:
            target = views.eyes(batch, options.eye_width)
            target = views.equalize(target, parts) if options.equalize else target
        else:
            target = views.to_float(batch["face"])
        return views.standardize(target, parts) if options.standardize else target

    def reconstruction_errors(self, batch: views.Batch) -> tuple[jax.Array, jax.Array]:
        """Each clean image's features, and the mean squared error of what they decode to."""
        assert self.decoder
        z = self.encoder(self.encoder.images(batch))
        return z, jnp.square(self.decoder(z) - self.target(batch)).mean((1, 2, 3))

    def decoding_loss(
        self, decoded: jax.Array, target: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """gamma MSE + beta InfoMSE of (B, views, H, W, 3) pictures, and scalars to log.

        With V the targets' total variance, MSE is MSE_SCALE |decoded - target|^2 / V, and InfoMSE
        is INFO_MSE_SCALE times the cross-entropy at C = c V / REFERENCE_VARIANCE. So neither
        changes with the target's size or contrast.
        """
        options, pixels = self.options, target[0].size
        variance = losses.total_variance(target) + 1e-4 * pixels  # A batch may be all alike.
        mse_scale = MSE_SCALE * pixels / variance if options.scaled else 1
        info_mse_scale = INFO_MSE_SCALE if options.scaled else 1
        c = options.c * (variance / REFERENCE_VARIANCE if options.scaled else 1)
        scalars = {"mse": losses.mse(decoded, target[:, None])}
        loss = options.gamma * mse_scale * scalars["mse"]
        if options.beta:
            each_view = jnp.unstack(decoded, axis=1)
            info_mse = [losses.info_mse(view, target, c) for view in each_view]
            scalars["info_mse"] = jnp.stack(info_mse).mean()
            loss += options.beta * info_mse_scale * scalars["info_mse"]
            # The compiler shares these logits with the loss.
            nearest = losses.info_mse_logits(each_view[0], target, c).argmax(1)
            scalars["match_accuracy"] = jnp.mean(nearest == jnp.arange(len(target)))
        return loss, scalars

    def __call__(self, batch: views.Batch, key: jax.Array) -> Output:
        options = self.options
        # Only the contrastive term needs a second view.
        count = 2 if self.projection else 1
        shown = jnp.repeat(self.encoder.images(batch), count, axis=0)
        shown = colour.jitter(key, shown, options.jitter)
        z = self.encoder(shown)

        loss, scalars, pictures = jnp.zeros(()), {}, {"view": shown[::count]}
        if self.projection:
            first, second = views.unpair(self.projection(self.for_term("info_nce", z)))
            scalars["info_nce"] = losses.info_nce(first, second, options.temperature)
            loss += options.contrast * scalars["info_nce"]
        if self.decoder:
            target, decoded = self.target(batch), self.decoder(self.for_term("decoding", z))
            decoded = decoded.reshape(len(target), count, *target.shape[1:])
            decoding_loss, logged = self.decoding_loss(decoded, target)
            loss, scalars = loss + decoding_loss, scalars | logged
            pictures |= {"target": target, "reconstruction": decoded[:, 0]}
        return Output(loss, scalars, pictures)


METHOD = BeCa
