"""pistar's command lines, and what a run leaves behind."""

import json
from pathlib import Path

from workloads import LEARNING_RATE, Workload


def flags(**settings: object) -> list[str]:
    return [part for name, value in settings.items() for part in (f"--{name.replace('_', '-')}", str(value))]


def training_command(pistar: Path, workload: Workload, model: str | Path, data: Path) -> list[str]:
    settings = flags(
        model=model,
        data=data,
        per_device_train_batch_size=workload.batch,
        learning_rate=LEARNING_RATE,
        shuffle_dataset="false",
        save_strategy="no",
        use_peft=workload.has_adapter,
        **workload.settings,
    )
    return [str(pistar), workload.method, *settings]


def steps_of(output: Path) -> list[dict[str, float]]:
    records = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if "step_time" in record]
