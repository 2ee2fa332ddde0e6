"""Defines the flat keys. Each is a keyword of `Decoder` and a key of model files, and most are command options too.

`KEYS` is the only table of them. For each key it has the function that validates a value, the place in a `ModelSpec`
that the value goes to, and the text for `--help` and the manual. Most keys set one attribute of the spec, as the key
with that path in a model file's tables does. Only `task`, the two keys of the input size and darknet's lists set
several.
"""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from detectpp.core import checks
from detectpp.core.array_types import Array
from detectpp.core.checks import Check, one_of
from detectpp.core.geometry import RESIZES, Size
from detectpp.core.vocabulary import Activation, BoxForm, Function, Quant, Term, Unit
from detectpp.errors import InputError, about
from detectpp.io.files import name_of
from detectpp.io.tensors.headerless import RawForm, raw_dtype
from detectpp.io.tensors.reader import read_arrays
from detectpp.models import levels
from detectpp.models.labels import BUILT_IN, read_labels
from detectpp.models.spec import BOX_FORMS, TASKS, Keypoints, Masks, ModelSpec, SizeUnit, Values
from detectpp.models.stored import NamedTensor
from detectpp.ops.nms import ALL_METHODS, MEASURES
from detectpp.ops.region import ANCHOR_UNITS, LAYOUTS

T = TypeVar("T")

ROLES = ("boxes", "centres", "sizes", "objectness", "scores", "classes", "extras", "rois")
PRIOR_FORMS = ("xyxy", "cxcywh", "cycxhw")
_DARKNET_LISTS = ("anchors", "mask", "strides", "scale_xy")

Setter: TypeAlias = Callable[[ModelSpec, Any], ModelSpec]


class Key(NamedTuple):
    """The definition of one flat key."""

    check: Check
    place: str | Setter | None  # a dotted path in the spec, or a setter. None for darknet's lists, which go together
    meaning: str  # the text for `--help` and the manual
    applies: Callable[[ModelSpec], object] = lambda spec: True  # false for a model on which the key has no effect
    convert: Callable[[Any], Any] = lambda value: value  # converts the key's value to the attribute's value


def changed(owner: T, members: Mapping[str, Any]) -> T:
    """Return a copy of a frozen dataclass or a named tuple, with some attributes replaced."""
    return owner._replace(**members) if isinstance(owner, tuple) else replace(owner, **members)  # type: ignore


def with_member(owner: T, path: str, value: Any) -> T:
    """Return a copy of `owner` with the attribute at a dotted path replaced."""
    name, _, rest = path.partition(".")
    return changed(owner, {name: with_member(getattr(owner, name), rest, value) if rest else value})


def _several(check: Check) -> Check:
    return partial(checks.several, check=check)


def _groups(value: Any) -> list[Any]:
    """Return a list of lists, given that or a single list. Text with commas counts as a list."""
    members = [value] if isinstance(value, str) else checks.items(value)
    return members if any(len(checks.items(member)) > 1 or np.ndim(member) for member in members) else [members]


def _anchor_masks(name: str, value: Any) -> levels.AnchorMasks:
    is_texts = isinstance(value, list | tuple) and all(isinstance(member, str) for member in value)
    groups = checks.items(value) if is_texts else _groups(value)
    anchor_masks = tuple(checks.several(name, group, checks.index) for group in groups)
    if not anchor_masks or not all(anchor_masks):
        checks.refuse(name, value, "the numbers of each head's anchors, such as 3,4,5")
    return anchor_masks


def _scales(name: str, value: Any) -> tuple[float, ...]:
    scales = tuple(checks.positive(name, scale) for member in checks.items(value) for scale in checks.items(member))
    return scales or checks.refuse(name, value, "a number, or one for each grid")


def _quant(name: str, value: Any) -> tuple[Quant, ...]:
    pairs = [checks.items(group) for group in _groups(value)]
    if any(len(pair) != 2 for pair in pairs):
        checks.refuse(name, value, "a scale and a zero point, such as 0.0039,-128")
    return tuple(Quant(checks.not_negative(name, scale), checks.number(name, zero)) for scale, zero in pairs)


def _quant_by_name(value: Any) -> dict[str, Any]:
    """Return each tensor name's scale and zero point, from a mapping or from texts such as `boxes=0.5,0`.

    The result is empty if `value` names no tensors.
    """
    if isinstance(value, Mapping):
        return {str(name): pair for name, pair in value.items()}
    texts = [value] if isinstance(value, str) else value
    if isinstance(texts, list | tuple) and all(isinstance(text, str) and "=" in text for text in texts):
        return dict(text.rsplit("=", 1) for text in texts)
    return {}


