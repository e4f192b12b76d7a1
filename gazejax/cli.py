"""`gazejax VERB`: the flags, and how a result or a mistake is shown."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gazejax import commands, runtime
from gazejax.errors import GazeError

Add = Callable[..., Any]
_DATASETS = (
    "synthetic, columbia[/band], mpiifacegaze[/unnormalised], gaze360[/all|/front180], xgaze, "
    "folder[/band]"
)


def _shots(text: str) -> int:
    if text != "all" and not (text.isdecimal() and int(text) >= 2):
        raise argparse.ArgumentTypeError('give a whole number of at least 2, or "all"')
    return 0 if text == "all" else int(text)


def _training_flags(add: Add) -> None:
    add("--config", required=True, metavar="FILE[:PRESET]", help="a file, or a shipped one's name")
    add("--workdir", help="default: a folder under runs/ that is named after the config")
    add("--init", metavar="WORKDIR", help="start from that run's encoder")


def _target_flags(add: Add) -> None:
    add("--workdir", required=True)
    add("--dataset", metavar="NAME[/CROP]", help="evaluate on another dataset")
    add("--split", help="fold, person, official, or all to test on everyone")
    add("--fold", type=int, help="the test fold, or the test person's number")


def _probe_flags(add: Add) -> None:
    _target_flags(add)
    add("--shots", type=_shots, default=100, help='labels a draw, or "all" (default: 100)')
    add("--draws", type=int, default=20, help="default: 20")
    add("--seed", type=int, default=0, help="of the draws (default: 0)")
    add("--head", choices=("ridge", "l1"), default="ridge", help="l1 is the paper's")
    add("--head_pose", action="store_true", help="give the head the head pose too")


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
    _probe_flags(verb(commands.analyze))

    add = verb(commands.leaderboard)
    add("--workdir", required=True)
    add("--dataset", default="xgaze", help="the records' name (default: xgaze)")
    add("--output", default="within_eva_results.txt")

    add = verb(commands.sweep)
    add(
        "table",
        help="beca1 to beca15, swat1, swat3, swat_peclr, swat_semi, swat_finetune or columbia_band",
    )
    add("--workdir", default="runs", help="the folder for all its runs (default: runs)")
    add("--folds", type=int, nargs="+", help="only these test folds or people")
    add("--list", action="store_true", help="print the unfinished runs' commands, and stop")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args, overrides = parser.parse_known_args(argv)
    args.overrides = overrides
    if args.overrides and args.run not in (commands.pretrain, commands.finetune, commands.sweep):
        parser.error(f"unrecognized arguments: {' '.join(args.overrides)}")
    runtime.configure()
    try:
        result = args.run(args)
    except (GazeError, OSError) as error:
        sys.exit(f"gazejax: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    if args.json:
        print(json.dumps(result))
