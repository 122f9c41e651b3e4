"""MLflow and Weights & Biases get a run's metrics, from the command and from Python."""

import sys
from pathlib import Path

import pytest
from conftest import DEMONSTRATIONS, command, metrics, python, write_rows

PROGRAM = """
import sys, pistar
config = pistar.SFTConfig("out", max_steps=3, report_to=sys.argv[1:], run_name="trial", test_split_size=2)
pistar.SFTTrainer("base", config, train_dataset="rows.jsonl").train()
"""
SFT = "sft --model base --data rows.jsonl --output out"
FLAGS = "--max-steps 3 --run-name trial --test-split-size 2"


@pytest.mark.parametrize("client", ["command", "package"])
def test_both_trackers_record_a_run(client, monkeypatch):
    store = f"sqlite:///{Path('store.db').resolve()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for variable in ["WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"]:
        monkeypatch.setenv(variable, str(Path("home").resolve()))
    write_rows("rows.jsonl", DEMONSTRATIONS)
    if client == "command":
        told = command(f"{SFT} {FLAGS} --report-to mlflow wandb --python {sys.executable}")
    else:
        told = python("-c", PROGRAM, "mlflow", "wandb")
    assert "gets no" not in told.stderr

    from mlflow import MlflowClient

    reader = MlflowClient(store)
    (run,) = reader.search_runs(["0"])
    assert (run.info.run_name, run.info.status, run.data.params["max_steps"]) == ("trial", "FINISHED", "3")
    logged = sorted((point.step, point.value) for point in reader.get_metric_history(run.info.run_id, "loss"))
    assert logged == [(line["step"], line["loss"]) for line in metrics("out")]
    assert run.data.metrics["eval_loss"] == metrics("out")[-1]["eval_loss"]

    (record,) = Path("wandb").glob("offline-run-*/*.wandb")
    for text in ["trial", "train/loss", "eval/loss", *(repr(line["loss"]) for line in metrics("out"))]:
        assert text.encode() in record.read_bytes()


def test_a_tracker_that_is_missing_costs_no_run():
    write_rows("rows.jsonl", DEMONSTRATIONS)
    Path("bare").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    Path("bare").chmod(0o755)
    for interpreter, phrase in [
        ("./bare", "No module named 'wandb'"),
        ("./absent", "gets no more metrics from ./absent"),
    ]:
        line = f"{SFT} --overwrite --report-to wandb --python {interpreter}"
        assert phrase in command(line).stderr
        assert len(metrics("out")) == 1
