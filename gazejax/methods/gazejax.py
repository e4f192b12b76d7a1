"""gazejax's own method: what differs between look-alike pictures, as both eyes show it.

Within a group of look-alikes, InfoMSE decodes how each image's eyes depart from the group's mean,
and each half of a face must pick out its other half. One feature follows the head's turn, and later
all are aligned between clusters of look-alikes.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from gazejax import losses, symmetry
from gazejax.data import colour, views
from gazejax.errors import GazeError
from gazejax.geometry import EYE_SIZE
from gazejax.methods.alignment import Alignment, WholeAlignment
from gazejax.methods.base import Method, Output
from gazejax.models import layers
from gazejax.models.decoders import BlobDecoder
from gazejax.models.resnet import ResNet

# The middle of an eye's patch: little more than corner to corner.
TARGET_SIZE = (24, 44)
# Alignment fades in over these shares of the run, once the features are worth aligning.
ALIGN_FROM, ALIGN_FULLY = 0.2, 0.3


def eye_targets(batch: views.Batch) -> jax.Array:
    """(N, 2, 24, 44) grey eyes of mean 0 and deviation about 1. The second is flipped."""
    top, left = ((whole - part) // 2 for whole, part in zip(EYE_SIZE, TARGET_SIZE, strict=True))
    eyes = colour.grey(views.eyes(batch)).reshape(-1, 2, *EYE_SIZE)[..., top:-top, left:-left]
    eyes = jnp.stack([eyes[:, 0], eyes[:, 1, :, ::-1]], 1)
    return (eyes - eyes.mean((2, 3), keepdims=True)) / (eyes.std((2, 3), keepdims=True) + 0.01)


def head_turn(corners: jax.Array) -> jax.Array:
    """How much wider the image-left eye looks than the other, which follows the head's yaw."""
    widths = views.eye_boxes(corners)[1]
    ratio = jnp.log(widths[:, 0] / widths[:, 1])
    # The floor keeps the noise of frontal faces from being stretched into a signal.
    return ratio * jax.lax.rsqrt(jnp.mean(ratio**2) + 0.03**2)


def info_mse_term(decoded: jax.Array, eyes: jax.Array) -> jax.Array:
    """mean_i -log softmax_j(-|d_i - e_j|^2 / C)[i], with j over the images of i's group.

    d and e are the (groups, K, 2, H, W) decoded and true eyes, less their group's mean. C is the
    mean of |e|^2, so no dataset needs a value of its own.
    """
    decoded, eyes = (x - x.mean(1, keepdims=True) for x in (decoded, eyes))
    return losses.info_mse_in_groups(decoded, eyes, jnp.square(eyes).sum((2, 3, 4)).mean() + 1e-3)


def halves_term(left: jax.Array, right: jax.Array) -> jax.Array:
    """mean_i -log softmax_j(-|left_i - right_j|^2)[i] within groups, averaged with its converse.

    Both are (groups, K, D) features. What two eyes share is the gaze and the head's pose.
    """
    return losses.match_in_groups(left, right)


