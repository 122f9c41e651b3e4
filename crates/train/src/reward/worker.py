"""Calls one reward function for pistar: a line of JSON arguments in, a line of JSON rewards out."""

import asyncio
import importlib.util
import inspect
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any


class Refusal(Exception):
    """A fault that a traceback would not help with."""


def load(path: str, name: str) -> Callable[..., Any]:
    # As when the file is run, it may import its neighbours.
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    stem = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(stem if stem not in sys.modules else f"_{stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == spec.name]
        raise Refusal(f"the file has no function `{name}`; it has: {', '.join(own) or 'none'}")
    return function


def call(
    function: Callable[..., Any], arguments: dict[str, Any], loop: asyncio.AbstractEventLoop
) -> list[Any]:
    parameters = inspect.signature(function).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        arguments = {name: value for name, value in arguments.items() if name in parameters}
    rewards = function(**arguments)
    if inspect.isawaitable(rewards):
        rewards = loop.run_until_complete(rewards)
    if hasattr(rewards, "tolist"):
        rewards = rewards.tolist()
    if not isinstance(rewards, (list, tuple)):
        raise Refusal(f"it returned {rewards!r:.80}, not a list with a number for each completion")
    for reward in rewards:
        if reward is not None and not hasattr(reward, "__float__"):
            raise Refusal(f"its list holds {reward!r:.80}, which is not a number")
    return [None if reward is None else repr(float(reward)) for reward in rewards]


def serve(path: str, name: str) -> None:
    # The exchange moves to descriptors of its own, so nothing that the function prints or reads can touch it.
    # They stay open until the process ends, which is how pistar knows that it has.
    requests = open(os.dup(0), encoding="utf-8", closefd=False)  # noqa: SIM115
    replies = open(os.dup(1), "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # A terminal or a scheduler signals this process too, and pistar still needs it to finish the step.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)

    def reply(**message: object) -> None:
        print("\n" + json.dumps(message), file=replies, flush=True)

    try:
        function, loop = load(path, name), asyncio.new_event_loop()
        reply(rewards=[])
        for line in requests:
            reply(rewards=call(function, json.loads(line), loop))
    except Refusal as refusal:
        reply(error=str(refusal))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[0] != "<"]
        lines = traceback.format_list(frames) + traceback.format_exception_only(type(error), error)
        reply(error=("it raised an exception\n" + "".join(lines)).encode(errors="replace").decode())


serve(*sys.argv[1:])
