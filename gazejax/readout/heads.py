"""Linear heads on frozen features, fitted for many draws at once.

Each draw's features are standardised by its own shots alone.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from gazejax import geometry
from gazejax.readout import solvers
from gazejax.readout.shots import BLOCK, Shots

Solver = Callable[[Shots], solvers.Solution]


@dataclasses.dataclass(frozen=True)
class Heads:
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(N, D) -> (draws, N, K)."""
        return features @ self.weights + self.bias

    def gaze(self, features: np.ndarray) -> np.ndarray:
        """(N, D) -> (draws, N, 2), of heads from `fit_gaze`."""
        outputs = self(features)
        return geometry.vector_to_angles(outputs) if outputs.shape[-1] == 3 else outputs

    def gaze_of(self, read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """`gaze` of a dataset's rows, whose features are read a block at a time."""
        blocks = np.split(rows, range(BLOCK, len(rows), BLOCK))
        return np.concatenate([self.gaze(read(block)) for block in blocks], 1)


def _paper(shots: Shots) -> solvers.Solution:
    from gazejax.readout import paper_head  # It imports JAX, which the others do not need.

    return (paper_head.BECA_WHOLE_SET if shots.streamed else paper_head.BECA_FEW_SHOT)(shots)


SOLVERS: dict[str, Solver] = {"ridge": solvers.ridge, "l1": solvers.least_absolute, "paper": _paper}


def _solve(shots: Shots, solver: str | Solver) -> Heads:
    solve, weights, biases = SOLVERS[solver] if isinstance(solver, str) else solver, [], []
    for group in shots.groups():
        (standard, bias), (mean, deviation) = solve(group), group.scaling
        weights.append(standard / deviation.mT)
        biases.append(bias - mean @ weights[-1])
    return Heads(np.concatenate(weights), np.concatenate(biases))


def fit(features: np.ndarray, targets: np.ndarray, solver: str | Solver) -> Heads:
    """From (draws, shots, D) features and (draws, shots, K) targets."""
    return _solve(Shots.of(features, targets), solver)


def fit_gaze(shots: Shots, solver: str | Solver, odd: np.ndarray | None = None) -> Heads:
    """Heads for shots whose targets are pitch and yaw.

    Given which features are `odd`, left and right are read from those, and the rest are not.
    """
    # Yaw jumps at 180 degrees, which no linear head can follow; a vector does not jump.
    wide = np.abs(shots.targets[..., 1]).max() > np.pi / 2
    targets = geometry.angles_to_vector(shots.targets) if wide else shots.targets
    if odd is None:
        return _solve(Shots(shots.read, shots.rows, targets), solver)
    sideways = np.array([True, False, False] if wide else [False, True])
    weights = np.zeros((len(targets), len(odd), len(sideways)))
    bias = np.zeros((len(targets), 1, len(sideways)))
    for inputs, outputs in ((odd, sideways), (~odd, ~sideways)):

        def read(rows: np.ndarray, inputs: np.ndarray = inputs) -> np.ndarray:
            return shots.read(rows)[..., inputs]

        part = _solve(Shots(read, shots.rows, targets[..., outputs]), solver)
        weights[np.ix_(np.arange(len(targets)), inputs, outputs)] = part.weights
        bias[..., outputs] = part.bias
    return Heads(weights, bias)
