"""Finds the names of a reading's classes, and the ids of the classes that the caller wants."""

from detectpp.core import checks
from detectpp.decoding.binding import Binding
from detectpp.errors import InputError
from detectpp.models.labels.parsing import PLACEHOLDERS

_COCO_IDS = 90  # COCO's ids, including the unused ones


class Names(dict[int, str]):
    """Class names by id. A class without one is called by its number."""

    __missing__ = staticmethod(str)


def names_of(binding: Binding, least_classes: int) -> tuple[str, ...]:
    """Return a name for each class. A model's built-in list applies only if its length fits, and any other must fit.

    A list's rows do not show the number of classes, but its ids show that there are `least_classes` or more.
    """
    spec = binding.spec
    if not spec.labels:
        return ()
    if binding.has_single_score:
        names = _from_first_class(spec.labels.names, binding.export.first_class)
        classes = spec.classes + (binding.export.first_class or 0) if spec.classes else max(len(names), least_classes)
    else:
        classes = binding.widths.classes
        names = spec.score.with_background(spec.labels.names, classes)
        if spec.score.spare_class and len(names) == classes - 1 != _COCO_IDS:  # COCO's spare column is the first
            names = (*names, "")
    if len(names) == classes:
        return names
    if spec.labels.built_in and "labels" not in spec.given:
        return ()
    blanks = f", {names.count('')} of them blank" if "" in names else ""
    raise InputError(
        f"`labels` has {len(names)} names{blanks}, but the tensors hold {classes} classes; give one for each, "
        "with any background"
    )


def _from_first_class(names: tuple[str, ...], first_class: int | None) -> tuple[str, ...]:
    """Return the names indexed by a list's class ids, whether or not the labels start with a background."""
    if first_class is None:
        return names
    has_background = names[0].lower().strip("_") in (*PLACEHOLDERS, "background", "bg")
    return ("",) * first_class + names[has_background:]


def chosen_ids(binding: Binding, names: tuple[str, ...]) -> tuple[int, ...]:
    """Return the ids of the classes that `only` names."""
    classes = checks.MAX_WHOLE if binding.has_single_score else binding.widths.classes
    ids: list[int] = []
    for word in binding.spec.selection.only:
        if word in names:
            ids += [class_id for class_id, name in enumerate(names) if name == word]
        elif word.isascii() and word.isdecimal():
            ids.append(checks.whole("only", word, 0, classes - 1))
        else:
            hint = checks.nearest(word, names) if names else "the classes have no names, so give numbers, or `labels`"
            raise InputError(f"`only` has {word!r}, which is not a class; {hint}")
    return tuple(ids)
