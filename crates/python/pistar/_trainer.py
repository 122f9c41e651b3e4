"""What the trainers have in common."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

from pistar import _native
from pistar._callbacks import TrainerState
from pistar._config import Config
from pistar._display import Display
from pistar._events import HELD_OUT_PREFIX, Events, Message, Metrics, checked_callback, numbers
from pistar._folders import write_model
from pistar._lora import lora_settings
from pistar._native import Error
from pistar._reward_functions import Reward, RewardFunctions, label_of
from pistar._tasks import follow, saving_on_interrupt
from pistar._tool_calls import ToolCaller
from pistar._values import model_name, row_as_json, rows_of

Name = str | os.PathLike[str]
# The settings that only training has a use for, each with the value that turns it off.
NOT_FOR_EVALUATION = {"load_best_model_at_end": False, "early_stopping_patience": None}


class TrainOutput(NamedTuple):
    global_step: int
    training_loss: float
    metrics: Metrics


class Trainer:
    """Checks its inputs when it is made, and loads the models only for `train` and `evaluate`."""

    config_class: ClassVar[type[Config]]

    def _set_up(
        self,
        model: Name,
        args: Config | None,
        train_dataset: Any,
        eval_dataset: Any,
        processing_class: Any,
        callbacks: Iterable[Any] | None,
        peft_config: Any,
        others: dict[str, Any],
        *,
        rewards: Sequence[Reward] = (),
        tools: Sequence[Callable[..., Any]] = (),
        environment_factory: Any = None,
        models: dict[str, Name | None] | None = None,
        formatting_func: Callable[[Any], str] | None = None,
    ) -> None:
        quantisation = quantisation_settings(others.pop("quantization_config", None))
        self._refuse(others)
        self._model = model_name(model)
        self.args = self._own_config(args)
        is_first = _native.is_first_rank()
        self.state = TrainerState(is_world_process_zero=is_first, is_local_process_zero=is_first)
        self._callbacks = [checked_callback(callback) for callback in callbacks or []]
        self._rewards = RewardFunctions(rewards)
        self._formatting_func = formatting_func
        self._is_busy = False
        self._trained: Path | None = None
        self._job = _native.Job(self.args.method)
        self._arguments = lora_settings(peft_config, "peft_config") | self._tokenizer_changes(
            processing_class
        )
        self._arguments |= quantisation
        self._tools = ToolCaller(tools, environment_factory)
        if tools:
            self._arguments["tools"] = [f"python:{label_of(tool)}" for tool in tools]
        if environment_factory is not None:
            self._arguments["environment"] = f"python:{label_of(environment_factory)}"
            self._rewards.caller.environments = self._tools.environments
        self._has_own_tools = bool(tools) or environment_factory is not None
        if train_dataset is None:
            raise TypeError(
                f"{type(self).__name__} needs `train_dataset`\nhint: pass a Dataset or a list of dicts"
            )
        self._inputs: dict[str, Any] = {
            "model": self._model,
            "data": self._source(train_dataset, "train_dataset"),
            **{key: model_name(name, key) for key, name in (models or {}).items() if name is not None},
        }
        if eval_dataset is not None:
            self._inputs["eval_data"] = self._source(eval_dataset, "eval_dataset")
        if self._rewards.names:
            self._inputs["reward"] = self._rewards.names
        # Only `train` knows whether an earlier run in the folder is to be resumed.
        self._follow(self._start("check", {"overwrite": True}), self._display(), lambda _: {})
        self._events().call("on_init_end")

    def train(self, resume_from_checkpoint: bool | Name | None = None) -> TrainOutput:
        """Trains to the end, and leaves the model in `args.output_dir`.

        Ctrl-C saves a checkpoint after the current step, and then raises `KeyboardInterrupt`. An exception in
        a reward or a callback also saves one, and is then raised again.

        Args:
            resume_from_checkpoint: True goes on with the run in `args.output_dir`, or starts one if there is
                none. That folder or its latest checkpoint may be given instead.
        """
        resume = self._resumes(resume_from_checkpoint or self.args.resume_from_checkpoint)
        task = self._start("train", {"resume": resume})
        self.state.log_history.clear()
        self.state.global_step = 0
        self.state.epoch = 0.0
        events = self._events()
        began = time.monotonic()
        display = self._display()
        try:
            with saving_on_interrupt(task, display):
                if self._follow(task, display, events.handle) == "stopped":
                    raise KeyboardInterrupt
        finally:
            events.close_trackers("failed")
        self._trained = Path(self.args.output_dir)
        if not events.has_begun:
            # The folder had the finished run already.
            lines = (self._trained / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
            self.state.max_steps = len(lines)
            events.replay([json.loads(line) for line in lines])
        events.log_steps()
        metrics = {"train_runtime": time.monotonic() - began, "train_loss": fmean(events.losses)}
        events.log(metrics)
        events.call("on_train_end")
        return TrainOutput(self.state.global_step, metrics["train_loss"], metrics)

    def evaluate(self, eval_dataset: Any = None, metric_key_prefix: str = "eval") -> Metrics:
        """Measures the trained model or, before `train`, the starting one.

        Args:
            eval_dataset: Rows to use in place of the trainer's own held-out ones.
            metric_key_prefix: What the metrics' names start with.
        """
        self._require_idle()
        overrides: dict[str, Any] = {**NOT_FOR_EVALUATION, "model": os.fspath(self._trained or self._model)}
        if eval_dataset is not None:
            overrides["eval_data"] = self._source(eval_dataset, "the dataset to evaluate")
        elif "eval_data" not in self._inputs and self.args.test_split_size is None:
            raise Error("there are no held-out rows\nhint: pass `eval_dataset`, here or to the trainer")
        metrics: Metrics = {}

        def keep(message: Message) -> Message:
            for name, value in numbers(message["metrics"]).items():
                metrics[f"{metric_key_prefix}_{name.removeprefix(HELD_OUT_PREFIX)}"] = value
            return {}

        with tempfile.TemporaryDirectory() as unused:
            reference = self._model if self._trained else None
            task = self._start("evaluate", overrides | {"output": unused}, reference)
            self._follow(task, self._display(), keep)
        self._events().on_evaluated({"metrics": metrics})
        return metrics

    def save_model(self, output_dir: Name | None = None) -> None:
        """Copies the trained model or adapter, with its tokenizer, out of `args.output_dir`."""
        trained = self._trained
        files = trained and _native.Job.model_files(trained)
        if not trained or not files:
            checkpoint = self.state.last_checkpoint
            remedy = f"; {checkpoint} loads as a model meanwhile" if checkpoint else ""
            raise Error(f"there is no trained model to save yet\nhint: let `train` finish{remedy}")
        target = trained if output_dir is None else Path(output_dir).expanduser()
        if target.resolve() == trained.resolve() or not _native.is_first_rank():
            return

        def copy(folder: Path) -> None:
            for name in files:
                (shutil.copytree if (trained / name).is_dir() else shutil.copyfile)(
                    trained / name, folder / name
                )

        write_model(target, copy)

    def add_callback(self, callback: Any) -> None:
        self._callbacks.append(checked_callback(callback))

    def _start(self, action: str, overrides: dict[str, Any], reference: str | None = None) -> _native.Task:
        self._require_idle()
        given = self.args.to_dict()
        given.pop("resume_from_checkpoint", None)
        arguments = self._arguments | self._early_stopping()
        twice = [f"`{key}`" for key in arguments if given.get(key, arguments[key]) != arguments[key]]
        if twice:
            raise Error(
                f"the config and the trainer give different values of {', '.join(twice)}\nhint: keep one"
            )
        request = {
            "action": action,
            "arguments": given | arguments,
            "overrides": self._inputs | overrides,
            "functions": self._rewards.labels(),
            "has_tools": self._has_own_tools,
            "reference": reference,
        }
        return self._job.start(json.dumps(request))

    def _follow(self, task: _native.Task, display: Display, handle: Callable[[Message], Message]) -> str:
        def answer(message: Message) -> Message:
            if message["kind"] != "reward":
                return handle(message)
            request = message["request"]
            return self._tools.answer(request) if "action" in request else self._rewards.answer(request)

        self._is_busy = True
        try:
            return follow(task, display, answer)
        finally:
            self._tools.close()
            self._is_busy = False

    def _require_idle(self) -> None:
        if self._is_busy:
            raise Error("the trainer is at work already\nhint: in a callback, set `control.should_evaluate`")

    def _events(self) -> Events:
        # Early stopping is the core's, where it holds across a resume.
        return Events(self.args, self.state, [one for one in self._callbacks if not is_early_stopping(one)])

    def _early_stopping(self) -> dict[str, Any]:
        keys = ("early_stopping_patience", "early_stopping_threshold")
        return {key: getattr(one, key) for one in self._callbacks if is_early_stopping(one) for key in keys}

    def _display(self) -> Display:
        return Display(shows_progress=not self.args.disable_tqdm)

    def _refuse(self, others: dict[str, Any]) -> None:
        """TRL's further arguments are accepted where they ask for nothing."""
        refused = [f"`{name}`" for name, value in others.items() if not is_unused_trl_argument(name, value)]
        if refused:
            raise TypeError(
                f"pistar's {type(self).__name__} doesn't take {', '.join(refused)}\nhint: leave that out"
            )

    def _own_config(self, args: Config | None) -> Config:
        config = self.config_class() if args is None else args
        if not isinstance(config, self.config_class):
            raise TypeError(
                f"`args` is a {type(args).__module__}.{type(args).__name__}\n"
                f"hint: pass a pistar.{self.config_class.__name__}"
            )
        if config.output_dir is None:
            config.output_dir = (
                f"{Path(self._model).name}-{self.config_class.__name__.removesuffix('Config')}"
            )
        elif config.output_dir.startswith("~"):
            config.output_dir = os.path.expanduser(config.output_dir)
        return config

    def _source(self, dataset: Any, name: str) -> Any:
        """What a setting such as `data` is given."""
        if isinstance(dataset, str | os.PathLike) and self._formatting_func is None:
            return os.fspath(dataset)
        rows = rows_of(dataset, name)
        if self._formatting_func is not None:
            rows = ({"text": self._formatting_func(row)} for row in rows)
        return self._job.add_rows(
            name, [row_as_json(row, name, number) for number, row in enumerate(rows, 1)]
        )

    def _tokenizer_changes(self, tokenizer: Any) -> dict[str, Any]:
        """pistar reads the model's own tokenizer, so this one may differ only as the settings can."""
        if tokenizer is None:
            return {}
        template, end_token, size = _native.tokenizer_summary(self._model)
        if not hasattr(tokenizer, "get_vocab") or max(tokenizer.get_vocab().values()) + 1 != size:
            raise Error(
                f"`processing_class` doesn't have the tokens of {self._model}, "
                "whose own tokenizer pistar reads\n"
                "hint: leave it out, or save it into the model's folder with `save_pretrained`"
            )
        changes = {}
        if isinstance(tokenizer.chat_template, str) and tokenizer.chat_template != template:
            changes["chat_template"] = tokenizer.chat_template
        if tokenizer.eos_token not in (None, end_token):
            changes["eos_token"] = tokenizer.eos_token
        return changes

    def _resumes(self, checkpoint: bool | Name | None) -> bool:
        if checkpoint is None or isinstance(checkpoint, bool):
            return bool(checkpoint)
        output = Path(self.args.output_dir)
        numbered = {path: path.name.removeprefix("step-") for path in output.glob("checkpoints/step-*")}
        steps = {path: int(number) for path, number in numbered.items() if number.isdigit()}
        latest = max(steps, key=steps.__getitem__, default=output)
        if Path(checkpoint).resolve() not in (output.resolve(), latest.resolve()):
            raise Error(
                f"`resume_from_checkpoint` is {checkpoint}, "
                f"and a run goes on only from its own latest, {latest}\n"
                "hint: pass True, or start a new run with that folder as `model`"
            )
        return True


def quantisation_settings(config: Any) -> dict[str, Any]:
    """Takes transformers' `BitsAndBytesConfig`."""
    if config is None:
        return {}
    if not getattr(config, "load_in_4bit", False) or getattr(config, "bnb_4bit_quant_type", None) != "nf4":
        raise Error(
            "`quantization_config` is not for NF4, the only such format that pistar has\n"
            "hint: give it `load_in_4bit=True` and `bnb_4bit_quant_type='nf4'`"
        )
    return {"load_in_4bit": True}


def is_early_stopping(callback: Any) -> bool:
    return type(callback).__name__ == "EarlyStoppingCallback"


def is_unused_trl_argument(name: str, value: Any) -> bool:
    known = (
        "compute_loss_func compute_metrics data_collator environment_factory optimizer_cls_and_kwargs "
        "optimizers preprocess_logits_for_metrics ref_model reward_processing_classes "
        "rollout_func tools value_model"
    )
    return name in known.split() and (value is None or value == (None, None))
