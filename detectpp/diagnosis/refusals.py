"""Writes the message for a refused frame: the fault of its most usual reading, and a fix."""

from collections.abc import Sequence

from detectpp.core.geometry import size_text
from detectpp.decoding import slots
from detectpp.decoding.binding import Part
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.diagnosis import fixes, hints, mismatch
from detectpp.evidence import identity, resolve
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FrameValues
from detectpp.models.candidates import CandidateModels
from detectpp.models.exported.facts import ExportFile
from detectpp.models.spec import LONGEST_LIST

_MODEL_FILE = "a model file, which 'detectpp fit' can write"
_OPTION_FAULTS = (Fault.OPTION, Fault.NO_QUANT)
_GENERAL_FAULTS = (
    Fault.DOUBLED_SIGMOID,
    Fault.COLLAPSED_SCORES,
    Fault.SATURATED,
    Fault.WRONG_SIZE,
    Fault.OUTSIDE_INPUT,
)
"""Faults that are worth naming even where the model is not known."""


def _most_usual(candidates: Sequence[Candidate]) -> Candidate:
    """Return the candidate with the most usual shapes. Among equals, take the one that passed the most steps."""
    return min(
        candidates,
        key=lambda candidate: (candidate.rarity[:3], -len(candidate.reading.grades), candidate.rarity.export),
    )


def _of_flat_array(frame: Frame) -> Finding | None:
    """Report tensors that are all long and one-dimensional, and so have lost their shapes."""
    if not all(len(shape) == 1 and shape[0] > LONGEST_LIST for shape in frame.shapes) or not frame.tensors:
        return None
    fix = "give each tensor's `shape`" if frame.source else "reshape each tensor as the model gives it"
    return Finding(f"the axes of {shapes_text(frame.shapes)} were flattened", fix, Fault.WRONG_SHAPE)


def of_named_model(values: FrameValues, models: CandidateModels, candidates: Sequence[Candidate]) -> Finding:
    """Explain why every reading of the caller's model was ruled out."""
    (spec,) = models.specs
    if flat := _of_flat_array(values.frame):
        return flat
    if not candidates:
        presets = fixes.of_all_presets(values, models)
        suggestion = fixes.other_model(presets, spec.name) or _vendors_presets(presets)
        return Finding(mismatch.why(spec, values.frame), suggestion and f"or {suggestion}", Fault.WRONG_SHAPE)
    usual = _most_usual([candidate for candidate in candidates if candidate.faults])
    finding = usual.faults[0]
    if finding.fault in _OPTION_FAULTS:
        return finding
    if finding.fault == Fault.MISSING_TENSOR:
        return Finding(mismatch.why(spec, values.frame), fault=finding.fault)
    finding = finding.under(spec.name)
    if with_fix := fixes.within_model(values, usual, finding, fixes.is_proved):
        return with_fix
    if finding.fix:
        return finding
    if suggestion := fixes.other_model(fixes.of_all_presets(values, models), spec.name):
        return Finding(finding.found, suggestion)
    if spec.stored.quant:
        fix = "check `quant`: each integer tensor has its own scale and zero point, in the order of the tensors"
        return finding._replace(fix=fix)
    return finding._replace(fix="check `model`, and that no tensor is missing")


def of_suspicion(values: FrameValues, models: CandidateModels, chosen: Candidate) -> Finding | None:
    """Return a refusal if a hint speaks against the reading and a specific other one is clearly better."""
    if not (suspicion := hints.suspicion(chosen)):
        return None
    finding, accepts = suspicion.finding.under(chosen.spec.name), suspicion.is_resolved_by
    if with_fix := fixes.within_model(values, chosen, finding, accepts):
        return with_fix
    if suggestion := fixes.other_model(fixes.of_all_presets(values, models), chosen.spec.name, accepts):
        return Finding(finding.found, suggestion)
    return finding if finding.fix else None


