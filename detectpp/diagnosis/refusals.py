"""Words a refusal: the fault of the most usual reading, and a fix."""

from collections.abc import Sequence

from detectpp.core.geometry import size_text
from detectpp.decoding import slots
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.diagnosis import fixes, hints, mismatch
from detectpp.evidence import identity, resolve
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FrameValues
from detectpp.models.candidates import CandidateModels
from detectpp.models.exported.facts import ExportFile
from detectpp.models.spec import LONGEST_LIST

_A_FILE = "a model file, which 'detectpp fit' can write"
_OF_OPTIONS = (Fault.OPTION, Fault.NO_QUANT)
_OF_ANY_MODEL = (Fault.DOUBLED_SIGMOID, Fault.COLLAPSED_SCORES, Fault.SATURATED, Fault.WRONG_SIZE, Fault.OUTSIDE_INPUT)
"""Faults that are worth naming even where the model is not known."""


def _most_usual(found: Sequence[Candidate]) -> Candidate:
    """Of those whose shapes are as usual, return the one that got furthest before it was ruled out."""
    return min(found, key=lambda each: (each.rarity[:3], -len(each.reading.grades), each.rarity.export))


def _of_flat_array(frame: Frame) -> Finding | None:
    if not all(len(shape) == 1 and shape[0] > LONGEST_LIST for shape in frame.shapes) or not frame.tensors:
        return None
    fix = "give each tensor's `shape`" if frame.source else "reshape each tensor as the model gives it"
    return Finding(f"the axes of {shapes_text(frame.shapes)} were flattened", fix, Fault.WRONG_SHAPE)


def of_named_model(values: FrameValues, models: CandidateModels, found: Sequence[Candidate]) -> Finding:
    """Explain why every reading of the caller's model was ruled out."""
    (spec,) = models.specs
    if flat := _of_flat_array(values.frame):
        return flat
    if not found:
        others = fixes.of_all_presets(values, models)
        offer = fixes.other_model(others, spec.name) or _vendors_presets(others)
        return Finding(mismatch.why(spec, values.frame), offer and f"or {offer}", Fault.WRONG_SHAPE)
    usual = _most_usual([each for each in found if each.faults])
    finding = usual.faults[0]
    if finding.fault in _OF_OPTIONS:
        return finding
    if finding.fault == Fault.MISSING_TENSOR:
        return Finding(mismatch.why(spec, values.frame), fault=finding.fault)
    finding = finding.under(spec.name)
    if mended := fixes.within_model(values, usual, finding, fixes.is_proved):
        return mended
    if finding.fix:
        return finding
    if offer := fixes.other_model(fixes.of_all_presets(values, models), spec.name):
        return Finding(finding.found, offer)
    if spec.stored.quant:
        fix = "check `quant`: each integer tensor has its own scale and zero point, in the order of the tensors"
        return finding._replace(fix=fix)
    return finding._replace(fix="check `model`, and that no tensor is missing")


def of_suspicion(values: FrameValues, models: CandidateModels, chosen: Candidate) -> Finding | None:
    """Refuse a reading that fails on its own merits, if a specific other one passes clearly."""
    if not (suspicion := hints.suspicion(chosen)):
        return None
    finding, is_clear = suspicion.finding.under(chosen.spec.name), suspicion.is_cleared_by
    if mended := fixes.within_model(values, chosen, finding, is_clear):
        return mended
    if offer := fixes.other_model(fixes.of_all_presets(values, models), chosen.spec.name, is_clear):
        return Finding(finding.found, offer)
    return finding if finding.fix else None


def of_unknown_model(values: FrameValues, found: Sequence[Candidate], others: Sequence[Candidate]) -> Finding:
    """Explain why no preset was identified. `others` is what the presets make of the frame if they are named."""
    shapes, everything = shapes_text(values.frame.shapes), [*found, *others]
    if not resolve.passing(everything) and (flat := _of_flat_array(values.frame)):
        return flat
    if everything and all(each.faults and each.faults[0].fault in _OF_OPTIONS for each in found or others):
        return _most_usual(found or others).faults[0]
    hidden = [each for each in resolve.passing(others) if each.spec.hides_priors(each.binding.export)]
    could_be_named = {each.spec.name for each in (*resolve.passing(found), *hidden)}
    ruled_out = [each for each in found if each.rarity.fills_own_grids and each.spec.name not in could_be_named]
    for spec in dict.fromkeys(each.spec for each in ruled_out if not each.rarity.has_other_classes):
        usual = _most_usual([each for each in ruled_out if each.spec is spec])
        if mended := fixes.within_model(values, usual, usual.faults[0], _is_identified):
            return mended.under(spec.name)
    if question := _which_preset(shapes, others, hidden):
        return question
    for each in ruled_out:
        if each.faults[0].fault in _OF_ANY_MODEL and not each.binding.rarity:
            return each.faults[0].under(each.spec.name)
    return _last_resort(values, everything, others)


