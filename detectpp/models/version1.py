"""Version-1 model files, which name a `family` or a `base` and have only flat keys.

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

_ONLY_IN_SOME = ("background", "y_first", "end_to_end")
"""Keys that 0.1.0 passed over in most families, and that now apply to any model."""


@cache
def _released() -> dict[str, Any]:
    return tomllib.loads((files("detectpp.models") / "version1.toml").read_text("utf-8"))


def knows_base(name: object) -> bool:
    return isinstance(name, str) and name in _released()["bases"]


def read(file: Mapping[str, Any], preset: Callable[[str], ModelSpec], shared: Sequence[Export]) -> ModelSpec:
    own = dict(file)
    if tables := [name for name, value in own.items() if isinstance(value, Mapping)]:
        raise InputError(f"`{tables[0]}` is a table, which version 1 lacks; start the file with version = 3")
    base = dict(_released()["bases"][own.pop("base")]) if "base" in own else {}
    name = own.pop("family", base.pop("family", None))
    if name is None:
        raise InputError("says neither its family nor its base; 'detectpp models NAME' prints a file to start from")
    if "input_size" in base:
        base["usual_input_size"] = base.pop("input_size")
    spec = _family(name, preset)
    heeded = _released()["families"][name]["heeds"]
    for values in (keys.checked(base), keys.checked(own)):
        before = spec
        spec = keys.applied(spec, {key: values[key] for key in values if key not in _ONLY_IN_SOME or key in heeded})
        spec = version2.with_side_effects(before, spec, values)
    spec = version2.with_finished_lists(spec, shared)
    return version2.with_nms_by_export(spec, raw_rows_need_nms=not spec.selection.end_to_end)


def _family(name: object, preset: Callable[[str], ModelSpec]) -> ModelSpec:
    """A family's formulas and exports, with none of a preset's own numbers."""
    families = _released()["families"]
    facts = families[checks.choice("family", name, families)]
    like = preset(facts["like"])
    return ModelSpec(
        exports=version2.as_released(like).exports,
        priors=replace(like.priors, levels=(), anchors=(), mask=()),
        box=like.box,
        score=like.score,
        selection=Selection(multi_label=facts.get("multi_label")),
        resize="stretch",
    )
