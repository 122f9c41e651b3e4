# RLHF as a loop. In each of three rounds the latest policy writes pairs of reviews, a judge labels them, the reward model
# learns from all labels so far, and RLOO optimises it. The judge is a public sentiment classifier, so the labels are
# model-labelled. Remove `judge` from the label stage to make them yourself in a browser.
defaults:
  max_completion_length: 24

stages:
  - method: sft
    model: distilbert/distilgpt2
    data: sentiment/demonstrations.jsonl

  - rounds: 3
    stages:
      - method: pairs
        model: stage:rloo
        reward_model: stage:reward
        first_round: {model: stage:sft, reward_model: null}
        data: sentiment/prompts.jsonl
        num_pairs: 96

      - method: label
        data: stage:pairs
        judge: distilbert/distilbert-base-uncased-finetuned-sst-2-english#POSITIVE

      - method: reward
        model: stage:sft
        data: stage:label

      - method: rloo
        model: stage:rloo
        first_round: {model: stage:sft}
        ref_model: stage:sft
        reward: stage:reward
        data: sentiment/prompts.jsonl
        target_kl: 3
        max_steps: 16

      - method: eval
        model: stage:rloo
        reward: stage:reward
        judge: distilbert/distilbert-base-uncased-finetuned-sst-2-english#POSITIVE
        data: sentiment/prompts-test.jsonl
        num_generations: 4
