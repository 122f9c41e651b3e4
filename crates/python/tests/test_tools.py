"""Tools and environments, passed as TRL takes them."""

import json
from pathlib import Path
from typing import Literal

import pistar
import pytest
from conftest import TEMPLATE, metrics
from pistar._tool_schemas import schema_of

CONFIG = {"max_steps": 2, "max_completion_length": 24, "beta": 0.1, "chat_template": TEMPLATE}


def search(
    query: str,
    limit: int | None = None,
    kinds: list[Literal["a", "b"]] = (),
    unit: str = "m",
    at: int | str = 0,
) -> dict[str, float]:
    """Looks something up.

    Args:
        query: What to look for,
            in a few words.
        limit (int, optional): How many.
        kinds: Where.
        unit: Of length. (choices: ["m", "ft"])
        at: A place.

    Returns:
        Scores by name.
    """


def test_a_schema_is_the_one_that_transformers_makes():
    expected = Path(__file__).with_name("transformers_schema.json").read_text()
    # The order of the keys shows in the prompt.
    assert json.dumps(schema_of(search)) == json.dumps(json.loads(expected))


class Counter:
    def reset(self, start, **_):
        self.count = start
        return f" {start}"

    async def get_reward(self):
        return self.count


class Silent:
    def reset(self, **_):
        self.count = -1


def test_rows_choose_environments_which_rewards_can_read():
    seen = []

    def watch(prompts, completions, environments, **_):
        seen.extend(
            zip(prompts, completions, [environment.count for environment in environments], strict=True)
        )
        return [0.0] * len(prompts)

    question = [{"role": "user", "content": "Count"}]
    rows = [{"prompt": question, "start": 7, "environment": name} for name in ("counter", "silent")]
    factories = {"counter": Counter, "silent": Silent}
    config = pistar.GRPOConfig("out", **CONFIG)
    pistar.GRPOTrainer("base", watch, config, rows, environment_factory=factories).train()
    assert {(prompt[0]["content"], count) for prompt, _, count in seen} == {("Count 7", 7), ("Count", -1)}
    assert all(turns[0]["role"] == "assistant" for _, turns, _ in seen)
    assert [step["rewards/Counter/mean"] for step in metrics("out")] == [7, 7]


def test_an_environment_needs_no_other_reward_and_its_exception_is_raised_again():
    class Failing(Counter):
        resets = 0

        def reset(self, **row):
            Failing.resets += 1
            if Failing.resets > 8:
                raise KeyError("gone")
            return super().reset(**row)

    config = pistar.RLOOConfig("out", per_device_train_batch_size=8, **CONFIG)
    trainer = pistar.RLOOTrainer(
        "base", None, config, [{"prompt": "A", "start": 2}] * 4, environment_factory=Failing
    )
    with pytest.raises(KeyError, match="gone"):
        trainer.train()
    assert Path("out/checkpoints/step-1").is_dir() and metrics("out")[0]["reward"] == 2


def test_a_tool_is_checked_when_the_trainer_is_made():
    def add(a, b):
        """Adds."""

    with pytest.raises(pistar.Error, match="`add` has no type hint for `a`"):
        pistar.GRPOTrainer(
            "base", "length", pistar.GRPOConfig("out", **CONFIG), [{"prompt": "A"}], tools=[add]
        )
