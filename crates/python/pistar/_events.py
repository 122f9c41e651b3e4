"""Turns a run's messages into the trainer's state, calls of its callbacks, and logs for trackers."""

import math
from statistics import fmean
from typing import Any

from pistar._callbacks import TrainerControl, TrainerState
from pistar._config import Config
from pistar._native import Error
from pistar._trackers import Trackers

Metrics = dict[str, float]
Message = dict[str, Any]

HELD_OUT_PREFIX = "eval_"
# A log of several steps has the last value of these, and the mean of the others.
LATEST_METRICS = ("epoch", "learning_rate")
# The hooks of transformers that have no moment in pistar's steps.
UNCALLED_HOOKS = ("on_pre_optimizer_step", "on_optimizer_step", "on_substep_end", "on_prediction_step")
# What transformers passes to every hook.
ABSENT_OBJECTS = (
    "model",
    "processing_class",
    "optimizer",
    "lr_scheduler",
    "train_dataloader",
    "eval_dataloader",
)


def checked_callback(callback: Any) -> Any:
    """An instance, where transformers also takes a class."""
    instance = callback() if isinstance(callback, type) else callback
    classes = [owner for owner in type(instance).__mro__ if owner.__name__ != "TrainerCallback"]
    name = type(instance).__name__
    if not any(attribute.startswith("on_") for attribute in dir(instance)):
        raise TypeError(
            f"the callback {name} has no method such as `on_step_end`\nhint: subclass TrainerCallback"
        )
    for hook in UNCALLED_HOOKS:
        if any(hook in vars(owner) for owner in classes):
            raise Error(
                f"the callback {name} has `{hook}`, which pistar never calls\nhint: use `on_step_end`"
            )
    return instance


def numbers(metrics: dict[str, Any]) -> Metrics:
    """JSON has null for what is not finite."""
    return {name: math.nan if value is None else value for name, value in metrics.items()}


class Events:
    """Follows one call of `train` or `evaluate`."""

    def __init__(self, args: Config, state: TrainerState, callbacks: list[Any]) -> None:
        self.args = args
        self.state = state
        self.callbacks = callbacks
        self.control = TrainerControl()
        self.trackers: Trackers | None = None
        self.has_begun = False
        self.losses: list[float] = []
        self.unlogged: list[Metrics] = []
        self.epoch_in_progress: int | None = None

    def call(self, hook: str, **arguments: Any) -> None:
        for callback in self.callbacks:
            if hasattr(callback, hook):
                objects = dict.fromkeys(ABSENT_OBJECTS)
                returned = getattr(callback, hook)(
                    self.args, self.state, self.control, **objects, **arguments
                )
                self.control = returned or self.control
        if getattr(self.control, "should_epoch_stop", False):
            raise Error(
                "a callback set `should_epoch_stop`, which pistar lacks\nhint: use `should_training_stop`"
            )

    def handle(self, message: Message) -> Message:
        """Returns what the callbacks ask of the run."""
        getattr(self, f"on_{message['kind']}")(message)
        control = self.control
        self.control = TrainerControl(should_training_stop=control.should_training_stop)
        return {
            "finish": bool(control.should_training_stop),
            "save": bool(control.should_save),
            "evaluate": bool(control.should_evaluate),
        }

    def on_began(self, message: Message) -> None:
        interval = self.args.logging_steps or 1
        self.state.logging_steps = math.ceil(interval * message["steps"] if interval < 1 else interval)
        self.state.max_steps = message["steps"]
        self.replay(message["history"])
        if message["trackers"]:
            self.trackers = Trackers(**message["trackers"])
        self.has_begun = True
        self.call("on_train_begin")

    def replay(self, lines: list[dict[str, Any]]) -> None:
        """Takes in the steps from before the run was resumed, with no callback."""
        callbacks, self.callbacks = self.callbacks, []
        for line in lines:
            held_out = {name: value for name, value in line.items() if name.startswith(HELD_OUT_PREFIX)}
            own = {
                name: value for name, value in line.items() if name not in (*held_out, "step", "step_time")
            }
            self.on_stepped({"step": line["step"], "metrics": own})
            if held_out:
                self.on_evaluated({"metrics": held_out})
        self.callbacks = callbacks

    def on_step_began(self, _: Message) -> None:
        if self.epoch_in_progress is None:
            self.epoch_in_progress = math.floor(self.state.epoch)
            self.call("on_epoch_begin")
        self.call("on_step_begin")

    def on_stepped(self, message: Message) -> None:
        metrics = numbers(message["metrics"])
        state = self.state
        state.global_step = message["step"]
        state.epoch = metrics["epoch"]
        self.losses.append(metrics["loss"])
        self.unlogged.append(metrics)
        self.call("on_step_end")
        is_last = state.global_step == state.max_steps or self.control.should_training_stop
        if state.global_step % state.logging_steps == 0 or self.control.should_log or is_last:
            self.log_steps()
        if self.epoch_in_progress is not None and (state.epoch >= self.epoch_in_progress + 1 or is_last):
            self.epoch_in_progress = None
            self.call("on_epoch_end")

    def log_steps(self) -> None:
        steps, self.unlogged = self.unlogged, []
        if len(steps) > 1:
            means = {name: fmean(step[name] for step in steps if name in step) for name in steps[-1]}
            self.log(means | {name: steps[-1][name] for name in LATEST_METRICS})
        elif steps:
            self.log(steps[0])

    def log(self, logs: Metrics) -> None:
        logs = logs | {"epoch": self.state.epoch}
        self.state.log_history.append(logs | {"step": self.state.global_step})
        self.call("on_log", logs=logs)

    def on_evaluated(self, message: Message) -> None:
        metrics = numbers(message["metrics"])
        self.log(metrics)
        self.call("on_evaluate", metrics=metrics)

    def on_logged(self, message: Message) -> None:
        if self.trackers:
            self.trackers.log(message["line"])

    def on_saved(self, message: Message) -> None:
        self.state.last_checkpoint = message["path"]
        self.call("on_save")

    def on_closing(self, message: Message) -> None:
        self.state.best_metric = message["results"].get("best_metric")
        self.state.best_global_step = message["results"].get("best_step")
        self.close_trackers(message["status"])

    def close_trackers(self, status: str) -> None:
        trackers, self.trackers = self.trackers, None
        if trackers:
            trackers.close(status)
