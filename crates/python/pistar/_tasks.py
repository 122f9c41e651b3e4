"""Follows a task of the native module to its end, on the caller's thread."""

import atexit
import contextlib
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from pistar import _native
from pistar._display import Display
from pistar._reward_calls import Refusal

Message = dict[str, Any]
ENDINGS = ("finished", "stopped", "failed")
STOPPING = "\nStopping after this step, with a checkpoint. Another interrupt returns at once."


def follow(task: _native.Task, display: Display, answer: Callable[[Message], Message] = lambda _: {}) -> str:
    """Returns `finished` or `stopped`.

    An exception in `answer` stops the run, and is raised again once that has saved what it can.
    """
    raised: Exception | None = None
    try:
        while (message := json.loads(task.receive()))["kind"] not in ENDINGS:
            if message["kind"] in Display.KINDS:
                display.handle(message)
                continue
            reply: Message = {}
            try:
                if raised is None or message["kind"] == "reward":
                    reply = answer(message)
            except Refusal as refusal:
                reply = {"error": str(refusal)}
            except Exception as error:
                raised = raised or error
                reply = {"error": f"it raised {error!r}"}
                task.stop()
            # A lone surrogate is no text for Rust.
            task.reply(json.dumps(reply, ensure_ascii=False).encode(errors="replace").decode())
    finally:
        task.abandon()
        display.end_progress()
    if raised is not None:
        raise raised
    if message["kind"] == "failed":
        raise _native.Error(message["text"])
    return str(message["kind"])


@contextlib.contextmanager
def saving_on_interrupt(task: _native.Task, display: Display) -> Iterator[None]:
    """Holds the first `KeyboardInterrupt` back until the task has saved a checkpoint and ended."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupted = False

    def stop(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)
        task.stop()
        # The signal may have come in the middle of another write.
        with contextlib.suppress(RuntimeError):
            display.surface.line(STOPPING)

    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is stop:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted:
        raise KeyboardInterrupt


@atexit.register
def leave_ranks() -> None:
    # After an exception the other ranks may never arrive, and the launcher ends them instead.
    if not hasattr(sys, "last_value"):
        _native.leave_ranks()
