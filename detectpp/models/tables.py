"""Model files: a table for each concept of a `ModelSpec`, and flat keys beside them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial
from itertools import combinations, product
from typing import Any, TypeVar

from detectpp.core import checks
from detectpp.core.checks import Check, one_of
from detectpp.core.geometry import RESIZES
from detectpp.core.vocabulary import Activation, BoxForm, Function, Term, Unit
from detectpp.errors import InputError
from detectpp.models import keys, levels, pinned_table
from detectpp.models.spec import (
    BOX_FORMS,
    MASK_FIELDS,
    UNKNOWN,
    Arrangement,
    Export,
    Field,
    FieldGroups,
    Keypoints,
    Level,
    Masks,
    ModelSpec,
    RowOrder,
    SizeUnit,
    Step,
    Values,
)
from detectpp.ops.priors import CLIPS

T = TypeVar("T")

_FIELDS = tuple(Field)


def _word(kind: type[StrEnum], *members: StrEnum) -> Check:
    return lambda name, value: kind(checks.choice(name, value, members or tuple(kind)))


def _list_of(check: Check) -> Check:
    def read(name: str, value: Any) -> tuple[Any, ...]:
        members = value if isinstance(value, list) else [value]
        return tuple(check(name, member) for member in members) or checks.refuse(name, value, "at least one value")

    return read


def _background(name: str, value: Any) -> int | None:
    words = {"none": None, "first": 0, "last": -1}
    return words[checks.choice(name, value, words)] if isinstance(value, str) else checks.index(name, value)


def _layout(name: str, text: Any) -> FieldGroups:
    """A bar divides tensors, and a space the fields in one. `ignore*4` is four fields to pass over."""
    layout = []
    for tensor in checks.text(name, text).split("|"):
        fields: list[Field] = []
        for word, _, times in (each.partition("*") for each in tensor.split()):
            if word not in _FIELDS:
                raise InputError(f"`{name}` has no field {word!r}; {checks.nearest(word, _FIELDS)}")
            fields += [Field(word)] * checks.whole(name, times or 1, most=4096)
        layout.append(tuple(fields))
    named = [field for fields in layout for field in fields if field != Field.IGNORE]
    has_box = {Field.BOX, Field.CENTRE, Field.SIZE} & set(named) in ({Field.BOX}, {Field.CENTRE, Field.SIZE})
    has_score = (Field.CLASS in named) != (Field.SCORE in named) and not {Field.CLASS, Field.CLASS_ID} <= set(named)
    is_count_alone = all(len(fields) == 1 for fields in layout if {Field.COUNT, *MASK_FIELDS}.intersection(fields))
    if not (all(layout) and has_box and has_score and is_count_alone) or len(set(named)) < len(named):
        expected = "box (or centre and size), and class (or score); no field twice; and any count or mask by itself"
        checks.refuse(name, text, expected)
    return tuple(sorted(layout, key=lambda fields: fields[0] in MASK_FIELDS))  # the binder wants masks last


_TERM: dict[str, Check] = {
    "function": _word(Function, *list(Function)[: list(Function).index(Function.SQUARED)]),
    "gain": checks.number,
    "unit": _word(Unit, Unit.PIXEL, Unit.INPUT, Unit.STRIDE, Unit.PRIOR),
}
_OFFSET = _TERM | {"bias": checks.number}
SCHEMA: dict[str, Any] = {
    "priors": {
        "levels": levels.read_levels,
        "offset": checks.number,
        "step": _word(Step),
        "unit": _word(SizeUnit),
        "clip": one_of(CLIPS),
        "variances": checks.variances,
        "by_field": checks.flag,
        "any_size": checks.flag,
        "table": keys.prior_table,
        "table_form": one_of(keys.PRIOR_FORMS),
    },
    "box": {
        "form": _word(BoxForm),
        "centre": _OFFSET,
        "size": _TERM | {"limit": checks.number},
        "y_first": checks.flag,
        "bins": checks.whole,
        "per_class": checks.flag,
    },
    "keypoints": {
        "count": checks.whole,
        "names": _list_of(checks.text),
        "size": partial(checks.whole, least=2, most=3),
        "clip": checks.flag,
        "normalized": checks.flag,
        "by_axis": checks.flag,
        "point": _OFFSET | {"unit": _word(Unit)},
    },
    "angle": {name: check for name, check in _OFFSET.items() if name != "unit"},
    "masks": {
        "channels": checks.whole,
        "stride": checks.whole,
        "crop_first": checks.flag,
        "times_objectness": checks.flag,
        "drop_empty": checks.flag,
    },
    "score": {
        "activation": _word(Activation, Activation.SIGMOID, Activation.SOFTMAX),
        "background": _background,
        "stored": _list_of(_word(Values)),
        "objectness_power": checks.positive,
        "class_power": checks.positive,
        "peaks": checks.flag,
        "shared": checks.flag,
        "skip_lone_class": checks.flag,
        "spare_class": checks.flag,
    },
}
EXPORT_SCHEMA: dict[str, Check] = {
    "arrangement": _word(Arrangement),
    "tensors": _list_of(_layout),
    "decoded": checks.flag,
    "box_forms": _list_of(one_of(BOX_FORMS)),
    "normalized": checks.flag,
    "bins": checks.whole,
    "row_order": _word(RowOrder),
    "by_class": checks.flag,
    "twin": checks.flag,
    "may_be_multiplied": checks.flag,
    "nms": checks.flag,
    "may_precede_nms": checks.flag,
    "by_score": checks.flag,
    "joined_extras": _word(Values, Values.LOGITS, Values.ACTIVATED),
    "first_class": partial(checks.whole, least=0, most=1),
    "resize": one_of((*RESIZES, UNKNOWN)),
    "clip": checks.flag,
    "names": _list_of(checks.text),
    "integers": partial(checks.several, check=_word(Field, Field.CLASS_ID, Field.COUNT)),
    "usual_rows": checks.whole,
}
EXTRA_DEFAULTS = {"keypoints": Keypoints(), "angle": Term(), "masks": Masks()}
"""What a table is merged into, where the base has none."""
_EXTRA_TABLES = {Field.KEYPOINTS: "keypoints", Field.ANGLE: "angle", Field.COEFFICIENTS: "masks"}
_SHARED_BY_LEVELS = ("sizes", "points")


def read(base: ModelSpec, file: Mapping[str, Any]) -> ModelSpec:
    """The base, with a file's tables merged into its own, and then the file's flat keys."""
    tables = {name: value for name, value in file.items() if name in SCHEMA and is_table(name, value)}
    checks.known_keys(file, [*keys.KEYS, *SCHEMA, "exports", "group", "identify", "pinned"])
    spec = _without_replaced_scales(base, tables)
    for name, table in tables.items():
        if name == "priors":
            spec, table = _with_levels(spec, table)
        spec = keys.with_member(
            spec, name, _merged(getattr(spec, name) or EXTRA_DEFAULTS[name], table, SCHEMA[name], name)
        )
    if "levels" in tables.get("priors", ()) or "strides" in tables.get("priors", ()):
        spec = replace(spec, priors=replace(spec.priors, anchors=(), mask=()))
    if spec.keypoints and "names" in tables.get("keypoints", ()):
        count = tables["keypoints"].get("count", len(spec.keypoints.names))
        if count != len(spec.keypoints.names):
            raise InputError(f"`keypoints.count` is {count}, but there are {len(spec.keypoints.names)} names")
        spec = keys.with_member(spec, "keypoints.count", count)
    overruled = {key: None for key in ("resize", "clip") if key in file}  # which the base's exports may have too
    inherited = tuple(keys.changed(each, overruled) for each in spec.exports)
    spec = replace(spec, exports=_exports(inherited, file.get("exports", {})))
    _refuse_stale_exports(base.exports, spec.exports, file.get("exports", {}))
    flat = keys.checked({name: value for name, value in file.items() if name in keys.KEYS and name not in tables})
    before, spec = spec, keys.applied(spec, flat)
    _refuse_overruled_keys(before, spec, tables, flat)

    names = [export.name for export in spec.exports]
    identify = _list_of(one_of(names))("identify", file["identify"]) if "identify" in file else ()
    spec = replace(spec, identify=identify, group=checks.text("group", file.get("group", spec.group)))
    _check_whole(spec)
    if "pinned" in file:
        spec = replace(spec, pinned=pinned_table.read(file["pinned"]))
        pinned_table.check_nothing_is_open(spec)
    return spec


def is_table(name: str, value: Any) -> bool:
    """`priors` and `keypoints` are flat keys too."""
    return isinstance(value, Mapping) or name not in keys.KEYS


def _merged(old: T, table: Any, schema: Mapping[str, Any], path: str) -> T:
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
    """A base's `scale_xy` is a gain and a bias for its sigmoid, so it gives way to a file's own rule for the centre."""
    box = _merged(base.box, tables.get("box", {}), SCHEMA["box"], "box")
    said = tables.get("box", {}).get("centre", ())
    if "gain" not in said and "bias" not in said and box.centre.function == base.box.centre.function:
        return base
    return keys.with_member(base, "priors.levels", tuple(each._replace(scale_xy=1.0) for each in base.priors.levels))


def _with_levels(spec: ModelSpec, table: Mapping[str, Any]) -> tuple[ModelSpec, Mapping[str, Any]]:
    """Expand the short ways to give levels, and return the spec and the rest of the `priors` table.

    `strides` alone gives the base's levels other strides. With `sizes` or `points`, it makes levels that are alike.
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
        rest["levels"] = [_with_inherited_scale(spec.priors.levels, each) for each in rest["levels"]]
    return spec, rest


