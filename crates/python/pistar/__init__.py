"""RLHF for language models. The trainers take TRL's arguments, and need neither PyTorch nor transformers."""

from pistar import rewards
from pistar._callbacks import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState
from pistar._configs import (
    DistillationConfig,
    DPOConfig,
    GRPOConfig,
    KTOConfig,
    PPOConfig,
    RewardConfig,
    RFTConfig,
    RLOOConfig,
    SFTConfig,
)
from pistar._lab import Lab
from pistar._lora import LoraConfig
from pistar._model import Model, Sample
from pistar._native import Error, __version__
from pistar._trainers import (
    DistillationTrainer,
    DPOTrainer,
    GRPOTrainer,
    KTOTrainer,
    PPOTrainer,
    RewardTrainer,
    RFTTrainer,
    RLOOTrainer,
    SFTTrainer,
)

__all__ = [
    "DPOConfig",
    "DPOTrainer",
    "DistillationConfig",
    "DistillationTrainer",
    "EarlyStoppingCallback",
    "Error",
    "GRPOConfig",
    "GRPOTrainer",
    "KTOConfig",
    "KTOTrainer",
    "Lab",
    "LoraConfig",
    "Model",
    "PPOConfig",
    "PPOTrainer",
    "RFTConfig",
    "RFTTrainer",
    "RLOOConfig",
    "RLOOTrainer",
    "RewardConfig",
    "RewardTrainer",
    "SFTConfig",
    "SFTTrainer",
    "Sample",
    "TrainerCallback",
    "TrainerControl",
    "TrainerState",
    "__version__",
    "rewards",
]
