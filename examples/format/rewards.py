"""A reward function as TRL calls them: lists in, a list of numbers out."""

import re

Chat = list[dict[str, str]]


def answer_format(completions: list[Chat], **columns: object) -> list[float]:
    """1 for `Answer: 12` and nothing more. Part of the form earns a part, which gives learning a start."""

    def pay(text: str) -> float:
        if re.fullmatch(r"Answer: \d+", text):
            return 1.0
        return 0.5 if text.startswith("Answer:") else 0.25 if "Answer:" in text else 0.0

    return [pay(turns[0]["content"].strip()) for turns in completions]
