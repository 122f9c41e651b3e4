#!/usr/bin/env python3
"""Time pistar against TRL, or plain PyTorch where TRL is missing, on one GPU, on the same work, in turn.

Both train every weight of a random model of Qwen2.5's shape, computing in bfloat16 with float32 weights and
AdamW state, on the same made-up rows. A time is the median of the steps after two of warm-up. Memory is the
card's peak use, with what each side's allocator keeps in reserve.

Needs torch and transformers, and for memory nvidia-ml-py; uses no network. The exit status is 1 if a side
failed.
"""

import argparse
import importlib.util
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from statistics import median
from typing import Any

import gpu_report
import trl_environment
from card import Card, PeakMemory
from commands import flags, steps_of, training_command
from gpu_workloads import GPU_WORKLOADS, REWARD_PATTERN, made_up_rows
from shapes import SHAPES, Folders

HERE = Path(__file__).resolve().parent
PEER_VARIABLES = trl_environment.VARIABLES | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
PPO_IN_TRL = "experimental/ppo"
STARTED = time.monotonic()

Job = tuple[str, str]  # a size and a workload


def say(text: str) -> None:
    print(f"[{time.monotonic() - STARTED:4.0f} s] {text}", file=sys.stderr, flush=True)


def failure(output: str) -> dict[str, Any]:
    print(output, file=sys.stderr, flush=True)
    text = output.lower().replace("_", " ")
    return {"error": "out of memory" if "out of memory" in text else "failed", "output": output}


def installed_trl() -> Path | None:
    spec = importlib.util.find_spec("trl")
    return Path(spec.origin).parent if spec and spec.origin and importlib.util.find_spec("datasets") else None


