"""Times pretraining, from JPEG records to the optimiser's update, against two PyTorch peers.

Each is a process that trains for ever and logs. gazejax's is the `gazejax pretrain` that users run.
On a CPU they take turns, and the others are stopped meanwhile. On a GPU, whose memory a stopped
process would keep, each runs alone.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gazejax import runtime

PAPERS = ("beca_infomse_vit_tiny", "beca_infomse_resnet18", "swat_resnet50")
CASES = {f"{config}_{size}": (config, size) for size in (224, 64) for config in PAPERS}
CASES["gazejax_resnet18_64"] = ("gazejax_resnet18", 64)
# The main config, and the recipe.
QUICK_CASES = ["beca_infomse_vit_tiny_224", "gazejax_resnet18_64"]
# By size: the batch, and the steps in a timed turn.
CPU_TURNS = {224: (16, 1), 64: (64, 2)}
GPU_TURNS = {224: (256, 10), 64: (512, 20)}
RECIPE_CPU_TURN, RECIPE_GPU_TURN = (32, 10), (32, 200)
# The plain peer's 16 workers each deliver a batch at about the same time, and hold two in advance.
# A turn must span several such bursts, and start after the first.
PLAIN_GPU_STEPS = 48
# What gazejax asks of glibc's allocator, for the tuned peer.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
ALLOCATOR |= {"GLIBC_TUNABLES": runtime.TUNABLES}


class Contestant:
    def __init__(self, command, workdir, environment):
        workdir.mkdir(parents=True)
        self.log, self.metrics = workdir / "log", workdir / "metrics.jsonl"
        self.started = time.perf_counter()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *map(str, command)],
                env=os.environ | environment,
                cwd=Path(__file__).parent,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def entries(self):
        text = self.metrics.read_text() if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def next_entry(self):
        """Waits for one more line of its log, and returns its step and the time."""
        before = len(self.entries())
        while len(entries := self.entries()) == before:
            if self.process.poll() is not None:
                sys.exit(f"{self.log.parent.name} failed:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.003)
        return entries[-1]["step"], time.perf_counter()

    def rate(self):
        """Steps a second, between its next two lines."""
        (first, start), (last, end) = self.next_entry(), self.next_entry()
        return (last - first) / (end - start)

    def turn(self):
        self.send(signal.SIGCONT)
        rate = self.rate()
        self.send(signal.SIGSTOP)
        return rate

    def end(self):
        if self.process.poll() is None:
            self.send(signal.SIGKILL)
            self.process.wait()

    def send(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def peak_memory_gb(self):
        """On the accelerator, or else of the main process."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        on_host = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9
        return self.entries()[-1].get("peak_device_gb", on_host)


def matmul_peak(torch, device, dtype):
    """The best FLOP/s of a large matrix product."""
    side = 8192 if device.type == "cuda" else 2048
    matrix, best = torch.randn(side, side, device=device, dtype=dtype), 0
    for _ in range(8):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = max(best, 2 * side**3 / (time.perf_counter() - start))
    return best


