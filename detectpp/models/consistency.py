"""Checks that the parts of a model file agree with each other, and that none is missing."""

from collections.abc import Mapping
from itertools import combinations, product
from typing import Any

from detectpp.core.vocabulary import Activation, BoxForm
from detectpp.errors import InputError
from detectpp.models.schema import EXTRA_TABLES
from detectpp.models.spec import (
    MASK_FIELDS,
    Arrangement,
    Export,
    Field,
    ModelSpec,
)


def refuse_stale_exports(inherited: tuple[Export, ...], exports: tuple[Export, ...], tables: Mapping[str, Any]) -> None:
    """Raise InputError if a file reorders one export's fields, but not those of exports that had the same fields.

    Both orders give the same shapes, so the old order could be chosen by mistake.
    """
    inherited_by_name = {export.name: export for export in inherited}
    for export in exports:
        old = inherited_by_name.get(export.name)
        if not old or {pair[::-1] for pair in _field_order(old)}.isdisjoint(_field_order(export) - _field_order(old)):
            continue
        unchanged = [sibling for sibling in exports if "tensors" not in tables.get(sibling.name, ())]
        if stale := [sibling.name for sibling in unchanged if set(sibling.tensors) & set(old.tensors)]:
            raise InputError(
                f"`exports.{export.name}` moves fields that are still in the base's order in {', '.join(stale)}; "
                f"give each its tensors too, or take it away, as with exports.{stale[0]} = false"
            )


def _field_order(export: Export) -> set[tuple[Field, Field]]:
    """Return every pair of fields of which the first comes before the second in some tensor.

    If an export has a single tensor, the keypoints, angle or coefficients that it does not list count as last.
    """
    pairs: set[tuple[Field, Field]] = set()
    for field_groups in export.tensors:
        unlisted = [field for field in EXTRA_TABLES if len(field_groups) == 1 and field not in field_groups[0]]
        for fields in field_groups:
            pairs.update(combinations(fields, 2), product(fields, unlisted))
    return pairs


def check_spec(spec: ModelSpec) -> None:
    """Raise InputError if parts of the description contradict each other, or if a needed part is missing."""
    if not spec.exports:
        raise InputError("has no `exports` and no `base`; 'detectpp models NAME' prints a file to start from")
    if sum(part is not None for part in (spec.keypoints, spec.angle, spec.masks)) > 1:
        raise InputError("has more than one of `keypoints`, `angle` and `masks`; a model can have one")
    if spec.angle and spec.box.form == BoxForm.XYXY:
        raise InputError("an oriented box has no corners; expected a `box.form` of cxcywh or sides")
    for export in spec.exports:
        _check_export_fields(spec, export)
        _check_export_has_grids(spec, export)
    _check_priors(spec)
    _check_scoring(spec)


def _check_export_fields(spec: ModelSpec, export: Export) -> None:
    where = f"`exports.{export.name}`"
    if not export.tensors:
        raise InputError(f'{where} does not say where the fields are; give its tensors, such as ["box | class"]')
    for field, table in EXTRA_TABLES.items():
        if export.has(field) and getattr(spec, table) is None:
            raise InputError(f"{where} has the field {field}, but there is no `{table}` table")
    if export.arrangement == Arrangement.LIST and not export.decoded:
        raise InputError(f"{where} is a list, whose boxes are always decoded; make it rows")
    if export.is_by_level and any(map(export.has, (Field.COUNT, Field.ROI, Field.IMAGE, *MASK_FIELDS))):
        raise InputError(f"{where} has a count, an image, ROIs or masks, which only rows and lists can have")
    if export.names and len(export.names) != len(export.tensors[0]):
        raise InputError(f"{where} has {len(export.names)} names for {len(export.tensors[0])} tensors")


def _check_export_has_grids(spec: ModelSpec, export: Export) -> None:
    needs_grids = export.is_by_level or not (export.decoded or export.has(Field.ROI))
    if needs_grids and not spec.priors.levels and not spec.has_sized_priors:
        raise InputError(f"`exports.{export.name}` needs grids; give `priors.strides`, or say that it is decoded")


def _check_priors(spec: ModelSpec) -> None:
    if not spec.has_anchors and not all(level.stride or level.feature_size for level in spec.priors.levels):
        raise InputError("the grid of a level is not known; give `feature_size`, `stride` or `step`")
    if spec.uses_prior_sizes and not all(level.sizes for level in spec.priors.levels):
        raise InputError("a unit is prior, but a level of `priors` has no sizes")
    if spec.has_anchors and spec.score.activation == Activation.SOFTMAX and not spec.priors.unit:
        raise InputError("with a softmax, anchors may be in cells, as in YOLOv2, or in pixels; give `anchor_units`")


def _check_scoring(spec: ModelSpec) -> None:
    has_raw_rows = any(not export.decoded and export.arrangement != Arrangement.MAPS for export in spec.exports)
    for key, is_set in (("peaks", spec.score.peaks), ("shared", spec.score.shared)):
        if is_set and has_raw_rows:
            raise InputError(
                f"`score.{key}` is for maps; take away the raw exports that are rows, as with rows = false"
            )
