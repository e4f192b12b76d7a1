"""The one training loop, for every method and for fine-tuning."""

import contextlib
import sys
from collections.abc import Callable

import jax
import numpy as np
from tqdm import tqdm

from gazejax import checkpoints, cluster, snapshots
from gazejax.data import pipeline
from gazejax.data.views import Batch
from gazejax.errors import GazeError
from gazejax.models.arrays import Arrays
from gazejax.training import recovery, shares
from gazejax.training.logs import Averages, Logs, Meter
from gazejax.training.step import LOGGED_PICTURES, Report, State, Trainer
from gazejax.training.stopping import StopRequests
from gazejax.workdir import Workdir


class _NonFinite(Exception):
    pass


def train(
    trainer: Trainer,
    state: State,
    batch_at: Callable[[int], Batch],
    workdir: Workdir,
    probe: Callable[[Arrays], dict[str, float]] | None = None,
) -> None:
    """Trains from `state` to the config's last step, with logs and checkpoints."""

    def kept() -> str:
        if not (steps := workdir.steps()):
            return "No checkpoint was saved."
        return f"The last good checkpoint, of step {steps[-1]}, is kept in {workdir.checkpoints}."

    try:
        stopped_by = _run(trainer, state, batch_at, workdir, probe)
    except _NonFinite as error:
        raise GazeError(
            f"The loss or the weights became non-finite at step {error}. {kept()} "
            "Try a lower --config.optimizer.learning_rate."
        ) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GazeError(
            f"Training in {workdir.path} stopped: {error}\n{kept()} Once that is mended, the same "
            "command resumes."
        ) from error
    cluster.barrier()  # The others go on to read what the lead has written.
    if stopped_by:
        raise SystemExit(128 + stopped_by)


def _run(
    trainer: Trainer,
    state: State,
    batch_at: Callable[[int], Batch],
    workdir: Workdir,
    probe: Callable[[Arrays], dict[str, float]] | None,
) -> int:
    """Returns the signal that stopped it early, or 0."""
    config, start, lead = trainer.config, int(state.step), cluster.is_lead()
    with (
        contextlib.closing(StopRequests(trainer.mesh)) as stop,
        contextlib.closing(checkpoints.Writer(workdir)) as writer,
        contextlib.closing(Logs(workdir, start)) if lead else contextlib.nullcontext() as logs,
        pipeline.prefetch(batch_at, start, config.steps) as batches,
        tqdm(
            total=config.steps, initial=start, unit="step", mininterval=_refresh(), disable=not lead
        ) as progress,
    ):
        averages, warned = Averages(), set[str]()
        inert = shares.InertTerms(workdir.metrics() if lead else [])

        def save(step: int) -> None:
            parts = trainer.mesh.fetch(recovery.parts_of(state))
            if logs:
                if not all(np.isfinite(value).all() for value in parts["model"].values()):
                    raise _NonFinite(step)
                logs.flush()
                writer.save(step, parts)

        def account(step: int, report: Report) -> None:
            scalars, finite, signal = jax.device_get((report.scalars, report.finite, report.signal))
            if not finite:
                raise _NonFinite(step)
            stop.count(int(signal))
            averages.add(scalars)
            progress.set_postfix(loss=f"{scalars['loss'].total:.4g}", refresh=False)
            progress.update()
            writer.check()

        def log(step: int, scalars: dict[str, float], pictures: dict[str, jax.Array]) -> None:
            nonlocal warned
            if logs:
                logs.write(step, scalars, {name: _local(p) for name, p in pictures.items()})
                current = {*trainer.method.warnings(scalars), *inert.warnings(scalars)}
                for warning in current - warned:
                    progress.write(f"Warning at step {step}: {warning}", sys.stderr)
                warned = current

        if not workdir.steps():
            save(start)
        snapshots.drop_after(workdir, start)
        # Reading reports one step late keeps the device busy while the host waits.
        unread: list[tuple[int, Report]] = []
        meter = Meter(config.batch_size)
        for step, batch in enumerate(meter.watch(batches), start + 1):
            state, report = trainer.step(state, batch | stop.vote())
            unread.append((step, report))
            stopped_by = stop.number if step < config.steps else 0
            last = stopped_by or step == config.steps
            saving = last or step % config.checkpoint_every == 0
            probing = probe and (step == config.steps or step % config.probe.every == 0)
            logging = last or probing or step % config.log_every == 0
            while len(unread) > (0 if saving or logging else 1):
                account(*unread.pop(0))
            if logging:
                scalars = averages.pop() | meter.read()
                scalars |= probe(state.model) if probe and probing else {}
                log(step, scalars, report.pictures if saving or probing else {})
                meter.restart()
            if snapshots.is_due(step, config):
                snapshots.save(workdir, step, trainer.mesh.fetch(state.model))
            if saving:
                save(step)
            if stopped_by:
                if lead:
                    message = f"Stopping at step {step}. The same command resumes."
                    progress.write(message, sys.stderr)
                return stopped_by
    return 0


def _local(pictures: jax.Array) -> np.ndarray:
    """The first few of the pictures that lie on this process's devices."""
    shards = sorted(pictures.addressable_shards, key=lambda shard: shard.index[0].start)
    return np.concatenate([shard.data for shard in shards[:LOGGED_PICTURES]])[:LOGGED_PICTURES]


def _refresh() -> float:
    """Seconds between redraws of the bar, which would flood a log file."""
    return 0.2 if sys.stderr.isatty() else 30
