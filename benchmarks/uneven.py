"""Trains the recipe on an uneven copy of the built `columbia/band` records, and probes it.

    python benchmarks/uneven.py narrow --fold=1

Only the training people's images are thinned or repeated. The test people keep all of theirs.
"""

import argparse
import tempfile

from gazejax import runtime

runtime.configure()

import numpy as np  # noqa: E402

import gazejax  # noqa: E402
from gazejax.data.dataset import Dataset  # noqa: E402


def narrow(rows, index, place, rng):
    """Every second person looks only 5 degrees to each side, and half of those not up or down."""
    pitch, yaw = np.abs(np.degrees(index["gaze"][rows])).T
    if place % 4 == 1:
        return rows[(yaw < 7.5) & (pitch < 5)]
    return rows[yaw < 7.5] if place % 2 else rows


def pose(rows, index, place, rng):
    """Each person holds one of the five head poses."""
    yaw = np.degrees(index["head_pose"][rows, 1])
    return rows[np.abs(yaw - rng.choice([-30, -15, 0, 15, 30])) < 7]


def counts(rows, index, place, rng):
    """Every eleventh person has 2,000 images, and the others 20."""
    return rng.choice(rows, 2000) if place % 11 == 0 else rng.choice(rows, 20, replace=False)


def runs(rows, index, place, rng):
    """Each of 40 images lasts for 1 to 60 frames."""
    kept = rng.choice(rows, 40, replace=False)
    return np.repeat(kept, rng.choice([1, 2, 5, 60], 40, p=[0.4, 0.3, 0.2, 0.1]))


KINDS = {kind.__name__: kind for kind in (narrow, pose, counts, runs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--fold", type=int, default=1)
    args = parser.parse_args()
    dataset, rng = Dataset("columbia/band"), np.random.default_rng(0)
    index = dataset.index
    people = index["subject"].astype(int)
    chosen = []
    for place, person in enumerate(np.unique(people)):
        own = np.flatnonzero(people == person)
        tested = person % 5 == args.fold
        chosen.append(own if tested else KINDS[args.kind](own, index, place, rng))
    rows = np.concatenate(chosen)
    faces = np.stack(dataset.images(np.arange(len(dataset))))[rows]
    training = np.flatnonzero(people[rows] % 5 != args.fold)
    if args.kind in ("counts", "runs"):
        # A camera's noise, so that repeated images differ as a video's frames do.
        for row in training:
            faces[row] = np.clip(faces[row] + rng.normal(0, 1.5, (*dataset.size, 1)), 0, 255)
    with tempfile.TemporaryDirectory() as workdir:
        columns = (index[name][rows] for name in ("subject", "eye_corners", "gaze"))
        data = gazejax.from_arrays(faces, *columns)
        settings = {"data.fold": args.fold, "probe.every": 10**6}
        model = gazejax.pretrain("gazejax_resnet18", data, settings, workdir=workdir)
        errors = {k: round(gazejax.probe(model, shots=k)["error_deg"], 2) for k in (10, 25, 100)}
    print(f"{args.kind}: {len(training)} training images; error by labels: {errors}")


if __name__ == "__main__":
    main()
