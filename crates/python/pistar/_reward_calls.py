"""Calls a reward function as TRL does.

The command's worker process runs this source too, so it imports nothing of the package.
"""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Awaitable, Callable, Iterable
from types import SimpleNamespace
from typing import Any


class Refusal(Exception):
    """A fault that a traceback would not help with."""


class Log:
    """What a function logs during one call."""

    def __init__(self) -> None:
        self.metrics: list[tuple[str, float]] = []
        self.columns: dict[str, list[Any]] = {}

    def log_metric(self, name: str, value: float) -> None:
        if math.isfinite(value):
            self.metrics.append((str(name), float(value)))

    def log_extra(self, column: str, values: Iterable[Any]) -> None:
        text = json.dumps(list(values), default=plain_value)
        self.columns.setdefault(str(column), []).extend(json.loads(text, parse_constant=lambda _: None))


def plain_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class RewardCaller:
    """For the functions of one run. `wait` gives the result of one that is `async`."""

    def __init__(self, wait: Callable[[Awaitable[Any]], Any]) -> None:
        self.wait = wait
        self.log_history: list[dict[str, Any]] = []
        # Gives the environments of some episodes, if this interpreter has them.
        self.environments: Callable[[list[int]], list[Any]] | None = None

    def call(self, function: Callable[..., Any], request: dict[str, Any]) -> dict[str, Any]:
        self.log_history[request["history_start"] :] = request["new_history"]
        log = Log()
        arguments = {
            **request["arguments"],
            "trainer_state": self.trainer_state(request["trainer_state"]),
            "log_metric": log.log_metric,
            "log_extra": log.log_extra,
        }
        if self.environments and request["episodes"]:
            arguments["environments"] = self.environments(request["episodes"])
        rewards = function(**accepted_by(function, arguments))
        if inspect.isawaitable(rewards):
            rewards = self.wait(rewards)
        return {"rewards": as_texts(rewards), "metrics": log.metrics, "columns": log.columns}

    def trainer_state(self, fields: dict[str, Any]) -> SimpleNamespace:
        """With the attributes of transformers' `TrainerState`."""
        return SimpleNamespace(
            **fields,
            log_history=list(self.log_history),
            num_input_tokens_seen=sum(line.get("num_tokens", 0) for line in self.log_history),
            is_local_process_zero=fields["is_world_process_zero"],
            logging_steps=1,
            total_flos=0,
            best_metric=None,
            best_global_step=None,
            best_model_checkpoint=None,
            is_hyper_param_search=False,
            trial_name=None,
            trial_params=None,
            stateful_callbacks={},
        )


def accepted_by(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


def as_texts(rewards: Any) -> list[str | None]:
    """JSON has no NaN, so the numbers travel as text."""
    if hasattr(rewards, "tolist"):
        rewards = rewards.tolist()
    if not isinstance(rewards, (list, tuple)):
        raise Refusal(f"it returned {rewards!r:.80}, not a list with a number for each completion")
    for reward in rewards:
        if reward is not None and not hasattr(reward, "__float__"):
            raise Refusal(f"its list holds {reward!r:.80}, which is not a number")
    return [None if reward is None else repr(float(reward)) for reward in rewards]
