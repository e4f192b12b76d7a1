"""Real processes meet signals, dead peers and full disks. all_faults.sh runs the long forms."""

import contextlib
import errno
import fcntl
import itertools
import os
import re
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import tiny_flags
from etils import epath
from processes import Process, assert_close_runs, newest, steps_in, two_hosts, weights

from data_builders import base
from data_builders.build import build
from gazejax import cli
from gazejax.data import shards
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.media import paths
from gazejax.parallel import cluster
from gazejax.runs import checkpoints, lock
from gazejax.runs.checkpoint_folder import CheckpointFolder
from gazejax.runs.run import Run
from gazejax.runs.workdir import Workdir
from gazejax.training.logs import Logs

ALL = bool(os.environ.get("ALL_FAULTS"))
KILLS, STEPS = (20, 240) if ALL else (2, 40)
long_form = pytest.mark.skipif(not ALL, reason="tests/all_faults.sh runs it")


@pytest.fixture(scope="module")
def command(data_dir):
    def arguments(workdir, **fields):
        often = {"steps": STEPS, "checkpoint_every": 2, "log_every": 1}
        # A high rate would grow the last bits of a sum into another run.
        flags = tiny_flags(**often | {"optimizer__learning_rate": 1e-4} | fields)
        where = [f"--workdir={workdir}", f"--data_dir={data_dir}", "--no_report"]
        return ["pretrain", "--config=simclr_resnet18", *where, *flags]

    return arguments


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    cli.main(command(workdir, checkpoint_every=STEPS // 4))
    return workdir


def saving(workdir):
    return any((workdir / "checkpoints").glob("*-tmp*"))


def test_kills_and_a_full_disk_end_on_the_same_bits(command, unbroken, tmp_path):
    rng, in_a_save = np.random.default_rng(0), 0
    for kill in range(KILLS):
        before = newest(tmp_path)
        with Process(*command(tmp_path)) as run:
            if kill % 4 == 3:  # Anywhere from the imports to the first steps.
                time.sleep(rng.uniform(0.5, 6))
            else:
                run.until(lambda before=before: newest(tmp_path) > max(before, 0))
                time.sleep(rng.uniform(0, 0.2))
            if kill % 2 == 0:
                run.until(lambda: saving(tmp_path))
        assert run.returncode == -signal.SIGKILL
        in_a_save += saving(tmp_path)
    assert in_a_save >= KILLS // 4

    before = newest(tmp_path)
    with Process(*command(tmp_path)) as run:
        run.until(lambda: newest(tmp_path) > before)
        with pytest.raises(SystemExit, match=f"in use by another job .process {run.pid}"):
            run.send_signal(signal.SIGSTOP)
            cli.main(command(tmp_path))
        # From here no file can take a checkpoint's arrays.
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
        run.send_signal(signal.SIGCONT)
        run.ends_with(1)
    assert f"last good checkpoint, of step {newest(tmp_path)}, is kept" in run.text(2)
    assert "File too large" in run.text(2) and "Traceback" not in run.text(2), run.text(2)
    assert len(steps_in(tmp_path)) >= 3

    cli.main(command(tmp_path, checkpoint_every=100))
    np.testing.assert_equal(weights(tmp_path), weights(unbroken))
    assert not saving(tmp_path)
    assert [entry["step"] for entry in Workdir(tmp_path).metrics()] == [*range(1, STEPS + 1)]


def test_two_hosts_stop_together_outlive_a_death_and_resume_on_one(command, unbroken, tmp_path):
    endings = [(1, signal.SIGINT), (1, signal.SIGKILL)]
    for victim, number in endings + [(0, signal.SIGTERM), (0, signal.SIGKILL)] * ALL:
        before = max(newest(tmp_path), 0)
        with two_hosts(*command(tmp_path)) as hosts:
            hosts[0].until(lambda before=before: newest(tmp_path) > before)
            hosts[victim].send_signal(number)
            if number == signal.SIGKILL:
                assert hosts[1 - victim].wait(2 * cluster.HEARTBEAT_SECONDS) != 0
                continue
            for host in hosts:
                host.ends_with(128 + number)
            assert f"Stopping at step {newest(tmp_path)}." in hosts[0].text(2)
    assert newest(tmp_path) < STEPS
    cli.main(command(tmp_path, checkpoint_every=100))
    assert_close_runs(tmp_path, unbroken, 0.02 if ALL else 2e-3)


@long_form
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_one_host_saves_on_a_signal(number, command, tmp_path):
    with Process(*command(tmp_path, steps=10_000, checkpoint_every=10_000)) as run:
        run.until(Workdir(tmp_path).metrics)
        run.send_signal(number)
        run.ends_with(128 + number)
    assert newest(tmp_path) == Workdir(tmp_path).metrics()[-1]["step"] > 0


@long_form
def test_memory_is_flat_over_5000_steps(command, tmp_path):
    often = {"checkpoint_every": 100, "log_every": 10, "probe__every": 100}
    megabytes = []
    with Process(*command(tmp_path, steps=5600, **often)) as run:
        for step in (500, 3000, 5500):
            run.until(lambda step=step: time.sleep(0.2) or newest(tmp_path) >= step)
            status = Path(f"/proc/{run.pid}/status").read_text()
            megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1024)
    print(f"MB in memory at steps 500, 3,000 and 5,500: {megabytes}")
    assert megabytes[-1] < 1.03 * megabytes[0]


def test_ctrl_c_reaches_the_decoding_workers_too_and_still_saves(command, tmp_path):
    streamed = {
        "data__workers": 1,
        "data__cache_gb": 0,
        "steps": 10_000,
        "checkpoint_every": 10_000,
    }
    with Process(*command(tmp_path, **streamed)) as run:
        run.until(Workdir(tmp_path).metrics)
        children = psutil.Process(run.pid).children()
        for process in (*children, run):
            process.send_signal(signal.SIGINT)
        run.ends_with(128 + signal.SIGINT)
    assert children and not psutil.wait_procs(children, timeout=30)[1]
    assert newest(tmp_path) == Workdir(tmp_path).metrics()[-1]["step"] > 0


def truncate(file):
    file.write_bytes(file.read_bytes()[:100])


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def largest_file(folder):
    return max(folder.rglob("d/*"), key=lambda file: file.stat().st_size)


@pytest.mark.parametrize(("damage", "part"), [(truncate, "model"), (flip_a_bit, "optimizer")])
def test_a_damaged_checkpoint_is_set_aside(damage, part, command, unbroken, tmp_path, capsys):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    damage(largest_file(tmp_path / "checkpoints" / str(STEPS) / part))
    cli.main(command(tmp_path, checkpoint_every=100))
    assert f"Going on from step {STEPS * 3 // 4}." in capsys.readouterr().err
    assert len(list((tmp_path / "damaged").iterdir())) == 1
    np.testing.assert_equal(weights(tmp_path), weights(unbroken))


def test_with_no_readable_checkpoint_nothing_is_moved(command, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    for folder in (tmp_path / "checkpoints").iterdir():
        flip_a_bit(largest_file(folder / "model"))
    with pytest.raises(SystemExit, match="No older one can be read"):
        cli.main(command(tmp_path))
    with pytest.raises(GazeError, match="Cannot read the checkpoint"):
        weights(tmp_path)
    assert steps_in(tmp_path) == steps_in(unbroken)


def test_a_corrupt_shard_is_named_and_no_checkpoint_lost(command, unbroken, data_dir, tmp_path):
    shutil.copytree(data_dir, tmp_path / "data")
    run = shutil.copytree(unbroken, tmp_path / "run")
    shard = next((tmp_path / "data").rglob("*array_record*"))
    # In many records: one alone may be a test person's, which training never reads.
    data = np.fromfile(shard, np.uint8)
    data[len(data) // 4 : len(data) // 2 : 1000] ^= 1
    data.tofile(shard)
    with pytest.raises(SystemExit, match=r"records in .* are damaged"):
        cli.main(
            [*command(run, steps=STEPS + 60, checkpoint_every=1000), f"--data_dir={tmp_path}/data"]
        )
    np.testing.assert_equal(weights(run), weights(unbroken))


def test_without_file_locks_a_lease_keeps_a_second_job_out(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.2)
    workdir = Workdir(tmp_path)
    (tmp_path / ".lock").write_text("a job that died")
    with lock.exclusive(workdir), pytest.raises(GazeError, match="in use"), lock.exclusive(workdir):
        pass
    assert not (tmp_path / ".lock").exists()


def test_as_in_a_bucket_logs_are_written_whole_and_unmarked_checkpoints_ignored(tmp_path):
    workdir = Workdir(tmp_path)
    workdir.remote = True
    logs = Logs(workdir, 0)
    for step in (1, 2):
        logs.write(step, {"loss": 1.0}, {})
        assert len(workdir.metrics()) == step - 1
        logs.flush()
        (tmp_path / "checkpoints" / str(step)).mkdir(parents=True)
    logs.close()
    (tmp_path / "checkpoints" / "1" / "commit_success.txt").touch()
    assert len(workdir.metrics()) == 2 and CheckpointFolder(workdir).steps() == [1]


@pytest.mark.parametrize("failures", [2, 100])
def test_a_failed_read_costs_no_checkpoint(failures, command, unbroken, tmp_path, monkeypatch):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    load, calls = checkpoints.ocp.load_checkpointables, itertools.count()

    def flaky(path, *arguments):
        if path.name == str(STEPS) and next(calls) < failures:
            raise ValueError("DEADLINE_EXCEEDED: the bucket did not answer")
        return load(path, *arguments)

    monkeypatch.setattr(checkpoints.ocp, "load_checkpointables", flaky)
    refused = pytest.raises(SystemExit, match=r"(?s)did not answer.*Nothing was changed")
    with refused if failures > 3 else contextlib.nullcontext():
        cli.main(command(tmp_path))
    assert steps_in(tmp_path) == steps_in(unbroken)
    assert not (tmp_path / "damaged").exists()


def test_any_file_of_a_checkpoint_that_is_cut_short_counts_as_damage(unbroken, tmp_path):
    run = Run.open(shutil.copytree(unbroken, tmp_path / "run"))
    like = {"model": weights(unbroken)}
    folder, damaged = tmp_path / "run" / "checkpoints" / str(STEPS), 0
    for file in filter(Path.is_file, [*folder.glob("*"), *folder.glob("model/**/*")]):
        whole = file.read_bytes()
        for cut in (whole[: len(whole) // 2], b"", None):
            file.unlink() if cut is None else file.write_bytes(cut)
            try:
                np.testing.assert_equal(checkpoints.load(run, STEPS, ["model"]), like)
            except checkpoints.Damaged:
                damaged += 1
        file.write_bytes(whole)
    assert damaged >= 9


def test_on_a_store_without_folders_a_checkpoint_is_moved_by_copying(unbroken, tmp_path):
    source = epath.Path(shutil.copytree(unbroken / "checkpoints" / str(STEPS), tmp_path / "old"))
    before = {f.relative_to(source): f.read_bytes() for f in paths.files_in(source)}
    target = epath.Path(tmp_path) / "damaged" / "new"
    paths.move_by_copy(source, target)
    assert not source.exists() and len(before) > 5
    assert {f.relative_to(target): f.read_bytes() for f in paths.files_in(target)} == before


def test_more_shards_than_open_files_train(command, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "ROWS_PER_SHARD", 1)
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 1)
    build("synthetic", data_dir=tmp_path, options=base.Options(size=32, count=400))
    with Process(*command(tmp_path / "run", checkpoint_every=20), f"--data_dir={tmp_path}") as run:
        resource.prlimit(run.pid, resource.RLIMIT_NOFILE, (256, 256))
        run.ends_with(0)


def test_a_failed_read_of_records_is_retried_and_its_cause_named(data_dir, tmp_path, monkeypatch):
    reader, calls = shards.ArrayRecordReader, itertools.count()
    monkeypatch.setattr(
        shards,
        "ArrayRecordReader",
        lambda path, *a, **k: reader(path + "?" * (next(calls) < 2), *a, **k),
    )
    assert len(Dataset("synthetic", data_dir).images([3, 0, 3])) == 3
    dataset = Dataset("synthetic", shutil.copytree(data_dir, tmp_path / "data"))
    next(dataset.path.glob("*array_record*")).unlink()
    with pytest.raises(GazeError, match=r"Cannot read .*No such file"):
        dataset.images([0])
