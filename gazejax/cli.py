"""`gazejax VERB`. Each verb imports what it needs when it runs, so --help is instant."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gazejax import runtime
from gazejax.errors import GazeError

Result = dict[str, Any]


def build(args: argparse.Namespace) -> Result:
    from gazejax.data_builders.build import build

    result = build(args.name, args.source, args.data_dir, size=args.size, count=args.count)
    print(
        f"{'Rebuilt' if result['replaced'] else 'Built'} {result['dataset']} in {result['path']}: "
        f"{result['examples']} examples of {result['subjects']} subjects, "
        f"{result['skipped']} skipped."
    )
    return result


def pretrain(args: argparse.Namespace) -> Result:
    from gazejax.config import loading

    config = loading.load(args.config, args.overrides)
    config.init = args.init or config.init
    if config.preset == config.data.name == "synthetic":
        print(
            "This is a short demo on synthetic faces. For a dataset's recipe, add its preset, "
            f"as in --config={args.config.partition(':')[0]}:xgaze",
            flush=True,
        )
    from gazejax import experiment

    workdir = args.workdir or experiment.default_workdir(config)
    return _shown(experiment.train_and_evaluate(config, workdir, args.data_dir))


def probe(args: argparse.Namespace) -> Result:
    from gazejax.evaluation.probe import Probe
    from gazejax.evaluation.protocol import Protocol, Target
    from gazejax.workdir import Workdir

    fit = Probe(args.shots, args.draws, args.seed, args.head, args.head_pose)
    target = Target(args.dataset, args.split, args.fold, args.data_dir)
    return _shown(fit(Protocol(Workdir(args.workdir), target)))


def _shown(result: Result) -> Result:
    from gazejax.evaluation.protocol import summary

    if "error_deg" in result:
        print(summary(result))
    return result


def _shots(text: str) -> int:
    if text != "all" and not (text.isdecimal() and int(text) >= 2):
        raise argparse.ArgumentTypeError('give a whole number of at least 2, or "all"')
    return 0 if text == "all" else int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gazejax", description="Self-supervised gaze estimation.")
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    def verb(run: Callable[[argparse.Namespace], Result], about: str) -> Callable[..., Any]:
        sub = verbs.add_parser(run.__name__, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        sub.add_argument("--data_dir", help="where records are kept (default: TFDS_DATA_DIR)")
        sub.add_argument("--json", action="store_true", help="end with one line of JSON")
        return sub.add_argument

    add = verb(build, "turn a dataset's files into records")
    add("name", metavar="NAME[/CROP]", help="synthetic, columbia or columbia/band")
    add("--source", metavar="DIR", help="the dataset's folder")
    add("--size", type=int, help="the side of a synthetic face, in pixels")
    add("--count", type=int, help="how many synthetic faces to render")

    add = verb(pretrain, "train or resume, then probe; set any field with --config.FIELD=VALUE")
    add("--config", required=True, metavar="FILE[:PRESET]", help="a file, or a shipped one's name")
    add("--workdir", help="default: a folder under runs/ that is named after the config")
    add("--init", metavar="WORKDIR", help="start from that run's encoder")

    add = verb(probe, "fit linear heads on a frozen encoder and score them on unseen people")
    add("--workdir", required=True)
    add("--shots", type=_shots, default=100, help='labels a draw, or "all" (default: 100)')
    add("--draws", type=int, default=20, help="default: 20")
    add("--seed", type=int, default=0, help="of the draws (default: 0)")
    add("--head", choices=("ridge", "l1"), default="ridge", help="l1 is the paper's")
    add("--head_pose", action="store_true", help="give the head the head pose too")
    add("--dataset", metavar="NAME[/CROP]", help="evaluate on another dataset")
    add("--split", help="fold, person or official")
    add("--fold", type=int, help="the test fold, or the test person's number")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args, args.overrides = parser.parse_known_args(argv)
    if args.overrides and "config" not in args:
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
