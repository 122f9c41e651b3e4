"""The lab's toy language, on which any method can be measured against the exact optimum."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pistar import _native
from pistar._model import Model, Sample


class Position(NamedTuple):
    """Exact means over the prompts. Divergences are from the policy, in nats per response."""

    kl_to_optimum: float
    kl_to_reference: float
    reward: float


class Lab:
    """A language of four prompts and a few hundred responses, with a reward of 0 or 1.

    Args:
        beta: The β of π* ∝ π_ref · exp(r/β).
        seed: Another seed makes another language.
        variable_lengths: Whether a response may stop early, with an end token.
        language: A file in place of the built-in language, as `pistar lab --language` takes it.
    """

    def __init__(
        self,
        beta: float = 0.5,
        *,
        seed: int = 0,
        variable_lengths: bool = False,
        language: str | os.PathLike[str] | None = None,
    ) -> None:
        if language is not None and (seed or variable_lengths):
            raise _native.Error(
                "`seed` and `variable_lengths` make a language\nhint: leave them out, or `language`"
            )
        text = None if language is None else Path(language).read_text(encoding="utf-8-sig")
        self._lab = _native.Lab(beta, seed, variable_lengths, text)
        self.beta = beta
        self.prompts = self._lab.prompts()

    def model(self) -> Model:
        """A new copy of π_ref: a table with a softmax for each prefix. It learns well at a rate near 0.05."""
        return Model._around(self._lab.model(), trainable=True)

    def reward(self, samples: Iterable[Sample]) -> list[float]:
        """1 where the sum of a response's symbols, modulo their number, is its prompt's target."""
        return self._lab.rewards([(sample.prompt_ids, sample.token_ids) for sample in samples])

    def measure(self, model: Model) -> Position:
        """Where the model stands, by a sum over every response."""
        return Position(*self._lab.locate(model._engine))