def _words(name: str, value: Any) -> tuple[str, ...]:
    """Read a list of names or numbers. Text is split only at commas, because a name may contain spaces."""
    words = tuple(str(word).strip() for word in (value.split(",") if isinstance(value, str) else checks.items(value)))
    return tuple(filter(None, words)) or checks.refuse(name, value, "names or numbers, with commas between them")


def _named_tensors(name: str, tables: Any) -> tuple[NamedTensor, ...]:
    """Read the `tensors` key, which has a table for each tensor name."""
    if not isinstance(tables, Mapping) or not all(isinstance(table, Mapping) for table in tables.values()):
        checks.refuse(name, tables, "a table for each tensor's name, with any of shape, dtype and quant")
    tensors = []
    for tensor, table in tables.items():
        with about(f"tensor {tensor}"):
            checks.known_keys(table, ("shape", "dtype", "quant"))
            if "dtype" in table and "shape" not in table:
                raise InputError("`dtype` is for headerless files, which need `shape` too")
            shape, dtype = table.get("shape"), raw_dtype(checks.text("dtype", table.get("dtype", "float32")))
            form = None if shape is None else RawForm(checks.several("shape", shape, checks.whole), dtype, tensor)
            tensors.append(
                NamedTensor(tensor, form, _quant("quant", [table["quant"]])[0] if "quant" in table else None)
            )
    return tuple(tensors)


def prior_table(name: str, value: Any) -> tuple[Array, ...]:
    """Read the arrays of priors from an array, a list of arrays, or a file."""
    if isinstance(value, str | os.PathLike):
        arrays = tuple(array for array, _ in read_arrays([os.fspath(value)]))
        if not arrays:
            raise InputError(f"{name_of(os.fspath(value))}: holds no priors")
        return arrays
    try:
        is_list_of_arrays = isinstance(value, list | tuple) and value and all(np.ndim(member) > 1 for member in value)
        return tuple(map(np.asarray, value if is_list_of_arrays else [value]))
    except ValueError:
        checks.refuse(name, value, "an array of priors, or a file of them")


def _set_task(spec: ModelSpec, task: str) -> ModelSpec:
    if task == spec.task:
        return spec
    spec = replace(
        spec,
        keypoints=Keypoints(size=3) if task == "pose" else None,
        masks=Masks() if task == "segment" else None,
        angle=Term() if task == "oriented" else None,
    )
    return with_usual_extras(spec)


def with_usual_extras(spec: ModelSpec) -> ModelSpec:
    """Return the spec with the usual formulas for keypoints and angles.

    These are YOLOv8's if the box distances are in bins, and YOLO26's if they are plain numbers.
    """
    if spec.box.form != BoxForm.SIDES:
        return spec
    point, angle = Term(unit=Unit.STRIDE), Term()
    if spec.box.bins > 1:
        point, angle = point._replace(gain=2, bias=-0.5), Term(Function.SIGMOID, math.pi, -math.pi / 4)
    return replace(spec, keypoints=spec.keypoints and replace(spec.keypoints, point=point), angle=spec.angle and angle)


def _set_input_size(spec: ModelSpec, size: Size, is_usual: bool = False) -> ModelSpec:
    return replace(spec, input_size=size, is_size_usual=is_usual)


def _either(if_true: object, if_false: object) -> Callable[[bool], object]:
    """Return a function that converts a flag to one of two values."""
    return lambda flag: if_true if flag else if_false


def _has_anchors(spec: ModelSpec) -> bool:
    return spec.has_anchors


def _has_ssd_priors(spec: ModelSpec) -> bool:
    return spec.has_sized_priors and not spec.has_anchors


def _has_raw_export(spec: ModelSpec) -> bool:
    return not all(export.decoded for export in spec.exports)


