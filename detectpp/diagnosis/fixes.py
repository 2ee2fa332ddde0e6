"""Finds the one change that makes a refused frame pass. A change is offered only if the values then prove it right."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectpp.core.array_types import Shape
from detectpp.core.geometry import size_text
from detectpp.core.vocabulary import Quant
from detectpp.diagnosis import hints
from detectpp.errors import InputError
from detectpp.evidence import agreement, identity, resolve
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FrameValues
from detectpp.io.files import natural_order
from detectpp.models.candidates import CandidateModels, presets_with
from detectpp.models.spec import ModelSpec, Values
from detectpp.models.stored import Stored

Test = Callable[[Candidate], object]

_OF_THE_TENSORS = ("input_size", "quant", "classes", "layout", "order", "ignore", "resize", "resized_size")
"""Options that still hold if the model is another."""
_MOST_OFFERS = 3


def is_proved(candidate: Candidate) -> bool:
    """Return True if the values speak for a reading of the caller's own model, whose anchors need no proof."""
    if candidate.spec.hides_priors(candidate.binding.export):
        return candidate.sample.is_smooth and not hints.lacks_its_grid(candidate)
    return bool(identity.proofs_of_identity(candidate))


def within_model(values: FrameValues, own: Candidate, finding: Finding, is_clear: Test) -> Finding | None:
    """Return the finding with a fix that changes one option, the quantisation or the order of axes, if one passes."""
    spec = own.spec
    for key, (opened, words) in _OPTIONS.items():
        if (key in spec.given or _is_set(spec, key)) and (found := _best(values, opened(spec))) and is_clear(found):
            return finding._replace(fix=f"try {words(found)}")
    for fix, pairs in _other_quants(spec.stored.quant, values.frame.names):
        found = _best(values, _with_stored(quant=pairs)(spec))
        if found and is_clear(found):
            return Finding(finding.found, fix, Fault.QUANT_ORDER)
    is_order_open = finding.fault == Fault.WRONG_SHAPE or not (own.shows_grid or own.binding.is_list)
    for shapes in _other_shapes(values.frame.shapes) if is_order_open else ():
        tensors = [tensor.reshape(shape) for tensor, shape in zip(values.frame.tensors, shapes, strict=True)]
        found = _best(FrameValues(values.frame._replace(tensors=tensors), values.image), spec)
        if found and found.binding.batch == own.binding.batch and is_clear(found):
            if values.frame.is_headerless:
                fix = "try " + " ".join(f"`shape` {','.join(map(str, shape))}" for shape in shapes)
            else:
                fix = f"where they were saved, give them the shapes {', '.join(map(str, shapes))}"
            return Finding(finding.found, f"the values lie in another order of axes: {fix}", Fault.WRONG_SHAPE)
    return None


def _best(values: FrameValues, spec: ModelSpec) -> Candidate | None:
    """Return the reading that this model would have, if nothing rules it out or makes it suspect."""
    with suppress(InputError):
        for best in resolve.passing(resolve.candidates(values, CandidateModels.only(spec)))[:1]:
            suspicion = hints.suspicion(best)
            return None if suspicion and suspicion.finding.fix else best
    return None


def _is_set(spec: ModelSpec, key: str) -> bool:
    """Return True if the model file sets a key that says how the tensors are stored."""
    if key == "values":
        return spec.score.stored != tuple(Values)
    return bool(getattr(spec.stored, key, None) != getattr(Stored(), key, None))


def _with_stored(**members: Any) -> Callable[[ModelSpec], ModelSpec]:
    return lambda spec: replace(spec, stored=replace(spec.stored, **members))


_OPTIONS: dict[str, tuple[Callable[[ModelSpec], ModelSpec], Callable[[Candidate], str]]] = {
    "values": (
        lambda spec: replace(spec, score=replace(spec.score, stored=tuple(Values))),
        lambda found: f"`values` {found.reading.values}",
    ),
    "normalized": (
        _with_stored(normalized=None),
        lambda found: "`normalized`" if found.reading.normalized else "`pixels`",
    ),
    "decoded": (_with_stored(decoded=None), lambda found: "`decoded`" if found.binding.export.decoded else "`raw`"),
    "box_form": (_with_stored(box_form=None), lambda found: f"`box_form` {found.reading.box_form}"),
    "layout": (_with_stored(layout=Stored.layout), lambda found: "it without `layout`"),
    "order": (_with_stored(order=()), lambda found: "it without `order`"),
    "classes": (lambda spec: replace(spec, classes=None), lambda found: f"`classes` {found.binding.widths.classes}"),
    "input_size": (
        lambda spec: replace(spec, given=spec.given - {"input_size"}, is_size_usual=True),
        lambda found: (
            "another `input_size`"
            + (
                f", such as {size_text(size)}"
                if (size := found.reading.input_size) and not found.binding.is_list
                else ""
            )
        ),
    ),
}
"""For each option, how to leave it open, and how to say what the values then show."""


