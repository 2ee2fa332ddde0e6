"""Cutting a stream of arrays into frames, without waiting for more than a frame needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from detectpp.arrays import Array, Shape
from detectpp.errors import InputError
from detectpp.io.files import name_of
from detectpp.io.tensors import Bundle
from detectpp.models import forms, identify
from detectpp.models.model import Model


class Frame(NamedTuple):
    arrays: list[Array]
    paths: list[str]

    @property
    def name(self) -> str:
        names = list(dict.fromkeys(map(name_of, self.paths)))
        names[1:] = [Path(name).name for name in names[1:]]
        return ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more"


Counter = Callable[[Sequence[Array]], int | None]
"""From the tensors so far, how many tensors make a frame, or None if it is too soon to say."""


def frames(bundles: Iterable[Bundle], count_of: Counter) -> Iterator[Frame]:
    """An archive is a frame. Other arrays make frames that are all as long as the first."""
    held: list[Bundle] = []
    count = None
    for bundle in bundles:
        if bundle.is_frame:
            yield from _rest(held, count)
            held, count = [], count or len(held) or None
            yield Frame(bundle.arrays, [bundle.path])
            continue
        held.append(bundle)
        if not count:
            count = count_of([one.arrays[0] for one in held])
        while count and len(held) >= count:
            yield _joined(held[:count])
            held = held[count:]
    yield from _rest(held, count)


def _joined(bundles: list[Bundle]) -> Frame:
    return Frame([bundle.arrays[0] for bundle in bundles], [bundle.path for bundle in bundles])


def _rest(held: list[Bundle], count: int | None) -> Iterator[Frame]:
    if held and count:
        shapes = ", ".join(str(bundle.arrays[0].shape) for bundle in held)
        raise InputError(
            f"{_joined(held).name}: the last frame ends after {shapes}, with {len(held)} of its {count} tensors; "
            "check that none is missing or spare"
        )
    if held:
        yield _joined(held)


def counter(models: Sequence[Model], known: int | None = None) -> Counter:
    """A frame ends as soon as no longer form could start with it, or else when its shapes start again."""

    def fit(shapes: Sequence[Shape]) -> bool:
        return any(identify.fitting(models, shapes))

    def count_of(tensors: Sequence[Array]) -> int | None:
        shapes, count, half = [tensor.shape for tensor in tensors], len(tensors), len(tensors) // 2
        if known or _is_whole(models, tensors):
            return known or count
        if fit(shapes):
            return None
        if count > 1 and shapes[-1] == shapes[0] and fit(shapes[:-1]):
            return count - 1
        if half and count % 2 == 0 and fit(shapes[:half]) and fit(shapes[half:]):  # inputs of two sizes
            return half
        if count < max(map(forms.most_tensors, models)):
            return None
        return shapes.index(shapes[0], 1) if shapes[0] in shapes[1:] else count  # which the decoder will refuse

    return count_of


def _is_whole(models: Sequence[Model], tensors: Sequence[Array]) -> bool:
    """Whether nothing can follow. For a model that is not known, only rows of a preset's own classes show that."""
    for model in models:
        with suppress(InputError):
            form = forms.match(model, [tensor.shape for tensor in tensors])
            is_telling = form.kind == "rows" and model.task == "boxes" and form.classes in (2, model.likely_classes)
            if not form.may_grow and (len(models) == 1 or is_telling):
                return True
            if len(models) == 1 and form.kind == "rows" and tensors[0].dtype.kind == "f" and (tensors[0] > 64).any():
                return True  # it has boxes in pixels, so it is not scores that await their boxes
    return False
