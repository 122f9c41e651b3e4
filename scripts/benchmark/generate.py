#!/usr/bin/env python3
"""Time `pistar generate` against transformers' `generate` on the CPU, in turn, in new tokens a second.

Both sample at temperature 1 from distinct prompts. Reading the prompts counts; loading the model doesn't.
Needs `pip install torch transformers`.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import MODEL, WORDS

PROMPT_TOKENS = 32
NEW_TOKENS = 32
BATCHES = (1, 16, 64)


def prompts(count: int) -> list[str]:
    rng = random.Random(count)
    return ["".join(" " + word for word in rng.choices(WORDS.split(), k=PROMPT_TOKENS)) for _ in range(count)]


def transformers_speed(model: Any, tokenizer: Any, texts: list[str]) -> float:
    batch = tokenizer(texts, return_tensors="pt")
    start = time.perf_counter()
    model.generate(
        **batch,
        do_sample=True,
        top_k=0,
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        pad_token_id=tokenizer.eos_token_id,
    )
    return len(texts) * NEW_TOKENS / (time.perf_counter() - start)


def pistar_speed(pistar: Path, model: str, texts: list[str]) -> float:
    """A sample that ends early counts for only the tokens that it has."""
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "prompts.jsonl"
        data.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
        settings = ["--batch-size", str(len(texts)), "--max-completion-length", str(NEW_TOKENS)]
        command = [str(pistar), "generate", "--model", model, "--data", str(data), *settings]
        process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode != 0:
        raise SystemExit(process.stderr)
    return float(re.findall(r"([\d.]+) tokens a second", process.stderr)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--pistar", type=Path, default=Path(__file__).parents[2] / "target/release/pistar")
    options = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    transformers_speed(model, tokenizer, prompts(1))  # a warm-up

    print("batch  transformers  pistar  ratio")
    for size in BATCHES:
        texts = prompts(size)
        rounds = [
            (transformers_speed(model, tokenizer, texts), pistar_speed(options.pistar, options.model, texts))
            for _ in range(options.runs)
        ]
        theirs, ours = (median(side) for side in zip(*rounds, strict=True))
        print(f"{size:5}  {theirs:12.1f}  {ours:6.1f}  {median(b / a for a, b in rounds):4.2f}x")


if __name__ == "__main__":
    main()