def of_unknown_model(values: FrameValues, candidates: Sequence[Candidate], presets: Sequence[Candidate]) -> Finding:
    """Explain why no preset was identified.

    `candidates` are the readings that were tried for identification. `presets` are those of `fixes.of_all_presets`.
    """
    everything = [*candidates, *presets]
    if not resolve.passing(everything) and (flat := _of_flat_array(values.frame)):
        return flat
    if missing_option := _common_option_fault(candidates or presets):
        return missing_option
    need_priors = [preset for preset in resolve.passing(presets) if preset.spec.hides_priors(preset.binding.export)]
    possible_names = {candidate.spec.name for candidate in (*resolve.passing(candidates), *need_priors)}
    ruled_out = [
        candidate
        for candidate in candidates
        if candidate.rarity.fills_own_grids and candidate.spec.name not in possible_names
    ]
    return (
        _fix_that_identifies(values, ruled_out)
        or _which_preset(shapes_text(values.frame.shapes), presets, need_priors)
        or _general_fault(ruled_out)
        or _last_resort(values, everything, presets)
    )


def _common_option_fault(candidates: Sequence[Candidate]) -> Finding | None:
    """Return the most usual candidate's fault, if every candidate failed because of a missing or wrong option."""
    if candidates and all(candidate.faults and candidate.faults[0].fault in _OPTION_FAULTS for candidate in candidates):
        return _most_usual(candidates).faults[0]
    return None


def _fix_that_identifies(values: FrameValues, ruled_out: Sequence[Candidate]) -> Finding | None:
    """Return a fault with a fix after which one of the presets that were ruled out would be identified."""
    for spec in dict.fromkeys(candidate.spec for candidate in ruled_out if not candidate.rarity.has_other_classes):
        usual = _most_usual([candidate for candidate in ruled_out if candidate.spec is spec])
        if with_fix := fixes.within_model(values, usual, usual.faults[0], _is_identified):
            return with_fix.under(spec.name)
    return None


def _general_fault(ruled_out: Sequence[Candidate]) -> Finding | None:
    """Return the first of the `_GENERAL_FAULTS` that was found under a binding with usual shapes."""
    for candidate in ruled_out:
        if candidate.faults[0].fault in _GENERAL_FAULTS and not candidate.binding.rarity:
            return candidate.faults[0].under(candidate.spec.name)
    return None


def _which_preset(shapes: str, presets: Sequence[Candidate], need_priors: Sequence[Candidate]) -> Finding | None:
    """Suggest the presets that the values prove, or ask for the anchors or priors that the tensors do not show."""
    suggestion = fixes.other_model(presets)
    if need_priors and (not suggestion or any(preset in need_priors for preset in fixes.proved_presets(presets))):
        what = "anchors" if need_priors[0].spec.has_anchors else "priors"
        prefix = f"{suggestion}; or give" if suggestion else "give `model`: a preset,"
        fix = f"{prefix} the model's own .cfg, or {_MODEL_FILE}"
        return Finding(f"{shapes} do not show their {what}", fix, Fault.AMBIGUOUS)
    if suggestion:
        return Finding(f"{shapes} cannot tell the model", suggestion, Fault.MISSING_TENSOR)
    return None


def _last_resort(values: FrameValues, everything: Sequence[Candidate], presets: Sequence[Candidate]) -> Finding:
    """Ask for a preset or a model file, when no specific preset can be suggested."""
    shapes = shapes_text(values.frame.shapes)
    if fix := _vendors_presets(presets):
        return Finding(f"vendors give lists like {shapes} with different conventions", fix, Fault.AMBIGUOUS)
    if resolve.passing(everything):
        return Finding(
            f"{shapes} do not show which model made them", f"give `model`: a preset, or {_MODEL_FILE}", Fault.AMBIGUOUS
        )
    if len(values.frame.shapes) == 2 and mismatch.prior_counts(values.frame):
        return Finding(f"{shapes} may be offsets from priors", f"give `model` ssd with `priors`, or {_MODEL_FILE}")
    return Finding(
        f"the values of {shapes} suit no preset" if everything else f"no preset takes {shapes}", f"give {_MODEL_FILE}"
    )


