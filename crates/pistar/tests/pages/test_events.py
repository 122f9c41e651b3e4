"""The event files, in TensorBoard's own reader."""

import pytest
from support import GRPO, pistar, rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_tensorboard_reads_each_step_once_also_after_a_resume():
    line = f"{GRPO} --eval-data prompts.jsonl --report-to tensorboard --resume --output run --max-steps"
    pistar(f"{line} 2")
    pistar(f"{line} 130")
    events = EventAccumulator("run/tensorboard").Reload()
    metrics = rows("run/metrics.jsonl")
    assert [event.step for event in events.Scalars("train/kl")] == list(range(1, 131))
    assert [event.value for event in events.Scalars("train/reward")] == pytest.approx(
        [m["reward"] for m in metrics]
    )
    assert events.Scalars("eval/reward")[-1].value == pytest.approx(metrics[-1]["eval_reward"])
