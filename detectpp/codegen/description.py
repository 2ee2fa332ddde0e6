"""Writes the description of the model at the top of a generated decoder."""

import re

from detectpp import __version__
from detectpp.codegen.program import Program
from detectpp.core.geometry import size_text
from detectpp.core.vocabulary import BoxForm, Quant
from detectpp.decoding.pinned import roles_of
from detectpp.decoding.unpack import is_packed

LICENCE = "You may use, change and share this file under any licence that you choose."
_FORMS = {BoxForm.CXCYWH: "centre and size", BoxForm.XYXY: "corners", BoxForm.SIDES: "distances to four sides"}
_RESIZES = {
    "stretch": "stretched to fill it",
    "letterbox": "scaled to fit, and centred",
    "letterbox-exact": "scaled to fit, and centred",
    "letterbox-darknet": "scaled to fit, and centred",
    "letterbox-top-left": "scaled to fit, at its top left",
    "letterbox-insightface": "scaled to fit, at its top left",
    "pad": "at its top left, with padding",
    "crop": "scaled to cover it, and cropped about its centre",
    "none": "not resized, or the model undoes that itself",
}


def plain(text: str) -> str:
    """Return the text with `_` in place of any character that is unsafe in a comment of some language."""
    return re.sub(r"[^\w .,:/()+=-]|(?<=\S)//", "_", text)


def title(program: Program) -> str:
    """Return the first line of the description."""
    name = re.split(r"[\\/]", program.reading.spec.name)[-1]
    return f"Turns the output tensors of {plain(name)} into boxes. Written by detectpp {__version__}."


def facts(program: Program) -> list[str]:
    """Return the lines that say what the decoder takes and does."""
    reading, rule = program.reading, program.reading.suppression
    size = size_text(reading.input_size) if reading.input_size else "Of any size"
    if reading.resize:
        lines = [f"Input:   {size}. The photo is {_RESIZES[reading.resize]} ({reading.resize})."]
    else:
        lines = [f"Input:   {size}. The photo must have its shape."]
    for index, line in enumerate(_outputs(program)):
        heading = "Outputs:" if index == 0 else ""
        lines.append(f"{heading:8} {line}")
    if program.batch > 1:
        lines.append(f"{'':8} These hold a batch of {program.batch}. Decode each image's part of them by itself.")
    lines.append(f"Boxes:   {_box_text(program)}.")
    if program.photo_limit:
        lines.append(f"Photo:   {program.photo_limit[0].upper()}{program.photo_limit[1:]}.")
    if not reading.binding.has_single_score:
        per_row = "A row may have several." if reading.scoring.multi_label else "A row has its best one."
        lines.append(f"Classes: {reading.scoring.classes}. {per_row if program.scores.count > 1 else ''}".rstrip())
    scope = "within each class" if rule.class_aware else "across classes"
    lines.append("NMS:     none." if reading.nms == "none" else f"NMS:     {reading.nms}, {scope}.")
    return lines


def _box_text(program: Program) -> str:
    reading, coding = program.reading, program.reading.plan.coding
    numbers = _FORMS[coding.form] + (", with y before x" if coding.y_first else "")
    if not reading.binding.export.decoded:
        return f"A row codes its {numbers}, relative to its prior"
    return f"A row has its {numbers}, in {'fractions' if reading.normalized else 'pixels'} of the input"


def _outputs(program: Program) -> list[str]:
    """Return a line that describes each output tensor."""
    binding, lines = program.reading.binding, []
    is_as_given = binding.frame.shapes == [output.shape for output in program.outputs]
    roles = roles_of(binding) if is_as_given and not (is_packed(binding.export) and len(program.outputs) < 3) else None
    if binding.export.by_class and len(program.outputs) > 1:
        return [f"{len(program.outputs)} of {program.outputs[0].dtype} (N, 5), one for each class: a box and a score"]
    for index, output in enumerate(program.outputs):
        quant = program.fields.quant_of(index) if is_as_given else Quant()
        scaled = "" if quant == Quant() else f", scale {quant.scale:g}, zero point {quant.zero_point:g}"
        content = roles[index][0].replace(" ", ", ").replace("_", " ") if roles else "a list of boxes"
        name = f"{plain(output.name)}, " if output.name else ""
        lines.append(f"{index}. {name}{output.dtype} {output.shape}{scaled}: {content}")
    if program.counts_rows:
        lines.append("The number of rows may change from frame to frame.")
    return lines
