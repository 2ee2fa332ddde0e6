"""Builds the formulas for a row's scores, and the quick test on stored values that rejects most rows cheaply."""

from functools import cached_property, reduce
from math import inf

import numpy as np

from detectpp.codegen.expressions import (
    BOOL,
    INT,
    Expr,
    all_of,
    clamp,
    constant,
    expr,
    larger,
    maths,
    smaller,
    to_float32,
    to_int,
    variable,
    where,
)
from detectpp.codegen.formulas.common import CLASS_ID, SCORE_THRESHOLD, sigmoid
from detectpp.codegen.formulas.fields import Fields
from detectpp.codegen.functions import Body, Function
from detectpp.core.vocabulary import Activation

_MARGIN = 0.001
"""The quick test is looser than the exact one by this much, so that rounding loses no row."""


class Scores:
    """The score formulas of one reading. The classes that can be detected are `range(first, end)`."""

    def __init__(self, fields: Fields) -> None:
        self._fields, self.rule = fields, fields.reading.scoring
        classes, background = self.rule.classes, self.rule.background
        self.first = expr(int(background == 0))
        self.count = classes - (background in (0, classes - 1))
        self._all = constant("CLASSES", classes, "with the background" if background >= 0 else "")
        self.end = self.first + 1 if self.count == 1 else self._all - int(background == classes - 1)
        self.class_id = self.first if self.count == 1 else CLASS_ID
        self._has_objectness = fields.has("objectness") and self.rule.objectness_power != 0
        self._is_softmax = self.rule.activation == Activation.SOFTMAX

    def objectness(self) -> Expr:
        """Return the current row's objectness as a probability."""
        value = self._fields.read("objectness")
        return value if self.rule.activation == Activation.NONE else sigmoid(value)

    @cached_property
    def score(self) -> Expr:
        """Return the call that gives the current row's final score for `class_id`."""
        body, rule = Body(), self.rule
        value = self._masked_class_field() if self._masked_class_field else self._fields.read("scores", self.class_id)
        if self._is_softmax:
            logit = body.let("logit", value)
            with body.loop("other", self._all) as other:
                total = body.fold("sum", "total", maths("exp", self._fields.read("scores", other) - logit))
            value = where(logit > -inf, 1 / total, 0) if self._masked_class_field else 1 / total
        elif rule.activation == Activation.SIGMOID:
            value = sigmoid(value)
        score = _to_power(value, rule.class_power)
        if self._has_objectness:
            score = _to_power(body.let("objectness", self.objectness()), rule.objectness_power) * score
        return body.function("score_of", "Return a row's score for one class.", to_float32(score))()

    @cached_property
    def best_class(self) -> Expr | None:
        """Return the row's best class, or None if a row may have several classes or there is only one."""
        if self.rule.multi_label or self.count == 1:
            return None
        body = Body()
        with body.loop("class_id", self.end, self.first) as class_id:
            value = self._masked_class_field() if self._masked_class_field else self._fields.stored("scores", class_id)
            best = body.fold("argmax", "best", value, self.first)
        return body.function("best_class", "Return the class with a row's highest score.", best)()

    @cached_property
    def _masked_class_field(self) -> Function | None:
        """Return a function that reads a class's field, with -inf for the background and for cells that are no peak.

        Return None if neither case can occur.
        """
        body, fields, conditions = Body(), self._fields, []
        value = body.let("value", fields.read("scores", self.class_id))
        if 0 < self.rule.background < self.rule.classes - 1:
            conditions.append(self.class_id.differs_from(constant("BACKGROUND", self.rule.background)))
        if self.rule.peaks:
            conditions.append(self._highest_around(body) <= value)
        if not conditions:
            return None
        doc = "Return a class's field, or minus infinity if " + (
            "a cell beside this one has more of it." if self.rule.peaks else "it is the background."
        )
        return body.function("class_field", doc, where(all_of(*conditions), value, -inf))

    def _highest_around(self, body: Body) -> Expr:
        """Return the class's highest value in the 3x3 cells around the current one."""
        fields = self._fields
        width = fields.per_level("GRID_WIDTH", [head.width for head in fields.heads])
        height = fields.per_level("GRID_HEIGHT", [head.height for head in fields.heads])
        row_body, row = Body(), variable("row", INT)
        column = row_body.let("column", fields.cell % width)
        columns = {"left": larger(column - 1, 0), "middle": column, "right": smaller(column + 1, width - 1)}
        values = [
            row_body.let(name, fields.read("scores", self.class_id, row * width + x)) for name, x in columns.items()
        ]
        doc = "Return the most of a class in three cells of a row, in this cell's column and beside it."
        highest = row_body.function("highest_in_row", doc, reduce(larger, values))
        row = body.let("row", fields.cell // width)
        rows = {"above": larger(row - 1, 0), "beside": row, "below": smaller(row + 1, height - 1)}
        return reduce(larger, [body.let(name, highest(row=y)) for name, y in rows.items()])

    @property
    def tested_role(self) -> str | None:
        """Return the role that the quick test reads, or None for a softmax without a background to compare with."""
        if self._has_objectness:
            return "objectness"
        return None if self._is_softmax and self.rule.background < 0 else "scores"

    @property
    def tests_classes(self) -> bool:
        """Return True if the quick test reads class scores, and not an objectness."""
        return self.tested_role == "scores"

    @property
    def is_relative(self) -> bool:
        """Return True if the quick test is on the difference between a class's logit and the background's."""
        return self.tests_classes and self._is_softmax

    @cached_property
    def least(self) -> Expr | None:
        """Return the lowest stored value with which a row could pass the threshold, or None without a quick test."""
        if not (role := self.tested_role):
            return None
        body, (scale, zero_point) = Body(), self._fields.quant(role)
        power = self.rule.class_power if self.tests_classes else self.rule.objectness_power
        value = SCORE_THRESHOLD if power == 1 else maths("pow", larger(SCORE_THRESHOLD, 0), 1 / power)
        margin = constant("MARGIN", _MARGIN, "so that rounding in the quick test loses no row")
        stored = self._fields.stored(role)
        if self.rule.activation != Activation.NONE:
            probability = body.let("probability", clamp(value, 1e-37, 0.9999))
            value = body.let("logit", maths("log", probability / (1 - probability)))
        if self.is_relative:
            least = (value - margin) / scale
        elif stored.is_whole:
            limits, value = np.iinfo(stored.type), body.let("stored", value / scale + zero_point - margin)
            least = to_int(maths("ceil", value), max(limits.min, -(2**30)), min(limits.max, 2**30), stored.type)
        else:
            least = value - margin if body.statements or power != 1 else value
        if least == SCORE_THRESHOLD:
            return least
        what = "lead over the background" if self.is_relative else "stored value"
        doc = f"Return the least {what} with which a row could pass the threshold."
        return body.function("least_to_pass", doc, least, is_scalar=True)()

    @cached_property
    def floor(self) -> Expr:
        """Return the value that the quick test compares a field with. The variable `least` must hold `self.least`."""
        assert self.least
        least = variable("least", self.least.type) if self.least.op == "call" else self.least
        return least + self._fields.stored("scores", self.rule.background) if self.is_relative else least

    @property
    def class_may_pass(self) -> Expr | None:
        """Return the quick test for one of a row's several classes, or None if there is none."""
        return self._fields.stored("scores", CLASS_ID) >= self.floor if self.tests_classes and self.count > 1 else None

    @cached_property
    def may_pass(self) -> Expr | None:
        """Return the quick test for a whole row, or None if there is none."""
        if not (role := self.tested_role):
            return None
        if not self.tests_classes or self.count == 1:
            return self._fields.stored(role, self.first if self.tests_classes else 0) >= self.floor
        body = Body()
        floor = body.let("needed", self.floor)
        with body.loop("class_id", self.end, self.first) as class_id:
            stored = self._fields.stored(role, class_id)
            passes = body.fold("any", "passes", stored >= floor, type=stored.type if stored.is_whole else INT)
        return body.function("may_pass", "Return whether any class of a row could pass.", _as_bool(passes))()


def _as_bool(flag: Expr) -> Expr:
    return Expr("same", BOOL, (flag,))


def _to_power(probability: Expr, power: float) -> Expr:
    if power in (0, 1):
        return probability if power else expr(1)
    safe = larger(probability, 0)
    return maths("sqrt", safe) if power == 0.5 else maths("pow", safe, power)
