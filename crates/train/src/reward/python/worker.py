"""Calls one file's reward functions for pistar: a line of JSON in for each request, and a line out."""

# ruff: noqa: E402

from __future__ import annotations

import sys

# Files in the working folder must not stand in for the modules below.
USER_PATH = list(sys.path)
sys.path[:] = [folder for folder in USER_PATH if folder]

import asyncio
import importlib.util
import inspect
import json
import math
import multiprocessing  # noqa: F401  (see `import_file`)
import os
import signal
import traceback
from collections.abc import Callable, Iterable
from types import ModuleType, SimpleNamespace
from typing import Any, TextIO

# Sets a reply apart from what a wrapper script or sitecustomize printed.
REPLY_MARK = "pistar-reply "
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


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


class RewardFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.module: ModuleType | None = None
        self.log_history: list[dict[str, Any]] = []
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)

    def function(self, name: str) -> Callable[..., Any]:
        if self.module is None:
            self.module = import_file(self.path)
        function = getattr(self.module, name, None)
        if not callable(function):
            members = vars(self.module).items()
            own = [key for key, value in members if getattr(value, "__module__", "") == self.module.__name__]
            raise Refusal(f"the file has no function `{name}`; it has: {', '.join(own) or 'none'}")
        return function

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        function = self.function(request["function"])
        if "arguments" not in request:
            return {}
        log = Log()
        arguments = {
            **request["arguments"],
            "trainer_state": self.trainer_state(request["trainer_state"], request["new_history"]),
            "log_metric": log.log_metric,
            "log_extra": log.log_extra,
        }
        rewards = function(**accepted_by(function, arguments))
        if inspect.isawaitable(rewards):
            rewards = self.loop.run_until_complete(rewards)
        return {"rewards": as_texts(rewards), "metrics": log.metrics, "columns": log.columns}

    def trainer_state(self, fields: dict[str, Any], new_history: list[dict[str, Any]]) -> SimpleNamespace:
        """With the attributes of transformers' `TrainerState`."""
        self.log_history.extend(new_history)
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


def import_file(path: str) -> ModuleType:
    """Under a name by which a process that multiprocessing spawns can import it again."""
    path = os.path.abspath(path)
    # As when the file is run, it may import its neighbours.
    sys.path[:] = [os.path.dirname(path), *USER_PATH]
    sys.argv = [path]
    name = os.path.splitext(os.path.basename(path))[0]
    if name in sys.modules or "." in name:
        # A spawned process runs the main module's file under this name. Importing multiprocessing claims the
        # name too, which is why that has been done already.
        name = "__mp_main__"
        sys.modules["__main__"].__file__ = path
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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


def take_standard_streams() -> tuple[TextIO, TextIO]:
    """Moves the exchange to descriptors of its own, which nothing that a function prints or reads can touch.

    They stay open until the process ends, which is how pistar knows that it has.
    """
    requests = open(os.dup(0), encoding="utf-8", closefd=False)  # noqa: SIM115
    replies = open(os.dup(1), "w", encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def let_go() -> None:
        for stream in (requests, replies):
            os.dup2(nothing, stream.fileno(), inheritable=False)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=let_go)
    return requests, replies


def outlast_stop_signals() -> None:
    """A scheduler signals this process too, and pistar still needs it to finish the step.

    Forked processes get the usual handlers back, since multiprocessing ends them with SIGTERM.
    """

    def carry_on(*_: object) -> None:
        pass

    usual = {number: signal.signal(number, carry_on) for number in STOP_SIGNALS}

    # A signal that came between the fork and `restore` would be lost, so it is held back.
    def block() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def restore() -> None:
        for number, handler in usual.items():
            if signal.getsignal(number) is carry_on:
                signal.signal(number, handler)
        unblock()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore)
        # This process is not in the terminal's foreground group, and a `print` must not suspend it.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)


def described(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[0] != "<"]
    lines = traceback.format_list(frames) + traceback.format_exception_only(type(error), error)
    return "it raised an exception\n" + "".join(lines)


def serve(path: str) -> None:
    requests, replies = take_standard_streams()
    outlast_stop_signals()
    file = RewardFile(path)
    reply: dict[str, Any]
    for line in requests:
        try:
            reply = {"answer": file.answer(json.loads(line))}
        except Exception as error:
            reply = {"error": described(error)}
        print("\n" + REPLY_MARK + json.dumps(reply, ensure_ascii=False), file=replies, flush=True)


serve(sys.argv[1])