def _with_inherited_scale(old: tuple[Level, ...], table: Any) -> Any:
    """New levels keep the base's `scale_xy`, which is part of its formula: that of their stride, or the only one."""
    if not old or not isinstance(table, Mapping) or "scale_xy" in table:
        return table
    scales = {each.scale_xy for each in [each for each in old if each.stride == table.get("stride")] or old}
    if len(scales) > 1:
        raise InputError("the base has a `scale_xy` for each of its grids; give one to each level of another stride")
    return {**table, "scale_xy": scales.pop()}


def _refuse_overruled_keys(
    spec: ModelSpec, after: ModelSpec, tables: Mapping[str, Any], flat: Mapping[str, Any]
) -> None:
    """Flat keys come after the tables, and some set the same members. Levels are only changed in part."""
    for path in paths_in(tables):
        own, now = _member(spec, path), _member(after, path)
        if "." not in path or path == "priors.levels" or isinstance(own, Term) or own is now or own == now:
            continue
        key = next(name for name in flat if _member(keys.applied(spec, _up_to(flat, name)), path) != own)
        raise InputError(f"`{path}` has no effect, because `{key}` sets it too; leave one out")


def _up_to(flat: Mapping[str, Any], last: str) -> dict[str, Any]:
    return dict([*flat.items()][: [*flat].index(last) + 1])


