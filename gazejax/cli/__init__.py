"""`gazejax VERB`: the flags, and how a result or a mistake is shown."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gazejax import runtime
from gazejax.cli import commands
from gazejax.errors import GazeError
from gazejax.media import files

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
    add("--config", required=True, metavar="FILE[:PRESET]", help="a file, or a shipped one's name")
    add("--workdir", help="default: a folder under runs/ that is named after the config")
    add("--init", metavar="WORKDIR", help="start from that run's encoder")
    add("--no_report", action="store_true", help="leave no report.html")


def _model_flags(add: Add, without: str | None = None) -> None:
    add("--workdir", required=not without, help=without)
    add("--unfinished", action="store_true", help="use a run that has not reached its last step")


def _target_flags(add: Add) -> None:
    _cluster_flags(add)
    add("--workdir", required=True)
    add("--dataset", metavar="NAME[/CROP]", help="evaluate on another dataset")
    add("--split", help="fold, person, official, or all to test on everyone")
    add("--fold", type=int, help="the test fold, or the test person's number")


def _probe_flags(add: Add) -> None:
    _target_flags(add)
    add("--shots", type=_shots, default=100, help='labels a draw, or "all" (default: 100)')
    add("--draws", type=int, default=20, help="default: 20")
    add("--seed", type=int, default=0, help="of the draws (default: 0)")
    add("--head", choices=("ridge", "paper", "l1"), default="ridge", help="default: ridge")
    add("--head_pose", action="store_true", help="give the head the head pose too")
    add("--picked", action="store_true", help="use the labels that `select` picks, not random ones")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gazejax", description="Self-supervised gaze estimation.")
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
    _model_flags(add)
    add("--dataset", metavar="NAME[/CROP]", help="use its labels (default: the run's own)")

    add = verb(commands.predict)
    add("files", nargs="+", metavar="FILE", help="photos, videos, or folders of them")
    _model_flags(add, "default: no trained model, but the eyes' geometry, good to about 7 degrees")
    add("--output", default="predictions", metavar="DIR", help="default: predictions")
    add("--focal_length", type=_focal_length, metavar="PIXELS", help="default: the longer side")
    add("--camera", metavar="FILE", help="a calibration from OpenCV, ROS or MATLAB")
    add("--cropped", action="store_true", help="each picture is one face, cut as in training")
    add("--person", metavar="DIR", help="calibrate on one person's pictures and their labels.csv")
    add("--no_overlays", action="store_true", help="write only the CSV file")

    add = verb(commands.export)
    _model_flags(add)
    add("--output", required=True, metavar="FILE", help="ends in .onnx, .stablehlo or .safetensors")

    add = verb(commands.leaderboard)
    _cluster_flags(add)
    _model_flags(add)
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
    add("--list", action="store_true", help="print the unfinished runs' commands, and stop")
    return parser


def _job(args: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Only a flag makes a run look for other processes."""
    place = [getattr(args, flag, None) for flag in ("coordinator", "num_processes", "process_id")]
    if not getattr(args, "distributed", False) and place == [None] * 3:
        return contextlib.nullcontext()
    from gazejax.parallel import cluster

    return cluster.joined(*place)


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args, overrides = parser.parse_known_args(argv)
    args.overrides = overrides
    if args.overrides and args.run not in (commands.pretrain, commands.finetune, commands.sweep):
        parser.error(f"unrecognized arguments: {' '.join(args.overrides)}")
    runtime.configure()
    try:
        for word in sys.argv[1:] if argv is None else argv:
            files.check_name(word)
        with _job(args):
            result = args.run(args)
            if args.json:
                print(json.dumps(result))
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (GazeError, OSError) as error:
        sys.exit(f"gazejax: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
