"""What each verb does. Each imports what it needs when it runs, so --help is instant."""

import io
import itertools
import shlex
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gazejax.errors import GazeError, listing
from gazejax.media import outputs
from gazejax.parallel import cluster

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from gazejax.evaluation.probe import Probe
    from gazejax.evaluation.protocol import Evaluation
    from gazejax.faces.screen import Screen
    from gazejax.inference.model import Model
    from gazejax.runs.run import Run

Result = dict[str, Any]
_MOST_LISTED = 100


def build(args: Namespace) -> Result:
    """Turn a dataset's files into records."""
    from data_builders.base import Options
    from data_builders.build import build

    args.screen = _screen(args)
    options = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    beam = None if args.beam is None else shlex.split(args.beam)
    where = {"save_as": args.name, "replace": args.replace}
    result = build(args.dataset, args.source, args.data_dir, options, beam=beam, **where)
    print(f"{'images':>9} {'labels':>9}  subject")
    for subject, counts in itertools.islice(result["found"].items(), _MOST_LISTED):
        print(f"{counts['images']:>9} {counts['labels']:>9}  {subject}")
    if len(result["found"]) > _MOST_LISTED:
        print("... `gazejax inspect` lists them all.")
    for group in result["together"][:_MOST_LISTED]:
        named = listing(group, 10)
        print(f"Held out together, since their names or pictures may be one person's: {named}")
    if "anonymous" in result or [*result["found"]] == ["everyone"]:
        from gazejax.data.splits import SAY_WHO

        print(f"No one can be held out to measure an error. {SAY_WHO}")
    print(
        f"{'Rebuilt' if result['replaced'] else 'Built'} {result['dataset']} in {result['path']}: "
        f"{result['examples']} examples of {result['subjects']} subjects, "
        f"{result['skipped']} skipped."
    )
    return result


def inspect(args: Namespace) -> Result:
    """Count a dataset's records, and draw its labels and some of its faces."""
    from data_builders.build import open_dataset
    from gazejax.data import inspection

    dataset = open_dataset(args.dataset, args.data_dir)
    output = outputs.checked(args.output or f"{dataset.name.replace('/', '_')}.png", ".png")
    result, png = inspection.counts(dataset), io.BytesIO()
    inspection.figure(dataset).savefig(png, format="png", dpi=110, metadata=outputs.PNG_METADATA)
    outputs.write(output, png.getvalue())
    print(inspection.summary(result), f"Drew {output}", sep="\n")
    return result | {"output": str(output)}


def pretrain(args: Namespace) -> Result:
    """Train or resume, then probe and report. Set any field with --config.FIELD=VALUE."""
    from gazejax.config import loading

    config = loading.load(args.config, args.overrides)
    config.init = args.init or config.init
    return _train(config, args)


def finetune(args: Namespace) -> Result:
    """Train a run's encoder and a head on few or all labels, then score them."""
    from gazejax.runs import finetuning

    shots = [] if args.shots is None else [f"--config.data.shots={args.shots}"]
    return _train(finetuning.load(args.config, shots + args.overrides, args.init), args)


def probe(args: Namespace) -> Result:
    """Fit linear heads on a frozen encoder, and score them on unseen people."""
    return _shown(_probe(args)(_evaluation(args)))


def evaluate(args: Namespace) -> Result:
    """Score the head that a run predicts with, on unseen people."""
    from gazejax.evaluation import scoring

    return _shown(scoring.by_own_head(_evaluation(args), args.data_dir)[0])


def calibrate(args: Namespace) -> Result:
    """Measure what 1 to 9 labelled images of each unseen person gain."""
    from gazejax.evaluation import calibration, scoring

    evaluation = _evaluation(args)
    result, predictions = scoring.score(evaluation, _probe(args))
    result = _shown(result) | calibration.measure(evaluation, predictions, args.draws, args.seed)
    print(calibration.summary(result))
    return result


def analyze(args: Namespace) -> Result:
    """Draw error by angle and by person, t-SNE, and the curves of training."""
    from gazejax.evaluation import analysis, figures, hindsight, scoring

    evaluation = _evaluation(args)
    result = analysis.analyze(evaluation, *scoring.score(evaluation, _probe(args)))
    result["reconstruction_and_gaze"] = hindsight.measure(evaluation, args.draws)
    workdir = evaluation.run.workdir
    if cluster.is_lead():
        workdir.write_json("analysis/analysis.json", result)
        for name, picture in figures.draw_all(result).items():
            workdir.write_bytes(f"analysis/{name}", picture)
    print(f"Wrote the figures and their numbers to {workdir.path / 'analysis'}")
    drawn_only = ("tsne", "curves", "predicted_against_true")
    return _shown({name: value for name, value in result.items() if name not in drawn_only})


