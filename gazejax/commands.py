"""What each verb does. Each imports what it needs when it runs, so --help is instant."""

import shlex
from argparse import Namespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from gazejax.evaluation.probe import Probe
    from gazejax.evaluation.protocol import Protocol

Result = dict[str, Any]


def build(args: Namespace) -> Result:
    """Turn a dataset's files into records."""
    from gazejax.data_builders.base import Options
    from gazejax.data_builders.build import build

    options = Options(args.size, args.count, args.angle_order, args.keep_scaling)
    beam = None if args.beam is None else shlex.split(args.beam)
    result = build(args.dataset, args.source, args.data_dir, options, save_as=args.name, beam=beam)
    print(
        f"{'Rebuilt' if result['replaced'] else 'Built'} {result['dataset']} in {result['path']}: "
        f"{result['examples']} examples of {result['subjects']} subjects, "
        f"{result['skipped']} skipped."
    )
    return result


def inspect(args: Namespace) -> Result:
    """Count a dataset's records, and draw its labels and some of its faces."""
    from gazejax.data import inspection
    from gazejax.data_builders.build import open_dataset

    dataset = open_dataset(args.dataset, args.data_dir)
    result = inspection.counts(dataset)
    output = args.output or f"{dataset.name.replace('/', '_')}.png"
    inspection.figure(dataset).savefig(output, format="png", dpi=110)
    print(inspection.summary(result), f"Drew {output}", sep="\n")
    return result | {"output": output}


def pretrain(args: Namespace) -> Result:
    """Train or resume, then probe. Set any field with --config.FIELD=VALUE."""
    from gazejax.config import loading

    config = loading.load(args.config, args.overrides)
    config.init = args.init or config.init
    return _train(config, args)


def finetune(args: Namespace) -> Result:
    """Train a run's encoder and a head on few or all labels, then score them."""
    from gazejax.config import loading

    shots = [] if args.shots is None else [f"--config.data.shots={args.shots}"]
    return _train(loading.load_finetuning(args.config, shots + args.overrides, args.init), args)


def probe(args: Namespace) -> Result:
    """Fit linear heads on a frozen encoder, and score them on unseen people."""
    return _shown(_probe(args)(_protocol(args)))


def evaluate(args: Namespace) -> Result:
    """Score a supervised or fine-tuned run's own head on unseen people."""
    from gazejax.evaluation import trained

    return _shown(trained.evaluate(_protocol(args)))


def analyze(args: Namespace) -> Result:
    """Draw error by angle and by person, t-SNE, and the curves of training."""
    from gazejax.evaluation import analysis, figures

    protocol = _protocol(args)
    result = analysis.analyze(protocol, _probe(args))
    protocol.workdir.write_json("analysis/analysis.json", result)
    for name, picture in figures.draw_all(result).items():
        protocol.workdir.write_bytes(f"analysis/{name}", picture)
    print(f"Wrote the figures and their numbers to {protocol.workdir.path / 'analysis'}")
    return _shown({name: v for name, v in result.items() if name not in ("tsne", "curves")})


def leaderboard(args: Namespace) -> Result:
    """Write predictions for ETH-XGaze's test set, in the order that its leaderboard wants."""
    from gazejax.evaluation import leaderboard
    from gazejax.workdir import Workdir

    count = leaderboard.write(Workdir(args.workdir), args.dataset, args.data_dir, args.output)
    print(f"Wrote {count} predictions to {args.output}")
    return {"count": count, "output": args.output}


def sweep(args: Namespace) -> Result:
    """Run a table of either paper, and print it beside the published figures."""
    from gazejax.sweeps.sweep import Sweep, markdown

    table = Sweep(args.table, args.workdir, args.data_dir, args.overrides, args.folds)
    notes = sorted(table.notes)
    if args.list:
        print(*(f"# {note}" for note in notes), *table.commands(), sep="\n")
        return {"table": args.table, "commands": table.commands(), "notes": notes}
    table.train()
    cells = table.results()
    print(markdown(cells), *notes, sep="\n")
    return {"table": args.table, "cells": cells, "notes": notes}


def _train(config: "ConfigDict", args: Namespace) -> Result:
    if config.preset == config.data.name == "synthetic":
        print(
            "This is a short demo on synthetic faces. For a dataset's recipe, add its preset, "
            f"as in --config={args.config.partition(':')[0]}:xgaze",
            flush=True,
        )
    from gazejax import experiment

    workdir = args.workdir or f"runs/{experiment.run_name(config)}"
    return _shown(experiment.train_and_evaluate(config, workdir, args.data_dir))


def _protocol(args: Namespace) -> "Protocol":
    from gazejax.evaluation.protocol import Protocol, Target
    from gazejax.workdir import Workdir

    return Protocol(
        Workdir(args.workdir), Target(args.dataset, args.split, args.fold, args.data_dir)
    )


def _probe(args: Namespace) -> "Probe":
    from gazejax.evaluation.probe import Probe

    return Probe(args.shots, args.draws, args.seed, args.head, args.head_pose)


def _shown(result: Result) -> Result:
    from gazejax.evaluation.protocol import summary

    if "error_deg" in result:
        print(summary(result))
    return result
