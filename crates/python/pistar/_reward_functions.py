"""A trainer's rewards: names that the core knows, and Python functions that it calls back."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from pistar._reward_calls import RewardCaller
from pistar._tool_calls import wait_for
from pistar._values import model_name

Reward = str | os.PathLike[str] | Callable[..., Any]


class RewardFunctions:
    def __init__(self, rewards: Sequence[Reward]) -> None:
        # The values of the setting `reward`, in order.
        self.names: list[str] = []
        self.functions: dict[str, Callable[..., Any]] = {}
        self.caller = RewardCaller(wait_for)
        for reward in rewards:
            self.add(reward)

    def add(self, reward: Any) -> None:
        # A model is callable too.
        if not callable(reward) or hasattr(reward, "save_pretrained"):
            self.names.append(model_name(reward, "reward_funcs"))
        elif getattr(reward, "__module__", None) == "pistar.rewards" and not hasattr(reward, "__wrapped__"):
            self.names.append(reward.rule)
        else:
            key = f"python:{label_of(reward)}"
            while key in self.functions:
                key += "'"
            self.names.append(key)
            self.functions[key] = reward

    def labels(self) -> list[tuple[str, str]]:
        return [(key, label_of(function)) for key, function in self.functions.items()]

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        return self.caller.call(self.functions[request["function"]], request)


def label_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return label_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))