def report(args: Namespace) -> Result:
    """Write one self-contained HTML page about one or more runs."""
    from gazejax.report import page
    from gazejax.runs.run import Run

    output, runs = outputs.checked(args.output, ".html"), list(map(Run.open, args.workdirs))
    outputs.write(output, page.render(runs, args.data_dir, faces=not args.no_faces))
    print(f"Wrote {output}")
    return {"output": str(output)}


def select(args: Namespace) -> Result:
    """Pick which images to label, and write them as the rows of a labels.csv."""
    from gazejax.evaluation import labelling
    from gazejax.readout import fitting

    run, output = _opened(args), Path(args.output).expanduser()
    pictures = labelling.pictures_folder(output)
    if any(cluster.gather(output.exists())):
        raise GazeError(f"{output} exists, and may hold labels. Give another --output.")
    dataset, rows = fitting.training_side(run, args.dataset, args.data_dir)
    rows = labelling.choose(run, dataset, rows, args.count, args.seed)
    labelling.write(output, dataset, rows)
    print(
        f"Wrote {len(rows)} images of {dataset.name} to {output}, the most useful first. Their "
        f"pictures are in {pictures}, numbered as the rows are."
    )
    written = {"output": str(output), "pictures": str(pictures)}
    return {"images": dataset.sources(rows), "dataset": dataset.name, **written}


def fit(args: Namespace) -> Result:
    """Fit and save the head that predict and export use."""
    from gazejax.evaluation import scoring
    from gazejax.evaluation.probe import Probe
    from gazejax.readout import fitted, fitting

    run = _finished(args)
    head = fitting.fit(run, args.dataset, args.data_dir)
    fitted.save(run, head)
    print(f"Fitted a head on {head.source}, and saved it in {run.path}")
    result = {"labels": head.labels, "readings": head.readings, "workdir": str(run.path)}
    if head.records["dataset"] == run.dataset:
        try:
            result = (
                _shown(scoring.best_available(run, Probe.of(run.config), args.data_dir)[1]) | result
            )
        except GazeError as error:  # The head is saved, whether or not it can be scored.
            print(f"Not evaluated. {error}")
    return result


def predict(args: Namespace) -> Result:
    """Estimate gaze in photos, folders and videos. Write a CSV file and overlays."""
    from gazejax.faces import geometric, landmarks
    from gazejax.faces.camera import Camera
    from gazejax.inference import predict
    from gazejax.inference.estimator import Estimator

    if bool(args.cropped) + bool(args.camera) + bool(args.focal_length) > 1:
        raise GazeError("Give only one of --cropped, --camera and --focal_length.")
    if args.cropped and not args.workdir:
        raise GazeError("--cropped needs a trained model. Give its --workdir.")
    inputs, left_out = predict.find(args.files)
    camera = Camera.read(Path(args.camera).expanduser()) if args.camera else None
    model = _model(args) if args.workdir else None
    detector = None if args.cropped else landmarks.detector()
    if model is None:
        print(
            "With no --workdir, gaze comes from the eyes' geometry. Its mean error is about "
            f"{geometric.ERROR_DEG} degrees on sharp pictures, and more on small or dim faces."
        )
    estimator = Estimator(model, detector, camera, args.focal_length, _screen(args))
    if args.person:
        from gazejax.inference import personal

        samples = personal.read_samples(Path(args.person).expanduser())
        count = personal.calibrate(estimator, samples)
        print(f"Calibrated on {count} picture(s). Every face is taken for that person.")
    if estimator.screen and not args.screen_mm:
        print("The points on a screen are for the screen and camera that the model's labels had.")
    known = estimator.screen and estimator.screen.focal_share
    assumed = not (args.cropped or camera or args.focal_length or known)
    if assumed:
        print("Assuming a focal length of each picture's longer side. --focal_length sets it.")
    result = predict.write(estimator, inputs, Path(args.output).expanduser(), not args.no_overlays)
    statuses = ", ".join(f"{result[s]} {s}" for s in predict.FACE_STATUSES if result[s])
    print(
        f"{result['faces']} face(s) in {result['files']} file(s){statuses and f' ({statuses})'}; "
        f"{result['no_face']} picture(s) or frame(s) with none; {result['failed']} file(s) failed, "
        f"and {len(left_out)} left out. Wrote {result['csv']}"
    )
    return result | {"assumed_focal_length": assumed, "left_out": list(map(str, left_out))}


