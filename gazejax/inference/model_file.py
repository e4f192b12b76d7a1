"""A model as one safetensors file: the encoder, the head and the crop, and no one's name."""

import dataclasses
import json
import os
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from ml_collections import ConfigDict

from gazejax.errors import GazeError
from gazejax.media import paths
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.readout.embedder import Embedder
from gazejax.readout.fitting import Fitted

FORMAT_VERSION = 1
SUFFIX = ".gazejax"
# The file that a Hugging Face repository is asked for.
HUB_FILE = "model.gazejax"


def _checksum(values: Arrays, description: str) -> str:
    checksum = zlib.crc32(description.encode())
    for name in sorted(values):
        checksum = zlib.crc32(values[name].data, checksum)
    return f"{checksum:08x}"


def to_bytes(embedder: Embedder, values: Arrays, fitted: Fitted | None) -> bytes:
    """`fitted` is None for a model that only embeds."""
    description = json.dumps(
        {
            "model": {name: embedder.model[name] for name in ("backbone", "features", "input")},
            "face_size": embedder.face_size,
            "grey": embedder.grey,
            # The records' name and folder could name a person.
            "head": fitted and dataclasses.replace(fitted, records={}).to_json(),
        }
    )
    values = {name: np.ascontiguousarray(value) for name, value in values.items()}
    metadata = {
        "gazejax_format": str(FORMAT_VERSION),
        "description": description,
        "checksum": _checksum(values, description),
    }
    return safetensors.numpy.save(values, metadata)


def find(name: str | os.PathLike[str]) -> Path | None:
    """The model's file, fetched if the name is a repository's. None for a work directory."""
    name = os.fspath(name)
    is_local = name.endswith(SUFFIX) or os.path.exists(name.partition("/")[0])
    if name.startswith("hf://") or (paths.is_hub_name(name) and not is_local):
        import huggingface_hub  # Slow to import.

        repository = name.removeprefix("hf://")
        try:
            return Path(huggingface_hub.hf_hub_download(repository, HUB_FILE))
        except Exception as error:  # The hub's errors share no narrower base.
            raise GazeError(
                f"{name} is no local file or folder, and Hugging Face gave no {HUB_FILE} for it "
                f"({type(error).__name__})."
            ) from error
    path = Path(name).expanduser()
    return path if path.is_file() or path.suffix == SUFFIX else None


def read(path: Path) -> tuple[Embedder, Arrays, Fitted | None]:
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
        values = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise GazeError(f"{path} is not a whole gazejax model: {error}.") from error
    if "gazejax_format" not in metadata:
        raise GazeError(
            f"{path} is not a gazejax model. `gazejax export --output=F{SUFFIX}` makes one."
        )
    if metadata["gazejax_format"] != str(FORMAT_VERSION):
        raise GazeError(
            f"{path} has format {metadata['gazejax_format']}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade gazejax."
        )
    if metadata.get("checksum") != _checksum(values, metadata.get("description", "")):
        raise GazeError(f"{path} is damaged: it does not match its checksum. Copy it again.")
    described = json.loads(metadata["description"])
    height, width = described["face_size"]
    embedder = Embedder(ConfigDict(described["model"]), (height, width), described["grey"])
    expected = {name: value.shape for name, value in arrays.of(embedder.encoder).items()}
    if expected != {name: value.shape for name, value in values.items()}:
        raise GazeError(f"{path} does not fit the backbone {described['model']['backbone']}.")
    return embedder, values, described["head"] and Fitted.from_json(described["head"])
