"""A headless browser, and pistar's processes. `scripts/check-pages` runs these tests."""

import os
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright
from support import MARKUP, PISTAR, write_rows


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        if firefox := os.environ.get("FIREFOX"):
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=shutil.which(firefox))
        else:
            quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
            yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def context(browser):
    """Fails the test on any error in a page, and lists the addresses that its pages ask for."""
    context = browser.new_context()
    problems = []
    context.requests_seen = []

    def watch(page):
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("request", lambda request: context.requests_seen.append(request.url))

    context.on("page", watch)
    yield context
    context.close()
    # Tests stop the server on purpose.
    assert [text for text in problems if "Failed to load resource" not in text] == []


@pytest.fixture
def page(context):
    return context.new_page()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("prompts.jsonl", [{"prompt": MARKUP.format(n)} for n in range(6)])


@pytest.fixture
def start():
    """Starts a command that is killed after the test."""
    processes = []

    def start(line):
        processes.append(subprocess.Popen([PISTAR, *line.split()], stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


class LabelServer:
    """`pistar label`, which keeps its address when it is started again."""

    def __init__(self, start):
        self.launch = start
        self.port = 0

    def start(self, pairs=None):
        if pairs is not None:
            write_rows("pairs.jsonl", pairs)
        self.process = self.launch(
            f"label pairs.jsonl --output labels.jsonl --labeller ada --port {self.port}"
        )
        self.url = self.process.stdout.readline().strip()
        self.port = self.url.rstrip("/").rsplit(":", 1)[1]
        return self.url

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(start):
    return LabelServer(start)
