"""Lists the choices that a model and the tensor shapes allow, and ranks readings. Nothing here reads a value."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from detectpp.core.geometry import Size
from detectpp.core.vocabulary import Function
from detectpp.decoding import pyramids
from detectpp.decoding.binding import Binding
from detectpp.decoding.pyramids import UNUSUAL_OBLONG, UNUSUAL_STRIDES, Pyramid
from detectpp.decoding.reading import Reading
from detectpp.models.spec import LONGEST_LIST, Arrangement, Level, ModelSpec, Values


class Rarity(NamedTuple):
    """How far a reading is from the model's usual one. Readings are always sorted by this, lowest first."""

    rows: int  # 1 for too many rows for a list or queries, 2 for a count that fits none of the model's grids, else 0
    classes: int  # -1 for the model's usual number of classes, 1 for another number, 0 if there is none to compare
    shapes: int  # for padded channels, an unusual number of keypoints, and the like
    export: int  # the index of the export in the model's list
    input: int  # for another size of input, or other strides

    @property
    def fills_own_grids(self) -> bool:
        return self.rows < 2

    @property
    def has_usual_classes(self) -> bool:
        return self.classes < 0

    @property
    def has_other_classes(self) -> bool:
        return self.classes > 0

    @property
    def among_models(self) -> tuple[int, ...]:
        """Return the key for comparing different models. It omits `export`, whose order is only within a model."""
        return self.rows, self.classes, self.shapes, self.input


def rarity(reading: Reading) -> Rarity:
    """Return how far a reading is from its model's usual one."""
    binding, exports = reading.binding, reading.spec.exports
    export_index = exports.index(binding.export) if binding.export in exports else len(exports)
    return Rarity(_row_rarity(reading), _class_rarity(binding), binding.rarity, export_index, reading.pyramid.rarity)


def _row_rarity(reading: Reading) -> int:
    """Return `Rarity.rows`."""
    binding, priors = reading.binding, reading.spec.priors
    if binding.is_list or are_queries(binding):
        return 1 if binding.rows > LONGEST_LIST else 0
    if not priors.levels or priors.table:
        return 0
    fitting = decoded_pyramids(binding) if has_decoded_grids(binding) else binding.pyramids
    if "pyramid" in reading.grades:
        fitting = (reading.pyramid,)
    return 2 if all(pyramid.rarity >= UNUSUAL_STRIDES for pyramid in fitting) else 0


def _class_rarity(binding: Binding) -> int:
    """Return `Rarity.classes`."""
    spec = binding.spec
    if binding.has_single_score or not spec.usual_classes:
        return 0
    unlabelled = 1 if spec.score.background is not None and not spec.classes else 0  # labels may lack the background
    return -1 if 0 <= binding.widths.classes - spec.usual_classes <= unlabelled else 1


def activations(reading: Reading) -> list[Values]:
    """Return the possible settings of `values` (activated, region or logits), most usual first."""
    stored = set(reading.spec.score.stored)
    if not has_sigmoid_centre(reading) and Values.REGION in stored:
        stored = stored - {Values.REGION} | {Values.ACTIVATED}
    return [values for values in (Values.ACTIVATED, Values.REGION, Values.LOGITS) if values in stored]


def has_sigmoid_centre(reading: Reading) -> bool:
    """Return True for raw rows whose centre offsets go through a sigmoid, as in YOLO's anchor heads."""
    return not reading.binding.export.decoded and reading.spec.box.centre.function == Function.SIGMOID


def units(reading: Reading) -> list[bool]:
    """Return the possible settings of `normalized`: False for pixels, True for fractions. Neither is more usual."""
    export, stated = reading.binding.export, reading.spec.stored.normalized
    if not export.decoded:
        return [False]
    if stated is not None:
        return [stated]
    return [False, True] if export.normalized is None else [export.normalized]


def box_forms(reading: Reading) -> list[str | None]:
    """Return the forms that decoded boxes may have, most usual first."""
    export, stated = reading.binding.export, reading.spec.stored.box_form
    if not export.decoded:
        return [None]
    if reading.spec.angle:
        return ["cxcywh"]
    return [stated] if stated else list(export.box_forms)


def are_queries(binding: Binding) -> bool:
    """Return True for the decoded rows of a transformer, which belong to no grid."""
    spec, export = binding.spec, binding.export
    return export.decoded and export.arrangement == Arrangement.ROWS and not spec.priors.levels


def has_decoded_grids(binding: Binding) -> bool:
    """Return True for decoded rows with one row for each prior of some grids."""
    export = binding.export
    return export.decoded and export.arrangement == Arrangement.ROWS and bool(binding.spec.priors.levels)


def decoded_pyramids(binding: Binding) -> tuple[Pyramid, ...]:
    """Return the pyramids that have as many rows as the binding, most usual first."""
    return _decoded_pyramids(binding.spec, binding.rows)


@lru_cache(maxsize=256)
def _decoded_pyramids(spec: ModelSpec, rows: int) -> tuple[Pyramid, ...]:
    """Return the pyramids with this many rows.

    Decoded rows do not depend on anchors, so a model with anchors also accepts rows with one prior in each cell.
    """
    fitting = pyramids.for_rows(spec, [rows], are_decoded=True, any_input=True)
    if spec.has_anchors:
        points = replace(spec.priors, levels=tuple(Level(level.stride) for level in spec.priors.levels))
        anchor_free = pyramids.for_rows(replace(spec, priors=points), [rows], are_decoded=True, any_input=True)
        fitting += [pyramid._replace(rarity=pyramid.rarity + 1) for pyramid in anchor_free]
    return tuple(sorted(fitting, key=lambda pyramid: pyramid.rarity))


def other_sizes(reading: Reading) -> list[Size | None]:
    """Return the other input sizes at which a dynamic export would give tensors of the same shapes."""
    binding, chosen = reading.binding, reading.pyramid
    fitting = decoded_pyramids(binding) if has_decoded_grids(binding) and not fixed_size(binding) else binding.pyramids
    sizes = [pyramid.input_size for pyramid in fitting if pyramid.levels == chosen.levels]
    return [size for size in sizes if size != chosen.input_size]


def fixed_size(binding: Binding) -> Size | None:
    """Return the input size that an option or the shape of the mask prototypes fixes, or else None."""
    spec, prototypes = binding.spec, binding.prototypes
    if "input_size" in spec.given:
        return spec.input_size
    if prototypes and spec.masks and "h" in prototypes.axes:
        return prototypes.height * spec.masks.stride, prototypes.width * spec.masks.stride
    return None


def usual_input(reading: Reading) -> Pyramid:
    """Return the input to assume if decoded boxes do not show it. Its size is None if the caller must give it.

    Boxes in pixels never get the model's default size, because an export of another size would be scaled wrongly. Boxes
    in fractions depend only on the input's aspect ratio.
    """
    binding, spec, size = reading.binding, reading.spec, fixed_size(reading.binding)
    if not has_decoded_grids(binding):
        return Pyramid((), size or (spec.input_size if reading.normalized else spec.stated_size))
    fitting = decoded_pyramids(binding)
    for pyramid in fitting:
        if pyramid.input_size == size or (not size and pyramid.rarity < UNUSUAL_OBLONG):
            return pyramid
    return Pyramid((), size, fitting[0].rarity if fitting and not size else UNUSUAL_STRIDES)
