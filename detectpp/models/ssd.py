"""SSD: its priors, made from a model's layers or given, and its pair of tensors."""

import inspect
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from detectpp import arrays, checks, ops
from detectpp.arrays import Array, Shape
from detectpp.devices import DeviceChoice
from detectpp.devices.search import Coding, Head
from detectpp.errors import InputError, about
from detectpp.geometry import size_text
from detectpp.models.blocks import Block, Form, NoFit, best_of, in_order, layouts, read_as
from detectpp.models.model import Model

_LAYER_KEYS = sorted({"stride", *inspect.signature(ops.priorbox).parameters} - {"device", "input_size", "normalize"})
_LENGTHS = ("min_sizes", "max_sizes", "widths", "heights")


def check_layers(model: Model) -> None:
    for number, layer in enumerate(model.layers, 1):
        with about(f"layer {number}"):
            for key in layer:
                if key not in _LAYER_KEYS:
                    raise InputError(f"there is no key {key!r}; {checks.nearest(key, _LAYER_KEYS)}")
            if model.input_size:
                _layer_count(_parameters(model, layer))


def _parameters(model: Model, layer: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `priorbox` for one layer."""
    if not model.input_size:
        raise InputError("the priors depend on the input's size, which is not known; give `input_size`")
    layer = {"variances": model.variances, "input_size": model.input_size} | layer
    strides = checks.pair("stride", layer.pop("stride", layer.get("step", 0)), checks.not_negative)
    if "feature_size" not in layer:
        if not all(strides):
            raise InputError("its grid is not known; give `feature_size`, `stride` or `step`")
        layer["feature_size"] = [-(-side // stride) for side, stride in zip(model.input_size, strides, strict=True)]
    for key in _LENGTHS if model.relative_sizes else ():
        layer[key] = [min(model.input_size) * size for size in checks.several(key, layer.get(key, ()), checks.positive)]
    return layer


def make_priors(model: Model, device: DeviceChoice, normalize: bool = True) -> Array:
    """`(2, P, 4)`: the corners of the model's priors in fractions of the input, and their variances."""
    if model.priors is not None:
        return np.ascontiguousarray(np.concatenate([_given_priors(model, array) for array in model.priors], axis=1))
    layers = [ops.priorbox(**_parameters(model, layer), normalize=normalize, device=device) for layer in _layers(model)]
    return np.concatenate(layers, axis=1)


def _layers(model: Model) -> tuple[dict[str, Any], ...]:
    if not model.layers:
        raise InputError(f"{model.name} has no layers to make priors from; give `priors`, or a `model` with layers")
    return model.layers


def _prior_count(model: Model) -> int:
    if model.priors is not None:
        return sum(_given_priors(model, array).shape[1] for array in model.priors)
    return sum(map(_layer_count, [_parameters(model, layer) for layer in _layers(model)]))


def _layer_count(parameters: dict[str, Any]) -> int:
    cells = prod(checks.size("feature_size", parameters.pop("feature_size")))
    return cells * len(ops.priorbox(**parameters, feature_size=1, device="numpy").boxes)


def _given_priors(model: Model, array: Array) -> Array:
    priors: Array = arrays.reals("`priors`", array)
    shape = arrays.trimmed(priors.shape, 2)
    if len(shape) == 2 and shape[1] == 4 and shape[0] and (model.prior_form or priors.shape != (1, 2, 4)):
        boxes = priors.reshape(shape)
        if not model.prior_form:
            raise InputError(f"`priors` of shape {priors.shape} need `prior_form`: xyxy, cxcywh or cycxhw")
        if model.prior_form != "xyxy":
            boxes = boxes if model.prior_form == "cxcywh" else boxes[:, [1, 0, 3, 2]]
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        if len(model.variances) not in (1, 4):
            checks.refuse("variances", list(model.variances), "one number or four")
        priors = np.stack([boxes, np.broadcast_to(np.array(model.variances, np.float32), boxes.shape)])
    elif shape[:1] == (2,) and shape[2:] in ((), (4,), (1,)) and priors.size and priors.size % 8 == 0:
        priors = priors.reshape(2, -1, 4)
    else:
        raise InputError(f"`priors` has shape {priors.shape}; expected (2, P, 4), (1, 2, 4P), or (P, 4)")
    if not np.isfinite(priors).all() or np.median(np.abs(priors[0])) > 2:
        raise InputError(f"`priors` reach {np.abs(priors[0]).max():g}; expected fractions of the input, not pixels")
    return priors


def match_ssd(model: Model, shapes: Sequence[Shape]) -> Form | None:
    count = _prior_count(model)
    pairs = [
        (codes, scores)
        for first in (0, 1)
        for codes in _blocks(model, first, shapes[first], count)
        for scores in _blocks(model, 1 - first, shapes[1 - first], count)
        if codes.fields == 4 and codes.batch == scores.batch
    ]
    if not pairs:
        _refuse_count(model, shapes, count)
        return None
    first = 0
    if len({codes.view.tensor for codes, _ in pairs}) > 1:
        first = in_order(model, [["boxes"], ["scores"]]).index(["boxes"])
    codes, scores = best_of(pairs, lambda pair: pair[0].view.tensor == first)
    if model.background >= scores.fields or (scores.fields == 1 and model.background == 0):
        raise InputError(f"there are {scores.fields} classes, with the background; check `background`, or set it to -1")
    height, width = model.input_size or (1, 1)
    coding = Coding.PRIOR_YX if model.y_first else Coding.PRIOR
    head = Head(1, count, coding, codes.view, scores.view, scores.fields, unit_x=width, unit_y=height)
    return Form("priors", codes.batch, (head,), input_size=model.input_size)


def _blocks(model: Model, tensor: int, shape: Shape, count: int) -> list[Block]:
    """The readings of a tensor as a row for each prior."""
    shape = _without_spare_axis(shape)
    blocks = [read_as(tensor, shape, axes) for axes in layouts(model, "nwc", "ncw")]
    fitting = [block for block in blocks if block and block.width == count and block.fields]
    flat = shape[-1] if shape and prod(shape[:-2]) == 1 else 0
    if flat and flat % count == 0 and (not fitting or shape[-2:] == (1, count)):
        return list(filter(None, [read_as(tensor, (prod(shape[:-1]), count, flat // count), "nwc")]))
    return fitting


def _without_spare_axis(shape: Shape) -> Shape:
    """TensorFlow's codes may be `(batch, priors, 1, 4)`."""
    return (*shape[:2], 4) if shape[2:] == (1, 4) else shape


def prior_counts(shapes: Sequence[Shape]) -> set[int]:
    """The numbers of priors for which two tensors could be codes and scores."""
    if len(shapes) != 2 or any(len(_without_spare_axis(shape)) > 3 and shape[0] * shape[1] > 1 for shape in shapes):
        return set()
    sizes = [prod(shape[1:] if len(shape) > 2 or shape[-1:] != (4,) else shape) for shape in shapes]
    is_flat = all(len(shape) == 2 for shape in shapes)
    codes = [at for at, shape in enumerate(shapes) if 4 in shape[-2:]] or [0, 1][: 2 * is_flat]
    return {sizes[at] // 4 for at in codes if sizes[at] and sizes[at] % 4 == 0 and 4 * sizes[1 - at] % sizes[at] == 0}


def _refuse_count(model: Model, shapes: Sequence[Shape], count: int) -> None:
    """Name the count of priors that the tensors do fit, if there is one."""
    if (fits := prior_counts(shapes)) - {count}:
        source, cure = "`priors` has", "check `priors`"
        if model.priors is None and model.input_size:
            source, cure = f"at {size_text(model.input_size)} {model.name} has", "check `model` and `input_size`"
        raise NoFit(
            f"{shapes[0]} and {shapes[1]} hold {' or '.join(map(str, sorted(fits)))} priors, "
            f"but {source} {count}; {cure}"
        )
