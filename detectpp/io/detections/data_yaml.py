"""Writes the `data.yaml` that Ultralytics trains from, beside a folder of YOLO labels."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from detectpp.core import skeleton
from detectpp.errors import InputError, about
from detectpp.io.detections.records import Record
from detectpp.io.files import Guard, Output

log = logging.getLogger("detectpp")

_HEADER = "# detectpp keeps this file in step with the labels that it writes. Delete this line to stop that.\n"


class DataYaml:
    """Collects the classes of a run, and writes them when it ends. A file without `_HEADER` is never changed."""

    def __init__(self, folder: str, guard: Guard) -> None:
        self._guard = guard
        labels = Path(os.path.abspath(folder))  # noqa: PTH100
        # Ultralytics finds a photo's text by changing `images` in its path to `labels`, or else beside the photo.
        top = labels.parent if labels.parent.name == "labels" != labels.name else labels
        self._path = top.parent / "data.yaml"
        self._photos = Path("images" if top.name == "labels" else top.name, labels.relative_to(top))
        if labels == Path.cwd() or (top.parent.exists() and not os.access(top.parent, os.W_OK)):
            self._path, self._photos = labels / "data.yaml", Path()  # do not write in the parent folder
        self._names: dict[int, str] = {}
        self._has_all_names = False
        self._keypoints = 0
        self._prepared: tuple[dict[int, str], int] = {}, 0
        self.exists = self._path.exists()
        with about(self._path):
            text = self._path.read_text("utf-8-sig", "replace") if self.exists else _HEADER
            self._is_ours, self._old = text.startswith(_HEADER), _parsed(text)
        self._old_names = {class_id: name for class_id, name in _names_in(self._old).items() if name != str(class_id)}

    def prepare(self, frame: Sequence[Record]) -> None:
        """Collect a frame's class names. Raise InputError if an earlier run gave a class another name."""
        names: dict[int, str] = {}
        keypoints = self._keypoints
        for record in frame:
            detections = record.found
            if record.names and not self._has_all_names:
                names |= {class_id: name or str(class_id) for class_id, name in enumerate(record.names)}
                self._has_all_names = True
            names |= zip(detections.class_ids.tolist(), detections.labels, strict=True)
            if detections.keypoints is not None:
                keypoints = detections.keypoints.shape[1]
        for class_id, name in names.items():
            if self._is_ours and name not in (str(class_id), self._old_names.get(class_id, name)):
                raise InputError(
                    f"{self._path} calls class {class_id} {self._old_names[class_id]!r}, "
                    f"and this run calls it {name!r}; "
                    "write to another data set, or delete that file if its labels are gone"
                )
        self._prepared = names, keypoints

    def commit(self) -> None:
        """Keep the names of the frame that was prepared."""
        names, self._keypoints = self._prepared
        self._names |= names

    def write(self) -> None:
        """Write the file if it has changed. If it is the user's own, only warn when its names differ."""
        if not self._is_ours:
            if any(
                self._old_names.get(class_id) != name for class_id, name in self._names.items() if name != str(class_id)
            ):
                log.warning("%s is left as it was, but its class names differ from these labels'", self._path)
        elif (new := self._updated(self._old)) != self._old:
            with Output(str(self._path), self._guard) as output:
                output.write((_HEADER + yaml.safe_dump(new, sort_keys=False, allow_unicode=True)).encode())

    def _updated(self, old: dict[str, Any]) -> dict[str, Any]:
        """Return the file's keys after this run. A run into `labels/val` sets `val`, and keeps an earlier `train`."""
        photos = self._photos.as_posix()
        split = {self._photos.name: photos} if self._photos.name in ("train", "val", "test") else {}
        new = {"train": photos, "val": photos} | old | split
        names = _names_in(old) | self._names | self._old_names
        new["names"] = {class_id: names.get(class_id, str(class_id)) for class_id in range(max(names, default=0) + 1)}
        if self._keypoints or self._has_all_names:
            new = {key: value for key, value in new.items() if key not in ("kpt_shape", "flip_idx")}
        if self._keypoints:
            new["kpt_shape"] = [self._keypoints, 3]
        if self._keypoints == len(skeleton.NAMES):
            new["flip_idx"] = list(skeleton.MIRRORED)
        return new


def _parsed(text: str) -> dict[str, Any]:
    try:
        keys = yaml.safe_load(text)
    except yaml.YAMLError as error:
        if text.startswith(_HEADER):
            raise InputError("is not YAML; correct it, or delete it") from error
        return {}
    return keys if isinstance(keys, dict) else {}


def _names_in(keys: dict[str, Any]) -> dict[int, str]:
    """Return the class names by id. The file may have them as a list or as a mapping."""
    names = keys.get("names")
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict):
        return {}
    return {class_id: str(name) for class_id, name in names.items() if isinstance(class_id, int)}
