"""Records from a user's uncropped photos, by the landmarks that `predict` uses."""

import dataclasses

import numpy as np

from data_builders import base
from gazejax import geometry
from gazejax.data.label_tables import Label
from gazejax.data.record import Record
from gazejax.faces import crops, reading
from gazejax.faces.camera import Camera
from gazejax.faces.screen import Screen
from gazejax.faces.sightings import Memory, Sighting
from gazejax.media import crop_kinds


@dataclasses.dataclass(frozen=True)
class Cutter:
    crop: crop_kinds.Crop
    memory: Memory
    camera: Camera | None = None
    focal_length: float | None = None
    screen: Screen | None = None

    def only_face(self, image: np.ndarray, subject: str, label: Label) -> Record:
        found = self.memory.in_picture(image)
        if len(found) != 1:
            # Another person in the picture could be a test subject.
            raise base.Excluded("they show several faces" if found else "no face was found")
        # Angles say that someone could see where these eyes look. A target does not.
        if found[0].status != reading.OK and label.field("gaze") is None:
            raise base.Excluded("their eyes are closed or hidden")
        return self.cut(image, found[0], subject, label)

    def cut(self, image: np.ndarray, face: Sighting, subject: str, label: Label) -> Record:
        camera = Camera.of_picture(image.shape, self.camera, self.focal_length)
        points = camera.undistort_points(face.landmarks)
        cut = crops.cut(camera.undistort(image), points, camera, self.crop, face.rotation)
        _, eyes = reading.positions(camera, points, face.eyes_apart)
        to_lens = crops.towards_lens(camera, points)
        vector = crops.gaze_vector(
            label.field("gaze"), label.target(self.screen), to_lens, eyes, self.screen
        )
        focal_share = np.array(camera.intrinsics[0, 0] / max(image.shape[:2]))
        to_screen = {"eye_position": eyes, "to_crop": cut.rotation, "focal_share": focal_share}
        return Record(
            cut.face,
            subject,
            gaze=None if vector is None else geometry.vector_to_angles(cut.rotation @ vector),
            head_pose=cut.head_pose,
            eye_corners=cut.eye_corners,
            cut_from=image,
            indexed=to_screen if self.screen else {},
        )
