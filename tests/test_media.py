"""Videos, pictures and calibrations as devices and programs write them; and smoothing."""

import json
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import scipy.io
from PIL import Image

from gazejax.errors import GazeError
from gazejax.faces.camera import Camera
from gazejax.inference import overlays, predict
from gazejax.inference.smoothing import Smoother
from gazejax.media import images, video

TIMES = [0, 0.04, 0.08, 0.4, 0.44, 0.48, 1.0, 1.04]
# Its four quarters tell every turn and flip apart.
PICTURE = np.uint8([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [200, 200, 200]]])
PICTURE = PICTURE.repeat(24, 0).repeat(32, 1)


def write(
    path, codec="libx264", times=TIMES, sound=0, picture=PICTURE, prepare=lambda stream: None
):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 25)
        stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
        stream.codec_context.bit_rate = 1_000_000
        prepare(stream)
        audio = file.add_stream("mp2", 44100, layout="mono") if sound else None
        for seconds in times:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame.pts, frame.time_base = round(seconds * 25), Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if sound:
            tone = np.int16(9000 * np.sin(np.arange(sound * 44100) * 2 * np.pi * 440 / 44100))
            frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
            frame.sample_rate, frame.pts, frame.time_base = 44100, 0, Fraction(1, 44100)
            file.mux(audio.encode(frame))
            file.mux(audio.encode())
    return path


def assert_shows_the_picture(image):
    assert image.shape == PICTURE.shape and np.abs(image - PICTURE.astype(int)).mean() < 8


@pytest.mark.parametrize(
    ("name", "codec", "sound"),
    [
        ("a.mp4", "libx264", 0),
        ("a.webm", "libvpx", 0),
        ("a.mkv", "libx264", 5),
        ("a.MTS", "libx264", 2),
        ("a.wmv", "wmv2", 0),
        ("50% of a:b%d.mov", "mpeg4", 0),
    ],
)
def test_every_frame_comes_at_its_own_time(name, codec, sound, tmp_path):
    path = write(tmp_path / name, codec, sound=sound)
    frames = list(video.frames(path))
    assert video.is_video(path)
    np.testing.assert_allclose([frame.seconds for frame in frames], TIMES, atol=0.02)
    np.testing.assert_allclose(video.frame_times(path), TIMES, atol=0.02)
    assert_shows_the_picture(frames[-1].image)


def test_a_cut_that_copies_from_an_earlier_key_frame_is_sound(tmp_path):
    whole = write(tmp_path / "whole.mp4", times=np.arange(50) / 25)
    with av.open(str(whole)) as source, av.open(str(tmp_path / "cut.mp4"), "w") as cut:
        stream = cut.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                shift = round(1.2 / packet.time_base)
                packet.pts, packet.dts, packet.stream = (
                    packet.pts - shift,
                    packet.dts - shift,
                    stream,
                )
                cut.mux(packet)
    times = [frame.seconds for frame in video.frames(tmp_path / "cut.mp4")]
    np.testing.assert_allclose(times, np.arange(20) / 25, atol=1e-3)
    assert len(video.frame_times(tmp_path / "cut.mp4")) == 20


def test_a_file_that_is_cut_off_gives_its_frames_and_then_says_so(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, PICTURE.shape, np.uint8)
    path = write(tmp_path / "a.avi", "mpeg4", np.arange(60) / 25, picture=noise)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames = video.frames(path)
    assert next(frames).number == 0
    with pytest.raises(GazeError, match="cut short"):
        list(frames)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_video_comes_upright(turns, mirrored, tmp_path):
    stored = np.rot90(PICTURE[:, ::-1] if mirrored else PICTURE, -turns)

    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    path = write(tmp_path / "a.mov", picture=stored, prepare=prepare)
    assert_shows_the_picture(next(video.frames(path)).image)