def _member(owner: Any, path: str) -> Any:
    for name in path.split("."):
        owner = getattr(owner, name, None)
    return owner


def _exports(inherited: tuple[Export, ...], tables: Any) -> tuple[Export, ...]:
    """A table adds an export, or changes the one of its name. `false` takes that away."""
    if not isinstance(tables, Mapping):
        checks.refuse("exports", tables, "a table for each export")
    exports = {export.name: export for export in inherited}
    for name, table in tables.items():
        if table is False:
            del exports[checks.choice("exports", name, exports)]
            continue
        if name not in exports:
            said = table.get("arrangement", name) if isinstance(table, Mapping) else name
            arrangement = EXPORT_SCHEMA["arrangement"](f"exports.{name}.arrangement", said)
            exports[name] = Export.plain(name, arrangement)
        exports[name] = _merged(exports[name], table, EXPORT_SCHEMA, f"exports.{name}")
    return tuple(exports.values())


def _refuse_stale_exports(inherited: tuple[Export, ...], now: tuple[Export, ...], tables: Mapping[str, Any]) -> None:
    """A file that reorders one export's fields must speak of those that were like it. Their shapes would not tell."""
    before = {export.name: export for export in inherited}
    for export in (each for each in now if each.name in before):
        old = before[export.name]
        if {pair[::-1] for pair in _field_order(old)}.isdisjoint(_field_order(export) - _field_order(old)):
            continue
        silent = [each for each in now if "tensors" not in tables.get(each.name, ())]
        if stale := [each.name for each in silent if set(each.tensors) & set(old.tensors)]:
            raise InputError(
                f"`exports.{export.name}` moves fields that are still in the base's order in {', '.join(stale)}; "
                f"give each its tensors too, or take it away, as with exports.{stale[0]} = false"
            )


