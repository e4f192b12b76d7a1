"""Trains the recipe on 60 drawn faces of each of N people, and probes it on 20 others.

python benchmarks/people.py 200
"""

import argparse
import tempfile

from gazejax import runtime

runtime.configure()

import numpy as np  # noqa: E402

import gazejax  # noqa: E402
from data_builders import face_renderer  # noqa: E402

SIZE, IMAGES, TEST_PEOPLE = 64, 60, 20


def drawn(subject):
    """Yields the face, the subject, the eye corners and the gaze of each of a person's images."""
    person = face_renderer.Person.random(np.random.default_rng([0, subject]))
    for image in range(IMAGES):
        scene = face_renderer.Scene.random(np.random.default_rng([1, subject, image]))
        corners = face_renderer.project(person.eye_corners(), scene.head_pose, SIZE)
        yield face_renderer.render(person, scene, SIZE), subject, corners, scene.gaze


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int)
    people = parser.parse_args().people
    # Fold 1 tests the subjects whose number leaves 1 when divided by 5.
    tested = [5 * number + 1 for number in range(TEST_PEOPLE)]
    trained = [number for number in range(2 * people) if number % 5 != 1][:people]
    rows = [row for subject in tested + trained for row in drawn(subject)]
    data = gazejax.from_arrays(*(np.array(column) for column in zip(*rows, strict=True)))
    with tempfile.TemporaryDirectory() as workdir:
        model = gazejax.pretrain("gazejax_resnet18", data, {"probe.every": 10**6}, workdir=workdir)
        errors = {k: round(gazejax.probe(model, shots=k)["error_deg"], 2) for k in (10, 25, 100)}
    print(f"{people} people, {model.run.config.steps} steps; error by labels: {errors}")


if __name__ == "__main__":
    main()
