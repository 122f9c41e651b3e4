"""The work that both sides do, and the rows that they do it on."""

import itertools
import json
import math
import random
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LEARNING_RATE = 1e-6
WARM_UP_STEPS = 1
# A reward that takes no time and differs within a group, as one that teaches anything does.
REWARD_PATTERN = "[a-m]$"

DEMONSTRATIONS = "instruct/demonstrations.jsonl"
PAIRS = "instruct/pairs.jsonl"
PROMPTS = "instruct/prompts.jsonl"
PROBLEMS = "math/prompts.jsonl"


@dataclass(frozen=True)
class Workload:
    method: str
    data: str
    timed_steps: int
    batch: int  # sequences, pairs or sampled responses a step
    trl_micro_batch: int  # TRL's fastest of those tried, on two AVX-512 cores
    settings: dict[str, Any]  # under pistar's names
    trl_version: str = "1.20.0"
    warm_up_steps: int = WARM_UP_STEPS
    model: str = MODEL
    has_adapter: bool = False  # of rank 16, on every linear module

    @property
    def steps(self) -> int:
        return self.warm_up_steps + self.timed_steps

    @property
    def rows(self) -> int:
        return self.steps * self.batch // self.settings.get("num_generations", 1)


GROUPS = {"num_generations": 8, "max_completion_length": 64, "beta": 0.04}
PPO = {"max_completion_length": 48, "num_ppo_epochs": 2, "beta": 0.05}
WORKLOADS = {
    workload.method: workload
    for workload in (
        Workload("sft", DEMONSTRATIONS, timed_steps=3, batch=8, trl_micro_batch=1, settings={}),
        Workload("reward", PAIRS, timed_steps=3, batch=4, trl_micro_batch=1, settings={}),
        Workload("dpo", PAIRS, timed_steps=3, batch=4, trl_micro_batch=1, settings={}),
        Workload("grpo", PROBLEMS, timed_steps=2, batch=16, trl_micro_batch=4, settings=GROUPS),
        Workload("rloo", PROBLEMS, timed_steps=2, batch=16, trl_micro_batch=8, settings=GROUPS),
        # 1.12 is the last TRL with PPO.
        Workload(
            "ppo", PROMPTS, timed_steps=2, batch=16, trl_micro_batch=4, settings=PPO, trl_version="1.12.0"
        ),
    )
}
WORKLOADS |= {
    f"{name}-lora": replace(WORKLOADS[name], model=LARGE_MODEL, has_adapter=True)
    for name in ("sft", "dpo", "grpo")
}

# Each column's median length in tokens and the standard deviation of its logarithm, roughly as in
# databricks-dolly-15k, PandaLM's test set and GSM8K.
LENGTHS = {
    DEMONSTRATIONS: {"prompt": (20, 1.1), "completion": (45, 0.85)},
    PAIRS: {"prompt": (30, 0.9), "chosen": (42, 0.9), "rejected": (27, 1.05)},
    PROMPTS: {"prompt": (12, 0.9)},
    PROBLEMS: {"prompt": (57, 0.35)},
}
# A token each.
WORDS = "river house morning garden letter window road market friend winter music stone bread island"


def lengths(median: int, sigma: float, count: int, rng: random.Random) -> list[int]:
    # Quantiles, since a few dozen draws from so long a tail would make the total a matter of luck.
    logs = [NormalDist(math.log(median), sigma).inv_cdf((row + 0.5) / count) for row in range(count)]
    rng.shuffle(logs)
    return [round(math.exp(x)) for x in logs]


def made_up_rows(name: str, count: int) -> list[dict[str, Any]]:
    rng = random.Random(name)

    def column(key: str, median: int, sigma: float) -> list[list[dict[str, str]]]:
        role, start = ("user", ["Write", "a", "story:"]) if key == "prompt" else ("assistant", [])
        sizes = lengths(median, sigma, count, rng)
        texts = [start + rng.choices(WORDS.split(), k=max(1, size - len(start))) for size in sizes]
        return [[{"role": role, "content": " ".join(words)}] for words in texts]

    columns = {key: column(key, *shape) for key, shape in LENGTHS[name].items()}
    return [{key: values[row] for key, values in columns.items()} for row in range(count)]


def write_rows(name: str, count: int, folder: Path | None, target: Path) -> Path:
    """Writes the first `count` rows of `folder`'s file, or without a folder made-up ones, to `target`."""
    if folder is None:
        lines = [json.dumps(row) + "\n" for row in made_up_rows(name, count)]
    else:
        source = folder / name
        if not source.is_file():
            raise SystemExit(f"error: {source} is missing\nhint: leave out --data to use made-up rows")
        with source.open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(filter(str.strip, file), count))
        if len(lines) < count:
            raise SystemExit(f"error: {source} has {len(lines)} rows, and the workload takes {count}")
    target.write_text("".join(lines), encoding="utf-8")
    return target
