"""Runs a policy's tools and environments, with the meanings that they have in TRL.

The command's worker process runs this source too, after it has made the two modules below importable.
"""

from __future__ import annotations

import functools
import inspect
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pistar._reward_calls import Refusal, accepted_by, as_texts
from pistar._tool_schemas import UnfitTool, schema_of

Function = Callable[..., Any]
# The name of the one kind of episode where rows don't choose among several environments.
ONLY_KIND = ""


class TimeLimit(Refusal):
    pass


@functools.cache
def event_loop() -> Any:
    """On a thread of its own, as a notebook's is running already. It lasts, as clients keep to theirs."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="pistar-async", daemon=True).start()
    return loop


def wait_for(awaitable: Awaitable[Any]) -> Any:
    import asyncio

    async def result() -> Any:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(result(), event_loop()).result()


class Call:
    """Of a user's function, plain or async."""

    def __init__(self, name: str, function: Callable[[], Any]) -> None:
        self.name, self.function = name, function
        self.has_begun, self.has_ended = threading.Event(), threading.Event()
        self.began = self.ended = 0.0
        self.value: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        self.began = time.monotonic()
        self.has_begun.set()
        try:
            value = self.function()
            self.value = wait_for(value) if inspect.isawaitable(value) else value
        except BaseException as error:
            self.error = error
        self.ended = time.monotonic()
        self.has_ended.set()

    def is_late(self, seconds: float) -> bool:
        """Waits to find out. The answer doesn't depend on when it is asked for."""
        self.has_begun.wait()
        has_ended = self.has_ended.wait(max(0.0, self.began + seconds - time.monotonic()))
        return not has_ended or self.ended - self.began > seconds


