"""The keys of a model file's tables, with the function that validates each value."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from functools import partial
from typing import Any

from detectpp.core import checks
from detectpp.core.checks import Check, one_of
from detectpp.core.geometry import RESIZES
from detectpp.core.vocabulary import Activation, BoxForm, Function, Term, Unit
from detectpp.errors import InputError
from detectpp.models import keys, levels
from detectpp.models.spec import (
    BOX_FORMS,
    MASK_FIELDS,
    UNKNOWN,
    Arrangement,
    Field,
    FieldGroups,
    Keypoints,
    Masks,
    RowOrder,
    SizeUnit,
    Step,
    Values,
)
from detectpp.ops.priors import CLIPS

_FIELDS = tuple(Field)


def _enum_member(kind: type[StrEnum], *members: StrEnum) -> Check:
    """Return a check that converts text to a member of an enum. If `members` are given, it allows only those."""
    return lambda name, value: kind(checks.choice(name, value, members or tuple(kind)))


def list_of(check: Check) -> Check:
    """Return a check for a non-empty list. A single value counts as a list of one."""

    def read(name: str, value: Any) -> tuple[Any, ...]:
        members = value if isinstance(value, list) else [value]
        return tuple(check(name, member) for member in members) or checks.refuse(name, value, "at least one value")

    return read


def _background(name: str, value: Any) -> int | None:
    words = {"none": None, "first": 0, "last": -1}
    return words[checks.choice(name, value, words)] if isinstance(value, str) else checks.index(name, value)


def _field_groups(name: str, text: Any) -> FieldGroups:
    """Parse text such as "box | objectness class". A bar separates tensors, and a space separates fields."""
    groups = [_parse_fields(name, part) for part in checks.text(name, text).split("|")]
    if not _are_valid(groups):
        expected = "box (or centre and size), and class (or score); no field twice; and any count or mask by itself"
        checks.refuse(name, text, expected)
    return tuple(sorted(groups, key=lambda fields: fields[0] in MASK_FIELDS))  # `bind` expects masks last


def _parse_fields(name: str, text: str) -> tuple[Field, ...]:
    """Parse the fields of one tensor. `ignore*4` stands for four `ignore` fields."""
    fields: list[Field] = []
    for token in text.split():
        word, _, times = token.partition("*")
        if word not in _FIELDS:
            raise InputError(f"`{name}` has no field {word!r}; {checks.nearest(word, _FIELDS)}")
        fields += [Field(word)] * checks.whole(name, times or 1, most=4096)
    return tuple(fields)


def _are_valid(groups: Sequence[tuple[Field, ...]]) -> bool:
    """Return True if the groups have a box and a score, repeat no field, and give a count or a mask its own tensor."""
    named = [field for fields in groups for field in fields if field != Field.IGNORE]
    has_box = {Field.BOX, Field.CENTRE, Field.SIZE} & set(named) in ({Field.BOX}, {Field.CENTRE, Field.SIZE})
    has_score = (Field.CLASS in named) != (Field.SCORE in named) and not {Field.CLASS, Field.CLASS_ID} <= set(named)
    are_alone = all(len(fields) == 1 for fields in groups if {Field.COUNT, *MASK_FIELDS}.intersection(fields))
    return all(groups) and has_box and has_score and are_alone and len(set(named)) == len(named)


_TERM: dict[str, Check] = {
    "function": _enum_member(Function, *list(Function)[: list(Function).index(Function.SQUARED)]),
    "gain": checks.number,
    "unit": _enum_member(Unit, Unit.PIXEL, Unit.INPUT, Unit.STRIDE, Unit.PRIOR),
}
_OFFSET = _TERM | {"bias": checks.number}
SCHEMA: dict[str, Any] = {
    "priors": {
        "levels": levels.read_levels,
        "offset": checks.number,
        "step": _enum_member(Step),
        "unit": _enum_member(SizeUnit),
        "clip": one_of(CLIPS),
        "variances": checks.variances,
        "by_field": checks.flag,
        "any_size": checks.flag,
        "table": keys.prior_table,
        "table_form": one_of(keys.PRIOR_FORMS),
    },
    "box": {
        "form": _enum_member(BoxForm),
        "centre": _OFFSET,
        "size": _TERM | {"limit": checks.number},
        "y_first": checks.flag,
        "bins": checks.whole,
        "per_class": checks.flag,
    },
    "keypoints": {
        "count": checks.whole,
        "names": list_of(checks.text),
        "size": partial(checks.whole, least=2, most=3),
        "clip": checks.flag,
        "normalized": checks.flag,
        "by_axis": checks.flag,
        "point": _OFFSET | {"unit": _enum_member(Unit)},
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
        "activation": _enum_member(Activation, Activation.SIGMOID, Activation.SOFTMAX),
        "background": _background,
        "stored": list_of(_enum_member(Values)),
        "objectness_power": checks.positive,
        "class_power": checks.positive,
        "peaks": checks.flag,
        "shared": checks.flag,
        "skip_lone_class": checks.flag,
        "spare_class": checks.flag,
    },
}
EXPORT_SCHEMA: dict[str, Check] = {
    "arrangement": _enum_member(Arrangement),
    "tensors": list_of(_field_groups),
    "decoded": checks.flag,
    "box_forms": list_of(one_of(BOX_FORMS)),
    "normalized": checks.flag,
    "bins": checks.whole,
    "row_order": _enum_member(RowOrder),
    "by_class": checks.flag,
    "twin": checks.flag,
    "may_be_multiplied": checks.flag,
    "nms": checks.flag,
    "may_precede_nms": checks.flag,
    "by_score": checks.flag,
    "joined_extras": _enum_member(Values, Values.LOGITS, Values.ACTIVATED),
    "first_class": partial(checks.whole, least=0, most=1),
    "resize": one_of((*RESIZES, UNKNOWN)),
    "clip": checks.flag,
    "names": list_of(checks.text),
    "integers": partial(checks.several, check=_enum_member(Field, Field.CLASS_ID, Field.COUNT)),
    "usual_rows": checks.whole,
}
EXTRA_DEFAULTS = {"keypoints": Keypoints(), "angle": Term(), "masks": Masks()}
"""The defaults that one of these tables is merged into, if the base model has no such table."""
EXTRA_TABLES = {Field.KEYPOINTS: "keypoints", Field.ANGLE: "angle", Field.COEFFICIENTS: "masks"}
"""The table that each of these fields needs."""


def is_table(name: str, value: Any) -> bool:
    """Return True if this entry of a file is a table. `priors` and `keypoints` can also be flat keys."""
    return isinstance(value, Mapping) or name not in keys.KEYS


def paths_in(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted path of every key and table in a parsed file, except those inside `tensors`."""
    for name, value in table.items():
        yield prefix + name
        if isinstance(value, Mapping) and prefix + name != "tensors":
            yield from paths_in(value, f"{prefix}{name}.")
