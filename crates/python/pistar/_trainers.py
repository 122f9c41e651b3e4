"""A trainer for each method, with the arguments of TRL's.

They all take these:

    model: A folder or a Hugging Face hub name.
    args: The method's config. Without one, the output is a folder named after the model and the method.
    train_dataset: A `datasets.Dataset`, a data frame, a list of dicts, or a file or hub data set.
    eval_dataset: Held-out rows, in any of those forms.
    processing_class: The model's own tokenizer, whose chat template and end token may have been changed.
    callbacks: Instances of `TrainerCallback`, pistar's or transformers'.
    peft_config: A `LoraConfig`, pistar's or PEFT's, to train an adapter.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pistar import _configs
from pistar._config import Config
from pistar._reward_functions import Reward
from pistar._trainer import Name, Trainer


class SFTTrainer(Trainer):
    """Supervised fine-tuning on demonstrations. `formatting_func` turns a row into the text to train on."""

    config_class = _configs.SFTConfig

    def __init__(
        self,
        model: Name,
        args: _configs.SFTConfig | None = None,
        data_collator: None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: Any = None,
        formatting_func: Callable[[Any], str] | None = None,
        **others: Any,
    ) -> None:
        self._set_up(
            model,
            args,
            train_dataset,
            eval_dataset,
            processing_class,
            callbacks,
            peft_config,
            others | {"data_collator": data_collator},
            formatting_func=formatting_func,
        )


class RewardTrainer(Trainer):
    """Fits a Bradley–Terry reward model to pairs of `chosen` and `rejected` responses."""

    config_class = _configs.RewardConfig

    def __init__(
        self,
        model: Name,
        args: _configs.RewardConfig | None = None,
        data_collator: None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: Any = None,
        **others: Any,
    ) -> None:
        self._set_up(
            model,
            args,
            train_dataset,
            eval_dataset,
            processing_class,
            callbacks,
            peft_config,
            others | {"data_collator": data_collator},
        )


class ReferenceTrainer(Trainer):
    """For the methods that measure stored responses against `ref_model`, or else the model as it starts."""

    def __init__(
        self,
        model: Name,
        ref_model: Name | None = None,
        args: Config | None = None,
        data_collator: None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: Any = None,
        **others: Any,
    ) -> None:
        self._set_up(
            model,
            args,
            train_dataset,
            eval_dataset,
            processing_class,
            callbacks,
            peft_config,
            others | {"data_collator": data_collator},
            models={"ref_model": ref_model},
        )


class DPOTrainer(ReferenceTrainer):
    """Direct preference optimisation. The reference is `ref_model`, or else the model as it starts."""

    config_class = _configs.DPOConfig


class KTOTrainer(ReferenceTrainer):
    """Kahneman–Tversky optimisation, on rows of `prompt`, `completion` and a true or false `label`."""

    config_class = _configs.KTOConfig


class DistillationTrainer(Trainer):
    """Moves the model towards `teacher_model`, on the model's own samples."""

    config_class = _configs.DistillationConfig

    def __init__(
        self,
        model: Name,
        teacher_model: Name | None = None,
        args: _configs.DistillationConfig | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: Any = None,
        **others: Any,
    ) -> None:
        self._set_up(
            model,
            args,
            train_dataset,
            eval_dataset,
            processing_class,
            callbacks,
            peft_config,
            others,
            models={"teacher": teacher_model},
        )


class RewardedTrainer(Trainer):
    """For the methods that optimise a reward on prompts.

    `reward_funcs` is one reward or a list of them. Each is a function, plain or async, that is called as
    TRL calls it; a reward model's name; or any other value of the command's `--reward`. `reward_model` comes
    before them. The reference is `ref_model`, or else the model as it starts.

    `tools` are typed, documented functions that the policy may call. `environment_factory` makes an object
    for each episode, whose public methods are tools too. It has `reset`, and may have `get_reward`.
    """

    def __init__(
        self,
        model: Name,
        reward_funcs: Reward | Sequence[Reward] | None = None,
        args: Config | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: Any = None,
        reward_model: Name | None = None,
        ref_model: Name | None = None,
        tools: Sequence[Callable[..., Any]] | None = None,
        environment_factory: Callable[[], Any] | dict[str, Callable[[], Any]] | None = None,
        **others: Any,
    ) -> None:
        functions = reward_funcs if isinstance(reward_funcs, list | tuple) else [reward_funcs]
        rewards = [reward for reward in [reward_model, *functions] if reward is not None]
        if not rewards and environment_factory is not None:
            rewards = ["environment"]
        if not rewards:
            raise TypeError(
                f"{type(self).__name__} needs `reward_funcs`\nhint: pass a function or a model's name"
            )
        self._set_up(
            model,
            args,
            train_dataset,
            eval_dataset,
            processing_class,
            callbacks,
            peft_config,
            others,
            models={"ref_model": ref_model},
            rewards=rewards,
            tools=tools or (),
            environment_factory=environment_factory,
        )


class GRPOTrainer(RewardedTrainer):
    """Group relative policy optimisation. `reward_funcs` takes functions and the names of models."""

    config_class = _configs.GRPOConfig


class RLOOTrainer(RewardedTrainer):
    """REINFORCE with a leave-one-out baseline. `reward_funcs` takes functions and the names of models."""

    config_class = _configs.RLOOConfig


class PPOTrainer(RewardedTrainer):
    """Proximal policy optimisation, with its own critic. `reward_funcs` takes functions and models' names."""

    config_class = _configs.PPOConfig


class RFTTrainer(RewardedTrainer):
    """Rejection-sampling fine-tuning. `reward_funcs` takes functions and the names of models."""

    config_class = _configs.RFTConfig
