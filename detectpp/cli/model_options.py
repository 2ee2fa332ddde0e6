"""The options that describe a detector. Each field is the key of a model file that it overrides."""

from dataclasses import dataclass
from typing import Annotated, Any

from detectpp.cli.options import choice, given, option
from detectpp.errors import InputError
from detectpp.io.files import STANDARD, name_of
from detectpp.io.tensors import read_arrays
from detectpp.models.labels import BUILT_IN
from detectpp.models.load import preset_names
from detectpp.models.model import BOX_FORMS, PRIOR_FORMS, VALUES
from detectpp.ops.region import ANCHOR_UNITS, LAYOUTS

_READING = "Reading"

ModelName = Annotated[
    str | None,
    option(
        "A preset from `detectpp models`, a .toml model file or a darknet .cfg.",
        "--model",
        "-m",
        metavar="MODEL",
        autocompletion=preset_names,
    ),
]
TensorsPerFrame = Annotated[
    int | None, option("How many arrays make a frame.", metavar="N", min=1, panel=_READING, show_default=False)
]


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return option(text, *names, metavar=metavar, panel=panel, show_default=False)


@dataclass(eq=False, repr=False)
class Classes:
    labels: Annotated[
        str | None, option(f"A file of class names, one a line, or one of {', '.join(BUILT_IN)}.", metavar="FILE")
    ] = None
    classes: Annotated[int | None, option("The number of classes.", metavar="N")] = None
    multi_label: Annotated[
        bool | None, _option("Filtering", "Keep every class of a box that passes.", "--multi-label/--best-class")
    ] = None


@dataclass(eq=False, repr=False)
class Storage:
    values: Annotated[str | None, choice("How far they are activated", VALUES, "--values", panel=_READING)] = None
    layout: Annotated[str | None, choice("Channels first or last", LAYOUTS, "--layout", panel=_READING)] = None
    normalized: Annotated[
        bool | None, _option(_READING, "Decoded boxes are fractions of the input.", "--normalized/--pixels")
    ] = None
    quant: Annotated[
        list[str] | None, _option(_READING, "For integers: once for all, or for each tensor.", metavar="SCALE,ZERO")
    ] = None


@dataclass(eq=False, repr=False)
class Anchors:
    anchors: Annotated[str | None, _option("Anchors", "Widths and heights.", metavar="10,13,16,30")] = None
    anchor_units: Annotated[
        str | None, choice("What they measure", ANCHOR_UNITS, "--anchor-units", panel="Anchors")
    ] = None
    mask: Annotated[list[str] | None, _option("Anchors", "A head's anchors; once for each.", metavar="3,4,5")] = None
    scale_xy: Annotated[
        list[str] | None, _option("Anchors", "Darknet's scale_x_y; once, or for each head.", metavar="1")
    ] = None
    strides: Annotated[str | None, _option("Anchors", "Each head's stride.", metavar="32,16")] = None
    softmax: Annotated[bool | None, _option("Anchors", "How classes are activated.", "--softmax/--logistic")] = None

    def __post_init__(self) -> None:
        self.scale_xy = self.scale_xy and [value for each in self.scale_xy for value in each.split(",")]


@dataclass(eq=False, repr=False)
class Families:
    decoded: Annotated[bool | None, _option(_READING, "Rows hold boxes, not offsets.", "--decoded/--raw")] = None
    box_form: Annotated[str | None, choice("A row's box", BOX_FORMS, "--box-form", panel=_READING)] = None
    order: Annotated[
        str | None, _option(_READING, "Which comes first, of tensors of one shape.", metavar="boxes,scores")
    ] = None
    keypoints: Annotated[int | None, _option(_READING, "The keypoints of an object.", metavar="17")] = None
    keypoint_size: Annotated[int | None, _option(_READING, "2, or 3 with visibility.", metavar="3")] = None
    priors: Annotated[str | None, _option("SSD", "Priors, as from `detectpp priorbox`.", metavar="FILE")] = None
    prior_form: Annotated[
        str | None, choice("The columns of bare (P, 4) priors", PRIOR_FORMS, "--prior-form", panel="SSD")
    ] = None


def model_keys(tensors: list[str], *groups: object) -> dict[str, Any]:
    """The keys that some groups of options set, with any priors read."""
    keys = {key: value for group in groups for key, value in given(group).items()}
    if path := keys.get("priors"):
        if path == STANDARD and STANDARD in tensors:
            raise InputError("the tensors and `priors` cannot both come from stdin; name a file for one")
        keys["priors"] = [array for array, _ in read_arrays([path])]
        if not keys["priors"]:
            raise InputError(f"{name_of(path)}: holds no priors")
    return keys
