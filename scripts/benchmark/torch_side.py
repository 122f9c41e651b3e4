"""The GPU workloads in plain PyTorch and transformers, for where TRL is missing.

Logits are computed only where they are trained, and nothing is logged.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from clock import Clock
from gpu_workloads import REWARD_PATTERN, GpuWorkload, Row
from loader import Loader
from torch import Tensor
from torch.nn import functional
from workloads import LEARNING_RATE

NAME = f"PyTorch {torch.__version__.split('+')[0]}"
# pistar's defaults.
MAX_GRAD_NORM = 1.0
DPO_BETA = 0.1
CLIP_RANGE = 0.2
LAMBDA = 0.95

Step = Callable[[list[Row]], None]


@dataclass(frozen=True)
class Sequences:
    ids: Tensor
    trained: Tensor  # for each token
    attended: Tensor | None = None  # padding on the right needs no mask, which allows the fastest kernels

    def __getitem__(self, part: slice) -> "Sequences":
        attended = None if self.attended is None else self.attended[part]
        return Sequences(self.ids[part], self.trained[part], attended)


def autocast(device: Any) -> Any:
    return torch.autocast(torch.device(device).type, torch.bfloat16)


def hidden_states(model: Any, batch: Sequences) -> Tensor:
    mask = batch.attended
    positions = None if mask is None else (mask.cumsum(1) - 1).clamp(min=0)
    output = model.model(input_ids=batch.ids, attention_mask=mask, position_ids=positions, use_cache=False)
    return output.last_hidden_state


def log_probs(model: Any, batch: Sequences) -> Tensor:
    """Of each token after the first; 0 where it isn't trained."""
    trained = batch.trained[:, 1:]
    with autocast(model.device):
        logits = model.lm_head(hidden_states(model, batch)[:, :-1][trained])
        picked = -functional.cross_entropy(logits, batch.ids[:, 1:][trained], reduction="none").float()
    return picked.new_zeros(trained.shape).masked_scatter(trained, picked)


def scores(model: Any, batch: Sequences) -> Tensor:
    with autocast(model.device):
        return model.score(hidden_states(model, batch)).squeeze(-1).float()


class Learner:
    def __init__(self, model: Any) -> None:
        self.model = model.train()
        self.optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.0, fused=True)

    def update(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRAD_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()


def clipped_policy_loss(new: Tensor, old: Tensor, advantages: Tensor) -> Tensor:
    ratio = (new - old).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantages)


def generalised_advantages(rewards: Tensor, values: Tensor) -> Tensor:
    """Both are 0 after a response's end."""
    errors = rewards + functional.pad(values[:, 1:], (0, 1)) - values
    times = torch.arange(errors.shape[1], device=errors.device)
    return errors @ (LAMBDA ** (times[:, None] - times).clamp(min=0)).tril()


