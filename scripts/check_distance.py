#!/usr/bin/env python3
"""Check the interval of `pistar eval`'s `kl_to_optimum` against the exact distance, on a real model.

With responses of one token, transformers gives every response's probability, and so the exact KL(π ‖ π*).
For each reward, the script trains a policy briefly. It then simulates many evaluations of the reference, of
that policy and of π*, and runs `pistar eval` itself on the policy. Fails if the intervals cover too seldom.
Needs `pip install torch transformers`, and `cargo build --workspace --bins --examples`.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = [
    "The film is",
    "The acting was",
    "I thought it was",
    "The story feels",
    "Her performance is",
    "This movie is really",
    "The ending was",
    "It is a very",
]
REWARDS = {"common": "^ [a-m]", "rare": "^ (good|great)$", "very rare": "^ (superb|splendid)$"}
BETA = 0.1
GROUPS = [8, 64]
LEAST_COVERAGE = 0.92


def next_token_log_probs(name: str, tokenizer: Any) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        logits = [model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1] for prompt in PROMPTS]
    return torch.stack(logits).double().log_softmax(-1)


def kl(policy: torch.Tensor, other: torch.Tensor) -> float:
    return float((policy.exp() * (policy - other)).sum(-1).mean())


def run(command: list[Any], stdin: str = "") -> list[Any]:
    """Returns the lines of JSON that it prints."""
    done = subprocess.run(
        [str(word) for word in command], input=stdin, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def report(name: str, group: int, exact: float, estimates: list[list[float]]) -> list[bool]:
    """Prints a row, and returns whether each interval covers."""
    low, value, high = torch.tensor(estimates, dtype=torch.float64).T
    covers = (low - 1e-6 <= exact) & (exact <= high + 1e-6)
    print(
        f"  {name:12} {group:4} responses   exact {exact:6.3f}   median estimate {value.median():6.3f}"
        f"   covered {int(covers.sum())}/{len(covers)}   mean width {(high - low).mean():.3f}",
        flush=True,
    )
    return covers.tolist()


def check_reward(
    arguments: argparse.Namespace, pattern: str, tokenizer: Any, reference: torch.Tensor, folder: Path
) -> list[list[bool]]:
    texts = tokenizer.batch_decode([[token] for token in range(reference.shape[1])], skip_special_tokens=True)
    # Python's `$` also matches before a final line break, and pistar's doesn't.
    matcher = re.compile(pattern.replace("$", r"\Z"))
    rewards = torch.tensor([float(bool(matcher.search(text))) for text in texts], dtype=torch.float64)
    optimum = (reference + rewards / BETA).log_softmax(-1)
    print(f"  the reference earns it with a chance of {(reference.exp() @ rewards).mean():.2g}")

    data = folder / "prompts.jsonl"
    data.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in PROMPTS))
    pistar = arguments.build / "pistar"
    trained = folder / "policy"
    shared = ["--reward", f"regex:{pattern}", "--data", data, "--beta", BETA, "--max-completion-length", 1]
    shared += ["--threads", arguments.threads]
    training = ["--max-steps", 8, "--learning-rate", 5e-5, "--num-generations", 32, "--save-strategy", "no"]
    training += ["--per-device-train-batch-size", 256, "--gradient-accumulation-steps", 1]
    run([pistar, "rloo", "--model", arguments.model, "--output", trained, *shared, *training])
    policy = next_token_log_probs(str(trained), tokenizer)

    rows = []
    for name, log_probs in [("reference", reference), ("trained", policy), ("π*", optimum)]:
        case = {"reference": reference.tolist(), "policy": log_probs.tolist(), "rewards": rewards.tolist()}
        case |= {"beta": BETA, "groups": GROUPS, "trials": arguments.trials}
        by_group = run([arguments.build / "examples" / "distance_trials"], json.dumps(case))
        for group, estimates in zip(GROUPS, by_group, strict=True):
            rows.append(report(name, group, kl(log_probs, optimum), estimates))

    evaluation = [pistar, "eval", "--model", trained, "--reference", arguments.model, *shared, "--json"]
    estimates = []
    for seed in range(arguments.evaluations):
        [results] = run([*evaluation, "--num-generations", 64, "--seed", seed])
        low, high = results["intervals"]["kl_to_optimum"]
        estimates.append([low, results["kl_to_optimum"], high])
    covers = report("pistar eval", 64, kl(policy, optimum), estimates)
    if sum(covers) < len(covers) / 2:
        raise SystemExit("most of the intervals from `pistar eval` miss")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument(
        "--build", type=Path, default=Path("target/debug"), help="where cargo put the binaries"
    )
    parser.add_argument("--trials", type=int, default=200, help="simulated evaluations for each row")
    parser.add_argument("--evaluations", type=int, default=3, help="runs of `pistar eval` for each reward")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    reference = next_token_log_probs(arguments.model, tokenizer)
    rows = []
    for name, pattern in REWARDS.items():
        print(f"{name}: regex:{pattern}")
        with tempfile.TemporaryDirectory() as folder:
            rows += check_reward(arguments, pattern, tokenizer, reference, Path(folder))
    if any(sum(covers) < LEAST_COVERAGE * len(covers) for covers in rows):
        raise SystemExit(f"some intervals cover in under {LEAST_COVERAGE:.0%} of the trials")


if __name__ == "__main__":
    main()
