"""Draws error against the number of labels, with a line for each NAME=WORKDIR[,WORKDIR...].

    python benchmarks/labels.py gazejax=W1 BeCa-InfoMSE=W2 supervised=W3,W4,W5

A pretrained run is probed at each number, and a supervised run is one point.
"""

import argparse

from gazejax.evaluation import figures, scoring
from gazejax.evaluation.probe import Probe
from gazejax.evaluation.protocol import Evaluation, Target
from gazejax.runs.run import Run

SHOTS = (10, 25, 50, 100, 200)


def results(path):
    evaluation = Evaluation(Run.open(path), Target())
    if evaluation.run.supervised:
        return [scoring.by_own_head(evaluation)[0]]
    return [Probe(shots)(evaluation) for shots in SHOTS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="+")
    parser.add_argument("--output", default="docs/labels.png")
    args = parser.parse_args()
    lines = {}
    for name, _, paths in (line.partition("=") for line in args.lines):
        lines[name] = [result for path in paths.split(",") for result in results(path)]
        print(name, *(f"{r['shots']}: {r['error_deg']:.2f}" for r in lines[name]), sep="  ")
    figure = figures.error_by_labels(list(lines.values()))
    figure.axes[0].legend(figure.axes[0].containers, lines, frameon=False, loc="lower left")
    figure.savefig(args.output, dpi=110)


if __name__ == "__main__":
    main()