def choose_peer(name: str, options: argparse.Namespace) -> tuple[str, Path | None]:
    """The peer for a workload, and a folder to import it from first."""
    if options.peer == "torch":
        return "torch", None
    is_ppo, trl = GPU_WORKLOADS[name].method == "ppo", installed_trl()
    if is_ppo and options.trl_for_ppo:
        return "trl", options.trl_for_ppo
    return ("trl" if trl and (not is_ppo or (trl / PPO_IN_TRL).is_dir()) else "torch"), None


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.models = options.keep or scratch / "models"
        self.card = Card(options.device)
        self.idle_bytes = self.card.used_bytes()
        self.jobs = [(size, name) for size in options.sizes for name in options.workloads]
        self.results: gpu_report.Results = {job: {} for job in self.jobs}

    def record(self, job: Job, side: str, cost: dict[str, Any]) -> None:
        used = cost.pop("card_bytes", 0)
        cost["peak_gb"] = (used - self.idle_bytes) / 1e9 if used else None
        self.results[job][side] = cost
        outcome = cost.get("error") or f"{cost['seconds_per_step']:.3f} s a step"
        say(f"{' '.join(job)}, {cost.get('name', side)}: {outcome}")

    def make_models(self) -> None:
        missing = [size for size in self.options.sizes if not Folders(self.models, size).marker.exists()]
        if missing:
            say(f"making models in {self.models}: {', '.join(missing)}")
            command = [sys.executable, str(HERE / "random_models.py"), *missing]
            command += flags(models=self.models, device=self.options.device)
            if subprocess.run(command).returncode != 0:
                raise SystemExit(
                    f"error: the models couldn't be made\nhint: it takes torch on {self.options.device}"
                )

    def pistar_command(self, job: Job, output: Path) -> list[str]:
        size, name = job
        workload, folders, data = GPU_WORKLOADS[name], Folders(self.models, size), self.scratch / "rows.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in made_up_rows(workload, SHAPES[size])))
        command = training_command(self.options.pistar, workload, folders.policy, data)
        command += flags(
            device=self.options.device, max_steps=workload.steps, save_dtype="bfloat16", output=output
        )
        if self.options.device == "cuda":
            command += flags(dtype="bfloat16")
        if workload.new_tokens:
            command += flags(reward=folders.scorer if workload.method == "ppo" else f"regex:{REWARD_PATTERN}")
        if self.options.profile:
            command += flags(profile="true")
        return command + self.options.pistar_flags

    def time_pistar(self, job: Job) -> dict[str, Any]:
        workload, output = GPU_WORKLOADS[job[1]], self.scratch / "output"
        command = self.pistar_command(job, output)
        try:
            with PeakMemory(self.card) as peak:
                run = subprocess.run(command, capture_output=True, timeout=self.options.limit)
            log = run.stderr.decode(errors="replace")
            if run.returncode != 0:
                return failure(f"{log[-2000:]}`{shlex.join(command)}` ended with status {run.returncode}")
            steps = steps_of(output)
        except subprocess.TimeoutExpired as expired:
            return failure((expired.stderr or b"").decode(errors="replace")[-2000:]) | {"error": "timed out"}
        finally:
            shutil.rmtree(output, ignore_errors=True)

        if self.options.profile:
            print(f"{' '.join(job)}\n{log}", file=sys.stderr, flush=True)
        # A skipped update, or numbers that aren't finite, would make for a quick step and no result.
        sound = [step for step in steps if step["grad_norm"] and not step.get("skipped_updates")]
        if len(sound) != workload.steps:
            return failure(f"{log[-2000:]}{len(sound)} of {workload.steps} steps made an update")
        return {
            "seconds_per_step": median(step["step_time"] for step in steps[workload.warm_up_steps :]),
            "step_times": [step["step_time"] for step in steps],
            "step_tokens": [step["num_tokens"] for step in steps],
            "losses": [step["loss"] for step in steps],
            "card_bytes": peak.bytes,
        }

    def time_peer(self, peer: str, folder: Path | None, jobs: deque[Job]) -> None:
        """Takes jobs from the front, up to and including the first that fails."""
        command = [sys.executable, str(HERE / "gpu_peer.py"), *map(":".join, jobs)]
        command += flags(peer=peer, models=self.models, device=self.options.device, limit=self.options.limit)
        variables = os.environ | PEER_VARIABLES
        if folder:
            variables["PYTHONPATH"] = os.pathsep.join(
                filter(None, [str(folder), os.environ.get("PYTHONPATH")])
            )
        tail: deque[str] = deque(maxlen=40)
        with subprocess.Popen(
            command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as process:
            try:
                for line in process.stdout or ():
                    kind, _, value = line.partition(" ")
                    if kind == "progress":
                        say(json.loads(value))
                    elif kind == "result":
                        self.record(jobs.popleft(), "peer", json.loads(value))
                        tail.clear()
                    else:
                        tail.append(line)
            finally:
                process.kill()
        if jobs:
            self.record(jobs.popleft(), "peer", failure("".join(tail)) | {"name": peer})

    def run(self) -> None:
        self.make_models()
        if self.options.only != "peer":
            for job in self.jobs:
                self.record(job, "pistar", self.time_pistar(job))
        if self.options.only != "pistar":
            queues: dict[tuple[str, Path | None], deque[Job]] = {}
            for job in self.jobs:
                queues.setdefault(choose_peer(job[1], self.options), deque()).append(job)
            for (peer, folder), jobs in queues.items():
                while jobs:
                    say(f"starting {peer}")
                    self.time_peer(peer, folder, jobs)

    def report(self) -> None:
        if self.options.json_file:
            self.options.json_file.write_text(gpu_report.as_json(self.card.name, self.results))
        if self.options.json:
            print(gpu_report.as_json(self.card.name, self.results), end="")
        else:
            gpu_report.print_table(self.card.name, self.results)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, version = parser.add_argument, GPU_WORKLOADS["ppo"].trl_version
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(GPU_WORKLOADS)} (default: all)")
    add("--sizes", default="0.5b,1.5b", metavar="A,B", help=f"of {', '.join(SHAPES)} (default: 0.5b,1.5b)")
    add("--only", choices=["pistar", "peer"], help="run one side")
    add("--peer", choices=["trl", "torch"], help="default: TRL where it has the method, else plain PyTorch")
    add("--trl-for-ppo", type=Path, metavar="FOLDER", help=f"where `pip install --target` put TRL {version}")
    add("--profile", action="store_true", help="run only pistar, and print its profile; slows its steps")
    add("--json", action="store_true", help="print JSON, with every step")
    add("--json-file", type=Path, metavar="FILE", help="write that JSON to a file as well")
    add("--keep", type=Path, metavar="FOLDER", help="keep the models here, or reuse them")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for trying this script out")
    add("--limit", type=float, default=90, metavar="SECONDS", help="for one side of a workload (default: 90)")
    add("--pistar", type=Path, default=HERE.parents[1] / "target/release/pistar", metavar="PATH")
    add("--pistar-flags", type=shlex.split, default=[], metavar="FLAGS", help="such as '--token-budget 4096'")
    options = parser.parse_intermixed_args()

    options.workloads = list(dict.fromkeys(options.workloads or GPU_WORKLOADS))
    options.sizes = list(dict.fromkeys(options.sizes.lower().split(",")))
    for kind, names, known in (
        ("workload", options.workloads, GPU_WORKLOADS),
        ("size", options.sizes, SHAPES),
    ):
        for name in names:
            if name not in known:
                parser.error(f"no {kind} is called {name}; choose from {', '.join(known)}")
    if options.profile:
        if options.only == "peer":
            parser.error("--profile is pistar's, so it can't go with --only peer")
        options.only = "pistar"
    if options.limit <= 0:
        parser.error("--limit must be more than 0")
    if options.json_file and not options.json_file.parent.is_dir():
        parser.error(f"{options.json_file.parent} is not a folder")
    if options.only != "peer" and not (options.pistar.is_file() and os.access(options.pistar, os.X_OK)):
        parser.error(f"{options.pistar} is not a program; build it with `cargo build --release`")
    options.pistar = options.pistar.resolve()
    if options.trl_for_ppo and not (options.trl_for_ppo / "trl" / PPO_IN_TRL).is_dir():
        parser.error(f"{options.trl_for_ppo} holds no TRL with PPO; the last that has it is {version}")
    for name in options.workloads:
        if options.peer == "trl" and options.only != "pistar" and choose_peer(name, options)[0] != "trl":
            parser.error(
                f"{name} needs datasets and trl=={GPU_WORKLOADS[name].trl_version}; see --trl-for-ppo"
            )
    return options


def main() -> None:
    options = parse_options()
    # With several cards in sight, transformers' trainers would use them all.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("error: stopped"))
    with tempfile.TemporaryDirectory(prefix="pistar-benchmark-") as scratch:
        benchmark = Benchmark(options, Path(scratch))
        try:
            benchmark.run()
        finally:
            # A later failure, or a time limit, doesn't discard what has finished.
            if any(benchmark.results.values()):
                benchmark.report()
    sys.exit(any("error" in cost for sides in benchmark.results.values() for cost in sides.values()))


if __name__ == "__main__":
    main()
