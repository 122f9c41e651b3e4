#!/usr/bin/env python3
"""Save random weights of Qwen3.5-0.8B's shape, with SmolLM2's tokenizer, as a --model for run.py."""

import argparse

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from workloads import MODEL

SHAPE = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "linear_num_value_heads": 16,
    "tie_word_embeddings": True,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    output = parser.parse_args().output
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    config = AutoConfig.for_model("qwen3_5_text", eos_token_id=tokenizer.eos_token_id, **SHAPE)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(output)
    tokenizer.save_pretrained(output)


if __name__ == "__main__":
    main()
