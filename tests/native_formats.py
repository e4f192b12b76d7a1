"""Writes one synthetic face, with one gaze, in the native form of every dataset.

The real camera is made by choosing the normalising rotation first, so nothing here depends on
gazejax's normalisation. Each writer takes a folder and returns the builder's name.
"""

import dataclasses
import json

import cv2
import h5py
import numpy as np
import scipy.io
from PIL import Image

from data_builders import face_renderer
from gazejax import geometry

GAZE, HEAD = np.radians([10, -15]), np.radians([0, 15])
VECTOR = -np.array(
    [np.cos(GAZE[0]) * np.sin(GAZE[1]), np.sin(GAZE[0]), np.cos(GAZE[0]) * np.cos(GAZE[1])]
)
ROTATION = cv2.Rodrigues(np.array([0.05, -0.1, 0.15]))[0]
INTRINSICS = np.array([[1000, 0, 320], [0, 1000, 240], [0, 0, 1.0]])
CENTRE = ROTATION.T @ [0, 0, 600]
TO_CAMERA = np.linalg.inv(
    [[960, 0, 112], [0, 960, 112], [0, 0, 1]] @ ROTATION @ np.linalg.inv(INTRINSICS)
)


def paint_face(head=HEAD):
    """A red face at 1.6 pixels a millimetre with a green dot on each eye, and its eye corners."""
    rng = np.random.default_rng(0)
    mean_eyes = {"eye_offset": 32.3, "eye_level": -23.3, "skin": np.array([0.8, 0.3, 0.2])}
    person = dataclasses.replace(face_renderer.Person.random(rng), **mean_eyes)
    scene = dataclasses.replace(face_renderer.Scene.random(rng), gaze=GAZE, head_pose=head)
    face = np.pad(face_renderer.render(person, scene, 208), ((8, 8), (8, 8), (0, 0)), "edge")
    corners = face_renderer.project(person.eye_corners(), head, 208) + 8
    for centre in corners.reshape(2, 2, 2).mean(1):
        cv2.circle(face, np.round(centre).astype(int), 5, (0, 255, 0), cv2.FILLED)
    return face, corners


FACE, CORNERS = paint_face()
FRAME = cv2.warpPerspective(FACE, TO_CAMERA, (640, 480))
FRAME_CORNERS = cv2.perspectiveTransform(CORNERS[None], TO_CAMERA)[0]
HEAD_IN_CAMERA = ROTATION.T @ geometry.head_rotation(HEAD)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=95)


def write(path, lines, newline="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", newline=newline)


def joined(*values, by=","):
    return by.join(f"{v:.6f}" for v in np.concatenate([np.ravel(part) for part in values]))


def rodrigues(rotation):
    return cv2.Rodrigues(rotation)[0]


def columbia(root):
    name = "0001_2m_-15P_10V_15H"
    save(
        root / "Columbia Gaze Data Set" / "0001" / f"{name}.jpg", cv2.resize(FACE, None, fx=3, fy=3)
    )
    parts = [f"{e}_EYE_{c}_{a}" for e in ("RIGHT", "LEFT") for c in ("IN", "OUT") for a in "XY"]
    rows = [",".join(["IMAGE", *parts]), f"{name},{joined(3 * CORNERS[[1, 0, 2, 3]] + 1)}"]
    write(root / "eye_corner_locations" / "eye_corner_locations.csv", rows)
    return "columbia"


