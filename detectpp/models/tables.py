"""Merges a parsed model file into a `ModelSpec`. The file has a table for each part of the spec, and flat keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from detectpp.core import checks
from detectpp.core.checks import one_of
from detectpp.core.vocabulary import Term
from detectpp.errors import InputError
from detectpp.models import consistency, keys, levels, pinned_table
from detectpp.models.schema import EXPORT_SCHEMA, EXTRA_DEFAULTS, SCHEMA, is_table, list_of, paths_in
from detectpp.models.spec import (
    Export,
    Level,
    ModelSpec,
)

T = TypeVar("T")

_SHARED_BY_LEVELS = ("sizes", "points")


def read(base: ModelSpec, file: Mapping[str, Any]) -> ModelSpec:
    """Return the base model with the file's tables merged into it, and then the file's flat keys applied."""
    tables = {name: value for name, value in file.items() if name in SCHEMA and is_table(name, value)}
    checks.known_keys(file, [*keys.KEYS, *SCHEMA, "exports", "group", "identify", "pinned"])
    spec = _with_exports(_with_tables(base, tables), file)
    flat = keys.checked({name: value for name, value in file.items() if name in keys.KEYS and name not in tables})
    before, spec = spec, keys.applied(spec, flat)
    _refuse_overruled_keys(before, spec, tables, flat)

    names = [export.name for export in spec.exports]
    identify = list_of(one_of(names))("identify", file["identify"]) if "identify" in file else ()
    spec = replace(spec, identify=identify, group=checks.text("group", file.get("group", spec.group)))
    consistency.check_spec(spec)
    if "pinned" in file:
        spec = replace(spec, pinned=pinned_table.read(file["pinned"]))
        pinned_table.check_nothing_is_open(spec)
    return spec


def _with_tables(base: ModelSpec, tables: Mapping[str, Any]) -> ModelSpec:
    """Return the base model with the tables of `SCHEMA` merged into it."""
    spec = _without_replaced_scales(base, tables)
    for name, table in tables.items():
        if name == "priors":
            spec, table = _with_levels(spec, table)
        part = _merged(getattr(spec, name) or EXTRA_DEFAULTS[name], table, SCHEMA[name], name)
        spec = keys.with_member(spec, name, part)
    if "levels" in tables.get("priors", ()) or "strides" in tables.get("priors", ()):
        spec = replace(spec, priors=replace(spec.priors, anchors=(), anchor_masks=()))
    if spec.keypoints and "names" in tables.get("keypoints", ()):
        count = tables["keypoints"].get("count", len(spec.keypoints.names))
        if count != len(spec.keypoints.names):
            raise InputError(f"`keypoints.count` is {count}, but there are {len(spec.keypoints.names)} names")
        spec = keys.with_member(spec, "keypoints.count", count)
    return spec


def _with_exports(spec: ModelSpec, file: Mapping[str, Any]) -> ModelSpec:
    """Return the spec with the file's `exports` merged into the inherited ones."""
    # A file's own `resize` or `clip` also overrides that of each inherited export.
    overridden = {key: None for key in ("resize", "clip") if key in file}
    inherited = tuple(keys.changed(export, overridden) for export in spec.exports)
    exports = _merged_exports(inherited, file.get("exports", {}))
    consistency.refuse_stale_exports(spec.exports, exports, file.get("exports", {}))
    return replace(spec, exports=exports)


def _merged(old: T, table: Any, schema: Mapping[str, Any], path: str) -> T:
    """Return `old` with a table's values, validated by `schema`. Nested tables are merged in the same way."""
    if not isinstance(table, Mapping):
        checks.refuse(path, table, f"a table with any of {', '.join(schema)}")
    checks.known_keys(table, schema, f"{path}.")
    changes = {}
    for name, value in table.items():
        check, inner = schema[name], f"{path}.{name}"
        changes[name] = (
            _merged(getattr(old, name), value, check, inner) if isinstance(check, dict) else check(inner, value)
        )
    return keys.changed(old, changes)


def _without_replaced_scales(base: ModelSpec, tables: Mapping[str, Any]) -> ModelSpec:
    """Reset the base's `scale_xy` to 1 if the file has its own formula for the centre.

    `scale_xy` is a gain and a bias for the base's sigmoid, so it does not carry over to another formula.
    """
    box = _merged(base.box, tables.get("box", {}), SCHEMA["box"], "box")
    centre = tables.get("box", {}).get("centre", ())
    if "gain" not in centre and "bias" not in centre and box.centre.function == base.box.centre.function:
        return base
    return keys.with_member(base, "priors.levels", tuple(level._replace(scale_xy=1.0) for level in base.priors.levels))


