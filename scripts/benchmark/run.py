#!/usr/bin/env python3
"""Time pistar against TRL on the CPU, on the same work, in turn.

Both train on the same rows in file order, in bfloat16 where the processor has instructions for it. The first
step is a warm-up. Timings on a shared machine vary, so trust the ratios: each is the median of its
rounds' ratios. The first run installs PyTorch and TRL, several gigabytes, into ~/.cache/pistar/benchmark.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mean, median
from typing import Any

import trl_environment
from columns import print_columns
from commands import flags, steps_of, training_command
from workloads import PAIRS, REWARD_PATTERN, WARM_UP_STEPS, WORKLOADS, Workload, write_rows

HERE = Path(__file__).resolve().parent
# PyTorch's own kernels and its two matrix libraries are each limited apart.
TRL_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    seconds_per_step: float
    peak_gb: float


def run(command: Sequence[str], variables: dict[str, str]) -> int:
    """The peak resident bytes."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        tail = log.read().decode(errors="replace")[-3000:]
        if process.returncode != 0:
            raise SystemExit(f"{tail}\nerror: `{' '.join(command)}` ended with status {process.returncode}")
    return usage.ru_maxrss * RSS_UNIT


def measure(command: Sequence[str], variables: dict[str, str], steps: int, output: Path) -> Cost:
    peak = run([*command, *flags(output=output)], variables)
    times = [step["step_time"] for step in steps_of(output)]
    shutil.rmtree(output)
    if len(times) != steps:
        raise SystemExit(f"error: `{' '.join(command)}` took {len(times)} steps, not {steps}")
    return Cost(mean(times[WARM_UP_STEPS:]), peak / 1e9)


def pistar_command(workload: Workload, data: Path, options: argparse.Namespace) -> list[str]:
    machine = flags(device="cpu", dtype=options.dtype, instructions="avx2" if options.avx2 else "auto")
    return training_command(options.pistar, workload, options.model or workload.model, data) + machine


def pistar_reward(workload: Workload, options: argparse.Namespace, scratch: Path) -> list[str]:
    if workload.method in ("grpo", "rloo"):
        return flags(reward=f"regex:{REWARD_PATTERN}")
    if workload.method != "ppo":
        return []
    # TRL's reward model is the backbone with a fresh head; one step of training makes the like.
    stage, folder = WORKLOADS["reward"], scratch / "reward-model"
    pairs = write_rows(PAIRS, stage.batch, options.data, scratch / "pairs.jsonl")
    run(pistar_command(stage, pairs, options) + flags(max_steps=1, output=folder), {})
    return flags(reward=folder)


