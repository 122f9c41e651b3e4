"""Train one workload in TRL, and write each step's time to OUTPUT/metrics.jsonl as pistar does.

TRL gets its fastest CPU settings: float32, fused AdamW, no checkpointing, nothing saved.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
import transformers
import trl
from datasets import Dataset
from workloads import LEARNING_RATE, WORKLOADS, Workload


class StepClock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.last_end = time.perf_counter()
        self.step_times: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        start, self.last_end = self.last_end, time.perf_counter()
        self.step_times.append(self.last_end - start)


def length(completion_ids: list[list[int]], **_: object) -> list[float]:
    return [float(len(ids)) for ids in completion_ids]


def load_policy(model: str) -> torch.nn.Module:
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)


def load_scorer(model: str, tokenizer: Any) -> torch.nn.Module:
    return transformers.AutoModelForSequenceClassification.from_pretrained(
        model, num_labels=1, dtype=torch.float32, pad_token_id=tokenizer.pad_token_id
    )


def ppo_trainer(
    workload: Workload, model: str, data: Dataset, tokenizer: Any, settings: dict[str, Any]
) -> Any:
    from trl.experimental.ppo import PPOConfig, PPOTrainer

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
        model=load_policy(model),
        ref_model=load_policy(model),
        reward_model=load_scorer(model, tokenizer),
        value_model=load_scorer(model, tokenizer),
        train_dataset=data,
        eval_dataset=data,
        processing_class=tokenizer,
    )
    # Its own loader always shuffles.
    trainer.dataloader = torch.utils.data.DataLoader(data, workload.batch, collate_fn=trainer.data_collator)
    return trainer


def build_trainer(workload: Workload, model: str, data: Dataset, settings: dict[str, Any]) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    if workload.method == "ppo":
        return ppo_trainer(workload, model, data, tokenizer, settings)

    settings = {**settings, **workload.settings, "max_steps": workload.steps}
    parts = {"train_dataset": data, "processing_class": tokenizer}
    if workload.method in ("grpo", "rloo"):
        name = workload.method.upper()
        settings.update(shuffle_dataset=False, model_init_kwargs={"dtype": torch.float32})
        config = getattr(trl, f"{name}Config")(**settings)
        return getattr(trl, f"{name}Trainer")(model, reward_funcs=length, args=config, **parts)

    if workload.method == "sft":
        trainer = trl.SFTTrainer(load_policy(model), args=trl.SFTConfig(**settings), **parts)
    elif workload.method == "reward":
        trainer = trl.RewardTrainer(load_scorer(model, tokenizer), args=trl.RewardConfig(**settings), **parts)
    else:
        reference = load_policy(model)
        trainer = trl.DPOTrainer(load_policy(model), reference, args=trl.DPOConfig(**settings), **parts)
    trainer._get_train_sampler = lambda *_, **__: torch.utils.data.SequentialSampler(trainer.train_dataset)
    return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--micro-batch", type=int, required=True)
    options = parser.parse_args()

    workload = WORKLOADS[options.workload]
    assert trl.__version__ == workload.trl_version, f"found TRL {trl.__version__}"
    with options.data.open(encoding="utf-8") as lines:
        data = Dataset.from_list([json.loads(line) for line in lines])
    settings = {
        "output_dir": str(options.output),
        "per_device_train_batch_size": options.micro_batch,
        "gradient_accumulation_steps": workload.batch // options.micro_batch,
        "learning_rate": LEARNING_RATE,
        "optim": "adamw_torch_fused",
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "save_strategy": "no",
        "report_to": "none",
        "logging_steps": 1,
        "disable_tqdm": True,
    }
    trainer = build_trainer(workload, options.model, data, settings)
    clock = StepClock()
    trainer.add_callback(clock)
    trainer.train()
    lines_out = [json.dumps({"step_time": seconds}) + "\n" for seconds in clock.step_times]
    (options.output / "metrics.jsonl").write_text("".join(lines_out))


if __name__ == "__main__":
    main()
