#!/usr/bin/env python3
"""Times the requests of `pistar label` with few pairs and with many, half of which are labelled already."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

CLICKS = 30


def measure(pistar: str, count: int, folder: Path) -> dict[str, float]:
    """The median milliseconds of each kind of request."""
    rows = ({"prompt": f"Question {n}", "responses": ["yes " * 50, "no " * 50]} for n in range(count))
    (folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    label = [pistar, "label", str(folder / "pairs.jsonl"), "--output", str(folder / "labels.jsonl")]
    subprocess.run([*label, "--judge", "regex:yes", "--num-labels", str(count // 2)], check=True)
    with subprocess.Popen([*label, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        origin = server.stdout.readline().strip().rstrip("/")
        times: dict[str, list[float]] = {}

        def ask(kind: str, action: str, pair: str | None) -> Any:
            began = time.perf_counter()
            connection = HTTPConnection(origin.removeprefix("http://"))
            body = json.dumps({"tab": "a", "action": action, "pair": pair})
            connection.request("POST", "/action", body, {"Origin": origin})
            view = json.load(connection.getresponse())
            times.setdefault(kind, []).append(1000 * (time.perf_counter() - began))
            return view["pair"]["id"]

        try:
            first = pair = ask("start", "next", None)
            for _ in range(CLICKS):
                ask("choice", "left", pair)
                ask("undo", "withdraw", pair)
                pair = ask("choice", "left", pair)
            for action in ("right", "left", "right"):
                ask("change", action, first)
        finally:
            server.kill()
    return {kind: statistics.median(times[kind]) for kind in ("choice", "undo", "change")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pistar", default="target/release/pistar")
    pistar = parser.parse_args().pistar
    for count in (100, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            times = measure(pistar, count, Path(folder))
        print(f"{count} pairs:", ", ".join(f"{kind} {ms:.1f} ms" for kind, ms in times.items()))


if __name__ == "__main__":
    main()
