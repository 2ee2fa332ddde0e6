"""Writes a reading as a pinned model file, with a comment on where each choice came from."""

from collections.abc import Collection
from dataclasses import replace

from detectpp import __version__
from detectpp.core.geometry import Size
from detectpp.core.vocabulary import Quant, Term
from detectpp.decoding import pyramids, results
from detectpp.decoding.frame import Frame
from detectpp.decoding.pinned import roles_of
from detectpp.decoding.reading import Grade, Reading
from detectpp.decoding.unpack import is_packed
from detectpp.errors import InputError
from detectpp.models import writing
from detectpp.models.candidates import CandidateModels
from detectpp.models.keys import KEYS
from detectpp.models.labels import Labels
from detectpp.models.spec import Coder, Export, Field, Level, ModelSpec, Priors
from detectpp.models.stored import Pinned, PinnedTensor, Stored

_READING_ATTRIBUTES = {"input_size": "pyramid", "keypoints.normalized": "keypoints_normalized"}
"""For some keys, the differently named attribute of a `Reading` that holds their value."""


def pinned_text(reading: Reading, frame: Frame, models: CandidateModels, sizes: Collection[Size | None]) -> str:
    """Return the text of a pinned model file.

    `frame` is the one that proved the reading, and `sizes` are the input sizes of all frames so far.
    """
    spec = reading.spec
    if not reading.input_size and not reading.needs_no_size:
        raise InputError(results.unknown_size(reading) + ("" if reading.resize else " and `resize`"))
    if not reading.resize:
        raise InputError("no tensor shows how the photo was resized; give `resize`, such as letterbox or stretch")
    is_dynamic = _is_dynamic(reading, models, sizes)
    remarks = [
        f"Pinned by detectpp {__version__} from {spec.name}{'' if models.is_named else ', which it identified'}. "
        "Keys without a comment are that model's own. Tensors like those below are decoded as this file says, "
        "whatever their values."
    ]
    pinned = _pinned_spec(reading, frame, is_dynamic)
    return writing.model_text(pinned, None, remarks, lambda key: _origin(key, reading, models))


def _is_dynamic(reading: Reading, models: CandidateModels, sizes: Collection[Size | None]) -> bool:
    """Return True if the input size may change from frame to frame."""
    spec = reading.spec
    if spec.pinned:
        return spec.pinned.is_dynamic
    if len(set(sizes)) > 1:
        if not reading.pyramid.levels:
            raise InputError(
                "the frames had inputs of several sizes, which their tensors do not show; pin each size separately"
            )
        return True
    if "input_size" in spec.given or not reading.input_size or not reading.pyramid.levels or spec.priors.any_size:
        return False
    return bool(models.file) or _could_swap_sides(reading, reading.input_size)


def _could_swap_sides(reading: Reading, size: Size) -> bool:
    """Return True if an input with its width and height swapped would give tensors of the same shapes.

    One frame then cannot show that the size is fixed, because the next photo could have the other orientation.
    """
    swapped, levels = (size[1], size[0]), reading.pyramid.levels
    if size in (swapped, reading.spec.stated_size) or reading.binding.prototypes:
        return False
    has_same_rows = sum(pyramids.row_counts(levels, size)) == sum(pyramids.row_counts(levels, swapped))
    return has_same_rows and reading.grades["pyramid"] != Grade.FACT


def _pinned_spec(reading: Reading, frame: Frame, is_dynamic: bool) -> ModelSpec:
    """Return the reading's model with every choice fixed to the one that the reading made."""
    spec, binding = reading.spec, reading.binding
    export, widths = binding.export, binding.widths
    priors = replace(spec.priors, levels=reading.pyramid.levels)
    if export.decoded:  # the grids then serve only to find or check the input size
        levels = tuple(Level(level.stride, points=level.priors_per_cell) for level in reading.pyramid.levels)
        priors = Priors(levels)
    elif spec.uses_prior_sizes:
        priors = replace(priors, unit=spec.size_unit)
    keypoints = spec.keypoints and replace(spec.keypoints, count=widths.keypoints, size=widths.keypoint_size)
    if keypoints and export.decoded:
        keypoints = replace(keypoints, point=Term(), normalized=reading.keypoints_normalized)
    classes: int | None = widths.classes
    if binding.has_single_score:
        classes = spec.usual_classes if export.by_class else None
    return replace(
        spec,
        exports=(_pinned_export(reading),),
        priors=priors,
        box=Coder() if export.decoded else replace(spec.box, bins=widths.bins),
        keypoints=keypoints,
        score=replace(spec.score, stored=(reading.values,)),
        selection=replace(
            spec.selection, end_to_end=None, nms=reading.nms, multi_label=reading.scoring.multi_label, clip=reading.clip
        ),
        stored=Stored(order=spec.stored.order, ignore=spec.stored.ignore),
        labels=Labels(reading.names) if reading.names else None,
        classes=classes,
        input_size=reading.input_size,
        is_size_usual=False,
        resize=reading.resize,
        pinned=_pinned_tensors(reading, frame, is_dynamic),
    )


