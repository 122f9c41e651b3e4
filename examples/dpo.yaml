# Teaches distilgpt2 to write kinder reviews by DPO, which learns directly from the preference pairs and so needs
# no reward model and no sampling.
# Run it with --output runs/sentiment to reuse the stages that it shares with sentiment.yaml.
stages:
  - method: sft
    model: distilbert/distilgpt2
    data: sentiment/demonstrations.jsonl

  - method: dpo
    model: stage:sft
    data: sentiment/pairs.jsonl
    eval_data: sentiment/pairs-test.jsonl
