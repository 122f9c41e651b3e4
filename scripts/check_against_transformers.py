#!/usr/bin/env python3
"""Check `pistar score` against transformers, which tokenises and scores each row for itself.

With --model, compares the token ids and each trained token's log-probability, on demonstrations.
With --reward, compares the rewards, on demonstrations or pairs.
Fails if any id differs, or any number by more than 1e-3. Needs `pip install torch transformers`, and
`peft` for an adapter.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

TOLERANCE = 1e-3
Row = dict[str, Any]


def token_ids(tokenizer: Any, row: Row, key: str) -> list[int]:
    """A chat gets what its template writes; plain text gets the tokenizer's specials and one end token."""
    prompt = row.get("prompt") if key not in ("messages", "text") else None
    whole = prompt + row[key] if prompt else row[key]
    if isinstance(whole, list):
        return tokenizer.apply_chat_template(whole, return_dict=True)["input_ids"]
    return [*tokenizer(whole.removesuffix(tokenizer.eos_token))["input_ids"], tokenizer.eos_token_id]


def demonstration_key(row: Row) -> str:
    for key in ("completion", "messages", "text"):
        if key in row:
            return key
    raise ValueError("it has no `completion`, `messages` or `text`")


def log_prob_differences(model: Any, tokenizer: Any, row: Row, scored: Row) -> list[float]:
    ids = token_ids(tokenizer, row, demonstration_key(row))
    if ids != scored["token_ids"]:
        raise ValueError(f"the token ids differ\ntransformers: {ids}\npistar:       {scored['token_ids']}")
    tokens = torch.tensor(ids)
    every = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
    expected = itertools.compress(every.tolist(), scored["trained"][1:])
    return [abs(a - b) for a, b in zip(expected, scored["logprobs"], strict=True)]


def reward_differences(model: Any, tokenizer: Any, row: Row, scored: Row) -> list[float]:
    keys = (
        {"chosen": "chosen", "rejected": "rejected"}
        if "chosen" in row
        else {"reward": demonstration_key(row)}
    )
    return [
        abs(model(torch.tensor([token_ids(tokenizer, row, key)])).logits[0, 0].item() - scored[field])
        for field, key in keys.items()
    ]


def load(source: str, is_reward: bool, dtype: torch.dtype) -> Any:
    if not (Path(source) / "adapter_config.json").is_file():
        kind = AutoModelForSequenceClassification if is_reward else AutoModelForCausalLM
        return kind.from_pretrained(source, dtype=dtype).eval()
    from peft import AutoPeftModelForCausalLM, AutoPeftModelForSequenceClassification

    if not is_reward:
        return AutoPeftModelForCausalLM.from_pretrained(source, dtype=dtype).eval()
    pad = json.loads((Path(source) / "reward_config.json").read_text())["pad_token_id"]
    kind = AutoPeftModelForSequenceClassification
    return kind.from_pretrained(source, dtype=dtype, num_labels=1, pad_token_id=pad).eval()


def pistar_scores(command: list[str], rows: list[Row]) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "rows.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        process = subprocess.run([*command, "--data", data], stdout=subprocess.PIPE)
    if process.returncode != 0:
        raise SystemExit(process.returncode)
    scores = [json.loads(line) for line in process.stdout.splitlines()]
    if len(scores) != len(rows):
        raise SystemExit(f"error: pistar printed {len(scores)} lines for {len(rows)} rows")
    return scores


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help="a language model's folder or hub name")
    source.add_argument("--reward", help="a reward model's folder or hub name")
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines")
    parser.add_argument(
        "--rows", type=int, default=16, help="how many of the first rows to check (default: 16)"
    )
    parser.add_argument(
        "--pistar", type=Path, default=Path(__file__).resolve().parents[1] / "target/release/pistar"
    )
    parser.add_argument(
        "--float64",
        action="store_true",
        help="for a model on which float32 itself errs by more than the bound",
    )
    options = parser.parse_args()
    for path in (options.data, options.pistar):
        if not path.is_file():
            parser.error(f"{path} is missing")
    if options.rows < 1:
        parser.error("--rows must be at least 1")
    return options


@torch.no_grad()
def main() -> None:
    options = parse_options()
    with options.data.open(encoding="utf-8-sig") as lines:
        rows = [json.loads(line) for line in itertools.islice(filter(str.strip, lines), options.rows)]
    flag, source = ("--model", options.model) if options.model else ("--reward", options.reward)
    compare = log_prob_differences if options.model else reward_differences
    scores = pistar_scores([str(options.pistar.resolve()), "score", flag, source], rows)
    model, tokenizer = (
        load(source, is_reward=not options.model, dtype=torch.float64 if options.float64 else torch.float32),
        AutoTokenizer.from_pretrained(source),
    )

    differences = []
    for number, (row, scored) in enumerate(zip(rows, scores, strict=True), start=1):
        try:
            differences += compare(model, tokenizer, row, scored)
        except ValueError as error:
            raise SystemExit(f"error: {options.data}, row {number}: {error}") from error
    if not differences:
        raise SystemExit(f"error: {options.data} has nothing to compare")
    # torch's maximum, unlike Python's, never passes over a NaN.
    largest = torch.tensor(differences).max().item()
    print(f"largest difference: {largest:.2e} over {len(differences)} numbers in {len(rows)} rows")
    if not largest <= TOLERANCE:
        raise SystemExit(f"error: that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
