"""Train one workload in TRL, and write each step's time to OUTPUT/metrics.jsonl as pistar does.

TRL gets its fastest CPU settings: fused AdamW, no checkpointing, nothing saved. In bfloat16 that is mixed
precision, or with an adapter a base model in bfloat16.
"""

import argparse
import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
import trl
from clock import Clock
from datasets import Dataset
from loader import Loader
from workloads import LEARNING_RATE, REWARD_PATTERN, WORKLOADS, Workload


class StepClock(transformers.TrainerCallback):
    def __init__(self, clock: Clock) -> None:
        self.clock = clock

    def on_step_end(self, *_: object, **__: object) -> None:
        self.clock.end_step()


def pattern(completions: list[list[dict[str, str]]], **_: object) -> list[float]:
    return [float(bool(re.search(REWARD_PATTERN, turns[-1]["content"]))) for turns in completions]


def ppo_trainer(workload: Workload, loader: Loader, data: Dataset, settings: dict[str, Any]) -> Any:
    from trl.experimental.ppo import PPOConfig, PPOTrainer

    tokenizer = loader.tokenizer
    # This trainer masks by token id, so padding can't be the end token, which the chat template writes.
    tokenizer.add_special_tokens({"pad_token": "<|endoftext|>"})
    tokenizer.padding_side = "left"
    prompts = tokenizer.apply_chat_template(
        list(data["prompt"]), add_generation_prompt=True, return_dict=True
    )
    data = Dataset.from_dict({"input_ids": prompts["input_ids"]})
    config = PPOConfig(
        total_episodes=workload.rows,
        response_length=workload.settings["max_completion_length"],
        num_ppo_epochs=workload.settings["num_ppo_epochs"],
        kl_coef=workload.settings["beta"],
        local_rollout_forward_batch_size=workload.batch,
        temperature=1.0,
        stop_token="eos",
        num_sample_generations=0,
        **settings,
    )
    trainer = PPOTrainer(
        args=config,
        model=loader.policy(),
        ref_model=loader.policy(frozen=True),
        reward_model=loader.scorer(frozen=True),
        value_model=loader.scorer(),
        train_dataset=data,
        eval_dataset=data,
        processing_class=tokenizer,
    )
    # Its own loader always shuffles.
    trainer.dataloader = torch.utils.data.DataLoader(data, workload.batch, collate_fn=trainer.data_collator)
    return trainer


def build_trainer(
    workload: Workload,
    loader: Loader,
    rows: list[dict[str, Any]],
    settings: dict[str, Any],
    reward: Callable[..., list[float]],
) -> Any:
    data = Dataset.from_list(rows)
    if workload.method == "ppo":
        return ppo_trainer(workload, loader, data, settings)

    settings = {**settings, **workload.settings, "max_steps": workload.steps}
    parts = {"train_dataset": data, "processing_class": loader.tokenizer}
    if workload.has_adapter:
        import peft

        parts["peft_config"] = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    policy = loader.policy(frozen=workload.has_adapter) if workload.method != "reward" else None
    if workload.method in ("grpo", "rloo"):
        name = workload.method.upper()
        # These trainers load the reference themselves.
        settings.update(shuffle_dataset=False, model_init_kwargs=loader.arguments)
        config = getattr(trl, f"{name}Config")(**settings)
        return getattr(trl, f"{name}Trainer")(policy, reward_funcs=reward, args=config, **parts)

    if workload.method == "sft":
        trainer = trl.SFTTrainer(policy, args=trl.SFTConfig(**settings), **parts)
    elif workload.method == "reward":
        trainer = trl.RewardTrainer(loader.scorer(), args=trl.RewardConfig(**settings), **parts)
    else:
        reference = None if workload.has_adapter else loader.policy(frozen=True)
        trainer = trl.DPOTrainer(policy, reference, args=trl.DPOConfig(**settings), **parts)
    trainer._get_train_sampler = lambda *_, **__: torch.utils.data.SequentialSampler(trainer.train_dataset)
    return trainer


def common_settings(workload: Workload, micro_batch: int, output: Path) -> dict[str, Any]:
    return {
        "output_dir": str(output),
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": workload.batch // micro_batch,
        "learning_rate": LEARNING_RATE,
        "optim": "adamw_torch_fused",
        "save_strategy": "no",
        "report_to": "none",
        "logging_steps": 1,
        "disable_tqdm": True,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--micro-batch", type=int, required=True)
    parser.add_argument("--timed-steps", type=int, required=True)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], required=True)
    options = parser.parse_args()

    workload = replace(WORKLOADS[options.workload], timed_steps=options.timed_steps)
    assert trl.__version__ == workload.trl_version, f"found TRL {trl.__version__}"
    with options.data.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    settings = common_settings(workload, options.micro_batch, options.output)
    is_mixed = options.dtype == "bfloat16" and not workload.has_adapter
    # PPOTrainer makes its own Accelerator, which doesn't see `bf16`.
    os.environ["ACCELERATE_MIXED_PRECISION"] = "bf16" if is_mixed else "no"
    settings.update(use_cpu=True, bf16=is_mixed, gradient_checkpointing=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    loader = Loader(options.model, options.model, tokenizer, frozen_dtype=getattr(torch, options.dtype))
    trainer = build_trainer(workload, loader, rows, settings, pattern)
    clock = Clock()
    trainer.add_callback(StepClock(clock))
    trainer.train()
    lines_out = [json.dumps({"step_time": seconds}) + "\n" for seconds in clock.step_times]
    (options.output / "metrics.jsonl").write_text("".join(lines_out))


if __name__ == "__main__":
    main()
