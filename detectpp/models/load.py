"""Loads a `ModelSpec` from a preset's name, a model file, a darknet cfg or plain options."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias

from detectpp.core import checks
from detectpp.errors import InputError, about, naming_keys
from detectpp.models import exported, keys, tables, version1, version2
from detectpp.models.idle_keys import refuse_idle_keys
from detectpp.models.labels import read_labels
from detectpp.models.spec import Arrangement, Export, ModelSpec, SizeUnit

ModelSource: TypeAlias = str | os.PathLike[str] | None

VERSION = 3
_PRESETS = files("detectpp.models.presets")
_SHARED_LISTS = "decoded"
"""The preset that holds the runtimes' post-NMS list formats, which other models share."""
_MIN_ANCHOR_PIXELS = 2  # if no anchor is larger, the anchors are probably fractions
_SIZE_KEYS = ("input_size", "usual_input_size", "resized_size", "feature_size", "step", "stride")


@cache
def preset_names() -> list[str]:
    """Return the names of all presets, sorted."""
    return sorted(file.name.removesuffix(".toml") for file in _PRESETS.iterdir() if file.name.endswith(".toml"))


@cache
def identifiable_names() -> list[str]:
    """Return the names of the presets with an `identify` key. A text search is much faster than loading them all."""
    return [name for name in preset_names() if "\nidentify = " in preset_text(name)]


def preset_text(name: str) -> str:
    """Return the TOML text of a preset."""
    if name not in preset_names():
        raise InputError(f"there is no preset {name!r}; {checks.nearest(name, preset_names())}")
    return (_PRESETS / f"{name}.toml").read_text("utf-8")


@cache
def preset(name: str) -> ModelSpec:
    """Load a preset. This skips some checks of users' files, because the tests run those on every preset."""
    file = tomllib.loads(preset_text(name))
    del file["version"]
    return replace(tables.read(preset(file.pop("base")) if "base" in file else ModelSpec(), file), name=name)


@cache
def _anchor_heads() -> ModelSpec:
    """Return darknet's detection layer without any anchors, which a cfg file or options then complete."""
    return tables.read(ModelSpec(), tomllib.loads((files("detectpp.models") / "anchor-heads.toml").read_text("utf-8")))


def shared_lists(spec: ModelSpec) -> list[Export]:
    """Return the runtimes' post-NMS list formats that this model accepts in addition to its own exports."""
    if not spec.takes_shared_lists:
        return []
    exports = preset(_SHARED_LISTS).exports
    lists = [export for export in exports if export.arrangement == Arrangement.LIST and export not in spec.exports]
    if spec.box.y_first:  # vendors disagree on such models' lists, so accept only those that are always y first
        return [export for export in lists if export.box_forms == ("yxyx",)]
    return [
        replace(export, box_forms=("xyxy",)) if export.box_forms == ("xyxy", "yxyx") else export for export in lists
    ]


def load_model(source: ModelSource, values: Mapping[str, Any]) -> ModelSpec:
    """Load the model that `source` names, and apply validated keys. With no source, start from darknet's heads."""
    spec = with_options(_anchor_heads() if source is None else _load(source), values)
    if spec.has_anchors and not spec.anchors:
        raise InputError("the anchors are not known; give `model`, or `anchors`")
    if spec.has_anchors and spec.size_unit == SizeUnit.PIXELS and max(map(max, spec.anchors)) <= _MIN_ANCHOR_PIXELS:
        raise InputError("the largest anchor is about one pixel; if they are fractions, give `anchor_units` input")
    if source is None and spec.has_anchors and "softmax" not in spec.given:
        raise InputError("the class activation is not known; give `softmax` (YOLOv2), `logistic` (later), or `model`")
    return spec


def with_options(spec: ModelSpec, values: Mapping[str, Any]) -> ModelSpec:
    """Return the spec with the caller's validated keys applied, and recorded in `given`."""
    if not values:
        return spec
    if "softmax" in values and "anchors" not in values and spec.has_anchors and spec.anchors:
        spec = keys.with_member(spec, "priors.unit", spec.size_unit)  # the existing anchors keep their unit
    if values.get("clip") is False:  # as an option, this turns off all clipping
        spec = keys.with_member(spec, "selection.clip_before_nms", "none")
    return replace(keys.applied(spec, values), given=spec.given.union(values), files=spec.files + _files(values))


def _files(values: Mapping[str, Any]) -> tuple[Path, ...]:
    """Return the files that these keys read labels and priors from."""
    priors = values.get("priors")
    paths = getattr(values.get("labels"), "file", None), priors.get("table") if isinstance(priors, dict) else priors
    return tuple(path for path in paths if isinstance(path, Path))


def _load(source: str | os.PathLike[str]) -> ModelSpec:
    """Load a preset, a model file or a darknet cfg."""
    path = Path(source)
    if isinstance(source, str) and (source in preset_names() or not (path.suffix or path.exists())):
        return preset(source)
    with about(source):
        if path.suffix.lower() not in (".toml", ".cfg", ""):
            kinds = ", ".join((".toml", ".cfg", *exported.SUFFIXES))
            raise InputError(f"is not a model description; expected a preset's name, or a file of {kinds}")
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".cfg":
            from detectpp.models.cfg import read_cfg  # imported late, because its `fractions` is slow to import

            spec = keys.applied(_anchor_heads(), keys.checked(read_cfg(text)))
        else:
            spec = from_toml(text, path.parent)
    return replace(spec, name=path.name)


def from_toml(text: str, folder: Path) -> ModelSpec:
    """Read a model file of any version. The paths in it are relative to `folder`."""
    try:
        file = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"is not TOML: {error}") from error
    with naming_keys():
        _refuse_listed_sizes(file)
        if isinstance(file.get("labels"), str):
            file["labels"] = read_labels("labels", file["labels"], folder)
        if isinstance(file.get("priors"), str):
            file["priors"] = folder / file["priors"]
        if isinstance(priors := file.get("priors"), dict) and isinstance(priors.get("table"), str):
            priors["table"] = folder / priors["table"]
        return replace(_read(file), files=_files(file))


def _read(file: dict[str, Any]) -> ModelSpec:
    """Read a parsed file by the rules of its version. Files without one are older than version 3."""
    could_be_version1 = "base" not in file or version1.knows_base(file["base"])
    version = checks.whole("version", file.pop("version", 1))
    if version > VERSION:
        raise InputError(f"is of version {version}, and this detectpp reads up to {VERSION}; upgrade it")
    shared = preset(_SHARED_LISTS).exports if version < VERSION else ()
    if version == 1 and could_be_version1:
        return version1.read(file, preset, shared)
    base = preset(str(file.pop("base"))) if "base" in file else ModelSpec()
    spec = tables.read(base, file) if version == VERSION else version2.read(base, file, shared)
    refuse_idle_keys(spec, file)
    return spec


def _refuse_listed_sizes(value: Any) -> None:
    """Raise InputError if a size anywhere in a parsed file is a list: `[640, 384]` does not say which is the width."""
    if isinstance(value, list):
        for member in value:
            _refuse_listed_sizes(member)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key in _SIZE_KEYS and isinstance(member, list):
                checks.refuse(key, member, 'text such as "640x480", width first, or one number')
            _refuse_listed_sizes(member)