def _with_levels(spec: ModelSpec, table: Mapping[str, Any]) -> tuple[ModelSpec, Mapping[str, Any]]:
    """Expand the shortcuts for levels, and return the spec and the rest of the `priors` table.

    `strides` alone changes the strides of the base's levels. With `sizes` or `points`, it makes new levels that differ
    only in their strides.
    """
    shared = {name: table[name] for name in _SHARED_BY_LEVELS if name in table}
    rest = {name: value for name, value in table.items() if name not in ("strides", *shared)}
    if "levels" in table and len(rest) < len(table):
        raise InputError("give `priors.levels`, or `priors.strides` with any sizes or points, but not both")
    if isinstance(shared.get("points"), list):
        raise InputError("`priors.points` is one number; for each grid's own, give `priors.levels`")
    if shared:
        strides: Sequence[Any] = checks.items(table.get("strides", [level.stride for level in spec.priors.levels]))
        rest["levels"] = [{"stride": stride, **shared} for stride in strides]
    elif "strides" in table:
        strides = checks.several("priors.strides", table["strides"], checks.positive)
        spec = keys.with_member(spec, "priors.levels", levels.with_strides(spec.priors.levels, strides))
    if isinstance(rest.get("levels"), list):
        rest["levels"] = [_with_inherited_scale(spec.priors.levels, level) for level in rest["levels"]]
    return spec, rest


def _with_inherited_scale(old: tuple[Level, ...], table: Any) -> Any:
    """Add the base's `scale_xy` to a new level's table, because it is part of the base's formula.

    The value is that of the old level with the same stride, or else the one that all old levels share.
    """
    if not old or not isinstance(table, Mapping) or "scale_xy" in table:
        return table
    same_stride = [level for level in old if level.stride == table.get("stride")]
    scales = {level.scale_xy for level in same_stride or old}
    if len(scales) > 1:
        raise InputError("the base has a `scale_xy` for each of its grids; give one to each level of another stride")
    return {**table, "scale_xy": scales.pop()}


def _refuse_overruled_keys(
    before: ModelSpec, after: ModelSpec, tables: Mapping[str, Any], flat: Mapping[str, Any]
) -> None:
    """Raise InputError if a flat key has overwritten a value that one of the file's tables set.

    `before` and `after` are the spec without and with the flat keys. `priors.levels` is exempt, because flat keys
    change only parts of a level.
    """
    for path in paths_in(tables):
        value, final = _member(before, path), _member(after, path)
        if "." not in path or path == "priors.levels" or isinstance(value, Term) or value is final or value == final:
            continue
        key = next(name for name in flat if _member(keys.applied(before, _up_to(flat, name)), path) != value)
        raise InputError(f"`{path}` has no effect, because `{key}` sets it too; leave one out")


def _up_to(flat: Mapping[str, Any], last: str) -> dict[str, Any]:
    """Return the flat keys up to and including `last`."""
    return dict([*flat.items()][: [*flat].index(last) + 1])


def _member(owner: Any, path: str) -> Any:
    """Return the attribute at a dotted path, or None if there is none."""
    for name in path.split("."):
        owner = getattr(owner, name, None)
    return owner


def _merged_exports(inherited: tuple[Export, ...], tables: Any) -> tuple[Export, ...]:
    """Return the exports after each table has added one or changed the one of its name. `false` removes one."""
    if not isinstance(tables, Mapping):
        checks.refuse("exports", tables, "a table for each export")
    exports = {export.name: export for export in inherited}
    for name, table in tables.items():
        if table is False:
            del exports[checks.choice("exports", name, exports)]
            continue
        if name not in exports:
            arrangement_name = table.get("arrangement", name) if isinstance(table, Mapping) else name
            arrangement = EXPORT_SCHEMA["arrangement"](f"exports.{name}.arrangement", arrangement_name)
            exports[name] = Export.plain(name, arrangement)
        exports[name] = _merged(exports[name], table, EXPORT_SCHEMA, f"exports.{name}")
    return tuple(exports.values())
