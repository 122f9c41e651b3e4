"""LoRA's settings, from pistar's own config or from PEFT's."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pistar._native import Error
from pistar._values import plain

# They don't change what is trained. pistar never applies dropout, and the run says so.
IRRELEVANT_FIELDS = {
    "auto_mapping",
    "base_model_name_or_path",
    "fan_in_fan_out",
    "inference_mode",
    "peft_type",
    "peft_version",
    "revision",
    "runtime_config",
    "task_type",
}
SETTINGS = {
    "r": "lora_r",
    "lora_alpha": "lora_alpha",
    "target_modules": "lora_target_modules",
    "lora_dropout": "lora_dropout",
    "target_parameters": "lora_target_parameters",
}


@dataclass
class LoraConfig:
    """A low-rank adapter, with the names of PEFT's class, which is accepted in its place.

    Args:
        r: The adapter's rank.
        lora_alpha: Its change is multiplied by this, and divided by its rank.
        target_modules: The ends of the names of the modules that it changes, or "all-linear".
        lora_dropout: Not applied, since pistar trains without dropout.
        bias: Only "none".
        task_type: Not needed, since it follows from the method.
        target_parameters: The ends of the names of bare parameters that it changes, such as the experts'.
    """

    r: int = 16
    lora_alpha: float = 32
    target_modules: str | Collection[str] | None = "all-linear"
    lora_dropout: float = 0.0
    bias: str = "none"
    task_type: str | None = None
    target_parameters: Collection[str] | None = None


def lora_settings(config: Any, argument: str) -> dict[str, Any]:
    """Refuses any option that would change the training, and that pistar doesn't have."""
    if config is None:
        return {}
    if type(config).__name__ != "LoraConfig" or not dataclasses.is_dataclass(config):
        raise TypeError(
            f"`{argument}` is a {type(config).__name__}\nhint: pass a LoraConfig, pistar's or PEFT's"
        )
    unsupported = [
        f"`{field.name}={getattr(config, field.name)!r}`"
        for field in dataclasses.fields(config)
        if field.name not in {*IRRELEVANT_FIELDS, *SETTINGS} and not is_neutral(config, field)
    ]
    if unsupported:
        raise Error(
            f"`{argument}` has {', '.join(unsupported)}, which would change the training, "
            "and which pistar doesn't have\nhint: leave that out"
        )
    settings = {setting: plain(getattr(config, field, None)) for field, setting in SETTINGS.items()}
    if isinstance(settings["lora_alpha"], float) and settings["lora_alpha"].is_integer():
        settings["lora_alpha"] = int(settings["lora_alpha"])
    if not settings["lora_dropout"]:
        del settings["lora_dropout"]
    if not settings["lora_target_parameters"]:
        del settings["lora_target_parameters"]
    elif settings["lora_target_modules"] == []:
        settings["lora_target_modules"] = "none"
    # PEFT then chooses the modules by the architecture.
    settings["lora_target_modules"] = settings["lora_target_modules"] or "peft-default"
    return {"use_peft": True, **settings}


def is_neutral(config: Any, field: dataclasses.Field[Any]) -> bool:
    value = getattr(config, field.name)
    if field.name == "modules_to_save":
        # A reward model's head is always trained.
        return set(value or []) <= {"score"}
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return bool(value == default or not (value or default))
