"""Shows a run's lines and its progress: in a notebook, on a terminal, or in a log."""

import datetime
import html
import shutil
import sys
import time
from dataclasses import dataclass, field
from typing import Any

REDRAW_SECONDS = 0.2
# How often progress is reported where no bar can be drawn.
PLAIN_LINE_SECONDS = 10.0
LABEL_WIDTH = 10
ERASE_LINE = "\r\x1b[K"


@dataclass
class Progress:
    unit: str
    total: int
    first: int
    done: int = 0
    text: str = ""
    began: float = field(default_factory=time.monotonic)

    def line(self, has_ended: bool = False) -> str:
        elapsed = time.monotonic() - self.began
        if has_ended:
            timing = f"in {clock(elapsed)}"
        elif self.done > self.first:
            timing = f"{clock(elapsed * (self.total - self.done) / (self.done - self.first))} left"
        else:
            timing = ""
        return f"{self.unit:>{LABEL_WIDTH}} {self.done}/{self.total}  {timing}  {self.text}".rstrip()


def clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


class Log:
    """Whole lines on stderr."""

    interval = PLAIN_LINE_SECONDS

    def line(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def draw(self, progress: Progress) -> None:
        if progress.done > progress.first:
            self.line(progress.line())

    def end(self, progress: Progress) -> None:
        self.line(progress.line(has_ended=True))


class Terminal(Log):
    interval = REDRAW_SECONDS

    def line(self, text: str) -> None:
        super().line(ERASE_LINE + text)

    def draw(self, progress: Progress) -> None:
        width = shutil.get_terminal_size().columns - 1
        print(ERASE_LINE + progress.line()[:width], end="", file=sys.stderr, flush=True)


class Notebook(Log):
    """One bar that is updated in place. Lines go to stdout, since a notebook shows stderr as a fault."""

    interval = REDRAW_SECONDS

    def __init__(self) -> None:
        self.handle: Any = None

    def line(self, text: str) -> None:
        print(text, flush=True)

    def draw(self, progress: Progress) -> None:
        self.show(progress, progress.line())

    def end(self, progress: Progress) -> None:
        self.show(progress, progress.line(has_ended=True))
        self.handle = None

    def show(self, progress: Progress, text: str) -> None:
        from IPython.display import display

        bar = f'<progress value="{progress.done}" max="{progress.total}"></progress>'
        bundle = {"text/html": f"{bar} <code>{html.escape(text.strip())}</code>", "text/plain": text}
        if self.handle is None:
            self.handle = display(bundle, raw=True, display_id=True)
        else:
            self.handle.update(bundle, raw=True)


def surface() -> Log:
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return Notebook()
    return Terminal() if sys.stderr is not None and sys.stderr.isatty() else Log()


class Display:
    KINDS = ("line", "progress", "progress_ended")

    def __init__(self, shows_progress: bool = True) -> None:
        self.surface = surface()
        self.shows_progress = shows_progress
        self.progress: Progress | None = None
        self.drawn = 0.0

    def handle(self, message: dict[str, Any]) -> None:
        if message["kind"] == "line":
            self.surface.line(message["text"])
        elif message["kind"] == "progress_ended":
            self.end_progress()
        elif self.shows_progress:
            is_new = self.progress is None
            progress = self.progress = self.progress or Progress(
                message["unit"], message["total"], message["done"]
            )
            progress.done = message["done"]
            progress.text = message["text"]
            if is_new or time.monotonic() - self.drawn >= self.surface.interval:
                self.surface.draw(progress)
                self.drawn = time.monotonic()

    def end_progress(self) -> None:
        progress, self.progress = self.progress, None
        if progress is not None:
            self.surface.end(progress)
