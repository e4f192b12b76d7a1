"""Fits the constants of the geometric teacher on fold 1 of the built `columbia/band` records.

python benchmarks/teacher.py
"""

import numpy as np

from gazejax import geometry
from gazejax.data.dataset import Dataset
from gazejax.readout import teacher


def main():
    dataset = Dataset("columbia/band")
    index = dataset.index
    rows = np.flatnonzero(index["subject"].astype(int) % 5 == 1)
    gaze, head = (geometry.angles_to_vector(index[name][rows]) for name in ("gaze", "head_pose"))
    ratio = np.polyfit(head[:, 0], teacher.width_ratio(index["eye_corners"][rows]), 1)[0]
    teacher.WIDTH_RATIO = ratio
    sideways, upwards = teacher.terms(dataset, rows)

    # Least squares says how to mix the eyes' terms. The eyes' part and the head's are then scaled
    # until, on average, the reading follows the gaze with a slope of 1, and the head not at all.
    across = np.linalg.lstsq(sideways, gaze[:, 0])[0]
    parts = np.c_[sideways[:, :2] @ across[:2], sideways[:, 2] * across[2]]
    slopes = np.linalg.lstsq(np.c_[gaze[:, 0], head[:, 0]], parts)[0]
    across *= np.linalg.solve(slopes, [1, 0])[[0, 0, 1]]
    up = np.linalg.lstsq(upwards[:, :-1], gaze[:, 1])[0]
    slope, offset = np.polyfit(gaze[:, 1], upwards[:, :-1] @ up, 1)
    up = (up - [0, 0, 0, offset]) / slope
    # Columbia's heads never nod, so that constant is taken from the sideways fit.
    up = np.append(up, across[-1])
    print(f"SIDEWAYS {across.round(3)}, UPWARDS {up.round(3)}, WIDTH_RATIO {ratio:.3f}")


if __name__ == "__main__":
    main()
