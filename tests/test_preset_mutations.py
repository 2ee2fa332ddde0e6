"""Shows that the vectors of `test_outside.py` can see a mistake in any one number of any preset.

Each number of a loaded preset is changed in turn, including those that it inherits and the defaults. At least one of
the preset's vectors must then give another answer or be refused. `reason_to_skip` lists the exceptions.
"""

import dataclasses
import math
from fnmatch import fnmatchcase

import pytest

import outside
from detectpp import InputError
from detectpp.core.vocabulary import BoxForm
from detectpp.models.load import preset, preset_names
from detectpp.models.spec import Export, Field, SizeUnit, Step


def members_of(value):
    """Return the members of a dataclass or a tuple, by name or by index."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, tuple):
        return {member.name if isinstance(member, Export) else str(index): member for index, member in enumerate(value)}
    return {}


def numbers_in(value, prefix=""):
    """Yield the dotted path and the value of each finite number in a part of a model."""
    for name, member in members_of(value).items():
        if isinstance(member, int | float) and not isinstance(member, bool) and math.isfinite(member):
            yield prefix + name, member
        else:
            yield from numbers_in(member, f"{prefix}{name}.")


def with_number(value, path, number):
    """Return a copy of a part of a model, with another number at the path."""
    name, _, rest = path.partition(".")
    members = members_of(value)
    members[name] = with_number(members[name], rest, number) if rest else number
    if dataclasses.is_dataclass(value):
        return dataclasses.replace(value, **{name: members[name]})
    return type(value)(**members) if hasattr(value, "_asdict") else tuple(members.values())


def matches(path, patterns):
    return any(fnmatchcase(path, pattern) for pattern in patterns.split())


def wrong_values(spec, path, number):
    """Return the small mistakes to try: one more in a count or a length in pixels, and a tenth more otherwise."""
    if matches(path, "selection.*_threshold"):
        return [number * 0.95, number * 1.05]
    if matches(path, "selection.pixel_offset exports.*.first_class"):
        return [1 - number]
    if matches(path, "priors.levels.*.stride") and spec.priors.step != Step.STRIDE:
        return [number / 2]  # it gives only the number of cells; see test_strides_are_powers_of_two
    if isinstance(number, int) or (number > 2 and number.is_integer()):
        return [number + 1]
    return [number * 1.1 if number else 0.1]


def is_clipped_prior(spec, path, number):
    """Return True if the number is a side of a prior that is longer than the usual input's, and so is clipped."""
    if spec.priors.clip != "size" or not matches(path, "priors.levels.*.sizes.*"):
        return False
    height, width = (1, 1) if spec.priors.unit == SizeUnit.INPUT else spec.input_size
    return number >= (width if path.endswith(".0") else height)


def reason_to_skip(spec, path, number):
    """Return why a number is no part of this preset's formula, or None if it is."""
    selection, exports = spec.selection, spec.exports
    is_decoded = all(export.decoded for export in exports)
    has_nms = selection.nms != "none" and any(export.nms for export in exports)
    fields = {field for field in Field if any(export.has(field) for export in exports)}
    is_stretched = spec.resize == "stretch" and all(export.normalized for export in exports)
    has_sizes = any(level.sizes for level in spec.priors.levels)
    centre_terms = "box.centre.* priors.variances.[01] priors.levels.*.scale_xy"
    exceptions = [
        (True, "priors.anchors.* priors.anchor_masks.*", "the levels have a copy of each anchor in use"),
        (True, "exports.*.usual_rows", "it serves only to identify a model"),
        (spec.is_size_usual, "input_size.*", "it is only a guess, for when nothing gives the input's size"),
        (True, "box.size.bias angle.limit", "the formula has no such term"),
        (True, "selection.sigma", "no preset has Gaussian NMS"),
        (selection.nms != "diou", "selection.beta", "it is for DIoU NMS"),
        (not has_nms, "selection.iou_threshold selection.pixel_offset", "no NMS runs"),
        (is_decoded, "priors.* box.* keypoints.point.*", "the boxes are decoded already"),
        (spec.box.form == BoxForm.SIDES, centre_terms, "a box of four distances has no centre"),
        (has_sizes, "priors.levels.*.points", "the sizes give the number of priors"),
        (Field.ROI in fields, "priors.offset", "the priors are proposals, and lie on no grid"),
        (Field.OBJECTNESS not in fields, "score.objectness_power", "there is no objectness"),
        (Field.CLASS not in fields, "score.class_power", "a list has final scores"),
        (is_stretched, "input_size.*", "fractions of a stretched input are fractions of the photo"),
        (spec.angle, "selection.pixel_offset", "the overlap of oriented boxes has no such term"),
        (True, "masks.stride", "the shape of the prototypes gives it"),
        (is_clipped_prior(spec, path, number), "*", "the prior is cut down to the input's size"),
    ]
    return next((reason for applies, patterns, reason in exceptions if applies and matches(path, patterns)), None)


def is_noticed(vectors, path, number):
    """Return True if one of the vectors fails, once the number at the path is changed."""
    for vector in vectors:
        decoder = vector.decoder("numpy")
        spec = with_number(decoder.models[0], path, number)
        # A verified model is not refused for a mere hint, so the boxes themselves have to show the mistake.
        decoder.candidates = decoder.candidates._replace(specs=[dataclasses.replace(spec, verified=True)])
        try:
            vector.check(decoder)
        except (AssertionError, InputError):
            return True
    return False


@pytest.mark.parametrize("name", preset_names())
def test_every_wrong_number_is_noticed(name):
    spec, vectors = preset(name), outside.vectors_of(name)
    assert not is_noticed(vectors, "selection.score_threshold", spec.selection.score_threshold), "the right one fails"
    missed = [
        f"{path}: {number} -> {wrong}"
        for path, number in numbers_in(spec)
        if not reason_to_skip(spec, path, number)
        for wrong in wrong_values(spec, path, number)
        if not is_noticed(vectors, path, wrong)
    ]
    assert not missed
