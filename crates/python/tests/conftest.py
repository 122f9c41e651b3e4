import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
SUBJECTS = ["The film", "The book", "A meal", "The room", "This song", "The day", "A game", "The cat"]
PROMPTS = [{"prompt": text} for text in SUBJECTS]
DEMONSTRATIONS = [{"prompt": text, "completion": " was good."} for text in SUBJECTS]
PAIRS = [{"prompt": text, "chosen": " was good.", "rejected": " was bad!"} for text in SUBJECTS]
SAMPLING = {"max_steps": 4, "max_completion_length": 5, "learning_rate": 1e-2, "beta": 0.05}
TEMPLATE = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"


@pytest.fixture(autouse=True)
def workshop(tmp_path, monkeypatch):
    """A working folder with the tiny model `base`, and no GPU or hub in sight."""
    shutil.copytree(ROOT / "crates/pistar/tests/fixtures/format-1/base", tmp_path / "base")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def has_e(completions, **_):
    return [float("e" in text) for text in completions]


def write_rows(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def weights(folder):
    (file,) = Path(folder).glob("*model.safetensors")
    return file.read_bytes()


def metrics(folder):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [
        {name: value for name, value in json.loads(line).items() if name != "step_time"} for line in lines
    ]


def python(*arguments, launcher=(), check=True):
    done = subprocess.run(
        [*launcher, sys.executable, *arguments], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0 or not check, done.stderr
    return done


def command(line):
    return python("-m", "pistar", *line.split())


def script(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, ROOT / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
