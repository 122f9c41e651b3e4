# Teaches SmolLM2 to reach for a calculator on products of three-digit numbers, which it can't work out alone.
# A short SFT stage shows how a call is written. GRPO then finds that calling pays.
defaults:
  use_peft: true
stages:
  - method: sft
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    # SmolLM2's own template writes no tool calls.
    chat_template: smollm2-tools
    data: calculator/demonstrations.jsonl
    num_train_epochs: 2
  - method: grpo
    model: stage:sft
    data: calculator/sums.csv
    eval_data: calculator/sums-test.csv
    tools: calculator/tools.py
    reward: math
    max_completion_length: 96
    per_device_train_batch_size: 16
    max_steps: 12
