"""Defines `Detections`: the objects found in one image."""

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
    """A list of class names. Comparing it with one name gives a boolean array, as NumPy would.

    This allows `detections[detections.labels == "person"]`.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([label == other for label in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~self.__eq__(other) if isinstance(other, str) else super().__ne__(other)


@dataclass(eq=False)
class Detections:
    """The N objects found in one image, as parallel arrays. A `Decoder` returns them best score first.

    Coordinates are in pixels, with the origin at the top left. They are pixels of the original photo if `image_size`
    is set, and otherwise of the network's input. All sizes are `(height, width)`.

    `len(detections)` is N. Indexing selects objects, and returns another `Detections`:

        best = detections[0]
        confident = detections[detections.scores > 0.5]
        people = detections[detections.labels == "person"]
        for box, label in zip(people.xyxy, people.labels):
            print(label, box)
    """

    xyxy: Array
    """`(N, 4)` float32: each box's left, top, right and bottom."""
    scores: Array
    """`(N,)` float32: each object's confidence."""
    class_ids: Array
    """`(N,)` int32: each object's class index."""
    labels: list[str]
    """Each object's class name, or its class id as text if it has no name. It is stored as a `LabelList`."""
    keypoints: Array | None = None
    """`(N, K, 3)`: x, y and visibility, for pose models. Points given as `(N, K, 2)` get a visibility of 1."""
    obb: Array | None = None
    """`(N, 5)`: oriented boxes as centre x, centre y, width, height and angle in radians. `xyxy` then encloses them."""
    masks: Array | None = None
    """`(N, height, width)` bool: instance masks, each as large as the whole picture."""
    image_size: Size | None = None
    """The size of the original photo, if it was given."""
    input_size: Size | None = None
    """The size of the network's input, if it is known."""
    resize: str | None = None
    """How the photo was resized to the input, such as "letterbox" or "stretch", if that is known."""
    resized_size: Size | None = None
    """The photo's size inside the input, if `resize` alone does not give it."""

    def __post_init__(self) -> None:
        self.labels = LabelList(self.labels)
        if self.keypoints is not None and self.keypoints.shape[-1] == 2:
            self.keypoints = np.concatenate([self.keypoints, np.ones_like(self.keypoints[..., :1])], axis=2)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> Self:
        """Return the objects selected by an index, a slice, a list of indices or a boolean array.

        The result is always a `Detections`, even for one index. A slice shares its arrays with the original.
        """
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
        """Return the size of the picture that the coordinates refer to (the photo, or else the input), or None."""
        return self.image_size or self.input_size

    @property
    def is_clipped(self) -> bool:
        """Return True if the picture's size is known, and every box lies inside it."""
        return bool(self.canvas and (self.xyxy >= 0).all() and (self.xyxy <= self.canvas[::-1] * 2).all())

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute that is not None, with arrays as nested lists, ready for `json.dumps`."""
        fields = {name: value for name, value in vars(self).items() if value is not None}
        fields["labels"] = list(self.labels)
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in fields.items()}

    def to_supervision(self) -> Any:
        """Return the objects as a `supervision.Detections`. The `supervision` package must be installed.

        Its `data` has the labels as "class_name", any keypoints as "keypoints", and the corners of any oriented boxes
        as "xyxyxyxy".
        """
        supervision = import_module("supervision")
        data = {"class_name": np.array(self.labels, str)}
        if self.keypoints is not None:
            data["keypoints"] = self.keypoints
        if self.obb is not None:
            data["xyxyxyxy"] = geometry.oriented_corners(self.obb)
        return supervision.Detections(self.xyxy, self.masks, self.scores, self.class_ids, data=data)

    def on_photo(self, image_size: Size, input_size: Size, resize: str) -> Self:
        """Return these detections, which must be in input pixels, mapped to the photo's pixels. They are not clipped.

        A `Decoder` has already done this if it was given `image_size`.

        Args:
            image_size: The photo's `(height, width)`.
            input_size: The network input's `(height, width)`.
            resize: How the photo was resized to the input, such as "letterbox" or "stretch".
        """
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
        """Clip the boxes to the picture, in place, and the keypoints too unless `keypoints` is False.

        Oriented boxes, and the upright boxes around them, are not clipped.
        """
        if self.obb is None:
            geometry.clip(self.xyxy, self.canvas)
        if keypoints and self.keypoints is not None:
            geometry.clip(self.keypoints[..., :2], self.canvas)
