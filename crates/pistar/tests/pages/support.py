"""What the tests of the pages share."""

import json
import os
import subprocess
from pathlib import Path

from playwright.sync_api import expect

PISTAR = os.environ["PISTAR"]
MODEL = Path(__file__).resolve().parents[1] / "fixtures/format-1/base"
MARKUP = "<img src=x onerror=alert(1)></script><b>{}</b>"
GRPO = f"grpo --model {MODEL} --data prompts.jsonl --reward regex:e --max-completion-length 4 --device cpu"


def pistar(line, check=True):
    return subprocess.run([PISTAR, *line.split()], check=check)


def rows(name="labels.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def write_rows(name, some):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in some))


def plain_pairs(count):
    return [{"prompt": f"Question {n}", "responses": [f"yes {n}", f"no {n}"], "id": n} for n in range(count)]


def settle(page):
    """Waits until the label page takes a choice."""
    expect(page.locator("body")).to_have_attribute("aria-busy", "false", timeout=20_000)


def sides(page):
    settle(page)
    return [text.strip() for text in page.locator(".response .turn").all_inner_texts()]


def press(page, key):
    """Gives the responses that were shown when the key was pressed."""
    shown = sides(page)
    page.keyboard.press(key)
    return shown


def change(page, entry, key):
    """Opens the history's entry that has this text, and presses the key on its pair."""
    press(page, "h")
    page.locator(".entry").filter(has=page.get_by_text(entry, exact=True)).click()
    return press(page, key)