def on_equal_terms(left: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """(groups, K, D) estimates less their group's mean, with every feature at their mean variance.

    Without this, a transformer shrinks its odd features, and pairs the halves by even ones alone.
    """
    left, right = left - left.mean(1, keepdims=True), right - right.mean(1, keepdims=True)
    variance = (jnp.square(left) + jnp.square(right)).mean((0, 1)) + 1e-6
    gain = jnp.sqrt(variance.mean() / variance)
    return gain * left, gain * right


def turn_term(features: jax.Array, corners: jax.Array) -> jax.Array:
    """mean (last feature - head_turn(corners))^2. Without it, no feature has the head's yaw."""
    return losses.mse(features[:, -1], head_turn(corners))


def align_term(student: jax.Array, aligned: jax.Array) -> jax.Array:
    """mean |student - aligned|: a second linear head learns `Alignment`'s (N, D) targets."""
    return jnp.abs(student - aligned).mean()


class GazeJax(Method):
    terms = ("info_mse", "halves", "turn", "align")

    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        super().__init__(config, face_size, rngs)
        self.group, self.by_person = self.options.group, self.options.by_person
        self.balanced = self.options.adaptive
        if not (self.encoder.spec.mirrored and config.model.features):
            raise GazeError("This method needs a mirrored backbone, and model.features above 0.")
        if self.group < 2 or config.batch_size % self.group:
            raise GazeError(
                f"method.group is {self.group}; it must be at least 2, and divide batch_size, "
                f"which is {config.batch_size}."
            )
        # A random first layer has to be trained.
        pretrained = config.init or config.model.weights.lower() != "none"
        if isinstance(self.encoder.backbone, ResNet) and pretrained:
            self.encoder.backbone.stem.fix()
        self.decoder = BlobDecoder(self.encoder.features, TARGET_SIZE, rngs)
        self.alignment = (Alignment if self.balanced else WholeAlignment)(self.encoder.features)
        # Runs of format 1 faded it in as if they all had 600 steps.
        self.steps = (self.options.adaptive and config.steps) or 600
        # The targets are made from the bottleneck's features, so another head must learn them.
        self.student = layers.linear(self.encoder.backbone.width, self.encoder.features, rngs)
        self.student.kernel[...] *= 0.2
        self.steps_taken = nnx.Variable(jnp.zeros((), jnp.int32))

    @property
    def needs(self) -> tuple[str, ...]:
        return ("eyes", "person")

    def halves(self, key: jax.Array, faces: jax.Array) -> jax.Array:
        """Each half is moved, scaled and recoloured alone, so none of that can pair the two."""
        options, size = self.options, self.encoder.part_size
        count, height, width, _ = faces.shape
        shift_key, scale_key, gamma_key, colour_key = jax.random.split(key, 4)

        def uniform(key: jax.Array, *shape: int) -> jax.Array:
            return jax.random.uniform(key, (count, 2, *shape), minval=-1)

        middle, row = (size[1] - 1) / 2, (height - 1) / 2
        centres = jnp.array([[middle, row], [width - 1 - middle, row]])
        centres += options.shift * width * uniform(shift_key, 2)
        steps = (1 + options.scale * uniform(scale_key, 1)) * jnp.array([[1, 1], [-1, 1]])
        halves = views.cut(faces, centres, steps, size)
        halves = jnp.maximum(halves, 1e-3) ** jnp.exp(options.jitter * uniform(gamma_key, 1, 1, 1))
        shown = colour.jitter(colour_key, halves.reshape(-1, *size, 3), options.jitter)
        return shown.reshape(halves.shape)

    def standardized(self, z: jax.Array) -> jax.Array:
        """The even and the odd features, each scaled as a whole to a mean square of 1."""
        even, odd = symmetry.split(z)
        parts = (even - even.mean(0), odd)
        return jnp.concatenate([p * jax.lax.rsqrt(jnp.mean(p * p) + 1e-6) for p in parts], -1)

    def __call__(self, batch: views.Batch, key: jax.Array) -> Output:
        def grouped(values: jax.Array) -> jax.Array:
            return values.reshape(-1, self.group, *values.shape[1:])

        options, encoder = self.options, self.encoder
        halves = self.halves(key, views.to_float(batch["face"]))
        pooled = encoder.pool(halves)

        def estimates(term: str) -> jax.Array:
            assert encoder.bottleneck
            return encoder.unflip(encoder.bottleneck(self.for_term(term, pooled)))

        def features(term: str) -> jax.Array:
            return self.standardized(estimates(term).mean(1))

        z = features("info_mse")
        eyes = grouped(eye_targets(batch))
        appearance = eyes.mean(1, keepdims=True)
        # The flipped eye moves as the other would in the flipped face.
        decoded = self.decoder(
            grouped(jnp.stack([z, z * symmetry.flip_signs(encoder.features)], 1)), appearance
        )
        aligned = self.alignment(z, batch["person"] * (self.by_person or self.balanced))
        learned = encoder.unflip(self.student(self.for_term("align", pooled))).mean(1)
        left, right = map(grouped, jnp.unstack(estimates("halves"), axis=1))
        if self.balanced and not isinstance(encoder.backbone, ResNet):
            left, right = on_equal_terms(left, right)

        scalars = {
            "info_mse": info_mse_term(decoded, eyes),
            "halves": halves_term(left, right),
            "align": align_term(learned, aligned),
        }
        if "eye_corners" in batch:  # Some releases store eye patches in their place.
            scalars["turn"] = turn_term(features("turn"), batch["eye_corners"])
        if options.identity:  # Only runs of format 1 have it.
            scalars["identity"] = losses.variance_of_group_means(grouped(features("identity")))
        fade = jnp.clip(
            (self.steps_taken[...] / self.steps - ALIGN_FROM) / (ALIGN_FULLY - ALIGN_FROM), 0, 1
        )
        self.steps_taken[...] += 1
        weights = {name: options[name] for name in scalars} | {"align": options.align * fade}
        loss = jnp.stack([weights[name] * value for name, value in scalars.items()]).sum()

        # InfoMSE leaves the decoder's contrast free, so it is matched to the target's to be shown.
        decoded, target = decoded - decoded.mean(1, keepdims=True), eyes - appearance
        contrast = jnp.sqrt(jnp.mean(target**2) / (jnp.mean(decoded**2) + 1e-12))
        pictures = {
            "view": jnp.concatenate([halves[:, 0], halves[:, 1, :, ::-1]], 2),
            "target": _picture(eyes),
            "reconstruction": _picture(appearance + contrast * decoded),
        }
        return Output(loss, scalars, pictures)


def _picture(eyes: jax.Array) -> jax.Array:
    return jnp.repeat(0.5 + eyes.reshape(-1, 2 * TARGET_SIZE[0], TARGET_SIZE[1], 1) / 4, 3, -1)


METHOD = GazeJax
