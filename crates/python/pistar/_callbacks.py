"""Callbacks, with the names and arguments that transformers gives them."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainerState:
    """How far a run has got. `log_history` has a dict for each log and each evaluation."""

    global_step: int = 0
    max_steps: int = 0
    epoch: float = 0.0
    logging_steps: int = 1
    log_history: list[dict[str, Any]] = field(default_factory=list)
    # These two are known at the end of a run with `load_best_model_at_end`.
    best_metric: float | None = None
    best_global_step: int | None = None
    # The folder of the latest checkpoint that this call of `train` has saved.
    last_checkpoint: str | None = None
    is_world_process_zero: bool = True
    is_local_process_zero: bool = True


@dataclass
class TrainerControl:
    """What a callback asks for. The run acts on it after the current step."""

    should_training_stop: bool = False
    should_save: bool = False
    should_evaluate: bool = False
    should_log: bool = False


class TrainerCallback:
    """Override any of these methods. A subclass of transformers' `TrainerCallback` works in its place.

    Each gets the config, the state and the control, which it may change. No model object is among the keyword
    arguments: `model`, `processing_class`, `optimizer` and `lr_scheduler` are `None`.
    """

    def on_init_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """The trainer has checked its inputs."""

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """The models are loaded, and the number of steps is known."""

    def on_epoch_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """The next step is the first of an epoch, or of a resumed run."""

    def on_step_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """A step is about to be taken."""

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """A step has been taken."""

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """`logs` has been added to the history."""

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """`metrics` have been measured on held-out rows."""

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """A checkpoint has been saved, in `state.last_checkpoint`."""

    def on_epoch_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """The last step has completed an epoch."""

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        """The model is in `args.output_dir`."""


@dataclass
class EarlyStoppingCallback(TrainerCallback):
    """Another way to give the config's `early_stopping_patience`. transformers' class works in its place."""

    early_stopping_patience: int = 1
    early_stopping_threshold: float = 0.0