class Seat:
    """An environment with a thread of its own, since some objects work only on the thread that made them."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.environment: Any = None
        self.tools: dict[str, Function] = {}
        self.under_way: list[Call] = []
        # Once a call has been given up, it may still be changing the environment.
        self.is_spoilt = False
        self.calls = self.start_thread()

    @staticmethod
    def start_thread() -> queue.SimpleQueue[Call | None]:
        calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()

        def serve() -> None:
            while call := calls.get():
                call.run()

        threading.Thread(target=serve, name="pistar-tools", daemon=True).start()
        return calls

    def start(self, name: str, function: Callable[[], Any]) -> Call:
        self.calls.put(call := Call(name, function))
        return call

    def result(self, call: Call) -> Any:
        if call.is_late(self.seconds):
            self.is_spoilt = True
            self.close()
            self.calls = self.start_thread()
            raise TimeLimit(f"{call.name} gave no answer in {self.seconds:g} seconds")
        if call.error is None:
            return call.value
        raise call.error if isinstance(call.error, Exception) else RuntimeError(repr(call.error))

    def run(self, name: str, function: Callable[[], Any]) -> Any:
        return self.result(self.start(name, function))

    def close(self) -> None:
        """Drops the calls that have not begun."""
        try:
            while True:
                self.calls.get_nowait()
        except queue.Empty:
            self.calls.put(None)


class ToolCaller:
    """For the tools of one run. Environments are made once, and reset for each episode."""

    def __init__(self, tools: Sequence[Function], factory: Function | Mapping[str, Function] | None) -> None:
        self.tools = list(tools)
        self.factories: Mapping[str, Function | None] = (
            factory if isinstance(factory, Mapping) else {ONLY_KIND: factory}
        )
        self.pools: dict[str, list[Seat]] = {kind: [] for kind in self.factories}
        self.seats: list[Seat] = []
        self.seconds = 0.0

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        actions: list[Function] = [self.describe, self.begin, self.call, self.say, self.results, self.reply]
        by_name = {action.__name__: action for action in [*actions, self.rewards]}
        return {"value": by_name[request["action"]](**request["arguments"])}

    def environments(self, episodes: list[int]) -> list[Any]:
        return [self.seats[episode].environment for episode in episodes]

    def describe(self, seconds: float) -> dict[str, Any]:
        self.close()
        self.seconds = seconds
        kinds = {}
        for kind in self.factories:
            seat = self.seat(kind, 0)
            kinds[kind] = {
                "tools": [checked_schema(tool) for tool in seat.tools.values()],
                "answers": callable(seat.environment),
                "reward": type(seat.environment).__name__
                if has_method(seat.environment, "get_reward")
                else None,
            }
        return kinds

    def begin(self, episodes: list[tuple[str, dict[str, Any]]]) -> list[str | None]:
        """One after another, so that a `reset` that draws random numbers draws the same ones in every run."""
        for kind, pool in self.pools.items():
            for seat in pool:
                if seat.is_spoilt:
                    seat.close()
            self.pools[kind] = [seat for seat in pool if not seat.is_spoilt]
        taken = dict.fromkeys(self.pools, 0)
        self.seats, observations = [], []
        for kind, row in episodes:
            self.seats.append(seat := self.seat(kind, taken[kind]))
            taken[kind] += 1
            observations.append(reset(seat, row))
        return observations

    def call(self, episode: int, calls: list[dict[str, Any]]) -> None:
        seat = self.seats[episode]
        seat.under_way = [
            seat.start(call["name"], functools.partial(use_tool, seat, **call)) for call in calls
        ]

    def results(self, episode: int) -> list[dict[str, str]]:
        seat = self.seats[episode]
        results = []
        for call in seat.under_way:
            try:
                results.append({"result": seat.result(call)})
            except TimeLimit as limit:
                return results + [{"error": str(limit)}] * (len(seat.under_way) - len(results))
            except Exception as error:
                results.append({"error": str(error)})
        return results

    def say(self, episode: int, text: str) -> None:
        seat = self.seats[episode]
        seat.under_way = [seat.start("the environment", lambda: seat.environment(text))]

    def reply(self, episode: int) -> str | None:
        seat = self.seats[episode]
        return text_or_none(seat.result(seat.under_way[0]), "the environment")

    def rewards(self) -> list[str | None]:
        calls = [
            seat.start("`get_reward`", seat.environment.get_reward)
            if has_method(seat.environment, "get_reward")
            else None
            for seat in self.seats
        ]
        return as_texts([call and seat.result(call) for seat, call in zip(self.seats, calls, strict=True)])

    def seat(self, kind: str, index: int) -> Seat:
        pool, factory = self.pools[kind], self.factories[kind]
        if index == len(pool):
            seat = Seat(self.seconds)
            if factory is not None:
                seat.environment = seat.run("making the environment", factory)
                if not has_method(seat.environment, "reset"):
                    raise Refusal(f"the environment {type(seat.environment).__name__} has no method `reset`")
            seat.tools = by_name([*self.tools, *methods_of(seat.environment)])
            pool.append(seat)
        return pool[index]

    def close(self) -> None:
        for pool in self.pools.values():
            while pool:
                pool.pop().close()


def has_method(environment: Any, name: str) -> bool:
    return callable(getattr(type(environment), name, None))


def methods_of(environment: Any) -> list[Function]:
    """They are looked up on its class, since a property of the object could do anything."""
    names = [name for name, _ in inspect.getmembers(type(environment), inspect.isfunction)]
    return [
        getattr(environment, name) for name in names if name[0] != "_" and name not in ("reset", "get_reward")
    ]


def by_name(tools: list[Function]) -> dict[str, Function]:
    named: dict[str, Function] = {}
    for tool in tools:
        if not inspect.isroutine(tool):
            raise Refusal(f"the tool {tool!r:.80} is not a function")
        if named.setdefault(tool.__name__, tool) != tool:
            raise Refusal(f"two tools are called `{tool.__name__}`")
    return named


def checked_schema(tool: Function) -> dict[str, Any]:
    try:
        return schema_of(tool)
    except UnfitTool as lack:
        raise Refusal(f"the tool `{tool.__name__}` {lack}") from None


def reset(seat: Seat, row: dict[str, Any]) -> str | None:
    if seat.environment is None:
        return None
    method = seat.environment.reset
    return text_or_none(seat.run("`reset`", lambda: method(**accepted_by(method, row))), "`reset`")


def use_tool(seat: Seat, name: str, arguments: dict[str, Any]) -> str:
    if name not in seat.tools:
        raise ValueError(f"Tool {name} not found.")
    result = seat.tools[name](**arguments)
    return str(wait_for(result) if inspect.isawaitable(result) else result)


def text_or_none(value: Any, source: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise Refusal(f"{source} returned {value!r:.80}, which is neither a text nor None")
