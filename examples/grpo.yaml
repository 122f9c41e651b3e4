# Teaches distilgpt2 to write kinder reviews by GRPO. It samples a group of responses to each prompt. A response's
# advantage is its reward minus the group's mean, divided by the group's standard deviation.
# Run it with --output runs/sentiment to reuse the stages that it shares with sentiment.yaml.
stages:
  - method: sft
    model: distilbert/distilgpt2
    data: sentiment/demonstrations.jsonl

  - method: reward
    model: stage:sft
    data: sentiment/pairs.jsonl
    eval_data: sentiment/pairs-test.jsonl

  - method: grpo
    model: stage:sft
    reward: stage:reward
    data: sentiment/prompts.jsonl
    eval_data: sentiment/prompts-test.jsonl
    max_steps: 24
    max_completion_length: 24
