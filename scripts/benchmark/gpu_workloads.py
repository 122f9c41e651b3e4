"""The work that both sides do on a GPU, and the rows that they do it on."""

import itertools
import random
from dataclasses import dataclass, replace

from shapes import TEMPLATE_TOKENS, Shape
from workloads import (
    DEMONSTRATIONS,
    GROUPS,
    LENGTHS,
    PAIRS,
    PPO,
    PROBLEMS,
    PROMPTS,
    WORKLOADS,
    Workload,
    lengths,
)

Row = dict[str, list[dict[str, str]]]

LONG = "long demonstrations"
LONG_ROW, LONG_ROWS_PROMPT = 1024, 8
# Random models almost never end a response, so its length would be a constant reward. This one pays for
# an even first word.
REWARD_PATTERN = r"^\s*w\d*[02468]\b"
# The peer samples so slowly that more steps would take most of the benchmark's time.
PEER_SAMPLING_STEPS = 2


@dataclass(frozen=True)
class GpuWorkload(Workload):
    """The peer starts with `trl_micro_batch`, and goes below those listed only if none of them fits."""

    other_micro_batches: tuple[int, ...] = ()

    @property
    def new_tokens(self) -> int:
        return self.settings.get("max_completion_length", 0)

    def for_peer(self) -> "GpuWorkload":
        return replace(self, timed_steps=PEER_SAMPLING_STEPS) if self.new_tokens else self


def workload(method: str, data: str, batch: int, micro_batches: list[int], **settings: float) -> GpuWorkload:
    return GpuWorkload(
        method,
        data,
        warm_up_steps=2,
        timed_steps=5,
        batch=batch,
        trl_micro_batch=micro_batches[0],
        other_micro_batches=tuple(micro_batches[1:]),
        settings=settings,
        trl_version=WORKLOADS[method].trl_version,
    )


GPU_WORKLOADS = {
    "sft": workload("sft", DEMONSTRATIONS, 64, [16, 32, 64]),
    "sft-long": workload("sft", LONG, 16, [16, 8, 4]),
    "dpo": workload("dpo", PAIRS, 32, [16, 8, 32]),
    "grpo": workload("grpo", PROBLEMS, 64, [64], **GROUPS | {"max_completion_length": 128}),
    "ppo": workload("ppo", PROMPTS, 64, [64], **PPO),
}
COLUMNS = {
    **LENGTHS,
    # A standard deviation so small that every row rounds to the median.
    LONG: {
        "prompt": (LONG_ROWS_PROMPT, 1e-9),
        "completion": (LONG_ROW - LONG_ROWS_PROMPT - TEMPLATE_TOKENS, 1e-9),
    },
}


def tokens_in(row: Row) -> int:
    """The length of the row's longest sequence."""
    words = {key: len(turns[0]["content"].split()) for key, turns in row.items()}
    return words.pop("prompt") + max(words.values(), default=0) + TEMPLATE_TOKENS


def made_up_rows(workload: Workload, shape: Shape) -> list[Row]:
    """Every step has the same distribution of lengths, so a few steps stand for many."""
    rng = random.Random(workload.data)
    words = shape.words
    rng.shuffle(words)
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    count = workload.rows // workload.steps

    def turn(key: str, size: int) -> list[dict[str, str]]:
        content = " ".join(rng.choices(words, cum_weights=zipf, k=max(1, size)))
        return [{"role": "user" if key == "prompt" else "assistant", "content": content}]

    rows = []
    for _ in range(workload.steps):
        sizes = {key: lengths(*shape, count, rng) for key, shape in COLUMNS[workload.data].items()}
        step = [{key: turn(key, sizes[key][row]) for key in sizes} for row in range(count)]
        # The order within a step changes no gradient, and this one gives the peer the least padding.
        rows += sorted(step, key=tokens_in, reverse=True)
    return rows