def _pinned_export(reading: Reading) -> Export:
    """Return an export that allows only the reading's field groups and box format."""
    export, groups = reading.binding.export, reading.binding.field_groups
    if export.by_class:  # without the class ids that `unpack` adds
        groups = export.tensors[0]
    elif reading.binding.parts[0].views.filled_rows:
        groups = (*groups, (Field.COUNT,))
    if reading.is_multiplied:
        groups = tuple(
            tuple(Field.IGNORE if field == Field.OBJECTNESS else field for field in fields) for fields in groups
        )
    pinned = replace(Export.plain(export.arrangement, export.arrangement), tensors=(groups,), decoded=export.decoded)
    pinned = replace(pinned, row_order=export.row_order, by_class=export.by_class, twin=export.twin)
    pinned = replace(pinned, by_score=export.by_score, joined_extras=export.joined_extras)
    if reading.binding.has_own_names and reading.binding.has_spare_tensors:
        pinned = replace(pinned, tensors=export.tensors[:1], names=export.names)
    if reading.box_form:
        return replace(pinned, box_forms=(reading.box_form,), normalized=reading.normalized)
    return pinned


def _pinned_tensors(reading: Reading, frame: Frame, is_dynamic: bool) -> Pinned:
    """Return the `pinned` table: the frame's tensors, each with its role and quantisation."""
    binding, count = reading.binding, len(frame.tensors)
    is_ragged = is_packed(_pinned_export(reading)) and (count <= 2 or binding.export.by_class)
    roles = [("", "")] * count if is_ragged else roles_of(binding)
    if reading.is_multiplied:
        roles = [(holds.replace(Field.OBJECTNESS, Field.IGNORE), axes) for holds, axes in roles]
    quant = [Quant()] * count if is_ragged else reading.quant
    names = frame.names or [""] * count
    tensors = [
        PinnedTensor(name, shape, dtype, *role, None if pair == Quant() else pair)
        for name, shape, dtype, role, pair in zip(names, frame.shapes, frame.type_names, roles, quant, strict=True)
    ]
    if binding.is_list:  # only a padded list in one tensor has a fixed length
        has_fixed_rows = not is_ragged and len(binding.field_groups) == 1 and frame.tensors[0].ndim > 2
    else:
        has_fixed_rows = not is_dynamic and not binding.parts[0].views.rois
    return Pinned(tuple(tensors), binding.rows if has_fixed_rows else None, is_dynamic, frame.is_headerless)


def _origin(key: str, reading: Reading, models: CandidateModels) -> str:
    """Return where the value of a flat key or a table's path came from, or "" if it is the model's own."""
    flat_names = {"exports.box_forms": "box_form", "exports.normalized": "normalized", "priors.levels": "strides"}
    key = flat_names.get(key) or next((name for name, definition in KEYS.items() if definition.place == key), key)
    if models.file and key in models.file.options and models.file.options[key] == models.options[key]:
        return f"from {models.file.name}"
    if key in reading.spec.given:
        return "given as an option"
    grade = reading.grades.get(_READING_ATTRIBUTES.get(key, key))
    if grade == Grade.PROOF:
        return "shown by the values"
    if grade == Grade.USUAL:
        return "assumed, as the usual one"
    is_from_shapes = key in ("classes", "keypoints") or (key == "input_size" and not reading.spec.stated_size)
    return "from the shapes" if is_from_shapes else ""
