"""Searches for a single change that makes a refused frame pass. It is suggested only if the values support it."""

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

_MODEL_INDEPENDENT_OPTIONS = ("input_size", "quant", "classes", "layout", "order", "ignore", "resize", "resized_size")
"""The options that are kept when other presets are tried."""
_MAX_SUGGESTIONS = 3


def is_proved(candidate: Candidate) -> bool:
    """Return True if the values support a reading of the model that the caller named. Its anchors need no proof."""
    if candidate.spec.hides_priors(candidate.binding.export):
        return candidate.sample.is_smooth and not hints.lacks_its_grid(candidate)
    return bool(identity.proofs_of_identity(candidate))


def within_model(values: FrameValues, refused: Candidate, finding: Finding, accepts: Test) -> Finding | None:
    """Return the finding with a fix that keeps the model, or None if there is no such fix.

    The fix changes one option, the quantisation or the order of axes. `accepts` must hold for the resulting reading.
    """
    return (
        _option_fix(values, refused.spec, finding, accepts)
        or _quant_fix(values, refused.spec, finding, accepts)
        or _axis_order_fix(values, refused, finding, accepts)
    )


def _option_fix(values: FrameValues, spec: ModelSpec, finding: Finding, accepts: Test) -> Finding | None:
    """Unset each option in turn, and suggest the value that the tensors then show."""
    for key, (unset, describe) in _OPTIONS.items():
        if key in spec.given or _is_set(spec, key):
            candidate = _best(values, unset(spec))
            if candidate and accepts(candidate):
                return finding._replace(fix=f"try {describe(candidate)}")
    return None


def _quant_fix(values: FrameValues, spec: ModelSpec, finding: Finding, accepts: Test) -> Finding | None:
    """Try to correct each common mistake in `quant`."""
    for fix, pairs in _other_quants(spec.stored.quant, values.frame.names):
        candidate = _best(values, _with_stored(quant=pairs)(spec))
        if candidate and accepts(candidate):
            return Finding(finding.found, fix, Fault.QUANT_ORDER)
    return None


def _axis_order_fix(values: FrameValues, refused: Candidate, finding: Finding, accepts: Test) -> Finding | None:
    """Try the same values with the axes of their shapes in other orders."""
    if finding.fault != Fault.WRONG_SHAPE and (refused.shows_grid or refused.binding.is_list):
        return None
    frame = values.frame
    for shapes in _other_shapes(frame.shapes):
        tensors = [tensor.reshape(shape) for tensor, shape in zip(frame.tensors, shapes, strict=True)]
        candidate = _best(FrameValues(frame._replace(tensors=tensors), values.image), refused.spec)
        if candidate and candidate.binding.batch == refused.binding.batch and accepts(candidate):
            if frame.is_headerless:
                fix = "try " + " ".join(f"`shape` {','.join(map(str, shape))}" for shape in shapes)
            else:
                fix = f"where they were saved, give them the shapes {', '.join(map(str, shapes))}"
            return Finding(finding.found, f"the values lie in another order of axes: {fix}", Fault.WRONG_SHAPE)
    return None


def _best(values: FrameValues, spec: ModelSpec) -> Candidate | None:
    """Return the model's most usual reading that passes, or None if there is none or a hint has a fix for it."""
    with suppress(InputError):
        if passing := resolve.passing(resolve.candidates(values, CandidateModels.only(spec))):
            suspicion = hints.suspicion(passing[0])
            return None if suspicion and suspicion.finding.fix else passing[0]
    return None


def _is_set(spec: ModelSpec, key: str) -> bool:
    """Return True if the model file sets a key that says how the tensors are stored."""
    if key == "values":
        return spec.score.stored != tuple(Values)
    return bool(getattr(spec.stored, key, None) != getattr(Stored(), key, None))


def _with_stored(**members: Any) -> Callable[[ModelSpec], ModelSpec]:
    """Return a function that replaces these members of a spec's `stored`."""
    return lambda spec: replace(spec, stored=replace(spec.stored, **members))


def _input_size_text(candidate: Candidate) -> str:
    size = candidate.reading.input_size
    if size and not candidate.binding.is_list:
        return f"another `input_size`, such as {size_text(size)}"
    return "another `input_size`"


_OPTIONS: dict[str, tuple[Callable[[ModelSpec], ModelSpec], Callable[[Candidate], str]]] = {
    "values": (
        lambda spec: replace(spec, score=replace(spec.score, stored=tuple(Values))),
        lambda fixed: f"`values` {fixed.reading.values}",
    ),
    "normalized": (
        _with_stored(normalized=None),
        lambda fixed: "`normalized`" if fixed.reading.normalized else "`pixels`",
    ),
    "decoded": (_with_stored(decoded=None), lambda fixed: "`decoded`" if fixed.binding.export.decoded else "`raw`"),
    "box_form": (_with_stored(box_form=None), lambda fixed: f"`box_form` {fixed.reading.box_form}"),
    "layout": (_with_stored(layout=Stored.layout), lambda fixed: "it without `layout`"),
    "order": (_with_stored(order=()), lambda fixed: "it without `order`"),
    "classes": (lambda spec: replace(spec, classes=None), lambda fixed: f"`classes` {fixed.binding.widths.classes}"),
    "input_size": (
        lambda spec: replace(spec, given=spec.given - {"input_size"}, is_size_usual=True),
        _input_size_text,
    ),
}
"""For each option: a function that unsets it in a spec, and one that describes its value in the resulting reading."""


