"""A detector as data. A field is at once a key of model files, a keyword of `Decoder` and an option."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np

from detectpp import checks
from detectpp.arrays import Array
from detectpp.devices.plans import Sizes
from detectpp.devices.search import Quant
from detectpp.errors import InputError
from detectpp.geometry import RESIZES, Size
from detectpp.models.labels import Labels, read_labels
from detectpp.ops.nms import METHODS
from detectpp.ops.region import ANCHOR_UNITS, LAYOUTS

FAMILIES = ("anchors", "yolox", "yolov8", "detr", "ssd")
TASKS = ("boxes", "pose", "segment", "oriented")
VALUES = ("logits", "activated", "region")
ROLES = ("boxes", "objectness", "scores", "extras")
BOX_FORMS = ("cxcywh", "xyxy")
PRIOR_FORMS = ("xyxy", "cxcywh", "cycxhw")

Check = Callable[[str, Any], Any]


def _key(check: Check, default: Any = None) -> Any:
    return field(default=default, metadata={"check": check})


def _one_of(choices: tuple[str, ...]) -> Check:
    return partial(checks.choice, choices=choices)


def _several(check: Check) -> Check:
    return partial(checks.several, check=check)


def _groups(value: Any) -> list[Any]:
    """A list of lists, from that or from one list. Text with commas is a list."""
    members = [value] if isinstance(value, str) else checks.items(value)
    return members if any(len(checks.items(member)) > 1 or np.ndim(member) for member in members) else [members]


def _masks(name: str, value: Any) -> tuple[tuple[int, ...], ...]:
    is_texts = isinstance(value, list | tuple) and all(isinstance(member, str) for member in value)
    groups = checks.items(value) if is_texts else _groups(value)
    masks = tuple(checks.several(name, group, checks.index) for group in groups)
    if not all(masks):
        checks.refuse(name, value, "the numbers of each head's anchors, such as 3,4,5")
    return masks


def _quant(name: str, value: Any) -> tuple[Quant, ...]:
    pairs = [checks.items(group) for group in _groups(value)]
    if any(len(pair) != 2 for pair in pairs):
        checks.refuse(name, value, "a scale and a zero point, such as 0.0039,-128")
    return tuple(Quant(checks.not_negative(name, scale), checks.number(name, zero)) for scale, zero in pairs)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        checks.refuse(name, value, "text")
    return value


def _tables(name: str, value: Any) -> tuple[dict[str, Any], ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(member, Mapping) for member in value):
        checks.refuse(name, value, "a list of tables")
    return tuple(map(dict, value))


def _priors(name: str, value: Any) -> tuple[Array, ...]:
    several = isinstance(value, list | tuple) and all(np.ndim(member) > 1 for member in value)
    return tuple(map(np.asarray, value if several else [value]))


@dataclass(frozen=True, eq=False)
class Model:
    """`docs/models.md` explains each key. None leaves a choice to the tensors or to the family's convention."""

    name: str = "the model"
    given: frozenset[str] = frozenset()
    """The keys that the caller set, over the model's own."""

    description: str = _key(_text, "")
    family: str = _key(_one_of(FAMILIES), "anchors")
    task: str = _key(_one_of(TASKS), "boxes")
    labels: Labels | None = _key(read_labels)
    classes: int | None = _key(checks.whole)
    input_size: Size | None = _key(checks.size)
    resize: str = _key(_one_of(RESIZES), "stretch")

    score_threshold: float = _key(checks.fraction, 0.25)
    iou_threshold: float = _key(checks.fraction, 0.45)
    nms: str | None = _key(_one_of(METHODS))
    beta: float = _key(checks.positive, 0.6)
    sigma: float = _key(checks.positive, 0.5)
    agnostic: bool = _key(checks.flag, False)
    multi_label: bool | None = _key(checks.flag)
    clip: bool = _key(checks.flag, True)
    max_detections: int | None = _key(checks.index)

    values: str | None = _key(_one_of(VALUES))
    normalized: bool | None = _key(checks.flag)
    decoded: bool | None = _key(checks.flag)
    box_form: str | None = _key(_one_of(BOX_FORMS))
    layout: str = _key(_one_of(LAYOUTS), "auto")
    order: tuple[str, ...] = _key(_several(_one_of(ROLES)), ())
    quant: tuple[Quant, ...] = _key(_quant, ())

    strides: tuple[int, ...] = _key(_several(checks.whole), ())
    anchors: Sizes = _key(checks.anchor_sizes, ())
    anchor_units: str | None = _key(_one_of(ANCHOR_UNITS))
    mask: tuple[tuple[int, ...], ...] = _key(_masks, ())
    scale_xy: tuple[float, ...] = _key(_several(checks.positive), (1.0,))
    squared_sizes: bool = _key(checks.flag, False)
    softmax: bool | None = _key(checks.flag)

    bins: int = _key(checks.whole, 16)
    end_to_end: bool = _key(checks.flag, False)
    keypoints: int | None = _key(checks.whole)
    keypoint_size: int = _key(partial(checks.whole, least=2, most=3), 3)
    mask_channels: int = _key(checks.whole, 32)

    layers: tuple[dict[str, Any], ...] = _key(_tables, ())
    relative_sizes: bool = _key(checks.flag, False)
    variances: tuple[float, ...] = _key(_several(checks.positive), (0.1, 0.1, 0.2, 0.2))
    y_first: bool = _key(checks.flag, False)
    background: int = _key(partial(checks.whole, least=-1), 0)
    priors: tuple[Array, ...] | None = _key(_priors)
    prior_form: str | None = _key(_one_of(PRIOR_FORMS))

    def updated(self, keys: Mapping[str, Any], given: bool = False) -> Self:
        """This model with some keys changed, by the caller if `given`. A value of None changes nothing."""
        for key in keys:
            if key not in KEYS:
                raise InputError(f"there is no key {key!r}; {checks.nearest(key, KEYS)}")
        changes = {key: KEYS[key](key, value) for key, value in keys.items() if value is not None}
        marked = self.given.union(changes if given else ())
        if "mask" in changes and "strides" not in changes and self.strides:
            changes = self._heads_for(changes["mask"], changes.get("anchors", self.anchors)) | changes
        return replace(self, **changes, given=marked)

    def _heads_for(self, masks: tuple[tuple[int, ...], ...], anchors: Sizes) -> dict[str, Any]:
        """The model's strides and scales, dealt out to new masks: larger anchors go with coarser grids."""
        if len(masks) != len(self.strides):
            return {"strides": (), "scale_xy": self.scale_xy[:1] if len(set(self.scale_xy)) == 1 else self.scale_xy}
        heads = np.argsort(self.strides)[size_ranks(masks, anchors)]
        scales = self.scale_xy if len(self.scale_xy) != len(heads) else tuple(self.scale_xy[at] for at in heads)
        return {"strides": tuple(self.strides[at] for at in heads), "scale_xy": scales}

    @property
    def likely_classes(self) -> int | None:
        """The class count to prefer, where a shape has several readings."""
        return self.classes or (len(self.labels.names) if self.labels else None)

    @property
    def has_objectness(self) -> bool:
        return self.family in ("anchors", "yolox")


KEYS: dict[str, Check] = {key.name: key.metadata["check"] for key in fields(Model) if key.metadata}


def size_ranks(masks: tuple[tuple[int, ...], ...], anchors: Sizes) -> list[int]:
    """For each mask, how many others have smaller anchors."""
    for mask in masks:
        checks.mask_within(mask, len(anchors))
    areas = [np.mean([anchors[at][0] * anchors[at][1] for at in mask]) for mask in masks]
    return [int(rank) for rank in np.argsort(np.argsort(areas, kind="stable"))]
