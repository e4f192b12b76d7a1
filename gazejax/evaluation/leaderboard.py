"""The submission file for ETH-XGaze's test set, whose labels are private."""

from pathlib import Path

import numpy as np

from gazejax.data import splits
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.media import outputs
from gazejax.parallel import cluster
from gazejax.readout import features, fitted, fitting
from gazejax.runs import exposure
from gazejax.runs.run import Run


def write(run: Run, name: str, data_dir: str | None, output: Path) -> int:
    """One `pitch,yaw` line a test image, from the run's own head or else a fitted one.

    The builder stores the test rows in the leaderboard's order.
    """
    dataset = Dataset(name, data_dir or run.data_dir)
    train, test = (np.flatnonzero(dataset.index["split"] == s) for s in ("train", "test"))
    expected = dataset.metadata.get("leaderboard_rows")
    if not expected:
        raise GazeError(f"{dataset.name} was built without ETH-XGaze's test subjects.")
    if absent := dataset.metadata.get("missing_test_subjects"):
        raise GazeError(
            f"The leaderboard wants every test subject; {', '.join(absent)} were absent."
        )
    if len(test) != expected:
        raise GazeError(
            f"The leaderboard wants a line for each of {expected} test images, but the build "
            f"skipped {expected - len(test)}. They are named in {dataset.path}/skipped.json."
        )
    exposure.refuse_seen(run, dataset, splits.Split("the test set", train, test))
    supervised = run.supervised
    head = (fitted.own(run) if supervised else fitting.fit(run, name, data_dir)).head
    gaze = head.gaze_of(features.Cache(run, features.loader_for(run, dataset)), test)[0]
    if cluster.is_lead():
        with outputs.replacing(output) as partial:
            np.savetxt(partial, gaze, fmt="%.6f", delimiter=",")
    return len(gaze)