def flops_a_sample(torch, config, size):
    """Of the plain forward and backward passes. Skipping work does not lower it."""
    from peer import methods
    from torch.utils.flop_counter import FlopCounterMode

    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        count, name = 8, config["method"]["name"]
        views, eyes = torch.ones(2 * count, 3, size, size), torch.ones(count, 3, 72, 60)
        arguments = {
            "beca": (views, eyes),
            "swat": (views, torch.ones(2 * count, 2, 2)),
            "gazejax": (views[..., : size // 2], eyes, torch.ones(count, 4, 2)),
        }
        methods.create(config, (size, size))(*arguments[name]).backward()
    return counter.get_total_flops() / count


def run_case(name, args, folder, torch, on_gpu):
    from data_builders.base import Options
    from data_builders.build import build
    from gazejax.config import loading

    (method, size), data = CASES[name], folder / "data"
    batch, steps = (GPU_TURNS if on_gpu else CPU_TURNS)[size]
    if method.startswith("gazejax"):
        batch, steps = RECIPE_GPU_TURN if on_gpu else RECIPE_CPU_TURN
    if not (data / f"faces{size}").exists():
        options = Options(size=size, count=2048 if args.quick else 8192 if on_gpu else 1000)
        build("synthetic", data_dir=data, options=options, save_as=f"faces{size}")
    fields = {"data.name": f"faces{size}", "data.split": "none", "model.weights": "none"}
    fields |= {"batch_size": batch, "log_every": steps, "steps": 10**6}
    flags = loading.as_flags(fields | {"checkpoint_every": 10**6, "probe.every": 10**6})
    config = loading.load(f"{method}:xgaze", flags).to_dict()
    caches = {
        "JAX_COMPILATION_CACHE_DIR": f"{args.caches or folder}/jax",
        "TORCHINDUCTOR_CACHE_DIR": f"{args.caches or folder}/torch",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    contestants, turns, startup, memory = {}, {form: [] for form in args.forms}, {}, {}
    with contextlib.ExitStack() as stack:
        for form in args.forms:
            workdir, own_steps = folder / name / form, steps
            if on_gpu and form == "plain":
                own_steps = max(steps, PLAIN_GPU_STEPS)
            command = [
                "peer.train",
                form,
                json.dumps(config | {"log_every": own_steps}),
                data,
                workdir,
            ]
            if form == "gazejax":
                where = [f"--workdir={workdir}", f"--data_dir={data}"]
                command = ["gazejax", "pretrain", f"--config={method}:xgaze", *flags, *where]
            allocator = ALLOCATOR if form == "tuned" and not on_gpu else {}
            it = contestants[form] = Contestant(command, workdir, caches | allocator)
            stack.callback(it.end)
            startup[form] = (it.next_entry()[1] - it.started, own_steps)
            if on_gpu:
                turns[form] = [it.rate() for _ in range(args.rounds)]
                memory[form] = it.peak_memory_gb()
                it.end()
            it.send(signal.SIGSTOP)
        for _ in range(0 if on_gpu else args.rounds):
            for form, it in contestants.items():
                turns[form].append(it.turn())
                memory[form] = it.peak_memory_gb()
    rate = {form: statistics.median(own) for form, own in turns.items()}
    waits = [entry["input_wait"] for entry in contestants["gazejax"].entries()[1:]]
    return {
        "name": name,
        "batch_size": batch,
        "samples_per_second": {form: batch * value for form, value in rate.items()},
        **{f"vs_{form}": rate["gazejax"] / rate[form] for form in rate if form != "gazejax"},
        # From the start of the process, so with its imports.
        "compile_seconds": {form: took - n / rate[form] for form, (took, n) in startup.items()},
        "peak_memory_gb": memory,
        "input_wait": statistics.median(waits),
        "flops_per_second": flops_a_sample(torch, config, size) * batch * rate["gazejax"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument("--quick", action="store_true", help="two cases, against the tuned peer")
    parser.add_argument("--peers", nargs="*", choices=("plain", "tuned"))
    parser.add_argument("--rounds", type=int, default=3, help="timed turns of each (default: 3)")
    parser.add_argument("--caches", type=os.path.abspath, help="keep compiled programs there")
    args = parser.parse_args()
    args.cases = args.cases or (QUICK_CASES if args.quick else list(CASES))
    if args.peers is None:
        args.peers = ["tuned"] if args.quick else ["plain", "tuned"]
    args.forms = ["gazejax", *args.peers]

    from gazejax.errors import GazeError, extra

    try:
        torch, _ = extra("torch", "benchmark"), extra("timm", "benchmark")
    except GazeError as error:
        sys.exit(str(error))
    from peer.train import DEVICE, HAS_BFLOAT16, ON_GPU

    peak = matmul_peak(torch, DEVICE, torch.bfloat16 if HAS_BFLOAT16 else torch.float32)
    device = torch.cuda.get_device_name() if ON_GPU else f"{os.cpu_count()} CPU cores"
    print(f"{device}: {peak / 1e9:.0f} GFLOP/s in {'bfloat16' if HAS_BFLOAT16 else 'float32'}")
    cases = []
    with tempfile.TemporaryDirectory() as folder:
        for name in args.cases:
            case = run_case(name, args, Path(folder), torch, ON_GPU)
            cases.append(case | {"matmul_peak_share": case["flops_per_second"] / peak})
            rates = (f"{form} {rate:.1f}" for form, rate in case["samples_per_second"].items())
            ratios = (f"{case[f'vs_{peer}']:.2f}x {peer}" for peer in args.peers)
            print(f"{name}: samples/s: {', '.join(rates)}; {', '.join(ratios)}", flush=True)
    if args.json:
        print(json.dumps({"device": device, "matmul_peak_flops": peak, "cases": cases}))


if __name__ == "__main__":
    main()
