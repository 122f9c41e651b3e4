# RLHF from start to finish. distilgpt2 is fine-tuned to write reviews, a reward model learns which of two reviews
# is kinder, and PPO optimises that reward. The data is model-written and model-labelled.
stages:
  - method: sft
    model: distilbert/distilgpt2
    data: sentiment/demonstrations.jsonl

  - method: reward
    model: stage:sft
    data: sentiment/pairs.jsonl
    eval_data: sentiment/pairs-test.jsonl

  - method: ppo
    model: stage:sft
    reward: stage:reward
    data: sentiment/prompts.jsonl
    eval_data: sentiment/prompts-test.jsonl
    max_steps: 24
    max_completion_length: 24