class Methods:
    """Each method loads its models and returns its step."""

    def __init__(self, workload: GpuWorkload, loader: Loader, micro_batch: int) -> None:
        self.workload, self.loader, self.micro_batch = workload, loader, micro_batch
        self.tokenizer = loader.tokenizer
        self.policy = Learner(loader.policy())

    def parts(self) -> Iterator[slice]:
        return (slice(at, at + self.micro_batch) for at in range(0, self.workload.batch, self.micro_batch))

    def encode(self, chats: list[Any], **options: bool) -> list[list[int]]:
        return self.tokenizer.apply_chat_template(chats, return_dict=True, **options)["input_ids"]

    def prompts(self, rows: list[Row]) -> list[list[int]]:
        return self.encode([row["prompt"] for row in rows], add_generation_prompt=True)

    def responses(self, rows: list[Row], *keys: str) -> Sequences:
        starts = torch.tensor([len(ids) for ids in self.prompts(rows)] * len(keys))
        chats = self.encode([row["prompt"] + row[key] for key in keys for row in rows])
        pad = self.tokenizer.pad_token_id
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(chat) for chat in chats], True, pad)
        trained = (torch.arange(ids.shape[1]) >= starts[:, None]) & (ids != pad)
        return Sequences(ids.to(self.loader.device), trained.to(self.loader.device))

    @torch.no_grad()
    def sample(self, rows: list[Row]) -> tuple[Sequences, int]:
        """The samples, and how many of their last columns are responses."""
        copies = self.workload.settings.get("num_generations", 1)
        prompts = [ids for ids in self.prompts(rows) for _ in range(copies)]
        batch = self.tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        batch = batch.to(self.loader.device)
        end = self.tokenizer.eos_token_id
        config = transformers.GenerationConfig(
            do_sample=True,
            top_k=0,
            max_new_tokens=self.workload.new_tokens,
            eos_token_id=end,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        # One autocast block for all tokens, so that each weight is cast once.
        with autocast(self.loader.device):
            ids = self.policy.model.eval().generate(**batch, generation_config=config)
        self.policy.model.train()
        prompted = batch["attention_mask"].bool()
        ends = (ids[:, prompted.shape[1] :] == end).long()
        written = ends.cumsum(1) - ends == 0
        trained = torch.cat([torch.zeros_like(prompted), written], 1)
        return Sequences(ids, trained, torch.cat([prompted, written], 1).long()), written.shape[1]

    def sft(self) -> Step:
        def step(rows: list[Row]) -> None:
            batches = [self.responses(rows[part], "completion") for part in self.parts()]
            tokens = sum(batch.trained.sum() for batch in batches)
            for batch in batches:
                (-log_probs(self.policy.model, batch).sum() / tokens).backward()
            self.policy.update()

        return step

    def dpo(self) -> Step:
        reference = self.loader.policy(frozen=True)

        def step(rows: list[Row]) -> None:
            for batch in [self.responses(rows[part], "chosen", "rejected") for part in self.parts()]:
                with torch.no_grad():
                    before = log_probs(reference, batch)
                chosen, rejected = (log_probs(self.policy.model, batch) - before).sum(1).chunk(2)
                (-functional.logsigmoid(DPO_BETA * (chosen - rejected)).sum() / len(rows)).backward()
            self.policy.update()

        return step

    def grpo(self) -> Step:
        reference = self.loader.policy(frozen=True)
        beta = self.workload.settings["beta"]

        def step(rows: list[Row]) -> None:
            batch, width = self.sample(rows)
            texts = self.tokenizer.batch_decode(batch.ids[:, -width:], skip_special_tokens=True)
            paid = [float(bool(re.search(REWARD_PATTERN, text))) for text in texts]
            rewards = torch.tensor(paid, device=batch.ids.device).view(len(rows), -1)
            advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
            for part in self.parts():
                with torch.no_grad():
                    before = log_probs(reference, batch[part])
                new = log_probs(self.policy.model, batch[part])
                losses = clipped_policy_loss(new, new.detach(), advantages.view(-1, 1)[part])
                losses = losses + beta * ((before - new).exp() - (before - new) - 1)
                ((losses * batch.trained[part, 1:]).sum() / batch.trained.sum()).backward()
            self.policy.update()

        return step

    def ppo(self) -> Step:
        reference, reward_model = self.loader.policy(frozen=True), self.loader.scorer(frozen=True)
        critic = Learner(self.loader.scorer())
        settings = self.workload.settings

        def step(rows: list[Row]) -> None:
            batch, width = self.sample(rows)
            written = batch.trained[:, -width:]
            with torch.no_grad():
                old = log_probs(self.policy.model, batch)[:, -width:]
                rewards = -settings["beta"] * (old - log_probs(reference, batch)[:, -width:])
                last = written.sum(1, keepdim=True) - 1
                rewards.scatter_add_(1, last, scores(reward_model, batch)[:, -width:].gather(1, last))
                old_values = scores(critic.model, batch)[:, -width - 1 : -1] * written
                advantages = generalised_advantages(rewards, old_values)
                returns = advantages + old_values
                advantages = (advantages - advantages[written].mean()) / (advantages[written].std() + 1e-8)
            weights = written / written.sum()

            for _ in range(settings["num_ppo_epochs"]):
                # One model at a time, so that only one's gradients and activations are held.
                for part in self.parts():
                    new = log_probs(self.policy.model, batch[part])[:, -width:]
                    (clipped_policy_loss(new, old[part], advantages[part]) * weights[part]).sum().backward()
                self.policy.update()
                for part in self.parts():
                    values = scores(critic.model, batch[part])[:, -width - 1 : -1]
                    near = values.clamp(old_values[part] - CLIP_RANGE, old_values[part] + CLIP_RANGE)
                    errors = torch.maximum((values - returns[part]) ** 2, (near - returns[part]) ** 2)
                    (0.5 * errors * weights[part]).sum().backward()
                critic.update()

        return step


def train(workload: GpuWorkload, loader: Loader, rows: list[Row], micro_batch: int, clock: Clock) -> None:
    step = getattr(Methods(workload, loader, micro_batch), workload.method)()
    count = workload.rows // workload.steps
    for start in range(0, workload.rows, count):
        step(rows[start : start + count])
        clock.end_step()


def models_held_at_once(_: GpuWorkload) -> int:
    """How many models' activations wait for one backward pass."""
    return 1
