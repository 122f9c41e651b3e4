# An example of reward over-optimisation. The reward model is trained on too few pairs, and β is far too small to
# keep the policy near the reference. After the run, this command shows that the reward keeps rising while an
# independent judge's score stalls and the fluency falls:
#
#   pistar eval --model runs/overoptimization/rloo --checkpoints --reference runs/overoptimization/sft \
#     --reward runs/overoptimization/reward --data sentiment/prompts-test.jsonl --num-generations 4 \
#     --judge 'distilbert/distilbert-base-uncased-finetuned-sst-2-english#POSITIVE'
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
    max_steps: 8

  - method: rloo
    model: stage:sft
    reward: stage:reward
    data: sentiment/prompts.jsonl
    beta: 0.002
    use_peft: true
    lora_target_modules: all-linear
    learning_rate: 4e-4
    lr_scheduler_type: constant
    per_device_train_batch_size: 32
    max_completion_length: 20
    max_steps: 48
    save_steps: 6
