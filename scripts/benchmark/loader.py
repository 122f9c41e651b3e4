"""Loads the peer's models."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers


@dataclass(frozen=True)
class Loader:
    policy_path: str
    scorer_path: str
    tokenizer: Any
    device: str = "cpu"
    frozen_dtype: Any = torch.float32
    checkpointing: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of `from_pretrained`, for a frozen model."""
        return {"dtype": self.frozen_dtype, "device_map": self.device, "attn_implementation": "sdpa"}

    def policy(self, frozen: bool = False) -> Any:
        model = transformers.AutoModelForCausalLM.from_pretrained(self.policy_path, **self.arguments)
        return model if frozen else self.trainable(model)

    def scorer(self, frozen: bool = False) -> Any:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            self.scorer_path, num_labels=1, pad_token_id=self.tokenizer.pad_token_id, **self.arguments
        )
        return model if frozen else self.trainable(model)

    def trainable(self, model: Any) -> Any:
        if self.checkpointing:
            model.gradient_checkpointing_enable()
        # Widening on the device is quicker than loading in float32.
        model.config.dtype = torch.float32
        return model.float()
