# Teaches a small chat model to answer in a fixed format, by GRPO with a reward function written in Python.
# It needs python3 on the PATH.
stages:
  - method: grpo
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    data: format/sums.csv
    eval_data: format/sums-test.csv
    reward: [format/rewards.py:answer_format, math]
    reward_weights: [1, 0.25]
    max_completion_length: 12
    max_steps: 20
