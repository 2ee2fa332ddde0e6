"""What the matchers share: a tensor read as a block of rows, and the roles of a head's blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, TypeVar

from detectpp.arrays import Shape, trimmed
from detectpp.devices.search import Coding, Head, View
from detectpp.errors import InputError
from detectpp.geometry import Size
from detectpp.models.model import Model

T = TypeVar("T")


class NoFit(InputError):
    """The tensors are no form of the model, though with more of them they might be."""


class Block(NamedTuple):
    """A tensor as `fields` values for each of `anchors` rows in each cell of a grid."""

    view: View
    batch: int
    height: int
    width: int
    anchors: int
    fields: int

    @property
    def grid(self) -> Size:
        return self.height, self.width


@dataclass(frozen=True)
class Form:
    """What a frame's shapes say. Its values say the rest."""

    kind: str  # maps, rows, raw rows, listed rows or priors
    batch: int
    heads: tuple[Head, ...]
    extras: int = 0
    input_size: Size | None = None
    prototypes: Block | None = None
    may_grow: bool = False  # a longer frame could start with the same tensors

    @property
    def classes(self) -> int:
        return self.heads[0].num_classes


def read_as(tensor: int, shape: Shape, axes: str) -> Block | None:
    """The block whose axes are n (batch), a (anchors), c (fields), h and w, in the order of `axes`.

    The batch axis may be missing, and spare leading axes of 1 are ignored.
    """
    shape = trimmed(shape, len(axes))
    if len(shape) == len(axes) - 1:
        shape = (1, *shape)
    if len(shape) != len(axes):
        return None
    size = {"a": 1, "h": 1} | dict(zip(axes, shape, strict=True))
    step = {"a": 0} | {axis: prod(shape[at + 1 :]) for at, axis in enumerate(axes)}
    view = View(tensor, 0, step["n"], step["a"], step["w"], step["c"])
    return Block(view, size["n"], size["h"], size["w"], size["a"], size["c"])


def read_all(shapes: dict[int, Shape], axes: str) -> list[Block]:
    """Every tensor in one layout, or none of them."""
    blocks = [block for tensor, shape in shapes.items() if (block := read_as(tensor, shape, axes))]
    return blocks if len(blocks) == len(shapes) and len({block.batch for block in blocks}) == 1 else []


def layouts(model: Model, *axes: str) -> list[str]:
    """Those of `axes` that the model's `layout` allows. In nchw the fields come before the cells."""
    return [form for form in axes if model.layout in ("auto", "nchw" if form.index("c") < form.index("w") else "nhwc")]


def best_of(readings: Sequence[T], *preferences: Callable[[T], bool]) -> T:
    """The one reading that is left after each preference that some reading meets."""
    for prefers in preferences:
        readings = [reading for reading in readings if prefers(reading)] or readings
    if len(readings) > 1:
        raise InputError("the shapes fit both nchw and nhwc; say which with `layout`, or give `classes`")
    return readings[0]


def extra_fields(model: Model, shared: int) -> int:
    """How many of the `shared` fields after the box are keypoints, mask coefficients or an angle."""
    if model.task != "pose":
        return {"boxes": 0, "oriented": 1, "segment": model.mask_channels}[model.task]
    if not model.keypoints and model.classes and shared > model.classes:
        return (shared - model.classes) // model.keypoint_size * model.keypoint_size or model.keypoint_size
    usual = (model.keypoints or 17) * model.keypoint_size
    return usual if model.keypoints or shared > usual else max(shared - 1, 2)  # which the values must then bear out


def head_of(model: Model, blocks: list[Block], box_fields: int) -> tuple[Head, int] | None:
    """One grid's head and its count of extra fields, from one block or from a block for each role."""
    has_extras = model.task != "boxes"
    roles = ["boxes", *["objectness"] * model.has_objectness, "scores", *["extras"] * has_extras]
    if model.family == "yolov8" and len(blocks) == len(roles) + 1 and model.task != "oriented":
        blocks = _without_sums(blocks)
    shared = sum(block.fields for block in blocks) - box_fields - model.has_objectness
    extras = extra_fields(model, shared)
    widths = {"boxes": box_fields, "objectness": 1, "scores": shared - extras, "extras": extras}
    if widths["scores"] < 1 or len(blocks) not in (1, 1 + has_extras, len(roles)):
        return None
    parts = [roles] if len(blocks) == 1 else [roles[:-1], roles[-1:]]
    if len(blocks) == len(roles):
        parts = [[role] for role in roles]
    if sorted(sum(widths[role] for role in part) for part in parts) != sorted(block.fields for block in blocks):
        return None

    views: dict[str, View] = {}
    for width in {block.fields for block in blocks}:
        rivals = in_order(model, [part for part in parts if sum(widths[role] for role in part) == width])
        for part, block in zip(rivals, [block for block in blocks if block.fields == width], strict=True):
            for at, role in enumerate(part):
                views[role] = block.view.skip(sum(widths[before] for before in part[:at]))
    head = Head(
        *blocks[0].grid,
        Coding.CENTRE,
        views["boxes"],
        views["scores"],
        widths["scores"],
        objectness=views.get("objectness"),
        extras=views.get("extras"),
    )
    return head, extras


def _without_sums(blocks: list[Block]) -> list[Block]:
    """Some NPU exports add a map of summed scores, as a hint that nothing here needs."""
    sums = [block for block in blocks if block.fields == 1][-1:]
    return [block for block in blocks if block not in sums]


def in_order(model: Model, parts: list[list[str]]) -> list[list[str]]:
    """The roles of some tensors that have one shape, as the model's `order` ranks them."""
    roles = [part[0] for part in parts]
    if len(parts) == 1 or roles == ["objectness", "scores"]:  # those two are only ever multiplied
        return parts
    if not set(roles) <= set(model.order):
        raise InputError(
            f"the {' and the '.join(roles)} have one shape; say which comes first, "
            f"with `order` {','.join(roles)} or {','.join(roles[::-1])}"
        )
    return sorted(parts, key=lambda part: model.order.index(part[0]))
