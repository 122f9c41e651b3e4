"""The GPU's name and memory, from NVIDIA's management library, if `nvidia-ml-py` is installed."""

import os
import threading
from typing import Any

POLL_SECONDS = 0.05


class Card:
    def __init__(self, device: str) -> None:
        self.name = device
        self.nvml: Any = None
        if device != "cuda":
            return
        try:
            import pynvml
        except ImportError:
            return
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        try:
            pynvml.nvmlInit()
            if first.isdigit():
                self.handle = pynvml.nvmlDeviceGetHandleByIndex(int(first))
            else:
                self.handle = pynvml.nvmlDeviceGetHandleByUUID(first)
            self.name = pynvml.nvmlDeviceGetName(self.handle)
            pynvml.nvmlDeviceGetMemoryInfo(self.handle)
        except pynvml.NVMLError:
            return
        self.nvml = pynvml

    def used_bytes(self) -> int:
        """By every process, with what their allocators keep in reserve; 0 if unknown."""
        return self.nvml.nvmlDeviceGetMemoryInfo(self.handle).used if self.nvml else 0


class PeakMemory:
    """Polls the card for the length of a `with` block."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.bytes = 0
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.poll, daemon=True)

    def poll(self) -> None:
        while not self.done.wait(POLL_SECONDS):
            self.bytes = max(self.bytes, self.card.used_bytes())

    def __enter__(self) -> "PeakMemory":
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        self.thread.join()
