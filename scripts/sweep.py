#!/usr/bin/env python3
"""Run one pistar command for every combination of some settings, and print a table of the results.

    scripts/sweep.py sweeps/sft --vary learning-rate=2e-5,1e-4,5e-4 --vary use-peft=false,true -- \\
        pistar sft --model MODEL --data train.jsonl --eval-data test.jsonl

Each combination gets a run folder and a log in the sweep's folder. Its weights are removed unless
--keep-weights is given. A combination that has a result is not run again, so a sweep can be stopped,
continued and widened. The value `default` leaves a setting out.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
from pathlib import Path
from statistics import mean

# A method that samples is judged by its last steps too, since one step's samples are few.
LAST_STEPS = 5
HELD_OUT_METRICS = ["eval_loss", "eval_reward", "eval_kl"]
TRAINING_METRICS = ["reward", "kl"]

Combination = dict[str, str]
Result = dict[str, float]


def parse_variation(text: str) -> tuple[str, list[str]]:
    setting, separator, values = text.partition("=")
    if not separator or not values:
        raise argparse.ArgumentTypeError(f"write {text!r} as SETTING=VALUE,VALUE")
    return setting, values.split(",")


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def read_result(run: Path) -> Result:
    """The last held-out measurements of a run, and the means of its last steps."""
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    result: Result = {}
    for metric in HELD_OUT_METRICS + TRAINING_METRICS:
        values = [line[metric] for line in lines if line.get(metric) is not None]
        if values:
            result[metric] = values[-1] if metric in HELD_OUT_METRICS else mean(values[-LAST_STEPS:])
    return result


def measure(command: list[str], combination: Combination, folder: Path, keep_weights: bool) -> Result | None:
    """Train one combination, or read its stored result. None means that the run failed."""
    name = ",".join(f"{setting}={value}" for setting, value in combination.items())
    name = name.replace("/", "_") or "defaults"
    run = folder / name
    stored = folder / f"{name}.json"
    flags = [f"--{setting}={value}" for setting, value in combination.items() if value != "default"]
    full_command = [*command, *flags, "--output", str(run), "--overwrite", "--save-strategy", "no"]
    if stored.exists():
        earlier = json.loads(stored.read_text())
        if earlier["command"] == full_command:
            return dict(earlier["result"])

    log = folder / f"{name}.log"
    started = children_cpu_seconds()
    with log.open("w") as output:
        status = subprocess.run(full_command, stdout=output, stderr=subprocess.STDOUT, check=False).returncode
    if status != 0:
        print(f"{name} failed; see {log}", file=sys.stderr)
        return None
    result = read_result(run) | {"cpu_seconds": round(children_cpu_seconds() - started)}
    stored.write_text(json.dumps({"command": full_command, "result": result}) + "\n")
    if not keep_weights:
        for weights in run.glob("*.safetensors"):
            weights.unlink()
    return result


def print_table(rows: list[tuple[Combination, Result]]) -> None:
    metrics = list(dict.fromkeys(metric for _, result in rows for metric in result))
    header = [*rows[0][0], *metrics]
    print("| " + " | ".join(header) + " |")
    print("|---" * len(header) + "|")
    for combination, result in rows:
        figures = [f"{result[metric]:.4g}" if metric in result else "" for metric in metrics]
        print("| " + " | ".join([*combination.values(), *figures]) + " |")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the runs and their results go")
    parser.add_argument(
        "--vary", type=parse_variation, action="append", default=[], metavar="SETTING=VALUE,VALUE"
    )
    parser.add_argument("--keep-weights", action="store_true", help="keep each run's model")
    parser.add_argument("command", nargs="+", help="after --, the pistar command without --output")
    arguments = parser.parse_intermixed_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    variations: dict[str, list[str]] = dict(arguments.vary)
    combinations = [
        dict(zip(variations, values, strict=True)) for values in itertools.product(*variations.values())
    ]
    rows = []
    for combination in combinations:
        result = measure(arguments.command, combination, arguments.folder, arguments.keep_weights)
        if result is not None:
            rows.append((combination, result))
    if rows:
        print_table(rows)
    return 0 if len(rows) == len(combinations) else 1


if __name__ == "__main__":
    sys.exit(main())
