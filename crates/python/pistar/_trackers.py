"""Logs a run to Weights & Biases and to MLflow, through their own packages.

The command runs this source in a process of its own, so it imports nothing of the package.
"""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from collections.abc import Callable
from typing import Any, Protocol

HELD_OUT_PREFIX = "eval_"
WANDB_STEP = "train/global_step"
MLFLOW_STATUSES = {"finished": "FINISHED", "stopped": "KILLED"}


class Tracker(Protocol):
    def log(self, step: int, metrics: dict[str, float]) -> None: ...

    def close(self, status: str) -> None: ...


class Wandb:
    """Joins the run that the user has opened, if there is one."""

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        import wandb

        self.is_own = wandb.run is None
        self.run = wandb.run or wandb.init(project=os.environ.get("WANDB_PROJECT", "pistar"), name=name)
        self.run.config.update(settings, allow_val_change=True)
        self.run.define_metric("*", step_metric=WANDB_STEP)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self.run.log({WANDB_STEP: step, **{self.tag(name): value for name, value in metrics.items()}})

    @staticmethod
    def tag(name: str) -> str:
        """As transformers names it."""
        return "eval/" + name[len(HELD_OUT_PREFIX) :] if name.startswith(HELD_OUT_PREFIX) else "train/" + name

    def close(self, status: str) -> None:
        if self.is_own:
            self.run.finish(exit_code=int(status == "failed"))


class Mlflow:
    """Joins the run that the user has opened, if there is one."""

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        import mlflow

        self.mlflow = mlflow
        self.is_own = mlflow.active_run() is None
        if self.is_own:
            mlflow.start_run(run_name=name)
        mlflow.log_params(settings)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self.mlflow.log_metrics(
            {re.sub(r"[^\w. /-]", "_", name): value for name, value in metrics.items()}, step
        )

    def close(self, status: str) -> None:
        if self.is_own:
            self.mlflow.end_run(MLFLOW_STATUSES.get(status, "FAILED"))


class Trackers:
    """A tracker that fails is no reason to lose a run, so it is dropped with a warning."""

    def __init__(
        self, places: list[str], name: str, settings: dict[str, Any], history: list[dict[str, Any]]
    ) -> None:
        self.open: dict[str, Tracker] = {}
        for place in dict.fromkeys(places):
            try:
                self.open[place] = Wandb(name, settings) if place == "wandb" else Mlflow(name, settings)
            except Exception as error:
                warn(place, error)
        for line in history:
            self.log(line)

    def log(self, line: dict[str, Any]) -> None:
        """Takes a line of metrics.jsonl, which has null for what is not finite."""
        metrics = {name: value for name, value in line.items() if name != "step" and value is not None}
        self.with_each(lambda tracker: tracker.log(line["step"], metrics))

    def close(self, status: str) -> None:
        self.with_each(lambda tracker: tracker.close(status))
        self.open.clear()

    def with_each(self, action: Callable[[Tracker], None]) -> None:
        for place, tracker in list(self.open.items()):
            try:
                action(tracker)
            except Exception as error:
                del self.open[place]
                warn(place, error)


def warn(place: str, error: Exception) -> None:
    remedy = f"\n{'':11}Install {place} for {sys.executable}." if isinstance(error, ImportError) else ""
    print(
        f"   warning {place} gets no metrics, which are still in metrics.jsonl: {error}{remedy}",
        file=sys.stderr,
    )


def serve() -> None:
    """Reads the arguments of `Trackers` from stdin, then each step's line, and then the run's status."""
    # pistar finishes its step after such a signal, and then closes the input.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: None)
    sys.argv = ["pistar"]
    messages = map(json.loads, sys.stdin.buffer)
    trackers = Trackers(**next(messages))
    status = "failed"
    for message in messages:
        if "line" in message:
            trackers.log(message["line"])
        status = message.get("status", status)
    trackers.close(status)


if __name__ == "__main__":
    serve()
