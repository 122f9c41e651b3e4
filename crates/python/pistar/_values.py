"""Python's values as JSON, which is how the native module takes settings and rows."""

import datetime
import decimal
import enum
import json
import math
import os
from collections.abc import Iterable, Mapping, Sized
from typing import Any

from pistar._native import Error

ROWS_AT_A_TIME = 1000
MISSING_VALUE_TYPES = ("NAType", "NaTType")


def plain(value: Any) -> Any:
    """With nothing in it that JSON lacks. A missing value of a data frame becomes `None`."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | decimal.Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return [plain(item) for item in sorted(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__name__ in MISSING_VALUE_TYPES:
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    raise TypeError(f"it holds a {type(value).__name__}, which is no text, number, list or mapping")


def model_name(model: Any, argument: str = "model") -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    name = getattr(model, "name_or_path", None) or "HuggingFaceTB/SmolLM2-135M-Instruct"
    raise TypeError(
        f"`{argument}` is a {type(model).__name__}, and pistar loads models itself\n"
        f"hint: pass its name or its folder, as in {argument}={name!r}; "
        "if you have changed the model, save it with `save_pretrained` and pass that folder"
    )


def row_as_json(row: Any, name: str, number: int) -> str:
    try:
        return json.dumps(row, allow_nan=False)
    except (TypeError, ValueError):
        if not isinstance(row, Mapping):
            return json.dumps(plain(row))
    columns = {}
    for column, value in row.items():
        try:
            columns[str(column)] = plain(value)
        except TypeError as cause:
            raise TypeError(
                f"row {number} of {name}: the column `{column}` can't be used: {cause}\n"
                "hint: remove that column"
            ) from None
    return json.dumps(columns)


def rows_of(dataset: Any, name: str) -> Iterable[Any]:
    """The rows of a `datasets.Dataset`, a data frame of pandas or Polars, an Arrow table, or a list."""
    if isinstance(dataset, Mapping):
        keys = ", ".join(map(repr, dataset))
        raise Error(f"`{name}` is a mapping with the keys {keys}\nhint: pass one split, or a list of rows")
    if not isinstance(dataset, Sized):
        raise TypeError(
            f"`{name}` is a {type(dataset).__name__}, which has no length and might never end\n"
            "hint: pass a Dataset, a data frame or a list of dicts; of a stream, pass list(stream.take(N))"
        )
    if hasattr(dataset, "iter") and hasattr(dataset, "features"):
        # Unlike `to_list`, this applies the data set's transform.
        batches = dataset.iter(batch_size=ROWS_AT_A_TIME)
        return (dict(zip(batch, row, strict=True)) for batch in batches for row in columns_as_rows(batch))
    for method, arguments in [("to_dicts", []), ("to_pylist", []), ("to_dict", ["records"])]:
        if hasattr(dataset, method):
            return list(getattr(dataset, method)(*arguments))
    if isinstance(dataset, Iterable):
        return dataset
    indexed: Any = dataset
    return (indexed[index] for index in range(len(indexed)))


def columns_as_rows(batch: Any) -> Iterable[tuple[Any, ...]]:
    return zip(*(batch[column] for column in batch), strict=True)
