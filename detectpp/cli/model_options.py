"""The options that describe a detector. Each is a key of `models.keys.KEYS`, which has its check and its help."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from detectpp.cli.options import MODEL_DEFAULT, given, option
from detectpp.errors import InputError
from detectpp.io.files import STANDARD
from detectpp.models.keys import KEYS
from detectpp.models.load import preset_names

_READING, _ANCHORS = "Reading", "Anchors"
_INFERRED = f"{MODEL_DEFAULT}, or inferred from the tensors"

ModelName = Annotated[
    str | None,
    option(
        "Model: a preset from `detectpp models`, a .toml model file, a darknet .cfg, or an export "
        "(.onnx, .tflite, OpenVINO's .xml, metadata.yaml or their folder). Default: identified from the tensors.",
        "--model",
        "-m",
        metavar="MODEL",
        autocompletion=preset_names,
    ),
]
TensorsPerFrame = Annotated[
    int | None,
    option(
        "Number of tensors in one frame. Default: inferred.", metavar="N", min=1, panel=_READING, show_default=False
    ),
]
Force = Annotated[
    bool,
    option(
        "Decode even if the tensor values contradict the model or options, and only warn.", "--force", panel=_READING
    ),
]


def _key(
    name: str, panel: str | None, metavar: str | None = None, flags: str | None = None, default: str = MODEL_DEFAULT
) -> Any:
    """Declare the option for a key. Its help is the key's meaning, followed by `default`."""
    meaning = KEYS[name].meaning
    words = re.findall("`([^`]+)`", meaning) if metavar == "WORD" else []
    text = f"{meaning[0].upper()}{meaning[1:].replace('`', '')}. Default: {default}."
    flags = flags or f"--{name.replace('_', '-')}"
    return option(text, flags, metavar=metavar, panel=panel, show_default=False, autocompletion=lambda: words)


@dataclass(eq=False, repr=False)
class Classes:
    """The options that name the classes, and select among them."""

    labels: Annotated[str | None, _key("labels", None, "NAMES")] = None
    classes: Annotated[int | None, _key("classes", None, "N", default=_INFERRED)] = None
    multi_label: Annotated[bool | None, _key("multi_label", "Filtering", flags="--multi-label/--best-class")] = None
    only: Annotated[str | None, _key("only", "Filtering", "CLASSES", default=f"{MODEL_DEFAULT}, or else all")] = None
    top_k: Annotated[int | None, _key("top_k", "Filtering", "N")] = None


@dataclass(eq=False, repr=False)
class Storage:
    """The options that say how the runtime stored the values."""

    values: Annotated[str | None, _key("values", _READING, "WORD", default=_INFERRED)] = None
    layout: Annotated[str | None, _key("layout", _READING, "WORD", default=_INFERRED)] = None
    normalized: Annotated[
        bool | None, _key("normalized", _READING, flags="--normalized/--pixels", default=_INFERRED)
    ] = None
    quant: Annotated[list[str] | None, _key("quant", _READING, "SCALE,ZERO")] = None


@dataclass(eq=False, repr=False)
class Anchors:
    """The options that describe anchor-based YOLO heads."""

    anchors: Annotated[str | None, _key("anchors", _ANCHORS, "W,H,W,H")] = None
    anchor_units: Annotated[str | None, _key("anchor_units", _ANCHORS, "WORD")] = None
    mask: Annotated[list[str] | None, _key("mask", _ANCHORS, "INDICES")] = None
    scale_xy: Annotated[list[str] | None, _key("scale_xy", _ANCHORS, "NUMBER")] = None
    strides: Annotated[str | None, _key("strides", _ANCHORS, "S,S", default=_INFERRED)] = None
    softmax: Annotated[bool | None, _key("softmax", _ANCHORS, flags="--softmax/--logistic")] = None


@dataclass(eq=False, repr=False)
class Rows:
    """The options that say what the rows of the tensors hold."""

    decoded: Annotated[bool | None, _key("decoded", _READING, flags="--decoded/--raw", default=_INFERRED)] = None
    box_form: Annotated[str | None, _key("box_form", _READING, "WORD", default=_INFERRED)] = None
    order: Annotated[str | None, _key("order", _READING, "ROLES", default=_INFERRED)] = None
    ignore: Annotated[str | None, _key("ignore", _READING, "TENSORS")] = None
    keypoints: Annotated[int | None, _key("keypoints", _READING, "N", default=_INFERRED)] = None
    keypoint_size: Annotated[int | None, _key("keypoint_size", _READING, "N")] = None
    priors: Annotated[str | None, _key("priors", "SSD", "FILE")] = None
    prior_form: Annotated[str | None, _key("prior_form", "SSD", "WORD", default=f"{MODEL_DEFAULT}, if it has one")] = (
        None
    )


def model_keys(tensors: list[str], *groups: object) -> dict[str, Any]:
    """Return the model keys that the user set in these groups of options."""
    keys = {key: value for group in groups for key, value in given(group).items()}
    if keys.get("priors") == STANDARD and STANDARD in tensors:
        raise InputError("the tensors and `priors` cannot both come from stdin; name a file for one")
    return keys
