"""Gaze from an exported model, with only onnxruntime and OpenCV. The file says how to cut a face.

The landmarks are any detector's 68, in the order of the 300-W annotations.
"""

import json

import cv2
import numpy as np
import onnxruntime


def band_matrix(cutting, landmarks):
    """The similarity that takes the eyes' centres to where the crop has them."""
    # As complex numbers, a turn and a scale are one product.
    left, right = landmarks[[36, 39, 42, 45]].reshape(2, 2, 2).mean(1) @ [1, 1j]
    new_left, new_right = np.array(cutting["eye_centres"]) @ [1, 1j]
    factor = (new_right - new_left) / (right - left)
    factor = factor if cutting["level"] else abs(factor)
    shift = (new_left + new_right) / 2 - factor * (left + right) / 2
    return np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]]
    )


def normalised_matrix(cutting, landmarks, camera):
    """The homography to a virtual camera that faces the head, level with it."""
    model, seen = np.array(cutting["face_points_mm"]), landmarks[cutting["landmarks"]]
    _, turn, centre = cv2.solvePnP(model, seen, camera, None, flags=cv2.SOLVEPNP_SQPNP)
    turn, centre = cv2.solvePnPRefineLM(model, seen, camera, np.zeros(5), turn, centre)
    distance = np.linalg.norm(centre)
    forward = centre.ravel() / distance
    down = np.cross(forward, cv2.Rodrigues(turn)[0][:, 0])
    down /= np.linalg.norm(down)
    rotation = np.stack([np.cross(down, forward), down, forward])
    focal, middle = cutting["focal_length"], cutting["cut_size"][0] / 2
    virtual = np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]])
    nearer = np.diag([1, 1, cutting["distance_mm"] / distance])
    return virtual @ nearer @ rotation @ np.linalg.inv(camera)


def gaze(model_file, rgb, landmarks):
    """The face that the model reads, and its pitch and yaw in radians, in that face's frame."""
    session = onnxruntime.InferenceSession(model_file)
    cutting = json.loads(session.get_modelmeta().custom_metadata_map["cutting"])
    if cutting["kind"] == "band":
        matrix = band_matrix(cutting, landmarks)
    else:
        (height, width), focal = rgb.shape[:2], max(rgb.shape[:2])
        camera = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        matrix = normalised_matrix(cutting, landmarks, camera)
    # Cutting at four times the size, and then averaging, keeps a large face from aliasing.
    larger = np.array([[4, 0, 1.5], [0, 4, 1.5], [0, 0, 1]])
    size = [4 * side for side in cutting["cut_size"][::-1]]
    face = cv2.warpPerspective(rgb, larger @ matrix, size, borderMode=cv2.BORDER_REPLICATE)
    face = cv2.resize(face, cutting["input_size"][::-1], interpolation=cv2.INTER_AREA)
    return face, session.run(None, {"faces": face[None]})[0][0]
