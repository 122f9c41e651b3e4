"""Calls users' rewards and tools for pistar: a line of JSON in for each request, and a line out."""

# ruff: noqa: E402

from __future__ import annotations

import sys

# Files in the working folder must not stand in for the modules below.
USER_PATH = list(sys.path)
sys.path[:] = [folder for folder in USER_PATH if folder]

import asyncio
import importlib.util
import json
import multiprocessing  # noqa: F401  (see `import_file`)
import os
import signal
import traceback
from collections.abc import Callable
from inspect import isfunction
from types import ModuleType
from typing import Any, TextIO

# Sets a reply apart from what a wrapper script or sitecustomize printed.
REPLY_MARK = "pistar-reply "
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def load_package_modules(sources: list[str]) -> list[Any]:
    """The interpreter may not have the package, so they are arguments. Users' imports don't find them."""
    names = ["pistar._reward_calls", "pistar._tool_schemas", "pistar._tool_calls"]
    for name, source in zip(names, sources):  # noqa: B905  (rewards run in Python 3.9 too)
        sys.modules[name] = ModuleType(name)
        exec(source, vars(sys.modules[name]))
    return [sys.modules.pop(name) for name in names]


calls, _, tool_calls = load_package_modules(sys.argv[2:])


class Sources:
    """Files, and modules by their dotted names. The worker's own has the rewards; tools may be in others."""

    def __init__(self, own: str) -> None:
        self.own = own
        self.modules: dict[str, ModuleType] = {}
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        self.rewards = calls.RewardCaller(loop.run_until_complete)
        self.tools: Any = None

    def module(self, source: str) -> ModuleType:
        is_file = source.endswith(".py")
        key = os.path.realpath(source) if is_file else source
        if key not in self.modules:
            self.modules[key] = import_file(source) if is_file else import_module(source)
        return self.modules[key]

    def own_members(self, source: str) -> dict[str, Any]:
        """Without what it has imported."""
        module = self.module(source)
        members = vars(module).items()
        return {name: value for name, value in members if getattr(value, "__module__", "") == module.__name__}

    def member(self, source: str, name: str, kind: str = "function") -> Any:
        value = getattr(self.module(source), name, None)
        if not (callable(value) or (kind == "class" and isinstance(value, dict))):
            known = ", ".join(self.own_members(source)) or "none"
            raise calls.Refusal(f"the file has no {kind} `{name}`; it has: {known}")
        return value

    def tools_in(self, source: str, name: str | None, rewards: list[str]) -> list[Callable[..., Any]]:
        """With no name, all of its public functions but the run's rewards."""
        if name is not None:
            return [self.member(source, name)]
        members = self.own_members(source).items()
        tools: list[Any] = [
            value for key, value in members if isfunction(value) and key[0] != "_" and key not in rewards
        ]
        if not tools:
            raise calls.Refusal(f"{source} defines no function")
        return tools

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if "tools" in request:
            tools = [tool for wanted in request["tools"] for tool in self.tools_in(*wanted)]
            environment = request["environment"]
            factory = environment and self.member(environment[0], environment[1], "class")
            self.tools = tool_calls.ToolCaller(tools, factory)
            self.rewards.environments = factory and self.tools.environments
            return {}
        if "action" in request:
            return dict(self.tools.answer(request))
        function = self.member(self.own, request["function"])
        return dict(self.rewards.call(function, request)) if "arguments" in request else {}


def import_module(name: str) -> ModuleType:
    sys.path[:] = USER_PATH
    sys.argv = [name]
    return importlib.import_module(name)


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
    if isinstance(error, calls.Refusal):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[0] != "<"]
    lines = traceback.format_list(frames) + traceback.format_exception_only(type(error), error)
    return "it raised an exception\n" + "".join(lines)


def serve(name: str) -> None:
    requests, replies = take_standard_streams()
    outlast_stop_signals()
    sources = Sources(name)
    reply: dict[str, Any]
    for line in requests:
        try:
            reply = {"answer": sources.answer(json.loads(line))}
        except Exception as error:
            reply = {"error": described(error)}
        print("\n" + REPLY_MARK + json.dumps(reply, ensure_ascii=False), file=replies, flush=True)


serve(sys.argv[1])
