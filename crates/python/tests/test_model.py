"""`pistar.Model` and the lab."""

import re

import pistar
import pytest
from conftest import DEMONSTRATIONS, ROOT, python, weights


def learn(model, rows, rate=1e-2):
    logprobs = model.logprobs(rows)
    tokens = sum(map(len, logprobs))
    model.backward(rows, [[-1 / tokens] * len(row) for row in logprobs])
    return model.step(rate)


@pytest.mark.parametrize("lora", [None, pistar.LoraConfig(r=4)])
def test_sft_by_hand_gives_the_trainers_bytes_also_across_a_save_and_a_load(lora):
    config = pistar.SFTConfig(
        "trainer", max_steps=3, learning_rate=1e-2, lr_scheduler_type="constant", shuffle_dataset=False
    )
    pistar.SFTTrainer("base", config, train_dataset=DEMONSTRATIONS, peft_config=lora).train()
    model = pistar.Model("base", lora=lora)
    learn(model, DEMONSTRATIONS)
    model.save("half", optimizer=True)
    model = pistar.Model.load("half")
    learn(model, DEMONSTRATIONS)
    learn(model, DEMONSTRATIONS)
    model.save("half")
    assert weights("half") == weights("trainer")
    assert pistar.Model.load("half").logprobs(DEMONSTRATIONS) == model.logprobs(DEMONSTRATIONS)


def test_what_is_scored_is_what_was_sampled():
    model = pistar.Model("base")
    options = {"num_generations": 3, "max_completion_length": 6, "temperature": 0.7}
    samples = model.sample(["The film", {"prompt": "A"}], seed=1, **options)
    assert [sample.prompt for sample in samples] == ["The film"] * 3 + [{"prompt": "A"}] * 3
    assert samples == model.sample(["The film", {"prompt": "A"}], seed=1, **options)
    assert model.sample(["The film"], **options) != model.sample(["The film"], **options)
    for sample, logprobs in zip(samples, model.copy(trainable=False).logprobs(samples), strict=True):
        assert len(logprobs) == len(sample.token_ids) and logprobs == pytest.approx(sample.logprobs, abs=1e-4)


def test_a_bad_call_is_refused_and_leaves_the_gradient_alone():
    model = pistar.Model("base")
    lab = pistar.Lab()
    (sample,) = model.sample(["The"], max_completion_length=2)
    foreign = pistar.Sample("", [10**6], "", [1], [0.0], True, 1.0)
    for call, phrase in [
        (lambda: model.backward([sample], [[1.0]]), "1 numbers for 2 trained tokens"),
        (lambda: model.backward([sample], []), "0 lists of derivatives for 1"),
        (lambda: model.backward([sample], [[1.0, float("nan")]]), "not finite"),
        (lambda: model.backward([sample], [1.0]), "a list for each sample"),
        (lambda: model.backward([sample, foreign], [[1.0, 1.0], [1.0]]), "1000000"),
        (lambda: model.copy(trainable=False).step(0.1), "trainable=False"),
        (lambda: model.step(-1), "`learning_rate` is -1"),
        (lambda: model.sample("The"), "a list of prompts"),
        (lambda: model.sample(["The " * 1000]), "context"),
        (lambda: model.sample(["The"], num_generations=0), "`num_generations`"),
        (lambda: model.save("out", dtype="int8"), "int8"),
        (lambda: lab.reward([sample]), "not in the lab's language"),
        (lambda: lab.measure(model), "lab.model()"),
        (lambda: lab.model().sample(["The"]), "lab.prompts"),
        (lambda: lab.model().logprobs([sample]), "language"),
    ]:
        with pytest.raises((pistar.Error, TypeError), match=re.escape(phrase)):
            call()
    assert model.step(0.1) == 0


def test_a_gradient_that_overflows_never_reaches_the_weights():
    model = pistar.Model("base")
    before = model.logprobs(DEMONSTRATIONS)
    model.backward(DEMONSTRATIONS, [[1e300] * len(row) for row in before])
    with pytest.raises(pistar.Error, match="not finite"):
        model.step(0.1)
    assert model.logprobs(DEMONSTRATIONS) == before


def test_the_examples_rloo_reaches_the_optimum_as_the_labs_own_does():
    last_line = python("-X", "utf8", str(ROOT / "examples/python/rloo.py")).stdout.splitlines()[-1]
    before, after = map(float, re.findall(r"\d\.\d+", last_line))
    assert before > 0.2 and after < 0.014
