"""Writes a `ModelSpec` as a short model file: only what differs from its base, with comments."""

import json
import textwrap
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import tomlkit
from tomlkit.items import Item, Table

from detectpp.core.geometry import size_text
from detectpp.errors import InputError
from detectpp.models import pinned_table
from detectpp.models.idle_keys import refuse_idle_keys
from detectpp.models.keys import KEYS
from detectpp.models.labels import BUILT_IN, read_labels
from detectpp.models.load import VERSION
from detectpp.models.schema import EXPORT_SCHEMA, EXTRA_DEFAULTS, SCHEMA
from detectpp.models.spec import Export, Level, ModelSpec

_WIDTH = 120
_FLAT_KEY_PATHS = {
    name: key.place
    for name, key in KEYS.items()
    if isinstance(key.place, str) and key.place.startswith(("selection.", "stored.")) and name != "tensors"
}
_COMMENTS = {
    "quant": "A scale and a zero point for each tensor, in the order in which the tensors were given.",
    "score_threshold": "Which boxes are kept.",
    "box": "How a row's fields become a box.",
    "score": "How a row's fields become scores.",
    "priors": "What each row is relative to.",
    "exports": "Where the fields are. A bar separates tensors, and a space separates the fields of one tensor.",
    "pinned": "The tensors that this file is for.",
}
_LINE_COMMENTS = {
    "pinned.dynamic": "each frame's rows show its input's size; remove this line if the export's size is fixed",
    "pinned.headerless": "files are read by the shapes and types below",
}
_ALWAYS_WRITTEN = ("score_threshold", "iou_threshold")
_ALWAYS_WRITTEN_IF_PINNED = (*_ALWAYS_WRITTEN, "agnostic", "clip")


def model_text(
    spec: ModelSpec, base: ModelSpec | None, remarks: Sequence[str], origin: Callable[[str], str] | None = None
) -> str:
    """Return the text of a model file.

    `base` is a preset. Each remark becomes a comment at the top. `origin` returns the comment for a key's path.
    """
    document = tomlkit.document()
    for remark in remarks:
        for line in textwrap.wrap(_printable(remark), _WIDTH - 2):
            document.add(tomlkit.comment(line))
    document["version"] = VERSION
    if base:
        document["base"] = base.name
    for key, value in _without_idle_keys(spec, _file_contents(spec, base or ModelSpec())).items():
        if key == "exports":
            for name, members in value.items():
                document.setdefault(key, tomlkit.table(is_super_table=True))[name] = _table(key, members, origin)
        elif isinstance(value, dict):
            document[key] = _table(key, value, origin)
        else:
            if key in _COMMENTS:
                document.add(tomlkit.nl()).add(tomlkit.comment(_COMMENTS[key]))
            document[key] = _commented(value, key, origin)
    return document.as_string().encode("utf-8", "replace").decode()  # a file's name may hold lone surrogates


def _table(key: str, members: Mapping[str, Any], origin: Callable[[str], str] | None) -> Table:
    """Return a TOML table with its comments."""
    table = tomlkit.table()
    if key in _COMMENTS:
        table.add(tomlkit.comment(_COMMENTS[key]))
    table.update({name: _commented(value, f"{key}.{name}", origin) for name, value in members.items()})
    return table


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)


def _commented(value: Any, path: str, origin: Callable[[str], str] | None) -> Item:
    """Return a value as a TOML item, with the comment for its path, if there is one."""
    item = _item(value)
    if isinstance(item, tomlkit.items.Array) and len(item.as_string()) > _WIDTH - 40:
        item.multiline(True)
    remark = _LINE_COMMENTS.get(path) or (origin(path) if origin and not path.startswith("pinned.") else "")
    return item.comment(_printable(remark)) if remark else item


def _item(value: Any) -> Item:
    """Return a value as a TOML item. Tables are inline, and whole numbers have no decimal point."""
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update({key: _item(member) for key, member in value.items()})
        return table
    if isinstance(value, np.ndarray):  # a table of priors: parsing its numbers is much faster than appending them
        return tomlkit.array(json.dumps(value.astype(float).round(8).tolist()))
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_item, value))
        return array
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return tomlkit.item(int(value))
    item: Item = tomlkit.item(str(value) if isinstance(value, str) else value)
    return item


