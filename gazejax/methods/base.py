"""What the training loop asks of a method."""

import importlib
from typing import NamedTuple

import jax
from flax import nnx
from ml_collections import ConfigDict, FrozenConfigDict

from gazejax.data.views import Batch
from gazejax.errors import GazeError
from gazejax.models.encoder import Encoder


class Output(NamedTuple):
    loss: jax.Array
    scalars: dict[str, jax.Array]
    # Batches of pictures in [0, 1], of which the first few are logged.
    pictures: dict[str, jax.Array]


class Method(nnx.Module):
    """An encoder, whatever heads train it, and their objective."""

    # A batch comes in runs of this many images. Each shows one person, if `by_person`.
    group, by_person = 1, False
    # Whether uneven recordings are evened out first: see `data.grouping` and `Sampler`.
    balanced = False
    # The terms of the loss whose shares of the gradient are logged.
    terms: tuple[str, ...] = ()

    def __init__(self, config: ConfigDict, face_size: tuple[int, int], rngs: nnx.Rngs):
        self.options = FrozenConfigDict(config.method)
        self.encoder = Encoder(config.model, face_size, rngs)

    @property
    def needs(self) -> tuple[str, ...]:
        """What a batch must hold beside the face: any of "eyes", "gaze" and "person"."""
        return self.encoder.needs

    def __call__(self, batch: Batch, key: jax.Array) -> Output:
        """The loss of a global batch: uint8 `face` (N, H, W, 3), and the fields of `needs`."""
        raise NotImplementedError

    def for_term(self, term: str, features: jax.Array) -> jax.Array:
        """The features, unchanged. A step measures the gradient that `term` sends through them."""
        return features

    def frozen(self, epoch: jax.Array) -> dict[str, jax.Array]:
        """Parameter names, each with whether it and its optimiser state stay as they are."""
        return {}

    def constrain(self) -> None:
        """Puts parameters back on their constraints after an update."""

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        """What the user should be told of these logged values."""
        return []


# The methods that a running script has defined, by name.
_REGISTERED: dict[str, type[Method]] = {}


def register(method: type[Method]) -> str:
    """Makes a class known to this process, and returns the `method.name` that stands for it."""
    name = f"{method.__module__}.{method.__name__}"
    _REGISTERED[name] = method
    return name


def _named(name: str) -> type[Method]:
    """A registered class, or the `METHOD` of gazejax.methods.NAME, or of the module NAME.NAME."""
    if name in _REGISTERED:
        return _REGISTERED[name]
    try:
        return importlib.import_module(name if "." in name else f"gazejax.methods.{name}").METHOD
    except (ModuleNotFoundError, AttributeError) as error:
        raise GazeError(f"method.name is {name!r}, which is not a method: {error}.") from error


def create(config: ConfigDict, face_size: tuple[int, int], key: jax.Array) -> Method:
    return _named(config.method.name)(config, face_size, nnx.Rngs(key))


def abstract(config: ConfigDict, face_size: tuple[int, int]) -> Method:
    """The method with shapes in place of arrays."""
    return nnx.eval_shape(lambda: create(config, face_size, jax.random.key(0)))