def compare(name: str, python: Path, options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    workload = WORKLOADS[name]
    workload = replace(workload, timed_steps=options.timed_steps or workload.timed_steps)
    data = write_rows(workload.data, workload.rows, options.data, scratch / "rows.jsonl")
    micro_batch = options.trl_micro_batch or workload.trl_micro_batch
    variables = trl_environment.VARIABLES | trl_environment.variables_for(python, workload.trl_version)
    variables |= TRL_AVX2 if options.avx2 else {}
    theirs = [str(python), str(HERE / "trl_side.py"), name]
    theirs += flags(
        model=options.model or workload.model, data=data, micro_batch=micro_batch, dtype=options.dtype
    )
    theirs += flags(timed_steps=workload.timed_steps)
    ours = pistar_command(workload, data, options) + flags(max_steps=workload.steps)
    ours += pistar_reward(workload, options, scratch)

    rounds = []
    for number in range(1, options.runs + 1):
        trl = measure(theirs, variables, workload.steps, scratch / "trl")
        pistar = measure(ours, {}, workload.steps, scratch / "pistar")
        rounds.append((trl, pistar))
        times = f"TRL {trl.seconds_per_step:.2f} s, pistar {pistar.seconds_per_step:.2f} s"
        print(f"{name}, round {number} of {options.runs}: {times} a step", file=sys.stderr)

    def medians(costs: list[Cost]) -> dict[str, float]:
        return {field: median(asdict(cost)[field] for cost in costs) for field in asdict(costs[0])}

    return {
        "trl": {
            "version": workload.trl_version,
            "micro_batch": micro_batch,
            **medians([t for t, _ in rounds]),
        },
        "pistar": medians([p for _, p in rounds]),
        "speed_ratio": median(t.seconds_per_step / p.seconds_per_step for t, p in rounds),
        "memory_ratio": median(p.peak_gb / t.peak_gb for t, p in rounds),
        "rounds": [{"trl": asdict(t), "pistar": asdict(p)} for t, p in rounds],
    }


def print_table(results: dict[str, dict[str, Any]]) -> None:
    rows = [["Workload", "TRL, s a step", "pistar, s a step", "Speed", "TRL, GB", "pistar, GB", "Memory"]]
    for name, result in results.items():
        seconds = [f"{result[side]['seconds_per_step']:.2f}" for side in ("trl", "pistar")]
        memory = [f"{result[side]['peak_gb']:.2f}" for side in ("trl", "pistar")]
        rows.append(
            [name, *seconds, f"{result['speed_ratio']:.2f}x", *memory, f"{result['memory_ratio']:.0%}"]
        )
    print_columns(rows)


def has_bfloat16() -> bool:
    facts = Path("/proc/cpuinfo")
    return facts.exists() and "avx512_bf16" in facts.read_text()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    files = ", ".join(sorted({workload.data for workload in WORKLOADS.values()}))
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    add("--data", type=Path, metavar="FOLDER", help=f"holds {files}, as chats (default: made-up rows)")
    add("--runs", type=int, default=3, metavar="N", help="rounds of each workload (default: 3)")
    add("--timed-steps", type=int, metavar="N", help="in a round, after the warm-up (default: 2 or 3)")
    add("--avx2", action="store_true", help="limit both sides' vector instructions to AVX2")
    add("--json", action="store_true", help="print JSON, with every round")
    add("--python", metavar="PATH", help="the Python of an environment that has torch and trl")
    add("--pistar", type=Path, default=HERE.parents[1] / "target/release/pistar", metavar="PATH")
    add(
        "--model",
        help="a folder or hub name, with a chat template (default: SmolLM2-135M, or 1.7B with LoRA)",
    )
    add("--dtype", choices=["float32", "bfloat16"], help="default: the faster on this processor")
    add("--trl-micro-batch", type=int, metavar="N", help="default: TRL's fastest on two AVX-512 cores")
    options = parser.parse_args()

    options.workloads = options.workloads or list(WORKLOADS)
    for name in options.workloads:
        if name not in WORKLOADS:
            parser.error(f"no workload is called {name}; choose from {', '.join(WORKLOADS)}")
        micro_batch, batch = options.trl_micro_batch, WORKLOADS[name].batch
        if micro_batch is not None and (micro_batch < 1 or batch % micro_batch):
            parser.error(f"--trl-micro-batch must divide {name}'s batch of {batch}")
    if options.runs < 1 or (options.timed_steps is not None and options.timed_steps < 1):
        parser.error("--runs and --timed-steps must be at least 1")
    if not options.pistar.is_file():
        parser.error(f"{options.pistar} is missing; build it with `cargo build --release`")
    if options.python and not shutil.which(options.python):
        parser.error(f"{options.python} is not a program; --python takes a path such as .venv/bin/python")
    options.pistar = options.pistar.resolve()
    options.dtype = options.dtype or ("bfloat16" if has_bfloat16() and not options.avx2 else "float32")
    return options


def main() -> None:
    options = parse_options()
    python = Path(options.python or trl_environment.cached_python(WORKLOADS["sft"].trl_version))
    results = {}
    try:
        for name in options.workloads:
            with tempfile.TemporaryDirectory(prefix="pistar-benchmark-") as scratch:
                results[name] = compare(name, python, options, Path(scratch))
    finally:
        # Finished workloads took minutes, so a later failure doesn't discard them.
        if results and options.json:
            print(json.dumps(results, indent=2))
        elif results:
            print_table(results)


if __name__ == "__main__":
    main()
