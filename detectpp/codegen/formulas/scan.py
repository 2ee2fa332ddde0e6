"""Builds the loops with which C and JavaScript find the rows above the threshold, reading in memory order."""

from collections.abc import Sequence

from detectpp.codegen.expressions import BOOL, INT, apply, variable
from detectpp.codegen.formulas.common import BOX, CELLS, SCORE_THRESHOLD
from detectpp.codegen.formulas.fields import Fields
from detectpp.codegen.formulas.scores import Scores
from detectpp.codegen.functions import Body, Function


def find_boxes(fields: Fields, scores: Scores, read_box: Function, steps: Sequence[Function]) -> Function:
    """Return the function that adds one level's boxes to `found`. A list's length is in the variable `cells`."""
    body, consider = Body(), consider_row(scores, read_box, steps)
    cells = CELLS if fields.cells.op == "call" else fields.cells
    least = scores.least and body.let("least", scores.least)
    tested = scores.tested_role and fields.strided(scores.tested_role)
    values = tested and body.let("values", tested.values)
    with body.loop("prior", fields.priors) as prior:
        # `next_above` searches contiguous values. In any other case, the rows are tested one by one.
        if not (tested and values and least and tested.cell_step.is_number(1)) or scores.is_relative:
            with body.loop("cell", cells), body.when(scores.may_pass):
                each_class(body, scores, consider)
        elif scores.tests_classes:
            with body.loop("class_id", scores.end, scores.first) as class_id:
                class_fields = fields.strided("scores", class_id) or tested
                first = body.let("first", class_fields.first + prior * class_fields.prior_step)
                with body.each(fields.cell, apply("next_above", INT, values, first, cells, least)):  # noqa: SIM117
                    with body.when(scores.best_class and scores.best_class.equals(class_id)):
                        body.do(consider())
        else:
            first = body.let("first", tested.first + prior * tested.prior_step)
            with body.each(fields.cell, apply("next_above", INT, values, first, cells, least)):
                each_class(body, scores, consider)
    doc = "Add the boxes that pass the threshold to `found`. A port may simply `consider` every row: the rest is speed."
    if scores.best_class:
        doc = "Add the boxes that pass the threshold to `found`. A port may simply `consider` each row's best class."
    return body.function("find_boxes", doc)


def each_class(body: Body, scores: Scores, consider: Function) -> None:
    """Add the calls of `consider` for the current row: one for its best class, or one for each class that may pass."""
    if scores.best_class:
        body.do(consider(class_id=body.let("class_id", scores.best_class)))
    else:
        with body.loop("class_id", scores.end, scores.first), body.when(scores.class_may_pass):
            body.do(consider())


def consider_row(scores: Scores, read_box: Function, steps: Sequence[Function]) -> Function:
    """Return the generated function that scores, decodes and filters one row for one class, and keeps its box."""
    body = Body()
    score = body.let("score", scores.score)
    body.stop_unless(score > SCORE_THRESHOLD)
    body.let("box", read_box())
    for step in steps:
        if step.type == BOOL:
            body.stop_unless(step())
        else:
            body.do(step())
    body.do(apply("keep", "void", variable("found", "found"), BOX))
    return body.function("consider", "Add a row's box to `found`, if it passes for this class.")