def xgaze_file(path, rows=1, size=224, labelled=True, face=FACE, head=HEAD, first_camera=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        bgr = cv2.resize(face, (size, size))[..., ::-1]
        file.create_dataset(
            "face_patch", data=[bgr] * rows, chunks=(1, size, size, 3), compression="lzf"
        )
        if labelled:
            file["face_gaze"] = [GAZE] * rows
        file["face_head_pose"] = [head] * rows
        file["face_mat_norm"] = [ROTATION] * rows
        file["frame_index"] = np.arange(rows)[:, None]
        file["cam_index"] = np.full((rows, 1), first_camera)


def xgaze_annotations(root, shifts):
    """Rows for these frames of subject 0, with the landmarks of each moved right by some pixels."""
    pose = joined(rodrigues(HEAD_IN_CAMERA), CENTRE - HEAD_IN_CAMERA @ [0, -10.3, 27.3])
    lines = []
    for frame, shift in shifts.items():
        landmarks = np.zeros((68, 2))
        landmarks[[36, 39, 42, 45]] = cv2.perspectiveTransform(
            CORNERS[None] + [shift, 0], TO_CAMERA
        )[0]
        lines.append(f"frame{frame:04d},cam00.JPG,0,0,0,0,0,{pose},{joined(landmarks)}")
    write(root / "data" / "annotation_train" / "subject0000.csv", lines)
    storage = cv2.FileStorage(str(root / "cam00.xml"), cv2.FILE_STORAGE_WRITE)
    storage.write("Camera_Matrix", INTRINSICS)
    storage.release()


def xgaze_224(root):
    xgaze_file(root / "xgaze_224" / "train" / "subject0000.h5")
    write(root / "xgaze_224" / "train_test_split.json", [json.dumps({"train": ["subject0000.h5"]})])
    return "xgaze"


def xgaze_448_annotated(root):
    xgaze_file(root / "xgaze_448" / "train" / "subject0000.h5", size=448)
    xgaze_annotations(root, {0: 0})
    return "xgaze"


def mpii_original(root, image="day01/0001.jpg"):
    folder = root / "MPIIFaceGaze" / "p00"
    save(folder / "day01" / "0001.jpg", FRAME)
    mouth = cv2.perspectiveTransform(np.array([[[75.0, 185], [150, 185]]]), TO_CAMERA)
    target = CENTRE + 500 * ROTATION.T @ VECTOR
    numbers = joined(
        [0, 0], FRAME_CORNERS, mouth, rodrigues(HEAD_IN_CAMERA), [0, 0, 0], CENTRE, target, by=" "
    )
    write(folder / "p00.txt", [f"{image} {numbers} left"])
    (folder / "Calibration").mkdir(exist_ok=True)
    camera = {"cameraMatrix": INTRINSICS, "distCoeffs": np.zeros((1, 5))}
    scipy.io.savemat(folder / "Calibration" / "Camera.mat", camera)
    return "mpiifacegaze"


def mpii_normalised(root, landmarks=2 * CORNERS + 0.5, rows=1, dtype=np.float32):
    (root / "MPIIFaceGaze_normalizad").mkdir(parents=True, exist_ok=True)
    with h5py.File(root / "MPIIFaceGaze_normalizad" / "p00.mat", "w") as file:
        pixels = cv2.resize(FACE, (448, 448))[..., ::-1].transpose(2, 0, 1)
        file.create_dataset("Data/data", (rows, 3, 448, 448), dtype)[0] = pixels
        file["Data/label"] = [np.concatenate([GAZE, HEAD, np.ravel(landmarks), np.zeros(4)])] * rows
    return "mpiifacegaze"


def gaze360(root, frames=({},)):
    """An off-centre, non-square head box. A frame may change its split, gaze or any box."""
    head = np.pad(FACE, ((30, 46), (10, 26), (0, 0)), "edge")
    head_box = np.array([0.6, 0.2, 0.08, 0.11])

    def box(x, y, width, height):
        return np.array([x + 10, y + 30, width, height]) / [260, 300, 260, 300] * np.tile(
            head_box[2:], 2
        ) + [0.6, 0.2, 0, 0]

    eyes = [box(x - 29.5, y - 9.5, 60, 20) for x, y in CORNERS.reshape(2, 2, 2).mean(1)]
    usual = {
        "recording": 1,
        "person_identity": 3,
        "split": 0,
        "gaze_dir": VECTOR * [-1, -1, 1],
        "person_head_bbox": head_box,
        "person_face_bbox": box(0, 0, 224, 224),
        "person_eye_left_bbox": eyes[1],
        "person_eye_right_bbox": eyes[0],
    }
    rows = [usual | {"frame": number} | frame for number, frame in enumerate(frames)]
    for row in rows:
        save(
            root
            / "imgs"
            / f"rec_02{row['recording']}"
            / "head"
            / "000003"
            / f"{row['frame']:06d}.jpg",
            head,
        )
    table = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    table["recordings"] = np.array([f"rec_02{n}" for n in range(3)], object)
    scipy.io.savemat(root / "metadata.mat", table)
    return "gaze360"


def gazehub_pictures(folder, names):
    """The face and both patches; returns their paths as Windows writes them."""
    centres = CORNERS.reshape(2, 2, 2).mean(1)
    patches = [cv2.getRectSubPix(FACE, (60, 36), tuple(centre)) for centre in centres]
    for name, picture in zip(names, [FACE, *patches], strict=True):
        save(folder / name / "1.jpg", picture)
    return " ".join(f"{folder.name}\\{name}\\1.jpg" for name in names)


def gazehub_mpii(root, eye="left"):
    paths = gazehub_pictures(root / "Image" / "p00", ["face", "left", "right"])
    vectors = [VECTOR * [1, 1, 1.3], rodrigues(geometry.head_rotation(HEAD)), [9, 9], [9, 9]]
    vectors += [rodrigues(ROTATION), [1, 1, 1.3], [0, 0, 600]]
    header = "Face Left Right Origin WhichEye 3DGaze 3DHead 2DGaze 2DHead Rmat Smat GazeOrigin"
    line = f"{paths} day01/0001.jpg {eye} {' '.join(map(joined, vectors))}"
    write(root / "Label" / "p00.label", [header, line], "\r\n")
    return "mpiifacegaze"


def gazehub_gaze360(root):
    paths = gazehub_pictures(root / "Image" / "train", ["Face", "Left", "Right"])
    gaze = f"{joined(VECTOR * [-1, -1, 1])} {joined(GAZE[::-1])}"
    line = f"{paths} rec_022/head/000000/000131.jpg {gaze}"
    write(root / "Label" / "train.label", ["Face Left Right Origin 3DGaze 2DGaze", line], "\r\n")
    return "gaze360"


def gazehub_xgaze(root, file="train.label", order=slice(None)):
    save(root / "Image" / "train" / "subject0000" / "1.jpg", FACE)
    angles = f"{joined(GAZE[order])} {joined(HEAD[order])}"
    line = f"subject0000\\1.jpg {angles} subject0000/0.jpg 1 0 {joined(ROTATION)}"
    write(
        root / "Label" / file, ["face gaze head origin cam_index frame_index normmat", line], "\r\n"
    )
    return "xgaze"


def folder(root):
    save(root / "ada" / "1.png", FACE[:200])
    corners = ",".join(f"corner{n}_{axis}" for n in range(1, 5) for axis in "xy")
    rows = [f"image,yaw_deg,pitch_deg,{corners}", f"ada/1.png,-15,10,{joined(CORNERS[::-1])}"]
    write(root / "labels.csv", rows)
    return "folder"


WRITERS = [
    columbia,
    xgaze_224,
    xgaze_448_annotated,
    mpii_original,
    mpii_normalised,
    gaze360,
    gazehub_mpii,
    gazehub_gaze360,
    gazehub_xgaze,
    folder,
]
