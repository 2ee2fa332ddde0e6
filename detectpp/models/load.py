"""Models from presets, model files and darknet cfg files."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias

from detectpp import checks
from detectpp.errors import InputError, about, naming_keys
from detectpp.models.cfg import read_cfg
from detectpp.models.labels import BUILT_IN
from detectpp.models.model import Model
from detectpp.models.ssd import check_layers

ModelSource: TypeAlias = str | os.PathLike[str] | None

_PRESETS = files("detectpp.models.presets")
_SIZE_KEYS = ("input_size", "feature_size", "step")


@cache
def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _PRESETS.iterdir() if file.name.endswith(".toml"))


def preset_text(name: str) -> str:
    if name not in preset_names():
        raise InputError(f"there is no preset {name!r}; {checks.nearest(name, preset_names())}")
    return (_PRESETS / f"{name}.toml").read_text("utf-8")


def load_model(source: ModelSource, options: Mapping[str, Any]) -> Model:
    """The model that `source` names, or a plain anchor model, with `options` in place of its own keys."""
    model = (Model() if source is None else _load(source)).updated(options, given=True)
    if model.family == "anchors" and not model.anchors:
        raise InputError("the anchors are not known; give `model`, or `anchors`")
    if source is None and model.family == "anchors" and model.softmax is None:
        raise InputError("the class activation is not known; give `softmax` (YOLOv2), `logistic` (later), or `model`")
    if model.family == "ssd" and model.task != "boxes":
        raise InputError(f"the ssd family has no task {model.task!r}; expected boxes")
    return model


def _load(source: str | os.PathLike[str]) -> Model:
    path = Path(source)
    if isinstance(source, str) and (source in preset_names() or not (path.suffix or path.exists())):
        return _preset(source)
    with about(source):
        if path.suffix.lower() not in (".toml", ".cfg", ""):
            raise InputError("is not a model description; expected a preset's name, a .toml file or a darknet .cfg")
        text = path.read_text("utf-8-sig")
        model = Model().updated(read_cfg(text)) if path.suffix.lower() == ".cfg" else _from_toml(text, path.parent)
    return replace(model, name=path.name)


@cache
def _preset(name: str) -> Model:
    return replace(_from_toml(preset_text(name), Path()), name=name)


def _from_toml(text: str, folder: Path) -> Model:
    try:
        keys = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"is not TOML: {error}") from error
    with naming_keys():
        base = keys.pop("base", None)
        if isinstance(keys.get("labels"), str) and keys["labels"] not in BUILT_IN:
            keys["labels"] = folder / keys["labels"]
        model = (Model() if base is None else _preset(str(base))).updated(keys)
        if base is None and "family" not in keys:
            raise InputError("says neither its family nor its base; `detectpp models NAME` prints a file to start from")
        for table in (keys, *model.layers):
            for key in _SIZE_KEYS:
                if isinstance(table.get(key), list):
                    checks.refuse(key, table[key], 'text such as "640x480", width first, or one number')
        check_layers(model)
    return model
