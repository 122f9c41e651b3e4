#!/usr/bin/env python3
"""Time a GRPO step of the calculator example in pistar and in TRL, in turn, on the CPU. Needs trl and peft.

Both start from a model that has been taught to call the calculator, so every episode has two turns.
"""

import argparse
import csv
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median
from typing import Any

import peft
import transformers
import trl
from clock import Clock
from commands import flags, steps_of, training_command
from datasets import Dataset
from trl_side import StepClock, common_settings
from workloads import MODEL, Workload

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/calculator"
SETTINGS = {"num_generations": 8, "max_completion_length": 96, "beta": 0.05}
WORKLOAD = Workload(
    "grpo", "sums.csv", timed_steps=3, batch=16, trl_micro_batch=4, settings=SETTINGS, has_adapter=True
)
# TRL must be told how this template writes a call.
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "tool_calls": {
            "open": "<tool_call>[",
            "close": "]</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close_pattern": r"<\|im_end\|>\s*", "content": "text"},
    },
}


def teach(pistar: Path, scratch: Path) -> Path:
    lines = (EXAMPLE / "demonstrations.jsonl").read_text().splitlines(keepends=True)
    (scratch / "calls.jsonl").write_text("".join(line for line in lines if "tool_calls" in line))
    settings = flags(model=MODEL, chat_template="smollm2-tools", data=scratch / "calls.jsonl", max_steps=15)
    subprocess.run(
        [pistar, "sft", *settings, *flags(output=scratch / "model")], check=True, capture_output=True
    )
    return scratch / "model"


def time_pistar(pistar: Path, model: Path, output: Path) -> tuple[float, float]:
    """Seconds a step, and calls an episode."""
    command = training_command(pistar, WORKLOAD, model, EXAMPLE / WORKLOAD.data)
    command += flags(tools=EXAMPLE / "tools.py", reward="math", device="cpu", dtype="float32")
    command += flags(max_steps=WORKLOAD.steps, output=output, overwrite="true")
    subprocess.run(command, check=True, capture_output=True)
    steps = steps_of(output)[WORKLOAD.warm_up_steps :]
    return mean(step["step_time"] for step in steps), mean(step["tools/call_frequency"] for step in steps)


def is_right(completions: list[list[dict[str, str]]], answer: list[str], **_: object) -> list[float]:
    return [
        float(right in turns[-1].get("content", "")) for turns, right in zip(completions, answer, strict=True)
    ]


def time_trl(model: Path, output: Path, micro_batch: int) -> tuple[float, float]:
    sys.path.insert(0, str(EXAMPLE))
    with (EXAMPLE / WORKLOAD.data).open() as file:
        rows = [
            row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in csv.DictReader(file)
        ]
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.response_template = RESPONSE_TEMPLATE
    settings = common_settings(WORKLOAD, micro_batch, output) | SETTINGS
    settings.update(use_cpu=True, bf16=False, gradient_checkpointing=False, shuffle_dataset=False)
    trainer = trl.GRPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
        reward_funcs=is_right,
        args=trl.GRPOConfig(max_steps=WORKLOAD.steps, **settings),
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        tools=[importlib.import_module("tools").calculate],
    )
    clock = Clock()
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(StepClock(clock))
    trainer.train()
    calls = [line["tools/call_frequency"] for line in trainer.state.log_history if "loss" in line]
    return mean(clock.step_times[WORKLOAD.warm_up_steps :]), mean(calls[WORKLOAD.warm_up_steps :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pistar", type=Path, default=ROOT / "target/release/pistar")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--micro-batch", type=int, default=WORKLOAD.trl_micro_batch, help="TRL's")
    options = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        model = teach(options.pistar, scratch)
        for _ in range(options.rounds):
            theirs, their_calls = time_trl(model, scratch / "trl", options.micro_batch)
            ours, our_calls = time_pistar(options.pistar, model, scratch / "pistar")
            print(f"TRL {theirs:.1f} s a step, with {their_calls:.2f} calls an episode; ", end="")
            print(f"pistar {ours:.1f} s, with {our_calls:.2f}", flush=True)
            ratios.append(theirs / ours)
    print(f"pistar is {median(ratios):.1f} times as fast")


if __name__ == "__main__":
    main()
