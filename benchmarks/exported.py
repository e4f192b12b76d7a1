"""Sizes and latencies of exported models, from a 224-pixel face at a batch of one.

python benchmarks/exported.py
"""

import statistics
import tempfile
import timeit
from pathlib import Path

from gazejax import runtime

runtime.configure()

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

import gazejax  # noqa: E402
from data_builders.base import Options  # noqa: E402
from data_builders.build import build  # noqa: E402
from gazejax import experiment  # noqa: E402
from gazejax.config import loading  # noqa: E402
from gazejax.inference import export  # noqa: E402


def milliseconds(function, *arguments):
    return 1000 * statistics.median(
        timeit.repeat(lambda: function(*arguments), number=1, repeat=30)
    )


with tempfile.TemporaryDirectory() as folder:
    build("synthetic", data_dir=folder, options=Options(size=224, count=50))
    face = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    for name in ("gazejax_resnet18", "beca_resnet18", "beca_resnet50", "beca_vit_tiny"):
        flags = loading.as_flags({"steps": 0, "data.size": (), "model.weights": "none"})
        workdir, file = Path(folder, name), Path(folder, f"{name}.onnx")
        experiment.train_and_evaluate(loading.load(name, flags), workdir, folder)
        model = gazejax.load(workdir)
        size, session = export.write(model, file), onnxruntime.InferenceSession(file)
        apart = np.degrees(
            np.abs(session.run(None, {"faces": face})[0] - model.predict(face)).max()
        )
        print(
            f"{name}: {size / 1e6:.0f} MB; "
            f"{milliseconds(model.predict, face):.0f} ms in gazejax, "
            f"{milliseconds(session.run, None, {'faces': face}):.0f} ms in onnxruntime; "
            f"{apart:.0e} degrees apart",
            flush=True,
        )
