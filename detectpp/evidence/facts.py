"""Facts: the readings that a model and some shapes allow, and which of them are usual. Nothing here reads a value."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from detectpp.core.geometry import Size
from detectpp.core.vocabulary import Function
from detectpp.decoding import pyramids
from detectpp.decoding.bind import Binding
from detectpp.decoding.pyramids import UNUSUAL_OBLONG, UNUSUAL_STRIDES, Pyramid
from detectpp.decoding.reading import Reading
from detectpp.models.spec import LONGEST_LIST, Arrangement, Level, ModelSpec, Values


class Rarity(NamedTuple):
    """How far a reading is from the model's usual one. It is the one ordering of readings, and lower comes first."""

    rows: int  # 1 for a list or queries as long as dense rows, and 2 for rows that fill none of the model's own grids
    classes: int  # -1 for the number of the model's labels, 1 for another number, and 0 if there is none to compare
    shapes: int  # for padded channels, an unusual number of keypoints, and the like
    export: int  # the export's place in its model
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
        """The order of exports counts only within one model."""
        return self.rows, self.classes, self.shapes, self.input


def rarity(reading: Reading) -> Rarity:
    binding, spec = reading.binding, reading.spec
    fitting = decoded_pyramids(binding) if has_decoded_grids(binding) else binding.pyramids
    if "pyramid" in reading.grades:
        fitting = (reading.pyramid,)
    if binding.is_list or are_queries(binding):
        rows = int(binding.rows > LONGEST_LIST)
    else:
        has_grids = spec.priors.levels and not spec.priors.table
        rows = 2 if has_grids and all(each.rarity >= UNUSUAL_STRIDES for each in fitting) else 0
    if binding.names_classes or not spec.usual_classes:
        classes = 0
    else:
        unnamed = 1 if spec.score.background is not None and not spec.classes else 0  # labels may lack the background
        classes = -1 if 0 <= binding.widths.classes - spec.usual_classes <= unnamed else 1
    place = spec.exports.index(binding.export) if binding.export in spec.exports else len(spec.exports)
    return Rarity(rows, classes, binding.rarity, place, reading.pyramid.rarity)


def activations(reading: Reading) -> list[Values]:
    """Return how far the fields may be activated, most usual first."""
    stored = set(reading.spec.score.stored)
    if not has_sigmoid_centre(reading) and Values.REGION in stored:
        stored = stored - {Values.REGION} | {Values.ACTIVATED}
    return [each for each in (Values.ACTIVATED, Values.REGION, Values.LOGITS) if each in stored]


def has_sigmoid_centre(reading: Reading) -> bool:
    return not reading.binding.export.decoded and reading.spec.box.centre.function == Function.SIGMOID


def units(reading: Reading) -> list[bool]:
    """Return whether the boxes may be pixels (False) or fractions (True). Neither is more usual."""
    export, said = reading.binding.export, reading.spec.stored.normalized
    if not export.decoded:
        return [False]
    fixed = export.normalized if said is None else said
    return [False, True] if fixed is None else [fixed]


def box_forms(reading: Reading) -> list[str | None]:
    """Return the forms that decoded boxes may have, most usual first."""
    export, said = reading.binding.export, reading.spec.stored.box_form
    if not export.decoded:
        return [None]
    return ["cxcywh"] if reading.spec.angle else [said] if said else list(export.box_forms)


def are_queries(binding: Binding) -> bool:
    """Return True for the decoded rows of a transformer, which belong to no grid."""
    spec, export = binding.spec, binding.export
    return export.decoded and export.arrangement == Arrangement.ROWS and not spec.priors.levels


def has_decoded_grids(binding: Binding) -> bool:
    """Return True for decoded rows with one row for each prior of some grids."""
    export = binding.export
    return export.decoded and export.arrangement == Arrangement.ROWS and bool(binding.spec.priors.levels)


def decoded_pyramids(binding: Binding) -> tuple[Pyramid, ...]:
    """Return the grids that give as many rows as there are, most usual first."""
    return _decoded_pyramids(binding.spec, binding.rows)


@lru_cache(maxsize=256)
def _decoded_pyramids(spec: ModelSpec, rows: int) -> tuple[Pyramid, ...]:
    """Decoded rows do not depend on anchors, so a model with anchors also takes rows with one prior in each cell."""
    fitting = pyramids.for_rows(spec, [rows], are_decoded=True, any_input=True)
    if spec.has_anchors:
        points = replace(spec.priors, levels=tuple(Level(level.stride) for level in spec.priors.levels))
        plain = pyramids.for_rows(replace(spec, priors=points), [rows], are_decoded=True, any_input=True)
        fitting += [each._replace(rarity=each.rarity + 1) for each in plain]
    return tuple(sorted(fitting, key=lambda each: each.rarity))


def other_sizes(reading: Reading) -> list[Size | None]:
    """Return the other inputs that a dynamic export could have had for tensors of these very shapes."""
    binding, own = reading.binding, reading.pyramid
    fitting = decoded_pyramids(binding) if has_decoded_grids(binding) and not fixed_size(binding) else binding.pyramids
    return [each.input_size for each in fitting if each.levels == own.levels and each.input_size != own.input_size]


def fixed_size(binding: Binding) -> Size | None:
    """Return the input's size if an option gives it, or the shape of the mask prototypes does."""
    spec, prototypes = binding.spec, binding.prototypes
    if "input_size" in spec.given:
        return spec.input_size
    if prototypes and spec.masks and "h" in prototypes.axes:
        return prototypes.height * spec.masks.stride, prototypes.width * spec.masks.stride
    return None


def usual_input(reading: Reading) -> Pyramid:
    """Return the input of decoded boxes that show none. Its size is None if the caller must be asked.

    Boxes in pixels never get the model's usual size, for they would be scaled wrongly by an export of another size.
    Fractions depend only on the input's shape.
    """
    binding, spec, size = reading.binding, reading.spec, fixed_size(reading.binding)
    if not has_decoded_grids(binding):
        return Pyramid((), size or (spec.input_size if reading.normalized else spec.stated_size))
    fitting = decoded_pyramids(binding)
    for pyramid in fitting:
        if pyramid.input_size == size or (not size and pyramid.rarity < UNUSUAL_OBLONG):
            return pyramid
    return Pyramid((), size, fitting[0].rarity if fitting and not size else UNUSUAL_STRIDES)
