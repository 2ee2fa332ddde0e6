"""A `ModelSpec` as the text of a short model file: only what differs from its base, with comments."""

import json
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tomlkit
from tomlkit.items import Item

from detectpp.core.geometry import size_text
from detectpp.errors import InputError
from detectpp.models import pinned_table, tables
from detectpp.models.idle_keys import refuse_idle_keys
from detectpp.models.keys import KEYS
from detectpp.models.labels import BUILT_IN, read_labels
from detectpp.models.load import VERSION
from detectpp.models.spec import Export, Level, ModelSpec

_WIDTH = 120
_FLAT = {
    name: key.place
    for name, key in KEYS.items()
    if isinstance(key.place, str) and key.place.startswith(("selection.", "stored.")) and name != "tensors"
}
_COMMENTS = {
    "quant": "A scale and a zero point for each tensor, in the order in which the tensors were given.",
    "score_threshold": "Which boxes stay.",
    "box": "How a row's fields become a box.",
    "score": "How they become scores.",
    "priors": "What each row is relative to.",
    "exports": "Where the fields are. A bar divides tensors, and a space the fields in one.",
    "pinned": "The tensors that this file is for.",
}
_REMARKS = {
    "pinned.dynamic": "each frame's rows show its input's size; remove this line if the export's size is fixed",
    "pinned.headerless": "files are read by the shapes and types below",
}
_ALWAYS = ("score_threshold", "iou_threshold")
_ALWAYS_PINNED = (*_ALWAYS, "agnostic", "clip")


def model_text(
    spec: ModelSpec, base: ModelSpec | None, remarks: Sequence[str], origin: Callable[[str], str] | None = None
) -> str:
    """Return the text of a model file.

    `base` is a preset. Each remark becomes a comment at the top. `origin` gives a comment for each key, from its path.
    """
    document = tomlkit.document()
    for line in (line for remark in remarks for line in textwrap.wrap(_printable(remark), _WIDTH - 2)):
        document.add(tomlkit.comment(line))
    document.update({"version": VERSION} | ({"base": base.name} if base else {}))
    for key, value in _without_idle(spec, _file(spec, base or ModelSpec())).items():
        if not isinstance(value, dict):
            if key in _COMMENTS:
                document.add(tomlkit.nl()).add(tomlkit.comment(_COMMENTS[key]))
            document[key] = _commented(value, key, origin)
            continue
        for name, members in value.items() if key == "exports" else [("", value)]:
            table = tomlkit.table()
            if key in _COMMENTS:
                table.add(tomlkit.comment(_COMMENTS[key]))
            table.update({inner: _commented(member, f"{key}.{inner}", origin) for inner, member in members.items()})
            if name:
                document.setdefault(key, tomlkit.table(is_super_table=True))[name] = table
            else:
                document[key] = table
    return document.as_string().encode("utf-8", "replace").decode()


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)


def _commented(value: Any, path: str, origin: Callable[[str], str] | None) -> Item:
    item = _item(value)
    if isinstance(item, tomlkit.items.Array) and len(item.as_string()) > _WIDTH - 40:
        item.multiline(True)
    remark = _REMARKS.get(path) or (origin(path) if origin and not path.startswith("pinned.") else "")
    return item.comment(_printable(remark)) if remark else item


def _item(value: Any) -> Item:
    """Return a value with its tables inline, and its whole numbers without a point."""
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update({key: _item(member) for key, member in value.items()})
        return table
    if isinstance(value, np.ndarray):  # a table of priors, for which adding members one by one would take minutes
        return tomlkit.array(json.dumps(value.astype(float).round(8).tolist()))
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_item, value))
        return array
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return tomlkit.item(int(value))
    item: Item = tomlkit.item(str(value) if isinstance(value, str) else value)
    return item


def _file(spec: ModelSpec, base: ModelSpec) -> dict[str, Any]:
    file: dict[str, Any] = {}
    if spec.labels and spec.labels.names != (base.labels and base.labels.names):
        built_in = (name for name in BUILT_IN if read_labels("labels", name).names == spec.labels.names)
        file["labels"] = next(built_in, spec.labels.names)
    for key in ("classes", "input_size", "resize", "resized_size", "verified"):
        if (value := getattr(spec, key)) not in (None, base.stated_size if key == "input_size" else getattr(base, key)):
            file[key] = size_text(value) if key.endswith("_size") else value
    for key, place in sorted(_FLAT.items(), key=lambda item: item[1].startswith("selection")):
        value, old = (getattr(getattr(each, place.partition(".")[0]), place.partition(".")[2]) for each in (spec, base))
        if value is not None and (value != old or key in (_ALWAYS_PINNED if spec.pinned else _ALWAYS)):
            file[key] = value
    for name in ("box", "score", *tables.EXTRA_DEFAULTS, "priors"):
        if (own := getattr(spec, name)) is not None:
            table = _changes(own, getattr(base, name) or tables.EXTRA_DEFAULTS[name], tables.SCHEMA[name])
            if table or getattr(base, name) is None:
                file[name] = table
    if exports := {each.name: _export(each) for each in spec.exports if each not in base.exports}:
        file["exports"] = exports
    if spec.pinned:
        file["pinned"] = pinned_table.as_table(spec.pinned)
    return file


def _changes(new: Any, old: Any, schema: Mapping[str, Any]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, check in schema.items():
        value = getattr(new, key)
        if value is getattr(old, key) or (key != "table" and value == getattr(old, key)):
            continue
        if key == "levels":
            is_plain = all(level == Level(level.stride) for level in (*value, *old.levels))
            table |= {"strides": [level.stride for level in value]} if is_plain else {key: list(map(_level, value))}
        elif key == "background":
            table[key] = {None: "none", 0: "first", -1: "last"}.get(value, value)
        elif key == "tensors":
            table[key] = [" | ".join(map(" ".join, layout)) for layout in value]
        else:
            table[key] = _changes(value, getattr(old, key), check) if isinstance(check, dict) else value
    return table


def _level(level: Level) -> dict[str, Any]:
    table = {key: value for key, value in level._asdict().items() if value != getattr(Level(), key)}
    if table.pop("stride_y", None):
        table["stride"] = f"{level.stride:g}x{level.stride_y:g}"
    return table | {key: size_text(table[key]) for key in ("feature_size", "step") if key in table}


def _export(export: Export) -> dict[str, Any]:
    plain = Export.plain(export.name, export.arrangement)
    named = {} if export.name == export.arrangement else {"arrangement": export.arrangement}
    return named | _changes(export, plain, tables.EXPORT_SCHEMA)


def _without_idle(spec: ModelSpec, file: Mapping[str, Any]) -> dict[str, Any]:
    """A file may not hold a key that has no effect."""

    def counts(entry: Mapping[str, Any]) -> bool:
        try:
            refuse_idle_keys(spec, entry)
        except InputError:
            return False
        return True

    def kept() -> Iterator[tuple[str, Any]]:
        for key, value in file.items():
            if isinstance(value, dict) and counts({key: {}}):
                yield (
                    key,
                    {
                        name: member
                        for name, member in value.items()
                        if key == "exports" or counts({key: {name: member}})
                    },
                )
            elif counts({key: value}):
                yield key, value

    return dict(kept())
