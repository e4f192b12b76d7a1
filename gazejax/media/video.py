"""Reads a video as a player shows it. Times come from the frames, and nothing from the header."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from gazejax.errors import GazeError
from gazejax.media import images

VIDEOS = r".*\.(mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv|asf|m2?ts|ts|3gp|3g2|flv|ogv|mxf|vob|dv|gif)"


def is_video(path: Path) -> bool:
    if path.suffix.lower() == ".gif":
        try:
            with Image.open(path) as file:
                return bool(getattr(file, "is_animated", False))
        except OSError:
            return False
    return bool(re.fullmatch(VIDEOS, path.name, re.IGNORECASE))


@dataclasses.dataclass(frozen=True)
class Frame:
    """`seconds` count from the start of the file's first stream."""

    number: int
    seconds: float
    _decoded: Any
    _pixel_aspect: float

    @property
    def image(self) -> np.ndarray:
        """Upright RGB, with square pixels. It is converted only when it is asked for."""
        decoded = self._decoded
        width = round(decoded.width * self._pixel_aspect)
        image = decoded.to_ndarray(format="rgb24", width=width, height=decoded.height)
        if decoded.interlaced_frame:  # Its two fields were taken at different times.
            last = image.shape[0] - 1
            image[1:last:2] = (image[: last - 1 : 2].astype(np.uint16) + image[2::2]) // 2
        if (display := decoded.side_data.get("DISPLAYMATRIX")) is not None:
            # A phone stores its sensor's picture, and shows (x, y) at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(display, np.int32)[:5].tolist()
            if abs(b) > abs(a):
                image, a, d = image.swapaxes(0, 1), c, b
            image = image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return np.ascontiguousarray(image)


def opened(path: Path) -> Any:
    """The file as a PyAV container. A playlist in it may not point to the network."""
    try:
        container = av.open(f"file:{path}", container_options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise GazeError(f"it is not a video that can be read ({error.strerror})") from error
    stream: Any = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        container.close()
        raise GazeError("it holds no picture that can be decoded")
    if stream.codec_context.width * stream.codec_context.height > images.MAX_PIXELS:
        container.close()
        raise GazeError(f"its frames have more than the limit of {images.MAX_PIXELS:,} pixels")
    return container


def start_of(container: Any) -> float:
    return (container.start_time or 0) / av.time_base


def frames(path: Path) -> Iterator[Frame]:
    """Every frame that decodes. If the file is damaged, it raises after the last of them."""
    with opened(path) as container:
        stream = container.streams.best("video")
        aspect, start = float(stream.sample_aspect_ratio or 1), start_of(container)
        number, seconds, step, damaged = 0, -np.inf, 1 / float(stream.guessed_rate or 25), 0
        for decoded in _decoded(container, stream):
            if decoded is None:
                damaged += bool(number)  # A cut may begin before its first key frame.
                continue
            stated = -np.inf if decoded.time is None else decoded.time - start
            # Some files have no times, or times that start again where two were joined.
            now = stated if stated > seconds else seconds + step if number else 0.0
            step, seconds = now - seconds if number and now - seconds < 1 else step, now
            yield Frame(number, seconds, decoded, aspect)
            number += 1
        if not number:
            raise GazeError("none of its frames can be decoded")
        if damaged:
            raise GazeError(f"it is damaged or cut short: only {number} of its frames can be read")


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    """Frames, with None for each damaged packet, and for an end that is cut off."""
    cut_off = False
    try:
        for packet in container.demux():
            cut_off = packet.is_corrupt if packet.size else cut_off
            if packet.stream.index == stream.index:
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    yield None
    except av.FFmpegError:
        cut_off = True
    if cut_off:
        yield None


def frame_times(path: Path) -> np.ndarray:
    """Each frame's time in seconds, near enough to choose frames by, without decoding any."""
    with opened(path) as container:
        stream = container.streams.best("video")
        stamps = [p.pts for p in container.demux(stream) if p.size and not p.is_discard]
        if None in stamps:
            return np.arange(len(stamps)) / float(stream.guessed_rate or 25)
        return np.sort(stamps) * float(stream.time_base) - start_of(container)
