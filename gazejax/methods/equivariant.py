"""What SwAT, SwAV and PeCLR share: transformed views, and features that turn with them."""

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from gazejax.data import transforms, views
from gazejax.errors import GazeError, one_of
from gazejax.methods.base import Method
from gazejax.models.heads import Projector

Pair = tuple[jax.Array, jax.Array]


def turn_features(z: jax.Array, turn: jax.Array) -> jax.Array:
    """Reads (B, D) features as D / 2 points in a plane, and applies (B, 2, 2) matrices to them."""
    return jnp.matmul(turn, z.reshape(len(z), 2, -1), precision="highest").reshape(z.shape)


def equalize(z: Pair, turns: Pair) -> Pair:
    """SwAT's feature transform layer: both views end up with the turn T2 T1.

    Handing each view the other's turn would do that only where the two commute, and a flip does
    not commute with a rotation. So each view's own turn is undone first.
    """
    first, second = (turn_features(view, turn.mT) for view, turn in zip(z, turns, strict=True))
    first, second = (turn_features(turn_features(u, turns[0]), turns[1]) for u in (first, second))
    return first, second


class TransformedViews(Method):
    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        options = self.options
        if options.outputs % 2:
            raise GazeError(f"method.outputs is {options.outputs}; it must be even.")
        if options.only:
            one_of(options.only, transforms.NAMES, "method.only")
        if max(options.p.values()) > 1:
            raise GazeError("The probabilities in method.p must not be above 1.")
        widths = (self.encoder.features, options.hidden, options.outputs)
        self.projector = Projector(widths, self.encoder.dtype, rngs)

    def project_views(
        self, batch: views.Batch, key: jax.Array
    ) -> tuple[Pair, Pair, dict[str, jax.Array]]:
        """Both views' projections, their turns, and the views as pictures to log."""
        only = self.options.only
        p = {n: float(n == only) if only else self.options.p[n] for n in transforms.NAMES}
        shown, turns = transforms.two_views(key, self.encoder.images(batch), p, self.options.jitter)
        z = views.unpair(self.projector(self.encoder(views.pair(*shown))))
        return z, turns, {"view": shown[0], "second_view": shown[1]}
