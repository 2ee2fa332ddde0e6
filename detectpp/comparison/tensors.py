"""How far a tensor is from the one that it should equal, and in what way."""

from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from detectpp.core.array_types import Array

_TELLING_RANGE = 0.25
"""A channel whose values span less than the usual score threshold can be lost without harm."""
_LOST = 0.5
"""A channel is lost if its error is more than this share of its own spread."""
_LEAST_CHANNEL = 16
"""Fewer values than this are too few to judge a channel by."""
_MOST_AXES = 5
UNEXPLAINED = "the error is above"


class Quant(NamedTuple):
    """A stored value `q` stands for `(q - zero) * scale`."""

    scale: float
    zero: float


class Aligned(NamedTuple):
    """Two tensors as real numbers, with B's axes in the order of A's."""

    ours: Array
    theirs: Array
    is_transposed: bool
    fitted: Quant | None


def aligned(a: Array, b: Array, quants: tuple[Quant | None, Quant | None]) -> Aligned:
    """Align two tensors with the same sides in any order.

    Where one is of integers without a `Quant`, and the other is real, the one that fits best is taken.
    """
    a, b = np.atleast_1d(a.squeeze()), np.atleast_1d(b.squeeze())
    order = _axis_order(a, b)
    b = b.transpose(order)
    ours, theirs, fitted = _real(a, quants[0]), _real(b, quants[1]), None
    are_codes = [x.dtype.kind != "f" and not quant for x, quant in zip((a, b), quants, strict=True)]
    if are_codes == [False, True] and (fitted := _fit(b, ours)):
        theirs = _real(b, fitted)
    elif are_codes == [True, False] and (fitted := _fit(a, theirs)):
        ours = _real(a, fitted)
    return Aligned(ours, theirs, order != tuple(range(b.ndim)), fitted)


def difference(pair: Aligned, max_error: float) -> dict[str, Any]:
    """Return figures for the whole tensors, and `faults`, which is empty if B is close to A."""
    ours, theirs = pair.ours, pair.theirs
    finite = np.isfinite(ours) & np.isfinite(theirs)
    not_finite = int((~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))).sum())
    ours, theirs = np.where(finite, ours, 0), np.where(finite, theirs, 0)
    errors = np.abs(theirs - ours)
    error = _relative(theirs, ours)
    saturated = _saturated(ours, theirs, max_error)
    lost = _lost_channels(ours, theirs)

    faults = [f"{not_finite} values are NaN or infinite on one side"] if not_finite else []
    if saturated and np.ptp(theirs):
        faults.append(f"saturated at {theirs.min():.4g} to {theirs.max():.4g}, of {ours.min():.4g} to {ours.max():.4g}")
    if error > max_error:
        faults.append(_explained(ours, theirs, max_error))
    elif lost:
        faults.append(f"{len(lost)} channels have lost their values, from channel {lost[0]} on")
    return {
        "faults": faults,
        "error": error,
        "max_error": float(errors.max(initial=0)),
        "cosine": float(np.vdot(ours, theirs) / norms) if (norms := _norm(ours) * _norm(theirs)) else None,
        "saturated": saturated / max(ours.size, 1),
        "not_finite": not_finite,
        "lost_channels": lost,
        "transposed": pair.is_transposed,
        "fitted_quant": pair.fitted,
    }


def _real(stored: Array, quant: Quant | None) -> Array:
    values = stored.astype(np.float64)
    return (values - quant.zero) * quant.scale if quant else values


def _norm(values: Array) -> float:
    return float(np.linalg.norm(values.ravel()))


def _relative(values: Array, reference: Array) -> float:
    """The RMS error as a share of the reference's RMS. Against all zeros, any error counts as 1."""
    error = _norm(values - reference)
    return error / (_norm(reference) or error or 1)


def _axis_order(a: Array, b: Array) -> tuple[int, ...]:
    """The order of B's axes that gives A's shape. Where sides are equal, it is the one that agrees best."""
    if a.shape == b.shape:
        return tuple(range(b.ndim))
    if b.ndim > _MOST_AXES:
        return tuple(np.argsort(b.shape, kind="stable")[np.argsort(np.argsort(a.shape, kind="stable"))].tolist())
    orders = [order for order in permutations(range(b.ndim)) if b.transpose(order).shape == a.shape]
    ours, theirs = (np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0) for x in (a, b))
    return max(orders, key=lambda order: float((ours * theirs.transpose(order)).sum()))


def _line(x: Array, y: Array) -> tuple[float, float] | None:
    """The gain and offset of the least-squares line from x to y, if x varies."""
    if not x.size or not np.ptp(x):
        return None
    centred = x - x.mean()
    gain = float(np.vdot(centred, y) / np.vdot(centred, centred))
    return gain, float(y.mean() - gain * x.mean())


def _fit(codes: Array, real: Array) -> Quant | None:
    """The lowest and highest codes may stand for anything beyond them, so they are used only if they must be."""
    finite, values = np.isfinite(real), codes.astype(np.float64)
    inner = finite & (values > values.min(initial=np.inf)) & (values < values.max(initial=-np.inf))
    line = _line(values[inner], real[inner]) or _line(values[finite], real[finite])
    return Quant(line[0], -line[1] / line[0]) if line and line[0] > 0 else None


def _saturated(a: Array, b: Array, max_error: float) -> int:
    """How many of B's values pile up at an end of its range, where A's go well beyond."""
    if not a.size:
        return 0
    margin = max_error * np.ptp(a)
    count = 0
    for end, beyond in ((b.max(), a - b.max()), (b.min(), b.min() - a)):
        at_end = b == end
        if at_end.sum() > 1 and beyond[at_end].max() > margin:
            count += int((at_end & (beyond > 0)).sum())
    return count


def _lost_channels(a: Array, b: Array) -> list[int]:
    """Channels that hold a signal in A and next to none of it in B, as do scores that share a scale with pixels.

    The channels are a table's shorter axis, or the axis of a map that is not one of its two most alike.
    """
    if a.ndim < 2 or not a.size:
        return []
    if a.ndim == 2:
        axis = int(np.argmin(a.shape))
    else:
        first, middle, last = np.log(a.shape[-3:])
        axis = -3 if abs(middle - last) <= abs(first - middle) else -1
    ours, theirs = (np.moveaxis(x, axis, 0).reshape(a.shape[axis], -1) for x in (a, b))
    if ours.shape[1] < _LEAST_CHANNEL:
        return []
    is_lost = (np.ptp(ours, 1) >= _TELLING_RANGE) & ((theirs - ours).std(1) > _LOST * ours.std(1))
    return list(map(int, np.flatnonzero(is_lost)))


def _explained(a: Array, b: Array, max_error: float) -> str:
    """The simplest account of a large error."""
    line = _line(b, a)
    if not line:
        return f"every value is {b.flat[0]:.4g}"
    if _relative(b * line[0] + line[1], a) <= max_error and _norm(b * line[0] + line[1] - a) < _norm(b - a) / 2:
        return f"a wrong scale or zero point: A is {line[0]:.4g} * B {line[1]:+.4g}"
    if _relative(np.sort(b, None), np.sort(a, None)) < min(max_error, _relative(b, a) / 20):
        return "values like A's in other places: another layout, or another input"
    return f"{UNEXPLAINED} {max_error:g}"