def _other_quants(pairs: tuple[Quant, ...], names: Sequence[str]) -> Iterator[tuple[str, tuple[Quant, ...]]]:
    """Yield the text of a fix and the corrected `quant`, for a wrong sign of zero points and for a wrong order."""
    if any(pair.zero_point for pair in pairs):
        yield "the zero points of `quant` need the other sign", tuple(Quant(scale, -zero) for scale, zero in pairs)
    if len(set(pairs)) < 2:
        return
    prefix = "`quant` must follow the order of the tensors, and seems to be"
    ordered = [path.name for path in natural_order(map(Path, names))]
    if len(set(names)) == len(pairs) and set(ordered) == set(names) and ordered != list(names):
        yield f"{prefix} for {', '.join(ordered)}", tuple(pairs[ordered.index(name)] for name in names)
    yield f"{prefix} reversed", pairs[::-1]


def _other_shapes(shapes: Sequence[Shape]) -> Iterator[list[Shape]]:
    """Yield the shapes with the channels at the other end, or with the height and width swapped."""
    if all(len(shape) in (2, 3) for shape in shapes):
        yield [(*shape[:-2], shape[-1], shape[-2]) for shape in shapes]
    if all(len(shape) in (3, 4) for shape in shapes):
        for a, b, c in ((-2, -1, -3), (-1, -3, -2), (-3, -1, -2), (-2, -3, -1)):
            yield [(*shape[:-3], shape[a], shape[b], shape[c]) for shape in shapes]


def of_all_presets(values: FrameValues, models: CandidateModels) -> list[Candidate]:
    """Return the candidates of every preset, as if the caller had named it, most usual first."""
    options = {key: value for key, value in models.options.items() if key in _MODEL_INDEPENDENT_OPTIONS}
    candidates: list[Candidate] = []
    for spec in presets_with(options):
        if not models.file or models.file.allows(spec):
            with suppress(InputError):
                candidates += [
                    candidate for export in spec.exports for candidate in resolve.of_export(values, spec, export)
                ]
    return sorted(candidates, key=lambda candidate: candidate.rarity)


def proved_presets(candidates: Sequence[Candidate], accepts: Test = bool) -> list[Candidate]:
    """Return the most usual candidates that have a proof of identity, and so may be suggested.

    Where the agreement between cells can be measured, only those near the best agreement are kept.
    """
    proved = [
        candidate
        for candidate in resolve.passing(candidates)
        if _may_be_suggested(candidate) and identity.proofs_of_identity(candidate)
        if accepts(candidate) and not hints.suspicion(candidate)
    ]
    proved = _with_best_agreement(proved)
    return [candidate for candidate in proved if candidate.rarity[:2] == proved[0].rarity[:2]]


def _may_be_suggested(candidate: Candidate) -> bool:
    """Return True if the preset lists this export under `identify`, or needs priors for it.

    A list without its vendor's names says nothing about labels or resizing, so a preset with labels is not suggested.
    """
    binding, spec = candidate.binding, candidate.spec
    if binding.export.name not in spec.identify and not spec.hides_priors(binding.export):
        return False
    return binding.has_own_names or not (binding.is_list and spec.labels and spec.labels.built_in)


def _with_best_agreement(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Drop the candidates whose neighbouring cells agree clearly worse than those of the best one."""
    agreements = [agreement.of_boxes(candidate.reading, candidate.sample) for candidate in candidates]
    best = max((agreed.iou for agreed in agreements if agreed), default=0)
    pairs = zip(candidates, agreements, strict=True)
    return [candidate for candidate, agreed in pairs if not agreed or agreed.iou > best - 0.02]


def depends_on_anchors(candidate: Candidate) -> bool:
    """Return True if box sizes are multiples of anchors. No value can prove the common scale of those."""
    return candidate.spec.has_anchors and not candidate.binding.export.decoded


def other_model(candidates: Sequence[Candidate], current_name: str = "", accepts: Test = bool) -> str:
    """Return the text of a fix that suggests other presets, or "" if none is proved."""
    suggested = [candidate for candidate in proved_presets(candidates, accepts) if candidate.spec.name != current_name]
    names = list(dict.fromkeys(candidate.spec.name for candidate in suggested))[:_MAX_SUGGESTIONS]
    if any(map(depends_on_anchors, suggested)):
        return f"the values suit the formula of {' or '.join(names)}, so give the one that you trained as `model`"
    if names:
        return "try " + ", or ".join(f"`model` {name}" for name in names)
    for candidate in candidates:
        lacks_only_prototypes = [finding.fault for finding in candidate.faults] == [Fault.MISSING_TENSOR]
        is_usual = candidate.rarity.has_usual_classes and candidate.binding.export.name in candidate.spec.identify
        if lacks_only_prototypes and is_usual and identity.proofs_of_identity(candidate) and accepts(candidate):
            return f"with the tensor of mask prototypes added, try `model` {candidate.spec.name}"
    return ""
