"""A language model with the verbs that pistar's own methods use, for a loss of your own."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pistar import _native
from pistar._display import Display
from pistar._folders import OPTIMIZER_SUMMARY, write_model
from pistar._lora import LoraConfig, lora_settings
from pistar._native import Error
from pistar._tasks import follow
from pistar._values import model_name, plain, row_as_json, rows_of

Row = Mapping[str, Any]
Prompt = str | Sequence[Row] | Row


@dataclass
class Sample:
    """A response that a model has sampled."""

    # As it was given.
    prompt: Any
    prompt_ids: list[int]
    # Without the end token.
    text: str
    # With the end token, if the response has ended.
    token_ids: list[int]
    logprobs: list[float]
    ended: bool
    temperature: float


class Model:
    """A language model, with a gradient and an AdamW optimiser.

    Args:
        name: A folder or a Hugging Face hub name.
        lora: A `LoraConfig`, pistar's or PEFT's. With one, only an adapter is trained.
        trainable: False for a reference or a teacher, which then needs less memory.
        seed: The seed of a new adapter's weights.
        device: "auto", "cpu" or "cuda".
        dtype: The precision to compute in: "auto", "float32" or "bfloat16".
        threads: CPU threads. Results don't depend on their number.
        token_budget: Tokens in a micro-batch. Fewer need less memory.
        gradient_checkpointing: Run each layer again in the backward pass, in less memory.
        chat_template: A template in place of the model's own, as the command's `--chat-template` takes it.
        load_in_4bit: Keep the frozen linear modules in NF4. Training then needs `lora`.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        lora: Any = None,
        trainable: bool = True,
        seed: int = 42,
        device: str = "auto",
        dtype: str = "auto",
        threads: int | None = None,
        token_budget: int | None = None,
        gradient_checkpointing: bool = False,
        chat_template: str | None = None,
        load_in_4bit: bool = False,
    ) -> None:
        if lora is not None and not trainable:
            raise Error("a new adapter is for training\nhint: leave out `lora` or `trainable=False`")
        settings = lora_settings(lora, "lora") | {
            "model": model_name(name, "name"),
            "trainable": trainable,
            "seed": seed,
            "device": device,
            "dtype": dtype,
            "threads": threads,
            "token_budget": token_budget,
            "gradient_checkpointing": gradient_checkpointing,
            "chat_template": chat_template,
            "load_in_4bit": load_in_4bit,
        }
        if settings.pop("lora_dropout", None):
            warnings.warn("`lora_dropout` has no effect, since pistar trains without dropout", stacklevel=2)
        engine, task = _native.Model.open(json.dumps(plain(settings)))
        follow(task, Display())
        self._hold(engine, trainable)

    def _hold(self, engine: _native.Model, trainable: bool) -> "Model":
        self._engine = engine
        self._is_trainable = trainable
        self._next_seed = 0
        return self

    @classmethod
    def _around(cls, engine: _native.Model, trainable: bool) -> "Model":
        return cls.__new__(cls)._hold(engine, trainable)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], **options: Any) -> "Model":
        """Goes on with what `save` wrote: an adapter stays one, and a saved optimiser is restored.

        The options are those of `Model`.
        """
        path = Path(folder).expanduser()
        trainable = options.get("trainable", True)
        if trainable and (path / "adapter_config.json").exists():
            options.setdefault("lora", LoraConfig())
        model = cls(path, **options)
        if trainable and (path / OPTIMIZER_SUMMARY).exists():
            model._engine.restore(path)
        return model

    def copy(self, *, trainable: bool = True) -> "Model":
        """Another model with today's weights, no gradient and a new optimiser. Frozen weights are shared."""
        return self._around(self._engine.copy(trainable), trainable)

    def sample(
        self,
        prompts: Iterable[Prompt],
        *,
        num_generations: int = 1,
        max_completion_length: int = 512,
        temperature: float = 1.0,
        seed: int | None = None,
    ) -> list[Sample]:
        """Samples `num_generations` responses to each prompt. A prompt's responses are neighbours.

        Args:
            prompts: Each is a text to continue, a list of messages, or a row with a `prompt`.
            seed: The same seed gives the same samples. Without one, each call gives new ones.
        """
        if isinstance(prompts, str):
            raise TypeError("`prompts` is one text\nhint: pass a list of prompts")
        if seed is None:
            seed = self._next_seed
            self._next_seed += 1
        for name, count in [
            ("num_generations", num_generations),
            ("max_completion_length", max_completion_length),
        ]:
            if not isinstance(count, int) or count < 1:
                raise Error(f"`{name}` is {count!r}\nhint: give a whole number above 0")
        given = list(rows_of(prompts, "prompts"))
        rows = [prompt if isinstance(prompt, Mapping) else {"prompt": prompt} for prompt in given]
        sampled = self._engine.sample(
            json.dumps(plain(rows)), num_generations, max_completion_length, temperature, seed
        )
        return [
            Sample(given[index // num_generations], *fields, temperature)
            for index, fields in enumerate(sampled)
        ]

    def logprobs(self, samples: Iterable[Sample | Row]) -> list[list[float]]:
        """The log-probability of each sample's tokens, at the temperature at which it was sampled.

        A row with a response may stand in a sample's place. It gives the tokens that `sft` would train.
        """
        return self._engine.logprobs(*encoded(samples))

    def backward(self, samples: Iterable[Sample | Row], derivatives: Iterable[Iterable[float]]) -> None:
        """Adds to the gradient, given the loss's derivative for each number that `logprobs` returns."""
        self._require_trainable()
        items, temperature = encoded(samples)
        try:
            numbers = [[float(derivative) for derivative in tokens] for tokens in derivatives]
        except (TypeError, ValueError) as cause:
            raise TypeError(
                f"`derivatives` can't be read: {cause}\nhint: give a list for each sample"
            ) from None
        self._engine.backward(items, numbers, temperature)

    def step(
        self,
        learning_rate: float,
        *,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = 1.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> float:
        """Clips the gradient, takes an AdamW step with it, and clears it. Returns its unclipped norm."""
        self._require_trainable()
        return self._engine.step(learning_rate, weight_decay, max_grad_norm or 0.0, betas, eps)

    def save(
        self, folder: str | os.PathLike[str], *, dtype: str = "float32", optimizer: bool = False
    ) -> None:
        """Writes a folder that transformers loads or, for an adapter, PEFT.

        Args:
            optimizer: Also write the optimiser's state, so that `load` goes on exactly.
        """
        if optimizer and dtype != "float32":
            raise Error("a model with its optimiser is saved in float32\nhint: leave out `dtype`")
        write_model(Path(folder).expanduser(), lambda incoming: self._engine.save(incoming, dtype, optimizer))

    def _require_trainable(self) -> None:
        if not self._is_trainable:
            raise Error("the model was made with `trainable=False`\nhint: train a `copy()` of it")


def encoded(samples: Iterable[Sample | Row]) -> tuple[list[tuple[list[int], list[int]] | str], float]:
    """As the native module takes them, with the temperature that they share."""
    given = list(rows_of(samples, "samples"))
    temperatures = {item.temperature if isinstance(item, Sample) else 1.0 for item in given}
    if len(temperatures) > 1:
        raise Error("the samples have different temperatures\nhint: pass those of one temperature at a time")
    items = [
        (item.prompt_ids, item.token_ids)
        if isinstance(item, Sample)
        else row_as_json(item, "samples", number)
        for number, item in enumerate(given, 1)
    ]
    return items, max(temperatures, default=1.0)
