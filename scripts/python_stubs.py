#!/usr/bin/env python3
"""Print the type stubs of the config classes, from the settings that the native module declares.

`UPDATE_DOCS=1 scripts/check-python -k stubs` writes them to `crates/python/pistar/_configs.pyi`.
"""

import textwrap

from pistar import _configs
from pistar._config import Config, Setting, declaration

WIDTH = 110
PREFACE = """\
# Made by scripts/python_stubs.py from the declarations of the settings.

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from pistar._config import Config
"""
# Keeps a parameter on one line while the list is wrapped.
UNBROKEN_SPACE = "\0"


def documented(name: str, base: str, summary: str, settings: list[Setting]) -> str:
    arguments = "\n".join(setting.documentation() for setting in settings)
    docstring = textwrap.indent(f'"""{summary}\n\nArgs:\n{arguments}\n"""', " " * 4)
    return f"\nclass {name}({base}):\n{docstring}\n"


def constructor(settings: list[Setting]) -> str:
    keywords = [f"{one.argument}: {one.annotation} = ...," for one in settings if one.name != "output"]
    parameters = ["self,", "output_dir: str | PathLike[str] | None = None,", "*,", *keywords]
    words = [text.replace(" ", UNBROKEN_SPACE) for text in [*parameters, "**trl_arguments: Any,"]]
    lines = textwrap.fill(" ".join(words), WIDTH, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return f"\n    def __init__(\n{lines.replace(UNBROKEN_SPACE, ' ')}\n    ) -> None: ...\n"


def stubs() -> str:
    classes = Config.__subclasses__()
    declared = {
        config.__name__: declaration(config.method)
        for config in classes
        if hasattr(_configs, config.__name__)
    }
    first, *others = [one.arguments() for one in declared.values()]
    common = [setting for setting in first if all(setting in settings for settings in others)]
    text = PREFACE + documented("_Common", "Config", "The settings that every method has.", common)
    for name, method in declared.items():
        own = [setting for setting in method.arguments() if setting not in common]
        text += documented(
            name, "_Common", f"{method.summary}.\n\nIt also has the settings of `_Common`.", own
        )
        text += constructor(method.arguments())
    return text


if __name__ == "__main__":
    print(stubs(), end="")