def _other_quants(pairs: tuple[Quant, ...], names: Sequence[str]) -> Iterator[tuple[str, tuple[Quant, ...]]]:
    if any(pair.zero_point for pair in pairs):
        yield "the zero points of `quant` need the other sign", tuple(Quant(scale, -zero) for scale, zero in pairs)
    if len(set(pairs)) < 2:
        return
    start = "`quant` must follow the order of the tensors, and seems to be"
    ordered = [path.name for path in natural_order(map(Path, names))]
    if len(set(names)) == len(pairs) and set(ordered) == set(names) and ordered != list(names):
        yield f"{start} for {', '.join(ordered)}", tuple(pairs[ordered.index(name)] for name in names)
    yield f"{start} reversed", pairs[::-1]


def _other_shapes(shapes: Sequence[Shape]) -> Iterator[list[Shape]]:
    """Yield the shapes with the channels at the other end, or with the height and width swapped."""
    if all(len(shape) in (2, 3) for shape in shapes):
        yield [(*shape[:-2], shape[-1], shape[-2]) for shape in shapes]
    if all(len(shape) in (3, 4) for shape in shapes):
        for a, b, c in ((-2, -1, -3), (-1, -3, -2), (-3, -1, -2), (-2, -3, -1)):
            yield [(*shape[:-3], shape[a], shape[b], shape[c]) for shape in shapes]


def of_all_presets(values: FrameValues, models: CandidateModels) -> list[Candidate]:
    """Return what each preset makes of the frame, as though the caller had named it. The most usual come first."""
    kept = {key: value for key, value in models.options.items() if key in _OF_THE_TENSORS}
    found: list[Candidate] = []
    for spec in filter(models.file.allows if models.file else None, presets_with(kept)):
        with suppress(InputError):
            found += [each for export in spec.exports for each in resolve.of_export(values, spec, export)]
    return sorted(found, key=lambda each: each.rarity)


def offers(others: Sequence[Candidate], is_clear: Test = bool) -> list[Candidate]:
    """Return the presets' readings that have a proof of identity. Of several with anchors, the best agreed are kept.

    A plain list proves nothing of a model's labels or resizing, so no preset that has those is offered for one.
    """
    proved = [
        each
        for each in resolve.passing(others)
        if each.binding.export.name in each.spec.identify or each.spec.hides_priors(each.binding.export)
        if each.binding.has_own_names or not (each.binding.is_list and each.spec.labels and each.spec.labels.built_in)
        if identity.proofs_of_identity(each) and is_clear(each) and not hints.suspicion(each)
    ]
    agreed = [agreement.of_boxes(each.reading, each.sample) for each in proved]
    best = max((each.iou for each in agreed if each), default=0)
    proved = [each for each, own in zip(proved, agreed, strict=True) if not own or own.iou > best - 0.02]
    return [each for each in proved if each.rarity[:2] == proved[0].rarity[:2]]


def rests_on_anchors(candidate: Candidate) -> bool:
    """Return True if the boxes are multiples of anchors, whose common scale no values can prove."""
    return candidate.spec.has_anchors and not candidate.binding.export.decoded


def other_model(others: Sequence[Candidate], own_name: str = "", is_clear: Test = bool) -> str:
    """Return the words that offer other presets, or "" if none is proved."""
    offered = [each for each in offers(others, is_clear) if each.spec.name != own_name]
    names = list(dict.fromkeys(each.spec.name for each in offered))[:_MOST_OFFERS]
    if any(map(rests_on_anchors, offered)):
        return f"the values suit the formula of {' or '.join(names)}, so give the one that you trained as `model`"
    if names:
        return "try " + ", or ".join(f"`model` {name}" for name in names)
    for each in others:
        lacks_only_prototypes = [finding.fault for finding in each.faults] == [Fault.MISSING_TENSOR]
        is_usual = each.rarity.has_usual_classes and each.binding.export.name in each.spec.identify
        if lacks_only_prototypes and is_usual and identity.proofs_of_identity(each) and is_clear(each):
            return f"with the tensor of mask prototypes added, try `model` {each.spec.name}"
    return ""
