"""Rewards under the names that `trl.rewards` gives them. A trainer computes them in Rust."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pistar import _native

__all__ = ["accuracy_reward", "think_format_reward"]

_Completion = str | Sequence[dict[str, Any]]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _rule(name: str) -> Callable[[_Function], _Function]:
    def mark(function: _Function) -> _Function:
        vars(function)["rule"] = name
        return function

    return mark


def _text(completion: _Completion) -> str:
    return completion if isinstance(completion, str) else str(completion[0]["content"])


@_rule("math")
def accuracy_reward(completions: Sequence[_Completion], **columns: Any) -> list[float]:
    """1 where a completion's final answer has the value of its row's `answer` or `solution`, else 0."""
    answers = {name: columns[name] for name in ("answer", "reward_model", "solution") if name in columns}
    rows = [{name: values[index] for name, values in answers.items()} for index in range(len(completions))]
    return [
        _native.rule_reward("math", _text(completion), json.dumps(row))
        for completion, row in zip(completions, rows, strict=True)
    ]


@_rule("think_format")
def think_format_reward(completions: Sequence[_Completion], **columns: Any) -> list[float]:
    """1 where a completion opens with `<think>`, has no second one, and closes it, and otherwise 0."""
    return [_native.rule_reward("think_format", _text(completion), "{}") for completion in completions]