KEYS = {
    "description": Key(checks.text, "description", "a description for readers; decoding ignores it"),
    "labels": Key(read_labels, "labels", f"class names: a list, `a,b,c`, a file, or one of {', '.join(BUILT_IN)}"),
    "classes": Key(checks.whole, "classes", "the number of classes, with any background"),
    "usual_input_size": Key(
        checks.size, partial(_set_input_size, is_usual=True), "the size at which the model is usually exported"
    ),
    "input_size": Key(checks.size, _set_input_size, "the size of the network's input"),
    "resize": Key(one_of(RESIZES), "resize", "how the photo was resized to the network's input"),
    "resized_size": Key(checks.size, "resized_size", "the photo's size inside the input, where the caller chose it"),
    "verified": Key(
        checks.flag, "verified", "the file is known to match its framework's boxes, so no hint refuses a frame"
    ),
    # Selection
    "score_threshold": Key(checks.fraction, "selection.score_threshold", "keep scores above this"),
    "iou_threshold": Key(checks.fraction, "selection.iou_threshold", "suppress overlaps above this"),
    "nms": Key(one_of(ALL_METHODS), "selection.nms", "the NMS method"),
    "overlap_measure": Key(
        one_of(MEASURES), "selection.overlap_measure", "`iou`, or `ios` for the intersection over the smaller box"
    ),
    "end_to_end": Key(checks.flag, "selection.end_to_end", "true if no export needs NMS, and false if all do"),
    "beta": Key(checks.positive, "selection.beta", "the exponent of `diou` NMS"),
    "sigma": Key(checks.positive, "selection.sigma", "the width of `gaussian` NMS"),
    "agnostic": Key(checks.flag, "selection.agnostic", "suppress across classes"),
    "multi_label": Key(checks.flag, "selection.multi_label", "keep every class above the threshold, not only the best"),
    "only": Key(_words, "selection.only", "keep only these classes, by name or number"),
    "top_k": Key(checks.whole, "selection.top_k", "the maximum number of candidates that enter NMS"),
    "top_k_per": Key(
        one_of(("image", "class", "level")),
        "selection.top_k_per",
        "count the top K in each `image`, `class` or `level`",
    ),
    "max_detections": Key(checks.index, "selection.max_detections", "keep the best N detections of each image"),
    "clip": Key(checks.flag, "selection.clip", "clip upright boxes and keypoints to the picture"),
    "clip_before_nms": Key(
        one_of(("none", "input", "shift", "photo", "last-pixel")),
        "selection.clip_before_nms",
        "clip before NMS: to the `input`, the `photo` or its `last-pixel`; or `shift` boxes inwards",
    ),
    "min_size": Key(checks.not_negative, "selection.min_size", "drop boxes with a side below this, in input pixels"),
    "nms_space": Key(
        one_of(("input", "photo", "fractions")),
        "selection.nms_space",
        "where NMS measures: in pixels of the `input` or the `photo`, or in `fractions` of the photo",
    ),
    "pixel_offset": Key(
        partial(checks.whole, least=0, most=1), "selection.pixel_offset", "1 adds a pixel to widths, in NMS and ROIs"
    ),
    # How the tensors are stored
    "values": Key(
        one_of(Values),
        "score.stored",
        "what the tensors hold: `logits`, `activated` values, or `region` (all activated except the sizes)",
        convert=lambda word: (Values(word),),
    ),
    "layout": Key(one_of(LAYOUTS), "stored.layout", "the order of axes: `nchw` (channels first) or `nhwc` (last)"),
    "normalized": Key(checks.flag, "stored.normalized", "decoded boxes are fractions of the input, not pixels"),
    "decoded": Key(checks.flag, "stored.decoded", "rows hold decoded boxes, not raw offsets"),
    "box_form": Key(one_of(BOX_FORMS), "stored.box_form", "the form of a decoded box: `cxcywh`, `xyxy` or `yxyx`"),
    "order": Key(
        _several(one_of(ROLES)), "stored.order", f"roles of same-shaped tensors, in order: {', '.join(ROLES)}"
    ),
    "quant": Key(
        _quant, "stored.quant", "scale and zero point of integer tensors: one for all, one each, or NAME=SCALE,ZERO"
    ),
    "tensors": Key(
        _named_tensors, "stored.tensors", "by name, each tensor's `quant`, and for raw files `shape` and `dtype`"
    ),
    "ignore": Key(_words, "stored.ignore", "tensors to ignore, by name or by position (from 1)"),
    # Short ways to change the priors, the coder and the scoring
    "strides": Key(_several(checks.whole), None, "the stride of each grid, in input pixels"),
    "anchors": Key(checks.anchor_sizes, None, "YOLO's anchors, as pairs of width and height", _has_anchors),
    "anchor_units": Key(
        one_of((*ANCHOR_UNITS, SizeUnit.INPUT.value)),
        "priors.unit",
        "the unit of the anchors: `pixels`, `cells` as in YOLOv2, or fractions of the `input`",
        _has_anchors,
        SizeUnit,
    ),
    "mask": Key(
        _anchor_masks, None, "the anchor mask: anchor indices for each grid, in the order of the strides", _has_anchors
    ),
    "scale_xy": Key(_scales, None, "darknet's scale_x_y: once, or for each grid", _has_anchors),
    "squared_sizes": Key(
        checks.flag,
        "box.size.function",
        "sizes are (2σ)² anchors, as from YOLOv5 on",
        _has_anchors,
        _either(Function.SQUARED_SIGMOID, Function.EXP),
    ),
    "softmax": Key(
        checks.flag,
        "score.activation",
        "class scores use one softmax, not a sigmoid each",
        convert=_either(Activation.SOFTMAX, Activation.SIGMOID),
    ),
    "background": Key(
        partial(checks.whole, least=-1),
        "score.background",
        "the background's column, or -1 for none",
        convert=lambda column: None if column < 0 else column,
    ),
    "bins": Key(
        checks.whole,
        "box.bins",
        "the number of DFL bins for each distance",
        lambda spec: spec.box.form == BoxForm.SIDES,
    ),
    "y_first": Key(checks.flag, "box.y_first", "raw pairs are y and then x", _has_raw_export),
    "task": Key(one_of(TASKS.values()), _set_task, "`boxes`, `pose`, `segment` or `oriented`, with its usual formula"),
    "keypoints": Key(
        checks.whole, "keypoints.count", "the number of keypoints of an object", lambda spec: spec.keypoints
    ),
    "keypoint_size": Key(
        partial(checks.whole, least=2, most=3),
        "keypoints.size",
        "values per keypoint: 2, or 3 with visibility",
        lambda spec: spec.keypoints,
    ),
    "mask_channels": Key(checks.whole, "masks.channels", "the number of mask prototypes", lambda spec: spec.masks),
    "layers": Key(levels.read_levels, "priors.levels", "SSD's levels of priors", _has_ssd_priors),
    "relative_sizes": Key(
        checks.flag,
        "priors.unit",
        "the priors' sizes are fractions of the input's shorter side",
        _has_ssd_priors,
        _either(SizeUnit.SHORTER_SIDE, SizeUnit.PIXELS),
    ),
    "variances": Key(checks.variances, "priors.variances", "SSD's gains for x, y, width and height", _has_ssd_priors),
    "priors": Key(prior_table, "priors.table", "SSD's priors as an array or a file, in fractions", _has_ssd_priors),
    "prior_form": Key(
        one_of(PRIOR_FORMS),
        "priors.table_form",
        "the box form of (P, 4) priors: `xyxy`, `cxcywh` or `cycxhw`",
        _has_ssd_priors,
    ),
}


