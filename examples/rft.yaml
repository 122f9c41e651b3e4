# Teaches distilgpt2 to write kinder reviews by rejection sampling. It samples responses, keeps each with a
# probability that rises exponentially with its reward, and fine-tunes on those that it kept.
# Run it with --output runs/sentiment to reuse the stages that it shares with sentiment.yaml.
stages:
  - method: sft
    model: distilbert/distilgpt2
    data: sentiment/demonstrations.jsonl

  - method: reward
    model: stage:sft
    data: sentiment/pairs.jsonl
    eval_data: sentiment/pairs-test.jsonl

  - method: rft
    model: stage:sft
    reward: stage:reward
    data: sentiment/prompts.jsonl
    eval_data: sentiment/prompts-test.jsonl
    num_generations: 4
    max_completion_length: 24