def with_export_facts(refusal: Finding, file: ExportFile) -> Finding:
    """Replace a refusal's fix with the task and input size of the export's file, if the tensors may contradict them."""
    facts = []
    if file.task:
        facts.append(f"the task {file.task}")
    if size := file.options.get("input_size"):
        facts.append(f"an input of {size_text(size)}")
    if not facts or refusal.fault not in (Fault.WRONG_MODEL, Fault.WRONG_SIZE):
        return refusal
    return refusal._replace(fix=f"check that they came from {file.name}, which has {' and '.join(facts)}")


def _vendors_presets(presets: Sequence[Candidate]) -> str:
    """Return the text of a fix that names the vendors' presets that take this list, or "" if none does."""
    names = [preset.spec.name for preset in resolve.passing(presets) if preset.binding.export.first_class is not None]
    return f"give its vendor's `model`: {', '.join(dict.fromkeys(names))}, or decoded with `box_form`" if names else ""


def _is_identified(candidate: Candidate) -> bool:
    return candidate.binding.export.name in candidate.spec.identify and bool(identity.proofs_of_identity(candidate))


def of_ambiguity(rivals: Sequence[Candidate]) -> Finding:
    """Ask for the option that decides between readings that all pass but give different boxes."""
    return Finding(*_question(rivals), Fault.AMBIGUOUS)


def _question(rivals: Sequence[Candidate]) -> tuple[str, str]:
    """Return the first difference between the readings, and the fix that decides it."""
    first, second = rivals[:2]
    shapes = shapes_text(first.binding.frame.shapes)
    first_part, second_part = first.binding.parts[0], second.binding.parts[0]
    names = list(dict.fromkeys(rival.spec.name for rival in rivals))
    if len(names) > 1:
        more = ", or another vendor's preset from 'detectpp models'" if first.binding.is_list else ""
        return f"{shapes} cannot tell the model", "give " + ", or ".join(f"`model` {name}" for name in names) + more
    if first.reading.box_form != second.reading.box_form:
        fix = "give `box_form` xyxy or yxyx, or the vendor's preset from 'detectpp models' as `model`"
        return f"{shapes} do not show whether x or y comes first", fix
    if [tensor.axes for tensor in first_part.tensor_axes] != [tensor.axes for tensor in second_part.tensor_axes]:
        return "the shapes fit both nchw and nhwc", "say which with `layout`, or give `classes`"
    if first.reading.normalized != second.reading.normalized:
        return "the boxes could be tiny ones in pixels, or fractions", "say which with `pixels` or `normalized`"
    sizes = list(dict.fromkeys(filter(None, (rival.reading.input_size for rival in rivals))))
    if len(sizes) > 1:
        examples = " or ".join(map(size_text, sizes[:2]))
        return f"{shapes} do not show the input's size", f"give `input_size`, such as {examples}"
    roles = _swapped_roles(first_part, second_part)
    if len(roles) > 1:
        fix = f"say which comes first, with `order` {roles[0]},{roles[1]} or {roles[1]},{roles[0]}"
        return f"the {roles[0]} and the {roles[1]} have one shape", fix
    fix = "give `keypoints` and `keypoint_size`" if first.spec.keypoints else "give `classes`, or a model file"
    return f"{shapes} have several readings under {first.spec.name}", fix


def _swapped_roles(first: Part, second: Part) -> list[str]:
    """Return the names, as `order` takes them, of the fields that two bindings read from different tensors."""
    moved = [field for field, view in first.fields.items() if second.fields.get(field, view).tensor != view.tensor]
    return [slots.ROLES[field] for field in moved if field in slots.ROLES]