def _file_contents(spec: ModelSpec, base: ModelSpec) -> dict[str, Any]:
    """Return the keys and tables that turn `base` into `spec`, in the order in which they are written."""
    file = _model_keys(spec, base) | _storage_and_selection_keys(spec, base)
    for name in ("box", "score", *EXTRA_DEFAULTS, "priors"):
        part, base_part = getattr(spec, name), getattr(base, name)
        if part is not None:
            table = _changes(part, base_part or EXTRA_DEFAULTS[name], SCHEMA[name])
            if table or base_part is None:
                file[name] = table
    if exports := {export.name: _export_table(export) for export in spec.exports if export not in base.exports}:
        file["exports"] = exports
    if spec.pinned:
        file["pinned"] = pinned_table.as_table(spec.pinned)
    return file


def _model_keys(spec: ModelSpec, base: ModelSpec) -> dict[str, Any]:
    """Return the labels, sizes and other top-level attributes that differ from the base's."""
    changes: dict[str, Any] = {}
    if spec.labels and spec.labels.names != (base.labels and base.labels.names):
        built_in = (name for name in BUILT_IN if read_labels("labels", name).names == spec.labels.names)
        changes["labels"] = next(built_in, spec.labels.names)
    for key in ("classes", "input_size", "resize", "resized_size", "verified"):
        value = getattr(spec, key)
        base_value = base.stated_size if key == "input_size" else getattr(base, key)
        if value not in (None, base_value):
            changes[key] = size_text(value) if key.endswith("_size") else value
    return changes


def _storage_and_selection_keys(spec: ModelSpec, base: ModelSpec) -> dict[str, Any]:
    """Return the flat keys of `stored` and then of `selection` that differ from the base's, or are always written."""
    always_written = _ALWAYS_WRITTEN_IF_PINNED if spec.pinned else _ALWAYS_WRITTEN
    changes = {}
    for key, path in sorted(_FLAT_KEY_PATHS.items(), key=lambda item: item[1].startswith("selection")):
        value = attrgetter(path)(spec)
        if value is not None and (value != attrgetter(path)(base) or key in always_written):
            changes[key] = value
    return changes


def _changes(new: Any, old: Any, schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table of the attributes in `schema` that differ between `new` and `old`."""
    table: dict[str, Any] = {}
    for key, check in schema.items():
        value = getattr(new, key)
        if value is getattr(old, key) or (key != "table" and value == getattr(old, key)):
            continue
        if key == "levels":
            if all(level == Level(level.stride) for level in (*value, *old.levels)):
                table["strides"] = [level.stride for level in value]
            else:
                table[key] = list(map(_level_table, value))
        elif key == "background":
            table[key] = {None: "none", 0: "first", -1: "last"}.get(value, value)
        elif key == "tensors":
            table[key] = [" | ".join(map(" ".join, field_groups)) for field_groups in value]
        else:
            table[key] = _changes(value, getattr(old, key), check) if isinstance(check, dict) else value
    return table


def _level_table(level: Level) -> dict[str, Any]:
    table = {key: value for key, value in level._asdict().items() if value != getattr(Level(), key)}
    if table.pop("stride_y", None):
        table["stride"] = f"{level.stride:g}x{level.stride_y:g}"
    return table | {key: size_text(table[key]) for key in ("feature_size", "step") if key in table}


def _export_table(export: Export) -> dict[str, Any]:
    plain = Export.plain(export.name, export.arrangement)
    named = {} if export.name == export.arrangement else {"arrangement": export.arrangement}
    return named | _changes(export, plain, EXPORT_SCHEMA)


def _without_idle_keys(spec: ModelSpec, file: Mapping[str, Any]) -> dict[str, Any]:
    """Return the file's contents without the keys that have no effect, which the reader would reject."""

    def has_effect(entry: Mapping[str, Any]) -> bool:
        try:
            refuse_idle_keys(spec, entry)
        except InputError:
            return False
        return True

    kept = {}
    for key, value in file.items():
        if key == "exports":
            kept[key] = value
        elif isinstance(value, dict) and has_effect({key: {}}):
            kept[key] = {name: member for name, member in value.items() if has_effect({key: {name: member}})}
        elif has_effect({key: value}):
            kept[key] = value
    return kept