def _which_preset(shapes: str, others: Sequence[Candidate], hidden: Sequence[Candidate]) -> Finding | None:
    """Offer the presets that the values prove, or ask for the priors of those that hide them."""
    offer = fixes.other_model(others)
    if hidden and (not offer or any(each in hidden for each in fixes.offers(others))):
        what = "anchors" if hidden[0].spec.has_anchors else "priors"
        start = f"{offer}; or give" if offer else "give `model`: a preset,"
        fix = f"{start} the model's own .cfg, or {_A_FILE}"
        return Finding(f"{shapes} do not show their {what}", fix, Fault.AMBIGUOUS)
    if offer:
        return Finding(f"{shapes} cannot tell the model", offer, Fault.MISSING_TENSOR)
    return None


def _last_resort(values: FrameValues, everything: Sequence[Candidate], others: Sequence[Candidate]) -> Finding:
    """Say what kind of description is needed, where no preset can be offered."""
    shapes = shapes_text(values.frame.shapes)
    if fix := _vendors_presets(others):
        return Finding(f"vendors give lists like {shapes} with different conventions", fix, Fault.AMBIGUOUS)
    if resolve.passing(everything):
        return Finding(
            f"{shapes} do not show which model made them", f"give `model`: a preset, or {_A_FILE}", Fault.AMBIGUOUS
        )
    if len(values.frame.shapes) == 2 and mismatch.prior_counts(values.frame):
        return Finding(f"{shapes} may be offsets from priors", f"give `model` ssd with `priors`, or {_A_FILE}")
    return Finding(
        f"the values of {shapes} suit no preset" if everything else f"no preset takes {shapes}", f"give {_A_FILE}"
    )


def beside_file(refusal: Finding, file: ExportFile) -> Finding:
    """Add to a refusal what the export's file says, where that may be what the tensors contradict."""
    size = file.options.get("input_size")
    facts = [*([f"the task {file.task}"] if file.task else []), *([f"an input of {size_text(size)}"] if size else [])]
    if not facts or refusal.fault not in (Fault.WRONG_MODEL, Fault.WRONG_SIZE):
        return refusal
    return refusal._replace(fix=f"check that they came from {file.name}, which has {' and '.join(facts)}")


def _vendors_presets(others: Sequence[Candidate]) -> str:
    """Return the words that offer the presets of the vendors whose list this could be, or ""."""
    names = [each.spec.name for each in resolve.passing(others) if each.binding.export.first_class is not None]
    return f"give its vendor's `model`: {', '.join(dict.fromkeys(names))}, or decoded with `box_form`" if names else ""


def _is_identified(candidate: Candidate) -> bool:
    return candidate.binding.export.name in candidate.spec.identify and bool(identity.proofs_of_identity(candidate))


def of_ambiguity(rivals: Sequence[Candidate]) -> Finding:
    """Ask for the option that divides some readings, which all pass and give different boxes."""
    return Finding(*_question(rivals), Fault.AMBIGUOUS)


def _question(rivals: Sequence[Candidate]) -> tuple[str, str]:
    first, second = rivals[:2]
    shapes, ours, theirs = shapes_text(first.binding.frame.shapes), first.binding.parts[0], second.binding.parts[0]
    if len(names := list(dict.fromkeys(each.spec.name for each in rivals))) > 1:
        more = ", or another vendor's preset from 'detectpp models'" if first.binding.is_list else ""
        return f"{shapes} cannot tell the model", "give " + ", or ".join(f"`model` {name}" for name in names) + more
    if first.reading.box_form != second.reading.box_form:
        fix = "give `box_form` xyxy or yxyx, or the vendor's preset from 'detectpp models' as `model`"
        return f"{shapes} do not show whether x or y comes first", fix
    if [block.axes for block in ours.blocks] != [block.axes for block in theirs.blocks]:
        return "the shapes fit both nchw and nhwc", "say which with `layout`, or give `classes`"
    if first.reading.normalized != second.reading.normalized:
        return "the boxes could be tiny ones in pixels, or fractions", "say which with `pixels` or `normalized`"
    if len(sizes := list(dict.fromkeys(filter(None, (each.reading.input_size for each in rivals))))) > 1:
        examples = " or ".join(map(size_text, sizes[:2]))
        return f"{shapes} do not show the input's size", f"give `input_size`, such as {examples}"
    moved = [field for field, view in ours.fields.items() if theirs.fields.get(field, view).tensor != view.tensor]
    if len(roles := [slots.ROLES[field] for field in moved if field in slots.ROLES]) > 1:
        fix = f"say which comes first, with `order` {roles[0]},{roles[1]} or {roles[1]},{roles[0]}"
        return f"the {roles[0]} and the {roles[1]} have one shape", fix
    fix = "give `keypoints` and `keypoint_size`" if first.spec.keypoints else "give `classes`, or a model file"
    return f"{shapes} have several readings under {first.spec.name}", fix
