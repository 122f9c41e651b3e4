"""The trainers train what the command and TRL do."""

import functools
import json
import os
from pathlib import Path

import datasets
import pandas
import pistar
import pytest
from conftest import (
    DEMONSTRATIONS,
    PAIRS,
    PROMPTS,
    SAMPLING,
    TEMPLATE,
    command,
    has_e,
    metrics,
    python,
    script,
    weights,
    write_rows,
)
from pistar.rewards import accuracy_reward, think_format_reward

trl_logs = script("scripts/fixtures/trl_logs.py")
NO_BETA = {name: value for name, value in SAMPLING.items() if name != "beta"}
SHORT = {"max_steps": 4, "learning_rate": 1e-2}


@pytest.mark.parametrize("case", trl_logs.CASES)
def test_the_logged_losses_are_trls(case):
    expected = json.loads(trl_logs.OUTPUT.read_text())["losses"][case]
    assert trl_logs.losses(pistar, case, list) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("name", "method", "rows", "settings", "more", "flags"),
    [
        ("SFT", "sft", DEMONSTRATIONS, SHORT, {}, ""),
        (
            "SFT",
            "sft",
            DEMONSTRATIONS,
            SHORT,
            {"peft_config": pistar.LoraConfig(r=4)},
            "--use-peft --lora-r 4",
        ),
        ("Reward", "reward", PAIRS, SHORT, {}, ""),
        ("DPO", "dpo", PAIRS, SHORT, {}, ""),
        ("KTO", "kto", PAIRS, SHORT, {}, ""),
        ("GRPO", "grpo", PROMPTS, SAMPLING, {"reward_funcs": has_e}, "--reward regex:e"),
        ("RLOO", "rloo", PROMPTS, SAMPLING, {"reward_funcs": [has_e]}, "--reward regex:e"),
        ("PPO", "ppo", PROMPTS, SAMPLING, {"reward_funcs": has_e}, "--reward regex:e"),
        ("RFT", "rft", PROMPTS, SAMPLING, {"reward_funcs": "regex:e"}, "--reward regex:e"),
        ("Distillation", "distill", PROMPTS, NO_BETA, {"teacher_model": "base"}, "--teacher base"),
    ],
)
def test_a_trainer_gives_the_commands_bytes_and_evaluates_as_its_run_did(
    name, method, rows, settings, more, flags
):
    write_rows("train.jsonl", rows[:6])
    write_rows("test.jsonl", rows[6:])
    flags += "".join(f" --{key} {value}" for key, value in settings.items())
    command(f"{method} --model base --data train.jsonl --eval-data test.jsonl --output command {flags}")
    config = getattr(pistar, f"{name}Config")("python", eval_on_start=True, **settings)
    trainer = getattr(pistar, f"{name}Trainer")(
        "base", args=config, train_dataset=rows[:6], eval_dataset=rows[6:], **more
    )
    before = trainer.evaluate()
    assert not Path("python").exists()
    assert trainer.train().global_step == 4
    assert weights("python") == weights("command")
    assert metrics("python") == metrics("command")

    start, end = [log for log in trainer.state.log_history if any(key.startswith("eval_") for key in log)]
    for measured, logged in [(before, start), (trainer.evaluate(), end)]:
        assert measured and measured == pytest.approx(
            {key: logged[key] for key in measured}, abs=1e-4, nan_ok=True
        )


def test_the_quick_starts_need_no_config_and_no_other_package():
    write_rows("rows.jsonl", [{"prompt": "The sum", "solution": "$2$"}])
    program = """
import json, sys
from pistar import GRPOTrainer, SFTTrainer
from pistar.rewards import accuracy_reward
SFTTrainer(model="base", train_dataset=[{"text": "the film was good"}]).train()
GRPOTrainer(model="base", reward_funcs=accuracy_reward, train_dataset="rows.jsonl").train()
assert not {"torch", "transformers", "numpy", "datasets"} & set(sys.modules)
"""
    python("-c", program)
    assert len(metrics("base-SFT")) == 1
    assert json.loads(Path("base-GRPO/run.json").read_text())["settings"]["reward"] == ["math"]


def test_every_form_of_a_data_set_gives_the_same_model():
    rows = [row | {"note": None if index else 1.5} for index, row in enumerate(DEMONSTRATIONS)]
    dataset = datasets.Dataset.from_list(rows)
    shouted = datasets.Dataset.from_list(
        [{"prompt": row["prompt"], "completion": " WAS GOOD."} for row in rows]
    )
    transformed = shouted.with_transform(
        lambda batch: batch | {"completion": [text.lower() for text in batch["completion"]]}
    )
    forms = [
        rows,
        dataset,
        dataset.with_format("numpy"),
        dataset.data.table,
        pandas.DataFrame(rows),
        transformed,
    ]
    for index, form in enumerate(forms):
        pistar.SFTTrainer("base", pistar.SFTConfig(f"run{index}", **SHORT), train_dataset=form).train()
        assert weights(f"run{index}") == weights("run0"), index