def export(args: Namespace) -> Result:
    """Write the model as one shareable file, ONNX or StableHLO, or its backbone for timm."""
    from gazejax.inference import export

    model = _model(args)
    size = export.write(model, Path(args.output).expanduser())
    print(f"Wrote {args.output}: {size / 1e6:.1f} MB, for {model.size[0]} x {model.size[1]} crops")
    return {"output": args.output, "bytes": size, "size": model.size}


def leaderboard(args: Namespace) -> Result:
    """Write predictions for ETH-XGaze's test set, in the order that its leaderboard wants."""
    from gazejax.evaluation import leaderboard

    output = outputs.checked(args.output, ".txt")
    count = leaderboard.write(_finished(args), args.dataset, args.data_dir, output)
    print(f"Wrote {count} predictions to {args.output}")
    return {"count": count, "output": args.output}


def sweep(args: Namespace) -> Result:
    """Run a table of either paper, and print it beside the published figures."""
    from gazejax.sweeps import formats
    from gazejax.sweeps.sweep import Sweep

    output = outputs.checked(args.output, *formats.BY_SUFFIX) if args.output else None
    table = Sweep(args.table, args.workdir, args.data_dir, args.overrides, args.folds, args.seeds)
    notes = sorted(table.notes)
    if args.list:
        print(*(f"# {note}" for note in notes), *table.commands(), sep="\n")
        return {"table": args.table, "commands": table.commands(), "notes": notes}
    table.train()
    cells = table.results()
    print(formats.markdown(cells), formats.LEGEND, *notes, sep="\n")
    if output:
        outputs.write(output, formats.BY_SUFFIX[output.suffix.lower()](cells).encode())
    return {"table": args.table, "cells": cells, "notes": notes}


def _train(config: "ConfigDict", args: Namespace) -> Result:
    if config.preset == config.data.name == "synthetic":
        print(
            "This is a short demo on synthetic faces. For a dataset's recipe, add its preset, "
            f"as in --config={args.config.partition(':')[0]}:xgaze",
            flush=True,
        )
    from gazejax import experiment
    from gazejax.runs import resume
    from gazejax.runs.run import Run

    workdir = args.workdir or resume.default_workdir(config, "runs")
    result = _shown(experiment.train_and_evaluate(config, workdir, args.data_dir))
    if not args.no_report:
        from gazejax.report import page

        print(f"Report: {page.leave_in(Run.open(workdir))}")
    return result


def _opened(args: Namespace) -> "Run":
    """The verb's run. Synthetic faces that it needs are rendered first."""
    from gazejax.data import record
    from gazejax.runs.run import Run

    run = Run.open(args.workdir)
    if "dataset" in args:
        name, data_dir = args.dataset or run.dataset, args.data_dir or run.data_dir
        # Only then, since the builders are slow to import.
        if any(cluster.gather(not record.dataset_path(name, data_dir).exists())):
            from data_builders.build import render_if_synthetic

            render_if_synthetic(name, data_dir)
    return run


def _finished(args: Namespace) -> "Run":
    run = _opened(args)
    if not args.unfinished:
        run.check_finished()
    return run


def _model(args: Namespace) -> "Model":
    from gazejax.inference import model_file
    from gazejax.inference.model import Model

    file = model_file.find(args.workdir)
    return Model.of_file(file) if file else Model.of_run(_finished(args), args.data_dir)


def _evaluation(args: Namespace) -> "Evaluation":
    from gazejax.evaluation.protocol import Evaluation, Target

    return Evaluation(_opened(args), Target(args.dataset, args.split, args.fold, args.data_dir))


def _screen(args: Namespace) -> "Screen | None":
    if not args.screen_mm:
        if args.screen_px or args.camera_mm or args.camera_tilt:
            raise GazeError("Give the screen's size too, as --screen_mm=WIDTHxHEIGHT.")
        return None
    from gazejax.faces.screen import Screen

    return Screen(args.screen_mm, args.screen_px, args.camera_mm, args.camera_tilt)


def _probe(args: Namespace) -> "Probe":
    from gazejax.evaluation.probe import Probe

    options = {name: getattr(args, name) for name in ("draws", "seed", "head_pose", "picked")}
    return Probe.asked(args.shots, args.head, **options)


def _shown(result: Result) -> Result:
    from gazejax.evaluation.protocol import summary

    if "error_deg" in result:
        print(summary(result))
    return result
