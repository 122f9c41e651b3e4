# Teaches distilgpt2 to write kinder reviews by GRPO. It samples a group of responses to each prompt. A response's
# advantage is its reward minus the group's mean, divided by the group's standard deviation.
# Run it with --output runs/sentiment to reuse the stages that it shares with sentiment.yaml.
defaults:
  num_train_epochs: 1
  learning_rate: 1e-4
  per_device_train_batch_size: 16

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
    beta: 0.1
    learning_rate: 5e-5
    per_device_train_batch_size: 32
    num_generations: 8
    max_steps: 24
    max_completion_length: 24
