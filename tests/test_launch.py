"""The launch scripts, against stand-ins that record their arguments."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

LAUNCH = Path(__file__).parents[1] / "launch"
ARGUMENTS = ["pretrain", '--workdir=my runs/it\'s "here"', "--config.name=$(id) `id` $HOME; *"]
SETTINGS = {"TPU_NAME": "pod", "ZONE": "zone", "POLL_SECONDS": "0", "SLURM_JOB_ID": "7"}
SETTINGS |= {"IMAGE": "image", "ACCELERATOR": "tpu7x", "TOPOLOGY": "2x2x2", "HOSTS": "2"}
SETTINGS |= {"SERVICE_ACCOUNT": "007"}
# What each does after it has recorded its call.
BEHAVIOUR = {
    "gazejax": "sys.exit(int(take('statuses', '0')))",
    "scontrol": "",
    "kubectl": "Path('manifest').write_text(sys.stdin.read())",
    "srun": "os.execvp(args[1], args[1:])",
    "sbatch": "args = [*itertools.dropwhile(lambda a: a[0] == '-', args)]; os.execv(args[0], args)",
    "gcloud": """
if args[3] in Path('failing').read_text().split()[:1]: take('failing', ''); sys.exit(255)
if 'describe' in args: print(take('states', 'ACTIVE'))
if 'bin/gazejax' in args[-1]: os.execlp('bash', 'bash', '-c', args[-1].partition('=')[2])
""",
}
STAND_IN = """#!{python} -S
import itertools, json, os, sys
from pathlib import Path
args = sys.argv[1:]
def take(name, default):
    first, *rest = Path(name).read_text().split() or [default]
    Path(name).write_text(' '.join(rest))
    return first
with open('calls', 'a') as calls: calls.write(json.dumps(['{name}', *args]) + '\\n')
{behaviour}
"""


@pytest.fixture
def launch(tmp_path):
    programs = tmp_path / "gazejax-env" / "bin"
    programs.mkdir(parents=True)
    for name, behaviour in BEHAVIOUR.items():
        text = STAND_IN.format(python=sys.executable, name=name, behaviour=behaviour)
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    environment = os.environ | SETTINGS | {"PATH": f"{programs}:{os.environ['PATH']}"}

    def run(*command, statuses="", states="", failing=""):
        files = {"calls": "", "statuses": statuses, "states": states, "failing": failing}
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        program = command[0] if command[0] == "bash" else LAUNCH / command[0]
        done = subprocess.run(
            [program, *command[1:]], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done, list(map(json.loads, (tmp_path / "calls").read_text().splitlines()))

    return run


def test_shellcheck():
    program = shutil.which("shellcheck") or pytest.skip("shellcheck is not installed")
    scripts = [*LAUNCH.glob("*.sh"), *Path(__file__).parent.glob("*.sh")]
    done = subprocess.run([program, "-x", *scripts], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    "command",
    [
        ["slurm.sh", "2", "4", "--comment=a b", "--", *ARGUMENTS],
        ["tpu.sh", "run", *ARGUMENTS],
        ["tpu.sh", "install"],
        ["tpu.sh", "logs"],
        ["tpu.sh", "delete"],
        ["jobset.sh", *ARGUMENTS],
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_a_dry_run_calls_nothing_and_prints_what_a_real_one_does(command, launch):
    dry, calls = launch(command[0], "--dry-run", *command[1:])
    assert dry.returncode == 0 and not calls
    real, calls = launch(*command)
    assert real.returncode == 0 and calls
    assert launch("bash", "-c", dry.stdout)[1] == calls


@pytest.mark.parametrize("script", ["local.sh", "slurm.sh", "tpu.sh", "jobset.sh"])
def test_without_arguments_a_script_says_how_to_use_it(script, launch):
    done, calls = launch(script)
    assert done.returncode == 2 and f"launch/{script} [--dry-run]" in done.stderr and not calls


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (1, False), (143, True)])
def test_slurm_gives_each_gpu_a_task_and_requeues_after_the_signal(status, requeued, launch):
    done, calls = launch("slurm.sh", "2", "4", "--", *ARGUMENTS, statuses=str(status))
    assert done.returncode == status
    assert {"--nodes=2", "--ntasks-per-node=4", "--gpus-per-node=4"} < set(calls[0])
    assert {"--signal=TERM@120", "--requeue"} < set(calls[0])
    assert calls[1][1] == "--cpus-per-task=8"
    assert calls[2] == ["gazejax", *ARGUMENTS, "--distributed"]
    assert calls[3:] == [["scontrol", "requeue", "7"]] * requeued


def test_a_preempted_pod_is_made_again_and_the_command_rerun(launch):
    states = "SUSPENDED PROVISIONING ACTIVE"
    done, calls = launch("tpu.sh", "keep", *ARGUMENTS, statuses="143 0", states=states)
    assert done.returncode == 0
    verbs = " ".join(call[4] for call in calls if call[0] == "gcloud")
    assert verbs == "ssh describe delete create describe describe ssh scp ssh ssh delete"
    assert "--ssh-flag=-oServerAliveInterval=30" in calls[0]
    assert [c for c in calls if c[0] == "gazejax"] == [["gazejax", *ARGUMENTS, "--distributed"]] * 2


def test_keep_outlasts_failing_calls(launch):
    failing = "ssh describe ssh delete create ssh"
    states = "ACTIVE SUSPENDED SUSPENDED"
    done, calls = launch("tpu.sh", "keep", *ARGUMENTS, states=states, failing=failing)
    assert done.returncode == 0 and calls[-2][0] == "gazejax" and calls[-1][4] == "delete"


def test_a_command_that_keeps_failing_is_given_up_and_its_pod_deleted(launch):
    done, calls = launch("tpu.sh", "keep", *ARGUMENTS, statuses="1 1 1 1", failing="delete")
    assert done.returncode == 1 and "three times" in done.stderr and calls[-1][4] == "delete"


def test_the_jobset_holds_the_command(launch, tmp_path):
    launch("jobset.sh", *ARGUMENTS)
    job = yaml.safe_load((tmp_path / "manifest").read_text())["spec"]["replicatedJobs"][0]
    assert job["template"]["spec"]["parallelism"] == 2
    (container,) = job["template"]["spec"]["template"]["spec"]["containers"]
    assert job["template"]["spec"]["template"]["spec"]["serviceAccountName"] == "007"
    escaped = [argument.replace("$", "$$") for argument in ARGUMENTS]
    assert container["command"] == ["gazejax", *escaped, "--distributed"]


def test_local_processes_share_a_loopback_coordinator_and_a_failure_is_passed_on(launch):
    done, calls = launch("local.sh", "3", *ARGUMENTS)
    assert done.returncode == 0
    assert sorted(call[-1] for call in calls) == [f"--process_id={i}" for i in range(3)]
    (shared,) = {tuple(call[1:-1]) for call in calls}
    assert list(shared[:3]) == ARGUMENTS and shared[3].startswith("--coordinator=127.0.0.1:")
    assert launch("local.sh", "1", "probe", statuses="5")[0].returncode == 5
    dry, calls = launch("local.sh", "--dry-run", "2", "probe")
    assert not calls and shlex.split(dry.stdout.splitlines()[1])[-1] == "--process_id=1"
