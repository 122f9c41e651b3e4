"""Writes the rows of calculator.yaml. It needs transformers, for the tool's schema."""

import csv
import json
import random
from pathlib import Path
from typing import Any

from tools import calculate
from transformers.utils import get_json_schema

HERE = Path(__file__).parent
QUESTIONS = [
    "What is {} times {}?",
    "Multiply {} by {}.",
    "Work out {} * {}.",
    "What is the product of {} and {}?",
]
# Some demonstrations show how the calculator is used. When to use it is left for RL to find.
SHARE_WITH_CALCULATOR = 0.3


def demonstration(question: str, expression: str, uses_calculator: bool) -> dict[str, Any]:
    result = str(calculate(expression))
    call = {"type": "function", "function": {"name": "calculate", "arguments": {"expression": expression}}}
    turns: list[dict[str, Any]] = [{"role": "user", "content": question}]
    if uses_calculator:
        turns += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": result},
        ]
    turns.append({"role": "assistant", "content": f"The answer is {result}."})
    return {"messages": turns, "tools": [get_json_schema(calculate)]}


def main() -> None:
    generator = random.Random(0)
    pairs = [divmod(number, 900) for number in generator.sample(range(900 * 900), 420)]
    sums = [
        (generator.choice(QUESTIONS).format(a + 100, b + 100), f"{a + 100} * {b + 100}") for a, b in pairs
    ]
    rows = [
        demonstration(*sum_, index % 10 < 10 * SHARE_WITH_CALCULATOR) for index, sum_ in enumerate(sums[:120])
    ]
    (HERE / "demonstrations.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name, part in {"sums.csv": sums[120:320], "sums-test.csv": sums[320:]}.items():
        with (HERE / name).open("w", newline="") as file:
            answered = [(question, calculate(expression)) for question, expression in part]
            csv.writer(file, lineterminator="\n").writerows([("prompt", "answer"), *answered])


if __name__ == "__main__":
    main()
