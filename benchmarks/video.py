"""Times `gazejax predict` on one core, on a clip that is scaled to 720p and repeated.

    python benchmarks/video.py CLIP [--workdir=W] [--frames=600]

It needs Linux. The rate leaves out start-up, which is timed on the clip's first frame alone.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import cv2

from gazejax.media import video


def write_clip(path, source, count):
    """Plays the source forwards and backwards, so that nothing jumps, at 30 frames a second."""
    pictures = [
        cv2.resize(frame.image, (1280, 720))
        for frame in itertools.islice(video.frames(source), 150)
    ]
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 30, {"preset": "veryfast"}, width=1280, height=720)
        for picture in itertools.islice(itertools.cycle(pictures + pictures[::-1]), count):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        file.mux(stream.encode())


def timed(*arguments):
    """The seconds and the peak gigabytes of a prediction."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "gazejax", "predict", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--workdir", help="also time this run's model")
    parser.add_argument("--frames", type=int, default=600)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder, "short.mp4"), Path(folder, "long.mp4")
        write_clip(short, args.clip, 1)
        write_clip(long, args.clip, args.frames + 1)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        for model in [[], [f"--workdir={args.workdir}"]] if args.workdir else [[]]:
            start_up, _ = timed(short, f"--output={folder}/out", *model)
            for overlays in (["--no_overlays"], []):
                seconds, memory = timed(long, f"--output={folder}/out", *model, *overlays)
                print(
                    f"{' '.join(model + overlays) or 'no flags'}: {start_up:.1f} s to start, then "
                    f"{args.frames / (seconds - start_up):.0f} frames/s, in {memory:.2f} GB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
