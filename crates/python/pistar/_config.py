"""What the config classes have in common. Their settings are declared in Rust, with the command's flags."""

import difflib
import functools
import inspect
import json
import math
import os
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from pistar import _native
from pistar._values import plain

# TRL's names, where the command has shorter ones.
PYTHON_NAMES = {"output": "output_dir", "overwrite": "overwrite_output_dir"}
# The settings that are no arguments of a config, and what gives them instead.
GIVEN_ELSEWHERE = {
    "model": "the trainer's `model`",
    "data": "the trainer's `train_dataset`",
    "eval_data": "the trainer's `eval_dataset`",
    "reward": "the trainer's `reward_funcs`",
    "teacher": "the trainer's `teacher_model`",
    "ref_model": "the trainer's `ref_model`",
    "resume": "`train(resume_from_checkpoint=True)`",
    "gpus": "mpirun, which starts a process for each GPU",
}
# TRL's keys for the same.
TRL_KEYS_GIVEN_ELSEWHERE = {
    "reward_funcs": "reward",
    "reward_model_name_or_path": "reward",
    "reward_model_path": "reward",
    "sft_model_path": "model",
    "datasets": "data",
    "dataset_mixer": "data",
    "dataset_mixture": "data",
}
DOCUMENTATION_WIDTH = 100


@dataclass(frozen=True)
class Setting:
    name: str
    keys: list[str]
    annotation: str
    help: str
    choices: list[str]
    default: Any
    default_in_words: str | None

    @property
    def argument(self) -> str:
        return PYTHON_NAMES.get(self.name, self.name)

    def documentation(self) -> str:
        choices = f" One of {', '.join(map(repr, self.choices))}." if self.choices else ""
        has_default = self.default is not None or self.default_in_words
        default = f" Default: {self.default_in_words or repr(self.default)}." if has_default else ""
        text = f"{self.argument}: {self.help}.{choices}{default}"
        return textwrap.fill(text, DOCUMENTATION_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)


@dataclass(frozen=True)
class Declaration:
    summary: str
    settings: list[Setting]

    def find(self, key: str) -> Setting | None:
        return next((setting for setting in self.settings if key in setting.keys), None)

    def arguments(self) -> list[Setting]:
        return [setting for setting in self.settings if setting.name not in GIVEN_ELSEWHERE]


@functools.cache
def declaration(method: str) -> Declaration:
    described = json.loads(_native.describe_settings(method))
    return Declaration(described["summary"], [Setting(**setting) for setting in described["settings"]])


class OnDemand:
    """A class attribute that is made when it is read, so that importing the package stays quick."""

    def __init__(self, make: Callable[[Declaration], Any]) -> None:
        self.make = make

    def __get__(self, _: object, owner: type["Config"]) -> Any:
        return self.make(declaration(owner.method))


def documentation(declared: Declaration) -> str:
    arguments = "\n".join(setting.documentation() for setting in declared.arguments())
    return f"{declared.summary}.\n\nArgs:\n{arguments}\n"


def signature(declared: Declaration) -> inspect.Signature:
    kinds = inspect.Parameter
    parameters = [
        kinds(
            setting.argument,
            kinds.POSITIONAL_OR_KEYWORD if setting.name == "output" else kinds.KEYWORD_ONLY,
            default=setting.default,
        )
        for setting in declared.arguments()
    ]
    parameters.sort(key=lambda parameter: parameter.kind)
    return inspect.Signature([*parameters, kinds("trl_arguments", kinds.VAR_KEYWORD)])


class Config:
    """The settings of one method. They can be read and changed as attributes."""

    method: ClassVar[str]
    _given: dict[str, Any]

    def __init_subclass__(cls, method: str | None = None) -> None:
        if method is not None:
            cls.method = method
            for name, make in [("__doc__", documentation), ("__signature__", signature)]:
                setattr(cls, name, OnDemand(make))

    def __init__(self, output_dir: str | os.PathLike[str] | None = None, **arguments: Any) -> None:
        if output_dir is not None:
            arguments = {"output_dir": output_dir, **arguments}
        vars(self)["_given"] = self._checked(arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        setting = declaration(self.method).find(name)
        for key in setting.keys if setting else [name]:
            if key in self._given:
                return self._given[key]
        if setting is None and not _native.is_trl_key(name):
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}")
        return setting.default if setting else None

    def __setattr__(self, name: str, value: Any) -> None:
        setting = declaration(self.method).find(name)
        others = {key: kept for key, kept in self._given.items() if not (setting and key in setting.keys)}
        vars(self)["_given"] = self._checked(others | {name: value})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.method, self._given) == (other.method, other._given)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self._given.items())
        return f"{type(self).__name__}({arguments})"

    def to_dict(self) -> dict[str, Any]:
        """The arguments that were given."""
        return dict(self._given)

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """As JSON has them. One exception names all that are wrong."""
        values = {}
        problems = []
        for key, value in arguments.items():
            try:
                self._check_name(key)
                values[key] = plain_setting(key, value)
            except TypeError as problem:
                problems.append(str(problem))
        # The trainer acts on this one.
        settings = {key: value for key, value in values.items() if key != "resume_from_checkpoint"}
        try:
            _native.check_arguments(self.method, json.dumps(settings))
        except _native.Error as problem:
            if not problems:
                raise
            problems.append(str(problem))
        if problems:
            raise TypeError("\n".join(problems))
        return values

    def _check_name(self, key: str) -> None:
        declared = declaration(self.method)
        setting = declared.find(key)
        elsewhere = GIVEN_ELSEWHERE.get(setting.name if setting else TRL_KEYS_GIVEN_ELSEWHERE.get(key, ""))
        if elsewhere:
            remedy = f"use {elsewhere}"
        elif setting or _native.is_trl_key(key):
            return
        else:
            near = difflib.get_close_matches(key, [known.argument for known in declared.arguments()], 1, 0.75)
            remedy = f"the nearest is `{near[0]}`" if near else "remove it"
        raise TypeError(f"`{key}` is not an argument of {type(self).__name__}\nhint: {remedy}")


def plain_setting(key: str, value: Any) -> Any:
    # As `None`, it would mean the default.
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    try:
        return plain(value)
    except TypeError as cause:
        raise TypeError(f"`{key}` can't be used: {cause}\nhint: give it a plain value") from None
