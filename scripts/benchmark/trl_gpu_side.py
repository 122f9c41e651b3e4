"""The GPU workloads in TRL, with its fastest settings there."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
import trl
from accelerate.state import AcceleratorState, GradientState
from clock import Clock
from gpu_workloads import REWARD_PATTERN, GpuWorkload, Row
from loader import Loader
from trl_side import StepClock, build_trainer, common_settings

NAME = f"TRL {trl.__version__}"


def pattern_reward(completions: list[list[dict[str, str]]], **_: object) -> list[float]:
    return [float(bool(re.search(REWARD_PATTERN, turns[0]["content"]))) for turns in completions]


def clip_each_model(trainer: Any) -> None:
    """PPOTrainer ignores `max_grad_norm`."""
    models, limit = (trainer.policy_model, trainer.value_model), trainer.args.max_grad_norm

    def clip(*_: object) -> None:
        for model in models:
            torch.nn.utils.clip_grad_norm_(model.parameters(), limit)

    trainer.optimizer.optimizer.register_step_pre_hook(clip)


def train(workload: GpuWorkload, loader: Loader, rows: list[Row], micro_batch: int, clock: Clock) -> None:
    # PPOTrainer makes its own Accelerator, which doesn't see `bf16`.
    os.environ["ACCELERATE_MIXED_PRECISION"] = "bf16"
    try:
        with tempfile.TemporaryDirectory(prefix="pistar-benchmark-") as output:
            settings = common_settings(workload, micro_batch, Path(output))
            settings.update(use_cpu=loader.device == "cpu", bf16=True)
            settings.update(gradient_checkpointing=loader.checkpointing)
            if workload.method != "ppo":
                # On an H100 the default pads to 128 for cuDNN, which isn't used here when shapes vary.
                settings.update(pad_to_multiple_of=None)
            trainer = build_trainer(workload, loader, rows, settings, pattern_reward)
            if workload.method == "ppo":
                clip_each_model(trainer)
            trainer.add_callback(StepClock(clock))
            trainer.train()
    finally:
        # accelerate keeps these for the process, and a run that was cut short leaves them mid-step.
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()


def models_held_at_once(workload: GpuWorkload) -> int:
    """How many models' activations wait for one backward pass."""
    return 2 if workload.method == "ppo" else 1
