"""Reads version-2 model files, and converts them so that they keep the meaning that they had in 0.2.0.

They have today's tables and keys. But `bins`, `variances` and `priors.strides` each changed more than one attribute,
`end_to_end` left NMS to the values, and some presets had other numbers.
"""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from detectpp.core.vocabulary import BoxForm
from detectpp.models import keys, tables
from detectpp.models.spec import Arrangement, Export, ModelSpec


@cache
def _history() -> dict[str, Any]:
    return tomllib.loads((files("detectpp.models") / "version2.toml").read_text("utf-8"))


def as_released(preset: ModelSpec) -> ModelSpec:
    """Return a preset as 0.2.0 had it."""
    exports = tuple(export for export in preset.exports if export.name not in _history()["new_exports"])
    preset = replace(preset, exports=exports)
    for change in _history()["changes"]:
        if preset.name in change["presets"]:
            preset = tables.read(preset, change["undo"])
    return preset


def read(base: ModelSpec, file: Mapping[str, Any], shared: Sequence[Export]) -> ModelSpec:
    """Merge a parsed file into its base. `shared` are the exports that models share."""
    base = as_released(base)
    priors = file.get("priors")
    if isinstance(priors, Mapping) and "strides" in priors and "sizes" not in priors:
        file = {**file, "priors": {"points": 1, **priors}}
    spec = with_finished_lists(with_side_effects(base, tables.read(base, file), file), shared)
    if spec.selection.end_to_end is None:
        return spec
    has_two_heads = (
        spec.box.form == BoxForm.SIDES and spec.box.bins == 1
    )  # their raw exports hold the head that needs NMS
    return with_nms_by_export(spec, raw_rows_need_nms=has_two_heads or not spec.selection.end_to_end)


def with_side_effects(base: ModelSpec, spec: ModelSpec, flat: Mapping[str, Any]) -> ModelSpec:
    """Return the spec with the side effects that these flat keys had before version 3."""
    if "variances" in flat and keys.KEYS["variances"].applies(spec):
        spec = keys.with_member(keys.with_member(spec, "box.centre.gain", 1.0), "box.size.gain", 1.0)
    if not spec.selection.clip:
        spec = keys.with_member(spec, "selection.clip_before_nms", "none")
    if "bins" in flat and (spec.box.bins > 1) != (base.box.bins > 1):
        spec = keys.with_usual_extras(spec)
    return spec


def with_nms_by_export(spec: ModelSpec, raw_rows_need_nms: bool) -> ModelSpec:
    """Return the spec with `end_to_end` replaced by an `nms` flag on each export."""

    def converted(export: Export) -> Export:
        if export.arrangement == Arrangement.LIST:
            return export
        return replace(export, nms=raw_rows_need_nms or (export.decoded and "cxcywh" in export.box_forms))

    exports = tuple(map(converted, spec.exports))
    return replace(spec, exports=exports, selection=replace(spec.selection, end_to_end=None))


def with_finished_lists(spec: ModelSpec, shared: Sequence[Export]) -> ModelSpec:
    """Add the plain shared lists to the model's own exports, so that they do not get a second NMS."""
    taken = {export.name for export in spec.exports}
    plain = [export for export in shared if export.may_precede_nms and export.name not in taken]
    return replace(spec, exports=(*spec.exports, *plain)) if spec.takes_shared_lists else spec
