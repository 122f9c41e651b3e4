#!/usr/bin/env python3
"""Judge a policy's sentiment with none of pistar's code, and print one JSON line.

Samples with transformers at temperature 1, then reports the share of texts that a public SST-2
classifier calls positive, the KL to the reference in nats per response (exact over the vocabulary at
each sampled prefix), and the share of distinct word pairs (low means collapse).
Needs `pip install torch transformers`.
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NEW_TOKENS = 24
BATCH = 64


@torch.no_grad()
def sample(policy: Any, reference: Any, tokenizer: Any, prompts: list[str]) -> tuple[list[str], list[float]]:
    """Each prompt with a sampled response, and that response's KL."""
    batch = tokenizer(prompts, return_tensors="pt", padding=True)
    width = batch.input_ids.shape[1]
    ids = policy.generate(
        **batch,
        do_sample=True,
        temperature=1.0,
        top_k=0,
        top_p=1.0,
        max_new_tokens=NEW_TOKENS,
        pad_token_id=tokenizer.eos_token_id,
    )
    ends = (ids[:, width:] == tokenizer.eos_token_id).long()
    live = (ends.cumsum(1) - ends == 0).long()
    mask = torch.cat([batch.attention_mask, live], 1)
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    p, q = (model(**inputs).logits[:, width - 1 : -1].log_softmax(-1) for model in (policy, reference))
    kl = ((p.exp() * (p - q)).sum(-1) * live).sum(1)
    return tokenizer.batch_decode(ids, skip_special_tokens=True), kl.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="a folder or hub name")
    parser.add_argument("reference", help="a folder or hub name")
    parser.add_argument("prompts", type=Path, help="JSON Lines with a plain-text `prompt`")
    options = parser.parse_args()

    with options.prompts.open(encoding="utf-8-sig") as lines:
        prompts = [json.loads(line)["prompt"] for line in lines if line.strip()]
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.policy, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    policy, reference = (
        AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
        for source in (options.policy, options.reference)
    )
    texts: list[str] = []
    kls: list[float] = []
    for start in range(0, len(prompts), BATCH):
        new_texts, new_kls = sample(policy, reference, tokenizer, prompts[start : start + BATCH])
        texts += new_texts
        kls += new_kls

    verdicts = pipeline("text-classification", JUDGE, device="cpu")(texts, batch_size=32)
    word_pairs = [pair for text in texts for pair in pairwise(text.split())]
    result = {
        "positive": round(sum(verdict["label"] == "POSITIVE" for verdict in verdicts) / len(texts), 3),
        "kl": round(mean(kls), 2),
        "distinct_2": round(len(set(word_pairs)) / len(word_pairs), 3),
        "samples": texts[:3],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
