"""The masked auto-encoder (He et al., 2022), with BeCa's small decoder."""

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from gazejax import losses
from gazejax.data.views import Batch
from gazejax.errors import GazeError
from gazejax.methods.base import Method, Output
from gazejax.models import decoders, layers, vit


class MAE(Method):
    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        is_vit = isinstance(self.encoder.backbone, vit.ViT) and not self.encoder.spec.mirrored
        if not is_vit or config.model.features:
            raise GazeError("MAE needs a ViT that is not mirrored, and model.features=0.")
        backbone, width = self.encoder.backbone, decoders.TRANSFORMER.width
        self.grid, self.patch = backbone.grid, backbone.patch
        self.patches = self.grid[0] * self.grid[1]
        self.visible = int(self.patches * (1 - self.options.mask_ratio))
        if not 0 < self.visible < self.patches:
            raise GazeError(f"method.mask_ratio shows {self.visible} of {self.patches} patches.")
        self.expand = layers.linear(backbone.width, width, rngs)
        self.mask_token = nnx.Param(vit.token_init(rngs.params(), (width,)))
        self.decoder = vit.Transformer(decoders.TRANSFORMER, self.encoder.dtype, rngs)
        self.to_pixels = layers.linear(width, self.patch * self.patch * 3, rngs)

    def __call__(self, batch: Batch, key: jax.Array) -> Output:
        assert isinstance(self.encoder.backbone, vit.ViT)
        images = self.encoder.images(batch)
        order = jax.random.uniform(key, (len(images), self.patches)).argsort(1)
        place = order.argsort(1)
        hidden = place >= self.visible

        normalized = self.encoder.normalize(images)
        encoded = self.expand(self.encoder.backbone.tokens(normalized, order[:, : self.visible]))
        in_place = jnp.take_along_axis(encoded[:, 1:], jnp.where(hidden, 0, place)[..., None], 1)
        tokens = jnp.where(hidden[..., None], self.mask_token[...], in_place)
        tokens = jnp.concatenate(
            [encoded[:, :1], tokens + decoders.sincos_positions(*self.grid)], 1
        )
        predicted = self.to_pixels(self.decoder(tokens)[:, 1:])

        patches = vit.to_patches(images, self.patch)
        loss = losses.masked_patch_mse(predicted, patches, hidden)
        filled = predicted * patches.std(-1, keepdims=True) + patches.mean(-1, keepdims=True)
        pictures = {
            name: vit.from_patches(
                jnp.where(hidden[..., None], fill, patches), self.encoder.size, self.patch
            )
            for name, fill in (("view", 0.5), ("reconstruction", filled))
        }
        return Output(loss, {"mse": loss}, pictures)


METHOD = MAE
