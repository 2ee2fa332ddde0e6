"""Reads version-1 model files, which name a `family` or a `base` and have only flat keys.

They keep the meaning that they had in 0.1.0: `version1.toml` has that release's defaults and presets.
"""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from detectpp.core import checks
from detectpp.errors import InputError
from detectpp.models import keys, version2
from detectpp.models.spec import Export, ModelSpec, Selection

_FAMILY_SPECIFIC = ("background", "y_first", "end_to_end")
"""Keys that 0.1.0 ignored in most families, and that now apply to any model."""


@cache
def _released() -> dict[str, Any]:
    """Return the presets and families of 0.1.0."""
    return tomllib.loads((files("detectpp.models") / "version1.toml").read_text("utf-8"))


def knows_base(name: object) -> bool:
    """Return True if `name` was a preset in 0.1.0."""
    return isinstance(name, str) and name in _released()["bases"]


def read(file: Mapping[str, Any], preset: Callable[[str], ModelSpec], shared: Sequence[Export]) -> ModelSpec:
    """Read a parsed version-1 file. `preset` loads a preset, and `shared` are the exports that models share."""
    file_keys = dict(file)
    if tables := [name for name, value in file_keys.items() if isinstance(value, Mapping)]:
        raise InputError(f"`{tables[0]}` is a table, which version 1 lacks; start the file with version = 3")
    base = dict(_released()["bases"][file_keys.pop("base")]) if "base" in file_keys else {}
    name = file_keys.pop("family", base.pop("family", None))
    if name is None:
        raise InputError("says neither its family nor its base; 'detectpp models NAME' prints a file to start from")
    if "input_size" in base:
        base["usual_input_size"] = base.pop("input_size")
    spec = _family(name, preset)
    family_keys = _released()["families"][name]["heeds"]
    for values in (keys.checked(base), keys.checked(file_keys)):
        before = spec
        spec = keys.applied(
            spec, {key: values[key] for key in values if key not in _FAMILY_SPECIFIC or key in family_keys}
        )
        spec = version2.with_side_effects(before, spec, values)
    spec = version2.with_finished_lists(spec, shared)
    return version2.with_nms_by_export(spec, raw_rows_need_nms=not spec.selection.end_to_end)


def _family(name: object, preset: Callable[[str], ModelSpec]) -> ModelSpec:
    """Return a model with a family's formulas and exports, but without any preset's anchors or strides."""
    families = _released()["families"]
    facts = families[checks.choice("family", name, families)]
    template = preset(facts["like"])
    return ModelSpec(
        exports=version2.as_released(template).exports,
        priors=replace(template.priors, levels=(), anchors=(), anchor_masks=()),
        box=template.box,
        score=template.score,
        selection=Selection(multi_label=facts.get("multi_label")),
        resize="stretch",
    )
