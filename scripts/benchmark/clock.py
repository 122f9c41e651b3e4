"""Times the steps of a PyTorch training loop."""

import math
import time

import torch


class TooSlow(Exception):
    """These settings have already lost to others, so their remaining steps aren't worth taking."""


class Clock:
    def __init__(self, limit: float = math.inf, patience: int = 0) -> None:
        """Gives up after `patience` steps if none of them took less than `limit` seconds."""
        self.limit, self.patience = limit, patience
        self.step_times: list[float] = []
        self.last_end = time.perf_counter()

    def end_step(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        start, self.last_end = self.last_end, time.perf_counter()
        self.step_times.append(self.last_end - start)
        if len(self.step_times) == self.patience and min(self.step_times) > self.limit:
            raise TooSlow