def test_wide_pixels_are_made_square(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write(tmp_path / "a.mp4", picture=PICTURE[:, ::2], prepare=prepare)
    assert_shows_the_picture(next(video.frames(path)).image)


def test_an_overlay_is_h264_with_the_clips_sound_and_timing(tmp_path):
    source = write(tmp_path / "a.mkv", sound=2)
    writer = overlays.VideoWriter(tmp_path / "a.gaze.mp4", source, (47, 63, 3))
    for frame in video.frames(source):
        writer.write(frame.image[:47, :63], frame.seconds)
    writer.close()
    frames = list(video.frames(tmp_path / "a.gaze.mp4"))
    np.testing.assert_allclose([frame.seconds for frame in frames], TIMES, atol=0.03)
    assert_shows_the_picture(frames[0].image)
    with av.open(str(tmp_path / "a.gaze.mp4")) as file:
        assert [s.codec_context.name for s in file.streams] == ["h264", "aac"]
        heard = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert len(heard) / 48000 == pytest.approx(2, abs=0.1)
    assert np.abs(np.fft.rfft(heard[24000:72000])).argmax() == 440


def test_each_file_of_a_folder_is_read_or_named(tmp_path, capsys):
    for name in ("a.heic", "a.avif", "a.jfif", "a.gif"):
        Image.fromarray(PICTURE).save(tmp_path / name)
        assert_shows_the_picture(images.read_image(tmp_path / name))
    others = [Image.fromarray(np.roll(PICTURE, n, 0)) for n in (5, 9)]
    Image.fromarray(PICTURE).save(tmp_path / "b.gif", append_images=others, duration=200)
    assert not video.is_video(tmp_path / "a.gif") and video.is_video(tmp_path / "b.gif")
    assert [frame.seconds for frame in video.frames(tmp_path / "b.gif")] == [0, 0.2, 0.4]
    (tmp_path / "a.cr2").touch()
    inputs, left_out = predict.find([str(tmp_path)])
    assert len(inputs) == 5 and left_out == [tmp_path / "a.cr2"]
    assert "a.cr2" in capsys.readouterr().err


def test_calibrations_of_opencv_ros_and_matlab_agree(tmp_path):
    k, d = (
        np.array([[900, 0, 320.5], [0, 905, 240], [0, 0, 1]]),
        np.array([0.1, -0.2, 0.01, 0.02, 0.3]),
    )
    for suffix in ("xml", "yml", "json"):
        file = cv2.FileStorage(str(tmp_path / f"opencv.{suffix}"), cv2.FILE_STORAGE_WRITE)
        file.write("calibration_time", "today")
        file.write("cameraMatrix", k)
        file.write("dist_coeffs", d[None])
        file.release()
    (tmp_path / "ros.yaml").write_text(
        f"image_width: 640\ncamera_matrix:\n  rows: 3\n  cols: 3\n  data: {k.ravel().tolist()}\n"
        f"distortion_model: plumb_bob\ndistortion_coefficients:\n  rows: 1\n  data: {d.tolist()}\n"
    )
    (tmp_path / "topic.txt").write_text(f"D: {d.tolist()}\nK: {k.ravel().tolist()}\n---\n")
    (tmp_path / "own.json").write_text(json.dumps({"mtx": k.tolist(), "dist": [d.tolist()]}))
    from_one = k + np.array([[0, 0, 1], [0, 0, 1], [0, 0, 0]])
    lens = {"RadialDistortion": d[[0, 1, 4]], "TangentialDistortion": d[2:4]}
    scipy.io.savemat(tmp_path / "old.mat", {"params": lens | {"IntrinsicMatrix": from_one.T}})
    scipy.io.savemat(tmp_path / "new.mat", {"params": lens | {"K": from_one}})
    scipy.io.savemat(tmp_path / "bouguet.mat", {"fc": [900, 905], "cc": k[:2, 2], "kc": d})
    for path in tmp_path.iterdir():
        camera = Camera.read(path)
        np.testing.assert_allclose(camera.intrinsics, k, err_msg=path.name)
        np.testing.assert_allclose(camera.distortion.ravel(), d, err_msg=path.name)
    fisheye = (tmp_path / "ros.yaml").read_text().replace("plumb_bob", "equidistant")
    (tmp_path / "ros.yaml").write_text(fisheye)
    with pytest.raises(GazeError, match="fisheye"):
        Camera.read(tmp_path / "ros.yaml")


@pytest.mark.parametrize("noise", [0.3, 1.0, 2.0])
@pytest.mark.parametrize("seed", range(3))
def test_smoothing_halves_jitter_and_keeps_up_with_saccades(seed, noise):
    truth = np.radians([[0, 0], [0, 12], [-12, 12], [3, -5]]).repeat(100, 0)
    raw = truth + np.random.default_rng(seed).normal(0, np.radians(noise), truth.shape)
    smoother = Smoother()
    errors = np.array([smoother(angles, n / 30) for n, angles in enumerate(raw)]) - truth
    assert errors.reshape(4, 100, 2)[:, 5:].std() < 0.5 * np.radians(noise)
    assert np.degrees(np.abs(errors[1::100])).max() < 3 * noise
