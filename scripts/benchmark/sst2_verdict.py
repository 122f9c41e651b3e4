"""A reward of 0 or 1: whether a public SST-2 classifier calls the prompt and its response positive.

Give it as `--reward scripts/benchmark/sst2_verdict.py:positive`. Needs `pip install torch transformers`.
"""

import torch
from transformers import pipeline

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Its time counts towards the yardstick's.
DTYPE = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
CLASSIFIER = pipeline("text-classification", NAME, device="cpu", dtype=DTYPE)


def positive(prompts: list[str], completions: list[str]) -> list[float]:
    texts = [prompt + completion for prompt, completion in zip(prompts, completions, strict=True)]
    return [float(verdict["label"] == "POSITIVE") for verdict in CLASSIFIER(texts, batch_size=32)]
