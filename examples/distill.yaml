# Teaches distilgpt2 to write kinder reviews by on-policy distillation. PPO first trains a teacher. The SFT model
# then samples its own responses, and learns to match the teacher's next-token distribution on them.
# Run it with --output runs/sentiment to reuse the stages that it shares with sentiment.yaml.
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

  - method: distill
    model: stage:sft
    teacher: stage:ppo
    data: sentiment/prompts.jsonl
    eval_data: sentiment/prompts-test.jsonl
    max_steps: 24
    max_completion_length: 24
