"""Self-supervised gaze estimation in JAX and Flax."""

from typing import TYPE_CHECKING, Any

from gazejax.version import __version__

if TYPE_CHECKING:
    from gazejax.api import from_arrays, from_folder, load, pretrain, probe, register_backbone

__all__ = [
    "__version__",
    "from_arrays",
    "from_folder",
    "load",
    "pretrain",
    "probe",
    "register_backbone",
]


def __getattr__(name: str) -> Any:
    """Imports the functions, and with them JAX, only when one is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'gazejax' has no attribute {name!r}")
    from gazejax import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
