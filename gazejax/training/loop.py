"""The one training loop, for every method and for fine-tuning."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable

import jax
import numpy as np
from tqdm import tqdm

from gazejax.errors import GazeError
from gazejax.models.arrays import Arrays
from gazejax.parallel import cluster
from gazejax.runs import checkpoints, snapshots
from gazejax.runs.run import Run
from gazejax.training import recovery, shares
from gazejax.training.feeds import Feed
from gazejax.training.logs import Averages, Logs, Meter
from gazejax.training.schedule import Schedule
from gazejax.training.step import LOGGED_PICTURES, Report, State, Trainer
from gazejax.training.stopping import StopRequests

# It is given a step and the scalars that are logged there.
Callback = Callable[[int, dict[str, float]], None]


class _NonFinite(Exception):
    """Its argument is the step."""


@dataclasses.dataclass
class Loop:
    """`probe` turns the method's arrays into more scalars to log."""

    run: Run
    trainer: Trainer
    feed: Feed
    schedule: Schedule
    probe: Callable[[Arrays], dict[str, float]] | None = None
    callback: Callback | None = None

    def train(self, state: State) -> None:
        """Trains from `state` to the last step, with logs and checkpoints."""
        try:
            with contextlib.ExitStack() as stack:
                self._open(stack, int(state.step))
                stopped_by = self._take_steps(stack, state)
        except _NonFinite as error:
            raise GazeError(
                f"The loss or the weights became non-finite at step {error}. {self._kept()} "
                "Try a lower --config.optimizer.learning_rate."
            ) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise GazeError(
                f"Training in {self.run.path} stopped: {error}\n{self._kept()} Once that is "
                "mended, the same command resumes."
            ) from error
        cluster.barrier()  # The others go on to read what the lead has written.
        if stopped_by:
            raise SystemExit(128 + stopped_by)

    def _open(self, stack: contextlib.ExitStack, start: int) -> None:
        workdir, lead = self.run.workdir, cluster.is_lead()
        self._stop = stack.enter_context(contextlib.closing(StopRequests(self.trainer.devices)))
        self._writer = stack.enter_context(contextlib.closing(checkpoints.Writer(self.run)))
        self._logs = stack.enter_context(contextlib.closing(Logs(workdir, start))) if lead else None
        # Frequent redraws of the bar would flood a log file.
        refresh = 0.2 if sys.stderr.isatty() else 30
        bar = tqdm(
            total=self.schedule.steps,
            initial=start,
            unit="step",
            mininterval=refresh,
            disable=not lead,
        )
        self._progress = stack.enter_context(bar)
        self._averages, self._warned = Averages(), set[str]()
        self._inert = shares.InertTerms(workdir.metrics() if lead else [])
        snapshots.drop_after(workdir, start)

    def _take_steps(self, stack: contextlib.ExitStack, state: State) -> int:
        """Returns the signal that stopped it early, or 0."""
        schedule, start = self.schedule, int(state.step)
        if not any(cluster.gather(bool(self.run.checkpoints.steps()))):
            self._save(start, state)
        if start == schedule.steps:
            return 0
        length = self.feed.steps_per_dispatch
        batches = stack.enter_context(
            self.feed.batches(start, schedule.steps, schedule.spans(start, length))
        )
        meter = Meter(self.trainer.batch_size)
        # Reading reports one dispatch late keeps the devices busy while the host waits.
        unread: list[tuple[range, Report]] = []
        for span in schedule.spans(start, length):
            batch, step = meter.take(batches, len(span)), span.stop
            advance = self.trainer.step if len(span) == 1 else self.trainer.steps
            state, report = advance(state, batch | self._stop.vote(len(span)))
            unread.append((span, report))
            stopped_by = self._stop.number if step < schedule.steps else 0
            saving = stopped_by or schedule.saves(step)
            probing = self.probe and schedule.probes(step)
            logging = stopped_by or probing or schedule.logs(step)
            while len(unread) > (0 if saving or logging else 1):
                self._account(*unread.pop(0))
            if logging:
                scalars = self._averages.pop() | meter.read()
                scalars |= self.probe(state.model) if self.probe and probing else {}
                self._log(step, scalars, report.pictures if saving or probing else {})
                meter.restart()
            if step in schedule.snapshots:
                snapshots.save(self.run.workdir, step, self.trainer.devices.fetch(state.model))
            if saving:
                self._save(step, state)
            if stopped_by:
                self._say(f"Stopping at step {step}. The same command resumes.")
                return stopped_by
        return 0

    def _account(self, span: range, report: Report) -> None:
        scalars, finite, signal = jax.device_get((report.scalars, report.finite, report.signal))
        if not np.all(finite):
            raise _NonFinite(span[np.argmin(finite)] + 1)
        self._stop.count(int(signal))
        self._averages.add(scalars)
        self._progress.set_postfix(loss=f"{scalars['loss'].total / len(span):.4g}", refresh=False)
        self._progress.update(len(span))
        self._writer.check()

    def _log(self, step: int, scalars: dict[str, float], pictures: dict[str, jax.Array]) -> None:
        if not self._logs:
            return
        self._logs.write(step, scalars, {name: _first_few(p) for name, p in pictures.items()})
        if self.callback:
            self.callback(step, dict(scalars))
        current = {*self.trainer.method.warnings(scalars), *self._inert.warnings(scalars)}
        for warning in current - self._warned:
            self._say(f"Warning at step {step}: {warning}")
        self._warned = current

    def _save(self, step: int, state: State) -> None:
        parts = recovery.parts_of(state)
        whole = self.trainer.devices.fetch(parts)
        if self._logs:
            if not all(np.isfinite(value).all() for value in whole["model"].values()):
                raise _NonFinite(step)
            self._logs.flush()
        self._writer.save(step, parts, whole)

    @cluster.lead_only
    def _say(self, message: str) -> None:
        self._progress.write(message, sys.stderr)

    def _kept(self) -> str:
        folder = self.run.checkpoints
        if not (steps := folder.steps()):
            return "No checkpoint was saved."
        return f"The last good checkpoint, of step {steps[-1]}, is kept in {folder.path}."


def _first_few(pictures: jax.Array) -> np.ndarray:
    """Of the pictures that lie on this process's devices."""
    shards = sorted(pictures.addressable_shards, key=lambda shard: shard.index[0].start)
    return np.concatenate([shard.data for shard in shards[:LOGGED_PICTURES]])[:LOGGED_PICTURES]
