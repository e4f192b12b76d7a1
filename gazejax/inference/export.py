"""Writes a model in forms that run without this package."""

import json
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from gazejax import geometry
from gazejax.errors import extra
from gazejax.faces import crops
from gazejax.inference import model_file
from gazejax.inference.model import Model
from gazejax.media import outputs
from gazejax.models import arrays, kernels, pretrained


def _gaze_function(model: Model) -> Callable[[jax.Array], jax.Array]:
    """uint8 (N, H, W, 3) -> (N, 2) radians, with the weights as constants."""
    values, head, embedder = jax.device_get(model.values), model.fitted.head, model.heads_embedder
    weights, bias = (np.float32(a[0]) for a in (head.weights, head.bias))

    def gaze(faces: jax.Array) -> jax.Array:
        with kernels.compiling_for(kernels.PORTABLE):
            features = embedder.features(values, embedder.batch_of(faces))
        answers = jnp.dot(features, weights, precision="highest") + bias
        return geometry.angles_of(answers, jnp) if answers.shape[1] == 3 else answers

    return gaze


def _any_batch(model: Model) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), *model.size, 3), np.uint8)


def _onnx(model: Model) -> bytes:
    onnx = extra("onnx", "export")
    from gazejax.inference import onnx_graph

    graph = onnx_graph.convert(_gaze_function(model), _any_batch(model))
    about = {
        "faces": "RGB",
        "gaze": "pitch, yaw; radians",
        "crop": json.dumps(model.fitted.crop.to_json()),
    }
    about["cutting"] = json.dumps(crops.described(model.fitted.crop, model.size))
    onnx.helper.set_model_props(graph, about)
    return graph.SerializeToString()


def _stablehlo(model: Model) -> bytes:
    extra("flatbuffers", "export")
    exported = jax.export.export(jax.jit(_gaze_function(model)), platforms=("cpu", "cuda", "tpu"))
    return bytes(exported(_any_batch(model)).serialize())


def _safetensors(model: Model) -> bytes:
    spec = model.encoder.spec
    about: dict[str, object] = {"size": model.encoder.part_size, "mean": spec.mean, "std": spec.std}
    about["mirrored"] = spec.mirrored
    metadata = {"format": "pt"} | {name: json.dumps(value) for name, value in about.items()}
    return safetensors.numpy.save(
        pretrained.timm_tensors(arrays.bind(model.encoder, model.values)), metadata
    )


FORMATS = {
    model_file.SUFFIX: Model.to_bytes,
    ".onnx": _onnx,
    ".stablehlo": _stablehlo,
    ".safetensors": _safetensors,
}


def write(model: Model, output: Path) -> int:
    """The suffix picks the format. Returns the file's size."""
    data = FORMATS[outputs.checked(output, *FORMATS).suffix.lower()](model)
    outputs.write(output, data)
    return len(data)
