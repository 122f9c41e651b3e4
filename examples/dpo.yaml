# Teaches distilgpt2 to write kinder reviews by DPO, which learns directly from the preference pairs and so needs
# no reward model and no sampling.
# Run it with --output runs/sentiment to reuse the stages that it shares with sentiment.yaml.
defaults:
  num_train_epochs: 1
  learning_rate: 1e-4
  per_device_train_batch_size: 16

stages:
  - method: sft
    model: distilbert/distilgpt2
    data: sentiment/demonstrations.jsonl

  - method: dpo
    model: stage:sft
    data: sentiment/pairs.jsonl
    eval_data: sentiment/pairs-test.jsonl
    beta: 0.1
    learning_rate: 2e-5