def _field_order(export: Export) -> set[tuple[Field, Field]]:
    """Each field with each that follows it in one tensor. Extras that a lone tensor does not place come last."""
    pairs: set[tuple[Field, Field]] = set()
    for layout in export.tensors:
        unplaced = [field for field in _EXTRA_TABLES if len(layout) == 1 and field not in layout[0]]
        for fields in layout:
            pairs.update(combinations(fields, 2), product(fields, unplaced))
    return pairs


def _check_whole(spec: ModelSpec) -> None:
    """Refuse a description whose parts contradict each other, or lack one another."""
    if not spec.exports:
        raise InputError("has no `exports` and no `base`; 'detectpp models NAME' prints a file to start from")
    if sum(part is not None for part in (spec.keypoints, spec.angle, spec.masks)) > 1:
        raise InputError("has more than one of `keypoints`, `angle` and `masks`; a model can have one")
    if spec.angle and spec.box.form == BoxForm.XYXY:
        raise InputError("an oriented box has no corners; expected a `box.form` of cxcywh or sides")
    for export in spec.exports:
        where = f"`exports.{export.name}`"
        if not export.tensors:
            raise InputError(f'{where} does not say where the fields are; give its tensors, such as ["box | class"]')
        for field, table in _EXTRA_TABLES.items():
            if export.has(field) and getattr(spec, table) is None:
                raise InputError(f"{where} has the field {field}, but there is no `{table}` table")
        if export.arrangement == Arrangement.LIST and not export.decoded:
            raise InputError(f"{where} is a list, whose boxes are always decoded; make it rows")
        if export.is_by_level and any(map(export.has, (Field.COUNT, Field.ROI, Field.IMAGE, *MASK_FIELDS))):
            raise InputError(f"{where} has a count, an image, ROIs or masks, which only rows and lists can have")
        if export.names and len(export.names) != len(export.tensors[0]):
            raise InputError(f"{where} has {len(export.names)} names for {len(export.tensors[0])} tensors")
        needs_grids = export.is_by_level or not (export.decoded or export.has(Field.ROI))
        if needs_grids and not spec.priors.levels and not spec.has_sized_priors:
            raise InputError(f"{where} needs grids; give `priors.strides`, or say that it is decoded")
    if not spec.has_anchors and not all(level.stride or level.feature_size for level in spec.priors.levels):
        raise InputError("the grid of a level is not known; give `feature_size`, `stride` or `step`")
    if spec.uses_prior_sizes and not all(level.sizes for level in spec.priors.levels):
        raise InputError("a unit is prior, but a level of `priors` has no sizes")
    if spec.has_anchors and spec.score.activation == Activation.SOFTMAX and not spec.priors.unit:
        raise InputError("beside a softmax, anchors may be in cells, as in YOLOv2, or in pixels; give `anchor_units`")
    raw = {export.arrangement for export in spec.exports if not export.decoded}
    for key, is_set in (("peaks", spec.score.peaks), ("shared", spec.score.shared)):
        if is_set and raw - {Arrangement.MAPS}:
            raise InputError(
                f"`score.{key}` is for maps; take away the raw exports that are rows, as with rows = false"
            )


def paths_in(table: Mapping[str, Any], start: str = "") -> Iterator[str]:
    for name, value in table.items():
        yield start + name
        if isinstance(value, Mapping) and start + name != "tensors":
            yield from paths_in(value, f"{start}{name}.")
