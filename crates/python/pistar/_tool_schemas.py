"""A typed, documented function as the JSON schema that chat templates show to a model.

The command's worker process runs this source too, so it imports nothing of the package.
"""

from __future__ import annotations

import inspect
import json
import re
import types
import typing
from collections.abc import Callable
from typing import Any

JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
SECTION = re.compile(r"^[ \t]*(Args|Returns|Raises):[ \t]*$", re.MULTILINE)
CHOICES = re.compile(r"\(choices:\s*(\[.*\])\)\s*$", re.IGNORECASE)


class UnfitTool(Exception):
    """It says what the function lacks."""


def schema_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The docstring is in Google's style, as transformers wants it."""
    summary, sections = sections_of(inspect.getdoc(function) or "")
    if not summary:
        raise UnfitTool("has no docstring to tell the model what it does")
    try:
        hints = typing.get_type_hints(function)
    except NameError as error:
        raise UnfitTool(f"has a type hint that can't be found: {error}") from None

    signature = inspect.signature(function).parameters
    descriptions = descriptions_in(sections.get("Args", ""))
    properties = {}
    for name, parameter in signature.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD, parameter.POSITIONAL_ONLY):
            raise UnfitTool(f"takes `{parameter}`, which a model can't pass by name")
        if name not in hints:
            raise UnfitTool(f"has no type hint for `{name}`")
        if name not in descriptions:
            raise UnfitTool(f"doesn't describe `{name}` under `Args:` in its docstring")
        properties[name] = type_schema(hints[name]) | described(descriptions[name])

    parameters: dict[str, Any] = {"type": "object", "properties": properties}
    if required := [name for name, parameter in signature.items() if parameter.default is parameter.empty]:
        parameters["required"] = required
    schema = {"name": function.__name__, "description": summary, "parameters": parameters}
    if "return" in hints:
        returns = sections.get("Returns", "").strip()
        schema["return"] = type_schema(hints["return"]) | ({"description": returns} if returns else {})
    return {"type": "function", "function": schema}


def sections_of(docstring: str) -> tuple[str, dict[str, str]]:
    summary, *rest = SECTION.split(docstring)
    return summary.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def descriptions_in(arguments: str) -> dict[str, str]:
    """An entry starts with `name:` or `name (type):`, and goes on over lines that are indented more."""
    entries = re.split(r"\n(?=\S)", inspect.cleandoc("\n" + arguments))
    found = (re.fullmatch(r"(\w+)\s*(?:\(.*?\))?\s*:(.*)", entry, re.DOTALL) for entry in entries)
    return {match[1]: " ".join(match[2].split()) for match in found if match}


def described(description: str) -> dict[str, Any]:
    choices = CHOICES.search(description)
    if not choices:
        return {"description": description}
    try:
        return {"enum": json.loads(choices[1]), "description": description[: choices.start()].strip()}
    except ValueError:
        raise UnfitTool(f"has choices that are no JSON list: {choices[1]}") from None


def type_schema(hint: Any) -> dict[str, Any]:
    origin, members = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return union_schema(members)
    if origin is typing.Literal:
        return union_schema(tuple(dict.fromkeys(map(type, members)))) | {"enum": list(members)}
    if origin is list:
        return {"type": "array"} | ({"items": type_schema(members[0])} if members else {})
    if origin is tuple and ... not in members:
        return {"type": "array"} | ({"prefixItems": list(map(type_schema, members))} if members else {})
    if origin is tuple:
        return type_schema(list[members[0]])  # type: ignore[valid-type]
    if origin is dict and members:
        return {"type": "object", "additionalProperties": type_schema(members[1])}
    return {} if hint is Any else {"type": JSON_TYPES.get(hint, "object")}


def union_schema(members: tuple[Any, ...]) -> dict[str, Any]:
    schemas = [type_schema(member) for member in members if member is not type(None)]
    if len(schemas) == 1:
        schema = schemas[0]
    elif all(list(one) == ["type"] for one in schemas):
        schema = {"type": sorted(one["type"] for one in schemas)}
    else:
        schema = {"anyOf": schemas}
    return schema | ({"nullable": True} if type(None) in members else {})
