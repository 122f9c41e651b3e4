"""Callbacks, interrupts, exceptions, threads and notebooks."""

import gc
import os
import signal
import threading
import time
import traceback
import weakref
from pathlib import Path

import nbclient
import nbformat
import pistar
import pytest
from conftest import DEMONSTRATIONS, PROMPTS, ROOT, SAMPLING, TEMPLATE, has_e, metrics, weights


def rloo(output, reward=has_e, **arguments):
    return pistar.RLOOTrainer("base", reward, pistar.RLOOConfig(output, **SAMPLING), PROMPTS, **arguments)


class Recorder:
    def __init__(self, wishes=None):
        self.calls = []
        self.wishes = wishes or {}
        for hook in vars(pistar.TrainerCallback):
            if hook.startswith("on_"):
                setattr(self, hook, self.recording(hook.removeprefix("on_")))

    def recording(self, name):
        def record(args, state, control, **_):
            self.calls.append(f"{name} {state.global_step}")
            if wish := self.wishes.get(self.calls[-1]):
                setattr(control, wish, True)

        return record


def test_callbacks_follow_a_run_and_can_evaluate_save_and_end_it():
    wishes = {
        "step_end 1": "should_evaluate",
        "evaluate 1": "should_save",
        "step_end 3": "should_training_stop",
    }
    recorder = Recorder(wishes)
    config = pistar.SFTConfig("out", max_steps=9, per_device_train_batch_size=3, logging_steps=2)
    rows = {"train_dataset": DEMONSTRATIONS[:6], "eval_dataset": DEMONSTRATIONS[6:]}
    assert pistar.SFTTrainer("base", config, callbacks=[recorder], **rows).train().global_step == 3
    assert ", ".join(recorder.calls) == (
        "init_end 0, log 0, evaluate 0, train_begin 0, epoch_begin 0, step_begin 0, step_end 1, "
        "log 1, evaluate 1, save 1, step_begin 1, step_end 2, log 2, epoch_end 2, epoch_begin 2, "
        "step_begin 2, step_end 3, log 3, epoch_end 3, log 3, evaluate 3, save 3, log 3, train_end 3"
    )
    assert weights("out") == weights("out/checkpoints/step-3")
    assert sorted(os.listdir("out/checkpoints")) == ["step-1", "step-3"]


def test_early_stopping_keeps_the_best_model():
    config = pistar.SFTConfig(
        "out",
        max_steps=50,
        learning_rate=0.05,
        eval_strategy="steps",
        eval_steps=1,
        load_best_model_at_end=True,
    )
    held_out = [{"prompt": "The film", "completion": " is a dull thing!"}]
    stopping = [pistar.EarlyStoppingCallback(early_stopping_patience=2)]
    trainer = pistar.SFTTrainer("base", config, None, DEMONSTRATIONS, held_out, callbacks=stopping)
    trainer.train()
    assert trainer.state.global_step == trainer.state.best_global_step + 2 < 50
    assert (
        trainer.evaluate()["eval_loss"]
        == trainer.state.best_metric
        == min(line["eval_loss"] for line in metrics("out"))
    )


@pytest.mark.parametrize("interrupts", [1, 2])
def test_an_interrupt_saves_and_raises_and_the_run_resumes_exactly(interrupts):
    remaining = [interrupts]

    def interrupting(completions, trainer_state):
        while trainer_state.global_step == 2 and remaining[0]:
            remaining[0] -= 1
            signal.raise_signal(signal.SIGINT)
        return has_e(completions)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    trainer = rloo("out", interrupting)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    if interrupts == 1:
        assert trainer.state.last_checkpoint == "out/checkpoints/step-3"
    trainer.train(resume_from_checkpoint=True)
    whole = rloo("whole")
    whole.train()
    assert weights("out") == weights("whole")
    assert trainer.state.log_history[:-1] == whole.state.log_history[:-1]


def test_a_rewards_exception_arrives_with_its_own_traceback_after_a_checkpoint():
    def failing(completions, trainer_state):
        return [1 / (2 - trainer_state.global_step)] * len(completions)

    with pytest.raises(ZeroDivisionError) as raised:
        rloo("out", failing).train()
    assert traceback.extract_tb(raised.tb)[-1].name == "failing"
    assert Path("out/checkpoints/step-2").exists()


@pytest.mark.parametrize(
    ("returned", "phrase"), [(1.0, "not a list"), ([1.0], "1 values for 32"), (["a"] * 32, "'a'")]
)
def test_a_reward_that_returns_the_wrong_thing_is_named(returned, phrase):
    with pytest.raises(pistar.Error, match=f"the reward python:<lambda>.*{phrase}"):
        rloo("out", lambda: returned).train()


def test_a_callbacks_exception_arrives_after_a_checkpoint():
    class Meddler(pistar.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            trainer.evaluate(PROMPTS)

    trainer = rloo("out", callbacks=[Meddler])
    with pytest.raises(pistar.Error, match="should_evaluate"):
        trainer.train()
    assert Path("out/checkpoints/step-1").exists()


def test_other_threads_run_while_a_model_computes():
    model = pistar.Model("base", threads=1)
    times = []
    call = []

    def compute():
        call.append(time.monotonic())
        model.sample(["The"], num_generations=512, max_completion_length=30)
        call.append(time.monotonic())

    thread = threading.Thread(target=compute)
    thread.start()
    while thread.is_alive():
        times.append(time.monotonic())
        time.sleep(0.001)
    start, end = call
    third = (end - start) / 3
    assert any(start + third < moment < end - third for moment in times)


def test_two_trainers_run_side_by_side_off_the_main_thread():
    threads = [threading.Thread(target=rloo(output).train) for output in ["a", "b"]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert weights("a") == weights("b")


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads as Linux lists them")
def test_a_trainer_and_a_model_take_their_threads_with_them():
    def threads():
        return set(os.listdir("/proc/self/task"))

    before = threads()
    gc.disable()
    trainer = rloo("out")
    trainer.train()
    model = pistar.Model("out")
    assert threads() - before
    references = [weakref.ref(trainer), weakref.ref(model)]
    del trainer, model
    gc.enable()
    assert [reference() for reference in references] == [None, None]
    deadline = time.monotonic() + 30
    while threads() - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not threads() - before


def test_the_example_notebook_runs_with_one_bar_that_is_updated_in_place():
    Path("base/chat_template.jinja").write_text(TEMPLATE)
    text = (ROOT / "examples/python/cheerful.ipynb").read_text(encoding="utf-8")
    notebook = nbformat.reads(text.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "base"), as_version=4)
    nbclient.NotebookClient(
        notebook, timeout=120, extra_arguments=["--HistoryManager.enabled=False"]
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    bars = [output.data["text/html"] for output in outputs if output.output_type == "display_data"]
    assert (
        sum('<progress value="8" max="8">' in bar for bar in bars) == sum("step" in bar for bar in bars) == 1
    )
    streams = [output for output in outputs if output.output_type == "stream"]
    assert {stream.name for stream in streams} == {"stdout"}
    assert any("verdict" in stream.text for stream in streams)
