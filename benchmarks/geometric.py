"""Fits the geometric estimator's constants on fold 1 of Columbia, and scores it on the others.

    python benchmarks/geometric.py COLUMBIA_DIR [--every=N]

It is given the true yaw of the head, since an eye band shows too little for the face mesh.
"""

import argparse
from pathlib import Path

import numpy as np

from data_builders import columbia
from gazejax import geometry
from gazejax.faces import eyes, geometric, reading
from gazejax.media import files, images


def measure(path, row):
    """The subject, the estimator's terms, and the label as a vector, all with the eyes level."""
    subject, pose, vertical, horizontal = map(int, columbia.FILE_NAME.findall(path.name)[0])
    image = images.read_image(path)
    corners = images.left_to_right(
        np.reshape(row.numbers(columbia.CORNER_COLUMNS), (4, 2)), image.shape
    )
    head, gaze = np.radians([[0, -pose], [vertical, -horizontal]])
    facing, label = geometry.angles_to_vector([head, gaze]) @ images.levelling(corners).T
    pixel_mm = reading.OUTER_CORNERS_MM * np.cos(head[1]) / np.linalg.norm(corners[3] - corners[0])
    measured = eyes.measure(image, corners), reading.eye_weights(head[1]), pixel_mm
    return subject, *geometric.terms(*measured, facing), label


def measure_all(source, every=1):
    table = columbia.read_corners(source / columbia.CORNERS_FILE)
    paths = files.under(source, columbia.FILE_NAME.pattern)[::every]
    rows = [measure(path, table[path.stem.lower()]) for path in paths if path.stem.lower() in table]
    return tuple(map(np.array, zip(*rows, strict=True)))


def errors(sideways, upwards, labels, across=geometric.SIDEWAYS, up=geometric.UPWARDS):
    vectors = geometric.direction(sideways @ across, upwards @ up)
    return geometry.angular_error(*map(geometry.vector_to_angles, (vectors, labels)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--every", type=int, default=1, help="read only every Nth image")
    args = parser.parse_args()
    subjects, sideways, upwards, labels = measure_all(args.source, args.every)
    fold = subjects % 5 == 1
    across = np.linalg.lstsq(sideways[fold], labels[fold, 0])[0]
    # Least squares shrinks towards Columbia's narrow range of gaze, and would not follow a head.
    across *= geometric.YAW_SLOPE / np.polyfit(labels[fold, 0], sideways[fold] @ across, 1)[0]
    # Columbia's heads never nod, so that constant is taken from the sideways fit.
    up = np.append(np.linalg.lstsq(upwards[fold, :-1], labels[fold, 1])[0], across[-1])
    print(f"Fitted on fold 1: SIDEWAYS {across.round(3)}, UPWARDS {up.round(3)}")
    for name, constants in (("fitted", (across, up)), ("shipped", ())):
        error = errors(sideways, upwards, labels, *constants)
        print(
            f"{name}: {error[fold].mean():.2f} degrees on fold 1, and {error[~fold].mean():.2f} on "
            f"{(~fold).sum()} images of {len(set(subjects[~fold]))} other people"
        )


if __name__ == "__main__":
    main()
