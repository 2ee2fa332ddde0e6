"""Reads the detection layers of a darknet `.cfg` file."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from detectpp.core import checks
from detectpp.errors import InputError, about, naming_keys

_HEADS = ("yolo", "region")
_UNSUPPORTED_HEADS = ("gaussian_yolo", "detection")
_STRIDED = ("convolutional", "conv", "local", "local_avgpool", "maxpool", "max", "reorg", "reorg3d", "reorg_old")
_NMS = {"default": "hard", "greedynms": "diou", "diounms": "diou"}


@dataclass
class _Section:
    """One `[kind]` section of a cfg file, with its line number and its keys."""

    kind: str
    line: int
    keys: dict[str, str]

    def whole(self, key: str, default: int | None = None, least: int = 1) -> int:
        """Return a key's value as an integer that is at least `least`."""
        return checks.whole(key, self.keys.get(key, default), least)


def read_cfg(text: str) -> dict[str, Any]:
    """Return the flat keys of the model that a cfg file describes.

    The cfg's input size is used only if the strides cannot be computed. Otherwise the size follows from the grids.
    """
    with naming_keys():
        layers = list(_sections(text))
        net = layers.pop(0) if layers and layers[0].kind in ("net", "network") else _Section("net", 0, {})
        heads = [(layer, stride) for layer, stride in _strides(layers) if layer.kind in _HEADS]
        if not heads:
            raise InputError("has no [yolo] or [region] section; expected the cfg of a darknet detector")
        keys = _merge_heads([_read_head(layer) for layer, _ in heads])
        strides = [stride for _, stride in heads]
        if len(set(strides)) == len(strides) and all(stride > 1 and stride.denominator == 1 for stride in strides):
            keys["strides"] = [int(stride) for stride in strides]
        elif "width" in net.keys and "height" in net.keys:  # the file omits the layers before the heads
            keys["input_size"] = net.whole("height"), net.whole("width")
        resize = "letterbox-darknet" if net.whole("letter_box", 0, 0) else "stretch"
        return keys | {"resize": resize, "nms_space": "fractions"}


def _sections(text: str) -> Iterator[_Section]:
    """Parse the text, and yield its sections in order."""
    section = None
    for number, whole_line in enumerate(text.split("\n"), 1):
        line = "".join(whole_line.partition("#")[0].partition(";")[0].split())  # darknet drops every space
        if line.startswith("["):
            if section:
                yield section
            section = _Section(line.strip("[]").lower(), number, {})
        elif section and "=" in line:
            section.keys.setdefault(*line.split("=", 1))  # in darknet too, the first of a repeated key counts
        elif line and not section:
            raise InputError(f"line {number} is outside any section; expected a darknet cfg, which starts with [net]")
    if section:
        yield section


def _strides(layers: list[_Section]) -> list[tuple[_Section, Fraction]]:
    """Return each layer with its stride: the number of input pixels across one cell of its output."""
    strides: list[Fraction] = []
    for layer in layers:
        with about(f"[{layer.kind}] on line {layer.line}"):
            if layer.kind in _UNSUPPORTED_HEADS:
                raise InputError("this kind of head is not supported; expected [yolo] or [region]")
            stride = strides[-1] if strides else Fraction(1)
            if layer.kind in ("route", "scale_channels", "sam"):
                key = "layers" if layer.kind == "route" else "from"
                source = checks.whole(key, layer.keys.get(key, "").split(",")[0], -len(strides), len(strides) - 1)
                stride = strides[source]
            elif layer.kind == "upsample":
                step = layer.whole("stride", 2, -checks.MAX_WHOLE) or 1
                stride *= -step if step < 0 else Fraction(1, step)
            elif layer.kind in _STRIDED:
                step = layer.whole("stride_x", layer.whole("stride", 1))
                stride *= Fraction(1, step) if layer.whole("reverse", 0, 0) else step
            strides.append(stride)
    return list(zip(layers, strides, strict=True))


def _read_head(layer: _Section) -> dict[str, Any]:
    """Return the flat keys of one `[yolo]` or `[region]` section."""
    keys = layer.keys
    with about(f"[{layer.kind}] on line {layer.line}"):
        if "tree" in keys or layer.whole("coords", 4) != 4:
            raise InputError("a class tree, or coords other than 4, is not supported")
        if layer.kind == "region" and not layer.whole("softmax", 0, 0):
            raise InputError("has no softmax=1, so darknet leaves its classes unactivated; that is not supported")
        anchors = checks.anchor_sizes("anchors", keys.get("anchors", ""))
        count = layer.whole("num", len(anchors))
        if count > len(anchors):
            raise InputError(f"num is {count}, but there are {len(anchors)} anchors")
        anchor_mask = checks.several("mask", keys.get("mask", range(count)), checks.index)
        checks.mask_within(anchor_mask, count)
        kind = checks.choice("nms_kind", keys.get("nms_kind", "default"), _NMS)
        return {
            "anchors": [anchors[index] for index in anchor_mask],
            "scale_xy": checks.positive("scale_x_y", keys.get("scale_x_y", 1)),
            "classes": layer.whole("classes", 20),
            "softmax": layer.kind == "region",
            "squared_sizes": bool(layer.whole("new_coords", 0, 0)),
            "nms": _NMS[kind],
            "beta": checks.positive("beta_nms", keys.get("beta_nms", 0.6) if kind == "diounms" else 0.6),
        }


def _merge_heads(heads: list[dict[str, Any]]) -> dict[str, Any]:
    """Combine the keys of all heads into those of one model. As in darknet, the last head chooses the NMS."""
    for key in ("classes", "softmax", "squared_sizes"):
        if len({head[key] for head in heads}) > 1:
            raise InputError(f"its heads differ in {key}: {[head[key] for head in heads]}; expected one value")
    anchors: list[tuple[float, float]] = []
    anchor_masks = []
    for head in heads:
        anchor_masks.append(list(range(len(anchors), len(anchors) + len(head["anchors"]))))
        anchors += head["anchors"]
    return heads[-1] | {"anchors": anchors, "mask": anchor_masks, "scale_xy": [head["scale_xy"] for head in heads]}
