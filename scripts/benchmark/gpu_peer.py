"""Time the peer on several workloads in one process, since importing it takes longer than most of them.

For each job, in order, it prints a line that starts with `result `. Any failure but a lack of memory ends
the process, as the device may be unusable after it.
"""

import argparse
import faulthandler
import functools
import gc
import importlib
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers
from card import Card, PeakMemory
from clock import Clock, TooSlow
from gpu_workloads import GPU_WORKLOADS, LONG, GpuWorkload, Row, made_up_rows, tokens_in
from loader import Loader
from shapes import SHAPES, Folders, Shape

MODULES = {"trl": "trl_gpu_side", "torch": "torch_side"}
OUT_OF_MEMORY = "out of memory"
# A micro-batch is given up once every step so far has taken this many times the best one's.
HOPELESS = 1.15


def report(kind: str, value: object) -> None:
    # The first newline ends whatever a library left unfinished.
    print(f"\n{kind} {json.dumps(value)}", flush=True)


@functools.cache
def tokenizer_in(folder: Path) -> Any:
    return transformers.AutoTokenizer.from_pretrained(folder)


def least_bytes(workload: GpuWorkload, shape: Shape, tokens: int, models_at_once: int) -> int:
    """Less than a step needs without checkpointing. Finding that out by trying takes many seconds."""
    parameters = sum(map(math.prod, shape.tensors.values()))
    trained, frozen = {"sft": (1, 0), "ppo": (2, 2)}.get(workload.method, (1, 1))
    # A weight and its two moments in float32. Gradients may not exist yet when activations are at their peak.
    state = parameters * (12 * trained + 2 * frozen)
    # What a layer saves for its backward pass under autocast, with the weights that autocast has cast.
    activations = tokens * shape.layers * (30 * shape.hidden + 8 * shape.inner) + 2 * parameters
    return state + activations * models_at_once


def halves(size: int) -> Iterator[int]:
    while size >= 1:
        yield size
        size //= 2


class Search:
    """Looks for the peer's fastest settings for one workload."""

    def __init__(self, side: Any, card: Card, device: str, folders: Folders, name: str) -> None:
        self.side, self.card, self.title = side, card, f"{folders.size} {name}"
        self.shape = SHAPES[folders.size]
        self.workload = GPU_WORKLOADS[name].for_peer()
        self.rows: list[Row] = made_up_rows(self.workload, self.shape)
        paths = str(folders.policy), str(folders.scorer)
        self.loader = Loader(*paths, tokenizer_in(folders.policy), device, torch.bfloat16)
        self.best: dict[str, Any] = {}
        self.tried: list[dict[str, Any]] = []

    def cannot_fit(self, micro_batch: int) -> bool:
        if self.loader.device != "cuda":
            return False
        sequences = micro_batch * (2 if self.workload.method == "dpo" else 1)
        tokens = sequences * (max(map(tokens_in, self.rows)) + self.workload.new_tokens)
        needed = least_bytes(self.workload, self.shape, tokens, self.side.models_held_at_once(self.workload))
        return needed > torch.cuda.mem_get_info()[1]

    def measure(self, micro_batch: int, checkpointing: bool) -> dict[str, Any]:
        if not checkpointing and self.cannot_fit(micro_batch):
            return {"error": "can't fit"}
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        warm_up = self.workload.warm_up_steps
        clock = Clock(HOPELESS * self.best.get("seconds_per_step", math.inf), patience=warm_up + 1)
        loader = replace(self.loader, checkpointing=checkpointing)
        try:
            with PeakMemory(self.card) as peak:
                self.side.train(self.workload, loader, self.rows, micro_batch, clock)
        except TooSlow:
            return {"error": "slower", "step_times": clock.step_times}
        except RuntimeError as error:
            # cuBLAS and cuDNN report their own allocations.
            if any(sign in str(error) for sign in (OUT_OF_MEMORY, "ALLOC_FAILED", "ALLOCATION_FAILED")):
                return {"error": OUT_OF_MEMORY}
            raise
        assert len(clock.step_times) == self.workload.steps, f"took {len(clock.step_times)} steps"
        return {
            "seconds_per_step": median(clock.step_times[warm_up:]),
            "step_times": clock.step_times,
            "card_bytes": peak.bytes,
            "peak_tensors_gb": torch.cuda.max_memory_allocated() / 1e9 if loader.device == "cuda" else None,
        }

    def attempt(self, micro_batch: int, checkpointing: bool) -> None:
        cost = self.measure(micro_batch, checkpointing)
        cost |= {"micro_batch": micro_batch, "checkpointing": checkpointing}
        outcome = cost.get("error") or f"{cost['seconds_per_step']:.3f} s a step"
        settings = f"micro-batch {micro_batch}" + (", checkpointing" if checkpointing else "")
        report("progress", f"{self.title}, {self.side.NAME}, {settings}: {outcome}")
        self.tried.append({key: value for key, value in cost.items() if key != "card_bytes"})
        if cost.get("seconds_per_step", math.inf) < self.best.get("seconds_per_step", math.inf):
            self.best = cost

    def run(self) -> dict[str, Any]:
        # cuDNN's attention is the fastest, but it plans anew for each shape, which costs more than it saves.
        torch.backends.cuda.enable_cudnn_sdp(self.workload.data == LONG)
        listed = (self.workload.trl_micro_batch, *self.workload.other_micro_batches)
        for micro_batch in listed:
            self.attempt(micro_batch, checkpointing=False)
        fallbacks = [(size, False) for size in halves(min(listed) // 2)]
        fallbacks += [(size, True) for size in halves(min(listed))]
        for micro_batch, checkpointing in fallbacks:
            if not self.best:
                self.attempt(micro_batch, checkpointing)
        return {"name": self.side.NAME, **(self.best or {"error": OUT_OF_MEMORY}), "tried": self.tried}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", metavar="SIZE:WORKLOAD")
    parser.add_argument("--peer", choices=MODULES, required=True)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--limit", type=float, required=True)
    options = parser.parse_args()

    transformers.logging.disable_progress_bar()
    torch.set_float32_matmul_precision("high")
    side = importlib.import_module(MODULES[options.peer])
    card = Card(options.device)
    for job in options.jobs:
        size, name = job.split(":")
        faulthandler.dump_traceback_later(options.limit, exit=True)
        report("result", Search(side, card, options.device, Folders(options.models, size), name).run())


if __name__ == "__main__":
    main()
