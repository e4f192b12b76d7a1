"""The gaze of every face in one picture."""

import dataclasses

import cv2
import jax.numpy as jnp
import numpy as np

from gazejax import geometry
from gazejax.data import views
from gazejax.data.dataset import check_proportions, resize
from gazejax.data_builders import images
from gazejax.errors import GazeError
from gazejax.faces import crops
from gazejax.faces.camera import Camera
from gazejax.faces.landmarks import EYE_CORNERS, Detector
from gazejax.inference.model import Model


@dataclasses.dataclass(frozen=True)
class Gaze:
    """`angles` are in the frame of the model's labels, and `vector` in the real camera's."""

    box: np.ndarray
    eyes: np.ndarray
    angles: np.ndarray
    vector: np.ndarray
    # Where the gaze heads in the picture. Its length is the sine of the angle from the lens.
    heading: np.ndarray


class Estimator:
    """With no `detector`, a picture is one face that is already cut."""

    def __init__(
        self,
        model: Model,
        detector: Detector | None,
        camera: Camera | None = None,
        focal_length: float | None = None,
    ):
        self.model, self.detector, self.recipe = model, detector, model.fitted.crop
        self._camera, self._focal_length = camera, focal_length
        if detector:
            crops.check(self.recipe)

    def camera(self, image: np.ndarray) -> Camera:
        if self._camera is None:
            return Camera.assumed(image.shape, self._focal_length)
        if np.abs(self._camera.intrinsics[:2, 2] / image.shape[1::-1] - 0.5).max() > 0.15:
            raise GazeError("the camera was calibrated for pictures of another size")
        return self._camera

    def __call__(self, image: np.ndarray) -> list[Gaze]:
        """From image left to right."""
        return self._found(image, self.detector) if self.detector else [self._whole(image)]

    def labelled_crop(self, image: np.ndarray, gaze: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the model is given of a picture's one face, and its label in the model's frame."""
        if not self.detector:
            return self._fitted_whole(image), gaze
        camera, found = self.camera(image), self.detector(image)
        if len(found) != 1:
            raise GazeError(f"it shows {len(found)} faces, not one")
        landmarks = camera.undistort_points(found[0])
        crop = crops.cut(camera.undistort(image), landmarks, camera, self.recipe)
        return self._input(crop)[0], crops.turned_label(gaze, crop, camera, landmarks)

    def _fitted_whole(self, image: np.ndarray) -> np.ndarray:
        if self.model.size[0] == self.model.size[1]:  # As the folder builder does.
            size = self.recipe["size"]
            image = images.warp(image, images.whole(image, size), (size, size))
        check_proportions(image.shape[:2], self.model.size, "These faces are")
        return resize(image, self.model.size)

    def _whole(self, image: np.ndarray) -> Gaze:
        angles = self.model.predict(self._fitted_whole(image)[None])[0]
        vector, extent = geometry.angles_to_vector(angles), np.array(image.shape[1::-1])
        return Gaze(np.array([0, 0, *extent]), extent[None] / 2, angles, vector, vector[:2])

    def _found(self, image: np.ndarray, detector: Detector) -> list[Gaze]:
        camera = self.camera(image)
        if not (found := detector(image)):
            return []
        straight, gazes = camera.undistort(image), []
        for seen in found:
            landmarks = camera.undistort_points(seen)
            crop = crops.cut(straight, landmarks, camera, self.recipe)
            angles = self.model.predict(self._input(crop))[0]
            vector = crop.rotation.T @ geometry.angles_to_vector(angles)
            eyes = seen[EYE_CORNERS].reshape(2, 2, 2).mean(1)
            heading = (crops.towards_lens(camera, landmarks) @ vector)[:2]
            gazes.append(Gaze(crops.bounds(seen), eyes, angles, vector, heading))
        return gazes

    def _input(self, crop: crops.Crop) -> np.ndarray:
        if not self.model.encoder.reads_eyes:
            return crop.face[None]
        eyes = views.cut_eyes(jnp.float32(crop.face[None]), jnp.float32(crop.eye_corners[None]))
        return np.asarray(eyes).round().astype(np.uint8)


def overlay(image: np.ndarray, gazes: list[Gaze]) -> np.ndarray:
    """A BGR copy of the picture, with each face's box, number and arrows."""
    drawn = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    for number, gaze in enumerate(gazes):
        x, y, width, height = gaze.box.round().astype(int).tolist()
        line, green, red = max(width // 80, 1), (120, 220, 80), (40, 40, 255)
        cv2.rectangle(drawn, (x, y), (x + width, y + height), green, max(line // 2, 1))
        if len(gazes) > 1:
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(drawn, str(number), (x, y - 3 * line), font, width / 250, green, line)
        for eye in gaze.eyes:
            start, end = np.round([eye, eye + width * gaze.heading]).astype(int).tolist()
            cv2.arrowedLine(drawn, start, end, red, line, cv2.LINE_AA, tipLength=0.2)
    return drawn
