"""Rejects the keys of a model file that have no effect on the model that the file describes."""

from collections.abc import Callable, Mapping
from typing import Any

from detectpp.core.vocabulary import BoxForm
from detectpp.errors import InputError
from detectpp.models import keys
from detectpp.models.schema import SCHEMA, is_table, paths_in
from detectpp.models.spec import Arrangement, Export, Field, ModelSpec


def refuse_idle_keys(spec: ModelSpec, file: Mapping[str, Any]) -> None:
    """Raise InputError if a key of the parsed `file` has no effect on `spec`, the model that was read from it."""
    for path in paths_in(file):
        is_flat = path in keys.KEYS and not (path in SCHEMA and is_table(path, file[path]))
        if reason := _why_idle(spec, path, is_flat):
            raise InputError(f"`{path}` has no effect, because {reason}; leave it out")


def _any_export(test: Callable[[Export], object]) -> Callable[[ModelSpec], bool]:
    return lambda spec: any(map(test, spec.exports))


def _runs_nms(spec: ModelSpec) -> bool:
    return spec.selection.nms != "none"


def _takes_decoded(spec: ModelSpec) -> bool:
    return spec.takes_shared_lists or any(export.decoded for export in spec.exports)


# A requirement is a test that must pass for a key to have an effect, and the reason to report if it fails.
_IS_RAW = _any_export(lambda export: not export.decoded), "every export is decoded"
_HAS_CLASSES = _any_export(lambda export: export.has(Field.CLASS)), "no export has a score for each class"
_HAS_OBJECTNESS = _any_export(lambda export: export.has(Field.OBJECTNESS)), "no export has an objectness"
_HAS_MAPS = _any_export(lambda export: export.arrangement == Arrangement.MAPS), "no export is maps"
_RUNS_NMS = _runs_nms, "nms is none"
_USES_SIZES = (lambda spec: spec.uses_prior_sizes), "no unit is prior"
_REQUIREMENTS: dict[str, tuple[Callable[[ModelSpec], object], str]] = {
    "box": _IS_RAW,
    "keypoints.point": _IS_RAW,
    **dict.fromkeys((f"angle.{name}" for name in SCHEMA["angle"]), _IS_RAW),
    **dict.fromkeys(("priors.offset", "priors.step", "priors.variances"), _IS_RAW),
    **dict.fromkeys(("normalized", "box_form"), (_takes_decoded, "no export is decoded")),
    "box.centre": (lambda spec: spec.box.form != BoxForm.SIDES, "sides have no centre"),
    "box.size": (lambda spec: spec.box.form != BoxForm.XYXY, "corners have no size"),
    "priors.sizes": _USES_SIZES,
    "priors.unit": _USES_SIZES,
    "priors.clip": _USES_SIZES,
    "priors.by_field": _HAS_MAPS,
    "score.shared": _HAS_MAPS,
    "score.peaks": _HAS_MAPS,
    "score.background": _HAS_CLASSES,
    "background": _HAS_CLASSES,
    "multi_label": _HAS_CLASSES,
    "score.objectness_power": _HAS_OBJECTNESS,
    "score.skip_lone_class": _HAS_OBJECTNESS,
    "score.spare_class": _HAS_CLASSES,
    "masks.times_objectness": _HAS_OBJECTNESS,
    "iou_threshold": (lambda spec: spec.selection.nms not in ("none", "gaussian"), "this nms has no threshold"),
    "agnostic": _RUNS_NMS,
    "nms_space": _RUNS_NMS,
    "end_to_end": (lambda spec: spec.selection.nms is None, "nms is set"),
    "overlap_measure": _RUNS_NMS,
    "beta": (lambda spec: spec.selection.nms == "diou", "nms is not diou"),
    "sigma": (lambda spec: spec.selection.nms == "gaussian", "nms is not gaussian"),
    "clip_before_nms": (lambda spec: not spec.angle, "the boxes are oriented"),
    "min_size": (lambda spec: not spec.angle, "the boxes are oriented"),
    "resized_size": (lambda spec: spec.resize != "stretch", "a stretched photo fills the input"),
    "priors.levels": (
        lambda spec: spec.uses_prior_sizes or not any(level.sizes for level in spec.priors.levels),
        "its sizes count only where a unit is prior",
    ),
}
_EXPORT_REQUIREMENTS: dict[str, tuple[Callable[[Export], object], str]] = {
    "box_forms": (lambda export: export.decoded, "its boxes are not decoded"),
    "normalized": (lambda export: export.decoded, "its boxes are not decoded"),
    "twin": (lambda export: export.decoded, "its boxes are not decoded"),
    "bins": (lambda export: not export.decoded, "its boxes are decoded"),
    "row_order": (lambda export: export.arrangement in (Arrangement.ROWS, Arrangement.LEVEL_ROWS), "it has no rows"),
    "by_class": (lambda export: export.arrangement == Arrangement.LIST, "it is not a list"),
    "may_precede_nms": (lambda export: export.arrangement == Arrangement.LIST, "it is not a list"),
    "by_score": (lambda export: export.arrangement == Arrangement.LIST, "it is not a list"),
    "first_class": (lambda export: export.has(Field.CLASS_ID), "it has no class ids"),
    "joined_extras": (lambda export: export.arrangement == Arrangement.MAPS, "it has no maps"),
    "may_be_multiplied": (lambda export: export.has(Field.OBJECTNESS), "it has no objectness"),
}


def _why_idle(spec: ModelSpec, path: str, is_flat: bool) -> str | None:
    """Return the reason why the key at `path` has no effect on the spec, or None if it has one."""
    if is_flat and not keys.KEYS[path].applies(spec):
        return "it belongs to another kind of detector"
    for export in spec.exports:
        key = path.removeprefix(f"exports.{export.name}.")
        if path.startswith("exports.") and key in _EXPORT_REQUIREMENTS:
            export_test, reason = _EXPORT_REQUIREMENTS[key]
            if not export_test(export):
                return reason
    if path in _REQUIREMENTS:
        test, reason = _REQUIREMENTS[path]
        if not test(spec):
            return reason
    return None
