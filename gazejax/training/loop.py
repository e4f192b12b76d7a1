"""The one training loop, for every method and for fine-tuning."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from gazejax import checkpoints
from gazejax.data import pipeline
from gazejax.errors import GazeError
from gazejax.models.arrays import Arrays
from gazejax.training.logs import Logs
from gazejax.training.step import Report, State, Trainer
from gazejax.workdir import Workdir


def _checkpoint_parts(state: State) -> dict[str, Arrays]:
    leaves = jax.tree.leaves_with_path(state.optimizer)
    optimizer = {jax.tree_util.keystr(path, simple=True, separator="."): v for path, v in leaves}
    return {"model": state.model, "optimizer": optimizer}


def restore(trainer: Trainer, workdir: Workdir) -> State:
    """The newest checkpoint, on this mesh."""
    step, like = workdir.final_step(), trainer.init.eval_shape({})
    abstract = _checkpoint_parts(like)
    parts = checkpoints.load(workdir, step, abstract)
    optimizer = [parts["optimizer"][name] for name in abstract["optimizer"]]
    return State(
        jax.device_put(np.int32(step), trainer.mesh.replicated),
        {name: parts["model"][name] for name in like.params},
        {name: parts["model"][name] for name in like.statistics},
        jax.tree.unflatten(jax.tree.structure(like.optimizer), optimizer),
    )


@contextlib.contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so that the loop can stop at a step's end."""
    received: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main else ()
    before = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def train(
    trainer: Trainer,
    state: State,
    batch_at: Callable[[int], dict[str, np.ndarray]],
    workdir: Workdir,
    probe: Callable[[Arrays], dict[str, float]] | None = None,
) -> None:
    """Trains from `state` to the config's last step, with logs and checkpoints."""
    config, start = trainer.config, int(state.step)
    with (
        contextlib.closing(checkpoints.Writer(workdir)) as writer,
        contextlib.closing(Logs(workdir, start)) as logs,
        pipeline.prefetch(
            lambda k: trainer.mesh.shard(batch_at(k)), start, config.steps
        ) as batches,
        tqdm(total=config.steps, initial=start, unit="step", mininterval=_refresh()) as progress,
        _stop_requests() as stop,
    ):
        saved = start
        if not workdir.steps():
            writer.save(start, _checkpoint_parts(state))

        def account(report: Report) -> None:
            scalars, finite = jax.device_get((report.scalars, report.finite))
            if not finite:
                raise GazeError(
                    f"The loss or the weights became non-finite at step {progress.n + 1}. The last "
                    f"good checkpoint, of step {saved}, is kept in {workdir.checkpoints}. "
                    "Try a lower --config.optimizer.learning_rate."
                )
            logs.add(scalars)
            progress.set_postfix(loss=f"{scalars['loss'].total:.4g}", refresh=False)
            progress.update()

        # Reading reports one step late keeps the device busy while the host waits.
        unread: list[Report] = []
        warned: set[str] = set()
        timed_step, timed_at = start, time.perf_counter()
        for step, batch in enumerate(batches, start + 1):
            state, report = trainer.step(state, batch)
            unread.append(report)
            stopping = bool(stop) and step < config.steps
            last = stopping or step == config.steps
            saving = last or step % config.checkpoint_every == 0
            probing = probe and (step == config.steps or step % config.probe.every == 0)
            logging = last or probing or step % config.log_every == 0
            while len(unread) > (0 if saving or logging else 1):
                account(unread.pop(0))
            if logging:
                rate = (step - timed_step) * config.batch_size / (time.perf_counter() - timed_at)
                extra: dict[str, Any] = probe(state.model) if probe and probing else {}
                pictures = jax.device_get(report.pictures) if saving or probing else {}
                scalars = logs.write(step, {"samples_per_second": rate, **extra}, pictures)
                current = set(trainer.method.warnings(scalars))
                for warning in current - warned:
                    progress.write(f"Warning at step {step}: {warning}", sys.stderr)
                warned = current
                timed_step, timed_at = step, time.perf_counter()
            if saving:
                writer.save(step, _checkpoint_parts(state))
                saved = step
            if stopping:
                progress.write(f"Stopping at step {step}. The same command resumes.", sys.stderr)
                raise SystemExit(128 + stop[0])


def _refresh() -> float:
    """Seconds between redraws of the bar, which would flood a log file."""
    return 0.2 if sys.stderr.isatty() else 30
