"""Python environments with the right TRL, kept outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pistar/benchmark"
VARIABLES = {"HF_HUB_DISABLE_TELEMETRY": "1", "TRL_EXPERIMENTAL_SILENCE": "1"}


def install_once(folder: Path, *commands: list[str | Path]) -> None:
    # A marker rather than the folder itself, which an interrupted install also leaves.
    marker = folder / "installed"
    if marker.exists():
        return
    print(f"installing into {folder}", file=sys.stderr)
    for command in commands:
        if subprocess.run(command, stdout=sys.stderr).returncode != 0:
            raise SystemExit(
                f"error: `{' '.join(map(str, command))}` failed\n"
                "hint: --python takes an environment that already has pip, torch and trl"
            )
    marker.touch()


def cached_python(trl_version: str) -> Path:
    folder = CACHE / f"venv-trl-{trl_version}"
    python = folder / "bin/python"
    install_once(
        folder,
        [sys.executable, "-m", "venv", folder],
        [python, "-m", "pip", "install", "torch", "peft", f"trl=={trl_version}"],
    )
    return python


def variables_for(python: Path, trl_version: str) -> dict[str, str]:
    """Environment variables under which `python` imports that TRL. Versions share one PyTorch."""
    ask = "import importlib.metadata as m; m.version('torch'); print(m.version('trl'))"
    answer = subprocess.run([python, "-c", ask], capture_output=True, text=True)
    if answer.returncode != 0:
        raise SystemExit(
            f"error: {python} lacks torch or trl\nhint: leave out --python to have them installed"
        )
    if answer.stdout.strip() == trl_version:
        return {}
    folder = CACHE / f"trl-{trl_version}"
    pip_install: list[str | Path] = [python, "-m", "pip", "install", "--upgrade", "--no-deps"]
    install_once(folder, [*pip_install, "--target", folder, f"trl=={trl_version}"])
    return {"PYTHONPATH": str(folder)}
