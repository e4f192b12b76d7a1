"""Each verb's flags."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from gazejax.cli import commands
from gazejax.version import __version__

Add = Callable[..., Any]
_DATASETS = (
    "synthetic[/turned], columbia[/band], mpiifacegaze[/unnormalised], gaze360[/all|/front180], "
    "xgaze, folder[/band]"
)


def _focal_length(text: str) -> float:
    if not 50 <= float(text) <= 1e6:
        raise argparse.ArgumentTypeError("give it in pixels, not millimetres: from 50 to 1,000,000")
    return float(text)


def _shots(text: str) -> int:
    if text != "all" and not (text.isdecimal() and int(text) >= 2):
        raise argparse.ArgumentTypeError('give a whole number of at least 2, or "all"')
    return 0 if text == "all" else int(text)


def _probe_shots(text: str) -> int | str:
    return 0 if text == "0" else _shots(text) or "all"


def _pair(text: str) -> tuple[float, float]:
    number = r"\s*(-?\d+(?:\.\d+)?)\s*"
    if not (match := re.fullmatch(f"{number}[xX,]{number}", text)):
        raise argparse.ArgumentTypeError("give two numbers, as in 344x194 or 172,-10")
    return float(match[1]), float(match[2])


def _camera_flags(add: Add) -> None:
    add("--focal_length", type=_focal_length, metavar="PIXELS", help="default: the longer side")
    add("--camera", metavar="FILE", help="a calibration from OpenCV, ROS or MATLAB")
    add("--screen_mm", type=_pair, metavar="WxH", help="the size of the screen that people face")
    add("--screen_px", type=_pair, metavar="WxH", help="the same in pixels")
    add("--camera_mm", type=_pair, metavar="X,Y", help="from its top left (default: top centre)")
    add("--camera_tilt", type=float, default=0.0, metavar="DEGREES", help="downwards (default: 0)")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a whole number of 0 or more")
    return int(text)


def _cluster_flags(add: Add) -> None:
    add("--distributed", action="store_true", help="join a Slurm, Kubernetes or TPU pod job")
    add("--coordinator", metavar="HOST:PORT", help="or join the job whose process 0 is there")
    add("--num_processes", type=int, help="with --coordinator")
    add("--process_id", type=int, help="with --coordinator; from 0")


def _training_flags(add: Add) -> None:
    _cluster_flags(add)
    about = "a file, or a shipped one's name (default: gazejax_resnet18:folder)"
    add("--config", default="gazejax_resnet18:folder", metavar="FILE[:PRESET]", help=about)
    add("--workdir", help="default: a folder under runs/ that is named after the config")
    add("--init", metavar="WORKDIR", help="start from that run's encoder")
    add("--no_report", action="store_true", help="leave no report.html")


def _run_flags(add: Add) -> None:
    add("--workdir", required=True)
    add("--unfinished", action="store_true", help="use a run that has not reached its last step")


def _model_flags(add: Add, without: str = "") -> None:
    about = f"a work directory, a .gazejax file, or a Hugging Face repository{without}"
    add("--workdir", "--model", required=not without, metavar="MODEL", help=about)
    add("--unfinished", action="store_true", help="use a run that has not reached its last step")


def _target_flags(add: Add) -> None:
    _cluster_flags(add)
    add("--workdir", required=True)
    add("--dataset", metavar="NAME[/CROP]", help="evaluate on another dataset")
    add("--split", help="fold, person, official, or all to test on everyone")
    add("--fold", type=int, help="the test fold, or the test person's number")


def _probe_flags(add: Add) -> None:
    _target_flags(add)
    add("--shots", type=_probe_shots, default=100, help='labels a draw, 0 or "all" (default: 100)')
    add("--draws", type=int, default=20, help="default: 20")
    add("--seed", type=int, default=0, help="of the draws (default: 0)")
    add(
        "--head",
        choices=("ridge", "paper", "l1", "geometric"),
        help="default: ridge, or geometric under 10 labels",
    )
    add("--head_pose", action="store_true", help="give the head the head pose too")
    add("--picked", action="store_true", help="use the labels that `select` picks, not random ones")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gazejax", description="Self-supervised gaze estimation.")
    parser.add_argument("--version", action="version", version=f"gazejax {__version__}")
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    def verb(run: Callable[[argparse.Namespace], commands.Result]) -> Add:
        about = run.__doc__
        sub = verbs.add_parser(run.__name__, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        sub.add_argument("--data_dir", help="where records are kept (default: TFDS_DATA_DIR)")
        sub.add_argument("--json", action="store_true", help="end with one line of JSON")
        return sub.add_argument

    add = verb(commands.build)
    add("dataset", metavar="NAME[/CROP]", help=f"one of {_DATASETS}")
    add("--source", metavar="DIR", help="the dataset's folder")
    add("--name", help="keep the records under this name")
    add("--size", type=int, help="the side of a face in pixels (default: 224; synthetic: 96)")
    add("--count", type=int, help="how many synthetic faces to render")
    add("--angle_order", choices=("pitch_yaw", "yaw_pitch"), help="in GazeHub's ETH-XGaze labels")
    add("--keep_scaling", action="store_const", const=True, help="in GazeHub's MPIIFaceGaze labels")
    add("--detect", action="store_const", const=True, help="find faces in photos and videos")
    add(
        "--subject_level", type=int, metavar="N", help="the people's folders are N deep in --source"
    )
    add("--subject_pattern", metavar="REGEX", help=r"the person in a path, as in '(P\d+)_'")
    add("--fps", type=float, help="frames a second to keep (default: 3, more for short videos)")
    _camera_flags(add)
    add("--trust_labels", action="store_const", const=True, help="skip the checks of unit and sign")
    add("--replace", action="store_true", help="replace records of another folder's pictures")
    add("--beam", nargs="?", const="", metavar="FLAGS", help="run on Apache Beam, with these flags")

    add = verb(commands.inspect)
    add("dataset", metavar="NAME[/CROP]")
    add("--output", metavar="FILE.png", help="default: NAME_CROP.png")

    _training_flags(verb(commands.pretrain))
    _probe_flags(verb(commands.probe))

    add = verb(commands.finetune)
    _training_flags(add)
    add("--shots", type=_shots, help='how many labels to train on, or "all"')

    _target_flags(verb(commands.evaluate))
    _probe_flags(verb(commands.calibrate))
    _probe_flags(verb(commands.analyze))

    add = verb(commands.report)
    add("workdirs", nargs="+", metavar="WORKDIR")
    add("--output", default="report.html", help="default: report.html")
    add("--no_faces", action="store_true", help="leave out every picture of a face, for sharing")

    add = verb(commands.select)
    _cluster_flags(add)
    add("--workdir", required=True)
    add("--count", type=int, default=25, help="how many images, from 2 to 500 (default: 25)")
    add("--dataset", metavar="NAME[/CROP]", help="pick from it (default: the run's own)")
    add("--seed", type=_seed, default=0, help="default: 0")
    add("--output", default="to_label.csv", help="default: to_label.csv")

    add = verb(commands.fit)
    _cluster_flags(add)
    _run_flags(add)
    add("--dataset", metavar="NAME[/CROP]", help="use its labels (default: the run's own)")

    add = verb(commands.predict)
    add("files", nargs="+", metavar="FILE", help="photos, videos, or folders of them")
    _model_flags(add, "; with none, the eyes' geometry, good to about 7 degrees")
    add("--output", default="predictions", metavar="DIR", help="default: predictions")
    _camera_flags(add)
    add("--cropped", action="store_true", help="each picture is one face, cut as in training")
    add("--person", metavar="DIR", help="calibrate on one person's pictures and their labels.csv")
    add("--no_overlays", action="store_true", help="write only the CSV file")

    add = verb(commands.export)
    _model_flags(add)
    add(
        "--output",
        required=True,
        metavar="FILE",
        help="*.gazejax, *.onnx, *.stablehlo or *.safetensors",
    )

    add = verb(commands.leaderboard)
    _cluster_flags(add)
    _run_flags(add)
    add("--dataset", default="xgaze", help="the records' name (default: xgaze)")
    add("--output", default="within_eva_results.txt")

    add = verb(commands.sweep)
    add(
        "table",
        help="beca1 to beca15, swat1, swat3, swat_peclr, swat_hard, swat_semi, swat_finetune, "
        "swat_synthetic, columbia_band, gazejax, gazejax_ablation or gazejax_baselines",
    )
    add("--workdir", default="runs", help="the folder for all its runs (default: runs)")
    add("--folds", type=int, nargs="+", help="only these test folds or people")
    add("--seeds", type=_seed, nargs="+", help="train each run with each of these seeds")
    add("--output", metavar="FILE", help="also write the table as .csv or .tex")
    add("--list", action="store_true", help="print the unfinished runs' commands, and stop")
    return parser