def test_rewards_may_be_async_or_partial_and_get_columns_and_logs():
    seen = []

    async def letter(completions, letter, trainer_state, log_metric):
        seen.append((trainer_state.global_step, len(trainer_state.log_history)))
        log_metric("calls", 1)
        return [float(wanted in text) for wanted, text in zip(letter, completions, strict=True)]

    def constant(completions, value, **_):
        return [value] * len(completions)

    rewards = [letter, functools.partial(constant, value=0.0), lambda completions: [None] * len(completions)]
    rows = [row | {"letter": "e"} for row in PROMPTS]
    trainer = pistar.RLOOTrainer("base", rewards, pistar.RLOOConfig("several", **SAMPLING), rows)
    trainer.train()
    pistar.RLOOTrainer("base", has_e, pistar.RLOOConfig("one", **SAMPLING), PROMPTS).train()
    assert weights("several") == weights("one")
    assert seen == [(step, step) for step in range(4)]
    log = trainer.state.log_history[0]
    assert log["calls"] == 1 and log["rewards/constant/mean"] == 0


def test_trls_rewards_can_be_called():
    completions = [
        [{"role": "assistant", "content": text}] for text in ["<think>so</think> \\boxed{\\frac{1}{2}}", "3"]
    ]
    assert accuracy_reward(completions, solution=["0.5", "4"]) == [1.0, 0.0]
    assert think_format_reward(completions) == [1.0, 0.0]


def test_a_tokenizers_new_template_is_used_and_a_new_token_is_refused():
    class Tokenizer:
        chat_template = TEMPLATE
        eos_token = None
        size = json.loads(Path("base/config.json").read_text())["vocab_size"]

        def get_vocab(self):
            return {"last": self.size - 1}

    chats = [{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}]
    pistar.SFTTrainer(
        "base", pistar.SFTConfig("out"), train_dataset=chats, processing_class=Tokenizer()
    ).train()
    assert Path("out/chat_template.jinja").read_text() == TEMPLATE
    Tokenizer.size += 1
    with pytest.raises(pistar.Error, match="doesn't have the tokens of base"):
        pistar.SFTTrainer("base", train_dataset=chats, processing_class=Tokenizer())


def test_save_model_copies_the_model_alone_and_leaves_nothing_of_an_earlier_one():
    def trainer(output, lora):
        config = pistar.SFTConfig(output, **SHORT)
        return pistar.SFTTrainer("base", config, train_dataset=DEMONSTRATIONS, peft_config=lora)

    adapter = trainer("adapter", pistar.LoraConfig(r=4))
    with pytest.raises(pistar.Error, match="no trained model"):
        adapter.save_model("saved")
    adapter.train()
    adapter.save_model("saved")
    assert weights("saved") == weights("adapter")
    assert not {"run.json", "checkpoints", "metrics.jsonl"} & set(os.listdir("saved"))

    whole = trainer("whole", None)
    whole.train()
    whole.save_model("saved")
    assert weights("saved") == weights("whole") and not Path("saved/adapter_config.json").exists()
    for target, phrase in [("whole", "holds a run"), ("base", "may be this adapter's base")]:
        with pytest.raises(pistar.Error, match=phrase):
            adapter.save_model(target)


@pytest.mark.skipif("PISTAR_HAS_MPI" not in os.environ, reason="the module was built without MPI")
def test_two_ranks_under_mpirun_train_what_one_does():
    program = f"""
import sys, pistar
def has_e(completions, **_):
    return [float("e" in text) for text in completions]
config = pistar.RLOOConfig(sys.argv[1], per_device_train_batch_size=int(sys.argv[2]), **{SAMPLING})
trainer = pistar.RLOOTrainer("base", has_e, config, {PROMPTS})
trainer.train()
trainer.save_model(sys.argv[1] + "-saved")
rewarded = [round(32 * log["reward"]) for log in trainer.state.log_history if "reward" in log]
sys.stdout.write(f"{{rewarded}} {{trainer.evaluate({PROMPTS})['eval_reward']}}\\n")
"""
    Path("program.py").write_text(program)
    alone = python("program.py", "one", "32").stdout
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    assert python("program.py", "two", "16", launcher=launcher).stdout == alone * 2
    assert weights("two-saved") == weights("two")
