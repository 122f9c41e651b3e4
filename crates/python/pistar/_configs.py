"""A config class for each method. `_configs.pyi` has their arguments."""

from pistar._config import Config


class SFTConfig(Config, method="sft"):
    pass


class RewardConfig(Config, method="reward"):
    pass


class DPOConfig(Config, method="dpo"):
    pass


class KTOConfig(Config, method="kto"):
    pass


class PPOConfig(Config, method="ppo"):
    pass


class RLOOConfig(Config, method="rloo"):
    pass


class GRPOConfig(Config, method="grpo"):
    pass


class RFTConfig(Config, method="rft"):
    pass


class DistillationConfig(Config, method="distill"):
    pass
