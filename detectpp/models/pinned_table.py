"""Reads and writes a model file's `pinned` table, which lists the tensors that the file was made for."""

from collections.abc import Mapping
from typing import Any

from detectpp.core import checks
from detectpp.errors import InputError, about
from detectpp.io.tensors.headerless import raw_dtype
from detectpp.models.keys import KEYS
from detectpp.models.spec import ModelSpec
from detectpp.models.stored import Pinned, PinnedTensor

PINNED_KEYS = ("rows", "dynamic", "headerless", "tensors")


def read(table: Any) -> Pinned:
    """Validate and read a parsed `pinned` table."""
    if not isinstance(table, Mapping):
        checks.refuse("pinned", table, f"a table with any of {', '.join(PINNED_KEYS)}")
    checks.known_keys(table, PINNED_KEYS, "pinned.")
    tensors = table.get("tensors")
    if not tensors or not isinstance(tensors, list) or not all(isinstance(tensor, Mapping) for tensor in tensors):
        checks.refuse("pinned.tensors", tensors, "a table for each tensor")
    return Pinned(
        tuple(_tensor(number, tensor) for number, tensor in enumerate(tensors, 1)),
        checks.index("pinned.rows", table["rows"]) if "rows" in table else None,
        checks.flag("pinned.dynamic", table.get("dynamic", False)),
        checks.flag("pinned.headerless", table.get("headerless", False)),
    )


def _tensor(number: int, table: Mapping[str, Any]) -> PinnedTensor:
    with about(f"pinned tensor {number}"):
        checks.known_keys(table, PinnedTensor._fields)
        name, holds, axes = (checks.text(key, table.get(key, "")) for key in ("name", "holds", "axes"))
        shape = checks.several("shape", table.get("shape"), checks.index)
        dtype = raw_dtype(checks.text("dtype", table.get("dtype"))).name
        quant = KEYS["quant"].check("quant", [table["quant"]])[0] if "quant" in table else None
        return PinnedTensor(name, shape, dtype, holds, axes, quant)


def check_nothing_is_open(spec: ModelSpec) -> None:
    """Raise InputError if a pinned file leaves a choice open. Its frames' values are not examined to decide one."""
    export = spec.exports[0]
    is_open = {
        "one export with one entry in tensors": len(spec.exports) > 1 or len(export.tensors) > 1,
        "one value for score.stored": len(spec.score.stored) > 1,
        "one of box_forms": export.decoded and len(export.box_forms) > 1 and not spec.stored.box_form,
        "normalized": export.decoded and export.normalized is None and spec.stored.normalized is None,
    }
    for needed, is_missing in is_open.items():
        if is_missing:
            raise InputError(f"is pinned, so it must have {needed}; or remove its pinned table")


def as_table(pinned: Pinned) -> dict[str, Any]:
    """Return the `pinned` table to write, without the keys that have default values."""
    table = {"rows": pinned.rows, "dynamic": pinned.is_dynamic, "headerless": pinned.is_headerless}
    tensors = [
        {key: value for key, value in tensor._asdict().items() if value or key == "shape"} for tensor in pinned.tensors
    ]
    return {key: value for key, value in table.items() if value} | {"tensors": tensors}