def checked(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Validate flat keys, and return their parsed values. Keys whose value is None are dropped."""
    checks.known_keys(keys, KEYS)
    if named := _quant_by_name(keys.get("quant")):
        tables = keys.get("tensors") or {}
        if not isinstance(tables, Mapping) or tables.keys() & named.keys():
            raise InputError("`quant` and `tensors` both describe the same tensor; give its quant in `tensors`")
        keys = {**keys, "quant": None, "tensors": {**tables, **{name: {"quant": named[name]} for name in named}}}
    return {name: key.check(name, keys[name]) for name, key in KEYS.items() if keys.get(name) is not None}


def applied(spec: ModelSpec, values: Mapping[str, Any]) -> ModelSpec:
    """Return the spec with validated keys applied. A key that does not apply to this model is ignored."""
    for name, key in KEYS.items():
        if name not in values or not key.applies(spec):
            continue
        if isinstance(key.place, str):
            spec = with_member(spec, key.place, key.convert(values[name]))
        elif key.place:
            spec = key.place(spec, values[name])
    if lists := {name: values[name] for name in _DARKNET_LISTS if name in values and KEYS[name].applies(spec)}:
        spec = replace(spec, priors=levels.with_darknet_lists(spec, lists))
    if "scale_xy" in lists:  # `scale_xy` replaces the centre's gain and bias
        spec = with_member(spec, "box.centre", spec.box.centre._replace(gain=1.0, bias=0.0))
    return spec
