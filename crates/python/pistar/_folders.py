"""Puts a model's files into a folder that the user names, without harming what is there."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from pistar._native import Error

RUN_RECORD = "run.json"
OPTIMIZER_SUMMARY = "optimizer.json"
# What an earlier model may have left, and a loader would take for a part of the new one.
MODEL_FILES = (
    "adapter_config.json",
    "adapter_model.safetensors",
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "optimizer-*.safetensors",
    OPTIMIZER_SUMMARY,
)


def write_model(folder: Path, write: Callable[[Path], None]) -> None:
    """`write` gets an empty folder. Only once it has filled that does the model replace an earlier one."""
    if (folder / RUN_RECORD).exists():
        raise Error(f"{folder} holds a run, so it is left as it is\nhint: choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".incoming-") as temporary:
        incoming = Path(temporary)
        write(incoming)
        is_adapter = (incoming / "adapter_config.json").exists()
        if is_adapter and (folder / "config.json").exists():
            raise Error(
                f"{folder} holds a whole model, which may be this adapter's base\nhint: choose another folder"
            )
        stale = {path for pattern in MODEL_FILES for path in folder.glob(pattern)}
        for path in [path for path in incoming.rglob("*") if path.is_file()]:
            target = folder / path.relative_to(incoming)
            target.parent.mkdir(exist_ok=True)
            os.replace(path, target)
            stale.discard(target)
    for path in stale:
        path.unlink()
