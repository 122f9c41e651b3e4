#!/usr/bin/env python3
"""Compares examples/rounds.yaml with one round on as many labels and as many steps of RLOO.

The single round is steered to the KL at which the three ended, and trained again if it misses.
Needs `pip install pyyaml`.
"""

import argparse
import copy
import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

KL_TOLERANCE = 0.1
TRIES = 4
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run(pistar: str, recipe: dict[str, Any], folder: Path, name: str) -> dict[str, Any]:
    """Gives the results of its last stage, which is the evaluation."""
    path = folder / f"{name}.yaml"
    text = yaml.safe_dump(recipe).replace(" sentiment/", f" {EXAMPLES}/sentiment/")
    path.write_text(text, encoding="utf-8")
    with (folder / f"{name}.log").open("w") as log:
        command = [pistar, "run", str(path), "--output", str(folder / name), "--overwrite"]
        subprocess.run(command, check=True, stdout=log, stderr=log)
    results: dict[str, Any] = json.loads((folder / name / "eval/run.json").read_bytes())["results"]
    return results


def three_rounds(seed: int) -> dict[str, Any]:
    """The example, with one larger evaluation at its end and no checkpoints."""
    recipe: dict[str, Any] = yaml.safe_load((EXAMPLES / "rounds.yaml").read_bytes())
    recipe["defaults"] |= {"seed": seed, "save_strategy": "no"}
    evaluation = recipe["stages"][1]["stages"].pop()
    recipe["stages"].append(evaluation | {"num_generations": 8})
    return recipe


def one_round(three: dict[str, Any], kl: float) -> dict[str, Any]:
    recipe = copy.deepcopy(three)
    block = recipe["stages"][1]
    pairs, _, _, rloo = block["stages"]
    pairs["num_pairs"] *= block["rounds"]
    rloo |= {"max_steps": rloo["max_steps"] * block["rounds"], "target_kl": round(kl, 2)}
    block["rounds"] = 1
    return recipe


def row(seed: int, name: str, results: dict[str, Any]) -> str:
    def cell(key: str) -> str:
        return f"{results[key]:.2f} ± {results['intervals'][key][1] - results[key]:.2f}"

    return f"| {seed} | {name} | {cell('kl')} | {cell('judge')} | {cell('diversity')} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder for the runs")
    parser.add_argument("--pistar", default="target/release/pistar")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    print("| Seed | Rounds | KL | Judge | Distinct |\n|---|---|---|---|---|")
    for seed in arguments.seeds:
        folder = arguments.output / f"seed-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        recipe = three_rounds(seed)
        three = run(arguments.pistar, recipe, folder, "three")
        print(row(seed, "3", three), flush=True)
        target = three["kl"]
        for _ in range(TRIES):
            one = run(arguments.pistar, one_round(recipe, target), folder, "one")
            if abs(one["kl"] / three["kl"] - 1) <= KL_TOLERANCE:
                break
            target += three["kl"] - one["kl"]
        print(row(seed, "1", one), flush=True)


if __name__ == "__main__":
    main()
