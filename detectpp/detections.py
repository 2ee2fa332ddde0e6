"""The objects found in one image."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.errors import InputError

VISIBLE = 0.5
"""A keypoint with at least this visibility is drawn and counted."""


class LabelList(list[str]):
    """A list of names that, compared with one name, gives a mask: `found[found.labels == "person"]`."""

    __slots__ = ()

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([label == other for label in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~self.__eq__(other) if isinstance(other, str) else super().__ne__(other)


@dataclass(eq=False)
class Detections:
    """Parallel arrays, best score first, in the photo's pixels. With no `image_size`, they are the input's."""

    xyxy: Array
    """`(N, 4)` float32 corners."""
    scores: Array
    """`(N,)` float32."""
    class_ids: Array
    """`(N,)` int32."""
    labels: list[str]
    """Each object's class name, or its class id as text. It becomes a `LabelList`."""
    keypoints: Array | None = None
    """`(N, K, 3)`: x, y and visibility. Points given as `(N, K, 2)` get a visibility of 1."""
    obb: Array | None = None
    """`(N, 5)`: cx, cy, w, h and radians. `xyxy` is then the upright box around each."""
    masks: Array | None = None
    """`(N, height, width)` bool."""
    image_size: Size | None = None
    input_size: Size | None = None
    resize: str | None = None
    resized_size: Size | None = None
    """The photo's size inside the input, if `resize` alone does not give it."""

    def __post_init__(self) -> None:
        self.labels = LabelList(self.labels)
        if self.keypoints is not None and self.keypoints.shape[-1] == 2:
            self.keypoints = np.concatenate([self.keypoints, np.ones_like(self.keypoints[..., :1])], axis=2)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> Self:
        """Some of the objects, chosen by an index, a slice, a list of indices or a mask."""
        if isinstance(which, slice):
            labels = self.labels[which]
        elif np.ndim(which) == 0 and np.asarray(which).dtype == bool:
            raise InputError(
                f"the index is just {which}; expected one bool for each object, "
                'as from found.labels == "person" or numpy.isin(found.labels, names)'
            )
        else:
            which = np.atleast_1d(np.arange(len(self))[which])
            labels = [self.labels[row] for row in which]
        return type(self)(
            self.xyxy[which],
            self.scores[which],
            self.class_ids[which],
            labels,
            None if self.keypoints is None else self.keypoints[which],
            None if self.obb is None else self.obb[which],
            None if self.masks is None else self.masks[which],
            self.image_size,
            self.input_size,
            self.resize,
            self.resized_size,
        )

    @property
    def canvas(self) -> Size | None:
        """The size of the picture that the coordinates are in, if it is known."""
        return self.image_size or self.input_size

    @property
    def is_clipped(self) -> bool:
        """Whether no box leaves the picture."""
        return bool(self.canvas and (self.xyxy >= 0).all() and (self.xyxy <= self.canvas[::-1] * 2).all())

    def to_dict(self) -> dict[str, Any]:
        """Every field that is set, in plain lists and numbers."""
        fields = {name: value for name, value in vars(self).items() if value is not None}
        fields["labels"] = list(self.labels)
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in fields.items()}

    def to_supervision(self) -> Any:
        """As a `supervision.Detections`, with any keypoints in its `data["keypoints"]`."""
        supervision = import_module("supervision")
        data = {"class_name": np.array(self.labels, str)}
        if self.keypoints is not None:
            data["keypoints"] = self.keypoints
        if self.obb is not None:
            data["xyxyxyxy"] = geometry.oriented_corners(self.obb)
        return supervision.Detections(self.xyxy, self.masks, self.scores, self.class_ids, data=data)

    def on_photo(self, image_size: Size, input_size: Size, resize: str) -> Self:
        """Detections in input pixels, moved to the photo's."""
        placement = geometry.place(image_size, input_size, resize, self.resized_size)
        xyxy, keypoints, obb, masks = placement.to_image(self.xyxy), self.keypoints, self.obb, self.masks
        if keypoints is not None:
            keypoints = np.dstack([placement.to_image(keypoints[..., :2]), keypoints[..., 2]])
        if obb is not None:
            sizes = obb[:, 2:4] / placement.gain
            obb = np.hstack([placement.to_image(obb[:, :2]), sizes, obb[:, 4:]], dtype=np.float32)
            xyxy = geometry.enclosing_boxes(obb)
        if masks is not None:
            centres = (np.arange(max(image_size))[:, None] + 0.5) * placement.gain + placement.pad
            columns, rows = (np.floor(centres).astype(int).clip(-1, masks.shape[:0:-1]) + 1).T
            bordered = np.pad(masks, [(0, 0), (1, 1), (1, 1)])  # for the part of a photo that was cropped away
            masks = bordered[:, rows[: image_size[0], None], columns[: image_size[1]]]
        space = image_size, self.input_size, self.resize, self.resized_size
        return type(self)(xyxy, self.scores, self.class_ids, self.labels, keypoints, obb, masks, *space)

    def clip(self, keypoints: bool = True) -> None:
        """Move upright boxes, and keypoints too, into the picture, in place."""
        if self.obb is None:
            geometry.clip(self.xyxy, self.canvas)
        if keypoints and self.keypoints is not None:
            geometry.clip(self.keypoints[..., :2], self.canvas)
