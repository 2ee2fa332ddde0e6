"""Writes JSON quickly, with each float32 in the fewest digits that read back as the same value."""

import json
from typing import Any

import numpy as np
import orjson

from detectpp.core.array_types import Array


def numbers(array: Array) -> Any:
    """Return float32 values as nested lists of floats. NaN becomes 0, and infinity the nearest finite number."""
    array = np.asarray(array, np.float32, order="C")
    if not array.ndim:
        return numbers(array[None])[0]
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    return numbers(np.nan_to_num(array)) if b"null" in text else orjson.loads(text)


def dumps(value: Any) -> bytes:
    """Return a value as ASCII JSON, which reads correctly in any locale. NaN becomes null."""
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError:  # a name that is not Unicode, or an integer past 64 bits
        value = json.loads(json.dumps(value), parse_constant=lambda _: None)
    else:
        if text.isascii():
            return text
        value = orjson.loads(text)
    return json.dumps(value, separators=(",", ":")).encode()
