"""Both pages in headless Chromium, and the event files in TensorBoard. `scripts/check-pages` runs it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

PISTAR = os.environ["PISTAR"]
MODEL = Path(__file__).resolve().parents[1] / "fixtures/format-1/base"
MARKUP = "<img src=x onerror=alert(1)></script><b>{}</b>"
GRPO = f"grpo --model {MODEL} --data prompts.jsonl --reward regex:e --max-completion-length 4 --device cpu"


@pytest.fixture
def page():
    """Fails the test on any error in the page, and lists the addresses that it asks for."""
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()
        page.problems, page.requests_seen = [], []
        page.on("pageerror", lambda error: page.problems.append(str(error)))
        page.on("dialog", lambda dialog: page.problems.append(dialog.message))
        page.on("console", lambda line: line.type == "error" and page.problems.append(line.text))
        page.on("request", lambda request: page.requests_seen.append(request.url))
        yield page
        assert page.problems == []


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prompts.jsonl").write_text(
        "".join(json.dumps({"prompt": MARKUP.format(n)}) + "\n" for n in range(6))
    )


def pistar(line):
    subprocess.run([PISTAR, *line.split()], check=True)


def rows(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.fixture
def serve():
    servers = []

    def start(port):
        command = [PISTAR, "label", "pairs.jsonl", "--output", "labels.jsonl", "--port", port]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return servers[-1], servers[-1].stdout.readline().strip()

    yield start
    for server in servers:
        server.kill()


def test_labels_by_keyboard_survive_a_kill_and_train_a_reward_model(page, serve):
    pistar(f"pairs --model {MODEL} --data prompts.jsonl --max-completion-length 4 --output pairs.jsonl")
    server, url = serve("0")
    page.goto(url)

    def press(key, done):
        sides = [page.locator(side).text_content() for side in ("#left", "#right")]
        page.keyboard.press(key)
        expect(page.locator("#progress")).to_contain_text(f"{done} of 6")
        return sides

    expect(page.locator("#prompt")).to_have_text(MARKUP.format(0))
    first, second = press("ArrowLeft", 1), press("ArrowLeft", 2)
    press("u", 1)
    assert press("ArrowRight", 2) == second
    press("s", 3)
    press("t", 4)
    server.kill()
    server.wait()
    page.keyboard.press("1")
    expect(page.locator("#problem")).to_contain_text("not saved")
    assert "ERR_CONNECTION" in page.problems.pop()

    serve(url.rstrip("/").rsplit(":", 1)[1])
    page.reload()
    expect(page.locator("#prompt")).to_have_text(MARKUP.format(4))
    fifth, sixth = press("1", 5), press("2", 6)
    expect(page.locator("#finished")).to_be_visible()
    labels = rows("labels.jsonl")
    assert [row["tie"] for row in labels] == [False, False, True, False, False]
    assert [row["chosen"] for row in labels if not row["tie"]] == [first[0], second[1], fifth[0], sixth[1]]
    assert all(address.startswith(url) for address in page.requests_seen)

    pistar(f"reward --model {MODEL} --data labels.jsonl --learning-rate 1e-2 --max-steps 40 --output reward")
    assert rows("reward/metrics.jsonl")[-1]["accuracy"] == 1


@pytest.mark.parametrize("width", [1280, 380])
def test_reports_draw_their_charts_with_no_network(page, width):
    pistar(f"{GRPO} --max-steps 6 --save-steps 2 --eval-data prompts.jsonl --output a")
    pistar(f"{GRPO} --max-steps 4 --beta 0.5 --output b")
    scoring = "--reward regex:e --judge length --data prompts.jsonl"
    pistar(f"eval --model a --checkpoints --reference {MODEL} {scoring}")
    shutil.copytree("b", "empty", ignore=shutil.ignore_patterns("*.jsonl"))
    pistar("report a b empty")
    page.set_viewport_size({"width": width, "height": 800})
    pages = [Path(name).resolve().as_uri() for name in ("a/report.html", "report.html")]
    for address in pages:
        page.goto(address)
        for text in ("Reward against KL", "The independent judge", MARKUP.format(0), "hit the length limit"):
            expect(page.locator("main")).to_contain_text(text)
        drawn = page.evaluate("[...document.querySelectorAll('canvas')].map(c => Chart.getChart(c).width)")
        assert len(drawn) > 8 and min(drawn) > 250
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(page.locator("main")).to_contain_text("no steps yet")
    assert page.requests_seen == pages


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
