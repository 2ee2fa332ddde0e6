"""Measures how far a tensor B is from the expected tensor A, and looks for the cause."""

from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Quant

_MIN_CHANNEL_RANGE = 0.25
"""A channel whose values span less than the usual score threshold can be lost without harm."""
_LOST_CHANNEL_ERROR = 0.5
"""A channel is lost if its error is more than this share of its own spread."""
_MIN_CHANNEL_VALUES = 16
"""Fewer values than this are too few to judge a channel by."""
_MOST_AXES = 5
UNEXPLAINED = "the error is above"


class Aligned(NamedTuple):
    """A (`ours`) and B (`theirs`) as real numbers, with B's axes in the order of A's."""

    ours: Array
    theirs: Array
    is_transposed: bool
    fitted: Quant | None


def aligned(a: Array, b: Array, quants: tuple[Quant | None, Quant | None]) -> Aligned:
    """Dequantise two tensors that have the same axis lengths in any order, and give B the layout of A.

    If one is of integers without a `Quant` and the other is real, the `Quant` that fits best is used.
    """
    a, b = np.atleast_1d(a.squeeze()), np.atleast_1d(b.squeeze())
    order = _axis_order(a, b)
    b = b.transpose(order)
    real_a, real_b, fitted = _dequantised(a, quants[0]), _dequantised(b, quants[1]), None
    a_needs_quant = a.dtype.kind != "f" and not quants[0]
    b_needs_quant = b.dtype.kind != "f" and not quants[1]
    if b_needs_quant and not a_needs_quant:
        fitted = _fit_quant(b, real_a)
        real_b = _dequantised(b, fitted)
    elif a_needs_quant and not b_needs_quant:
        fitted = _fit_quant(a, real_b)
        real_a = _dequantised(a, fitted)
    return Aligned(real_a, real_b, order != tuple(range(b.ndim)), fitted)


def difference(pair: Aligned, max_error: float) -> dict[str, Any]:
    """Return figures for the whole tensors, and `faults`, which is empty if B is close to A."""
    a, b = pair.ours, pair.theirs
    finite = np.isfinite(a) & np.isfinite(b)
    not_finite = int((~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))).sum())
    a, b = np.where(finite, a, 0), np.where(finite, b, 0)
    errors = np.abs(b - a)
    error = _relative_error(b, a)
    saturated = _count_saturated(a, b, max_error)
    lost = _lost_channels(a, b)
    norms = _norm(a) * _norm(b)

    faults = [f"{not_finite} values are NaN or infinite on one side"] if not_finite else []
    if saturated and np.ptp(b):
        faults.append(f"saturated at {b.min():.4g} to {b.max():.4g}, of {a.min():.4g} to {a.max():.4g}")
    if error > max_error:
        faults.append(_explain_error(a, b, max_error))
    elif lost:
        faults.append(f"{len(lost)} channels have lost their values, from channel {lost[0]} on")
    return {
        "faults": faults,
        "error": error,
        "max_error": float(errors.max(initial=0)),
        "cosine": float(np.vdot(a, b) / norms) if norms else None,
        "saturated": saturated / max(a.size, 1),
        "not_finite": not_finite,
        "lost_channels": lost,
        "transposed": pair.is_transposed,
        "fitted_quant": pair.fitted,
    }


def _dequantised(stored: Array, quant: Quant | None) -> Array:
    values = stored.astype(np.float64)
    return (values - quant.zero_point) * quant.scale if quant else values


def _norm(values: Array) -> float:
    return float(np.linalg.norm(values.ravel()))


def _relative_error(values: Array, reference: Array) -> float:
    """Return the RMS error as a share of the reference's RMS. Against all zeros, any error counts as 1."""
    error = _norm(values - reference)
    return error / (_norm(reference) or error or 1)


def _axis_order(a: Array, b: Array) -> tuple[int, ...]:
    """Return the order of B's axes that gives A's shape. If several do, return the one that agrees best with A."""
    if a.shape == b.shape:
        return tuple(range(b.ndim))
    if b.ndim > _MOST_AXES:
        return tuple(np.argsort(b.shape, kind="stable")[np.argsort(np.argsort(a.shape, kind="stable"))].tolist())
    orders = [order for order in permutations(range(b.ndim)) if b.transpose(order).shape == a.shape]
    finite_a, finite_b = (np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0) for x in (a, b))
    return max(orders, key=lambda order: float((finite_a * finite_b.transpose(order)).sum()))


def _fit_line(x: Array, y: Array) -> tuple[float, float] | None:
    """Return the gain and offset of the least-squares line from x to y, or None if x is constant."""
    if not x.size or not np.ptp(x):
        return None
    centred = x - x.mean()
    gain = float(np.vdot(centred, y) / np.vdot(centred, centred))
    return gain, float(y.mean() - gain * x.mean())


def _fit_quant(codes: Array, real: Array) -> Quant | None:
    """Return the scale and zero point that map the integer codes to the real values best, or None.

    The lowest and highest codes may be saturated, so they are used only if the others do not give a line.
    """
    finite, values = np.isfinite(real), codes.astype(np.float64)
    inner = finite & (values > values.min(initial=np.inf)) & (values < values.max(initial=-np.inf))
    line = _fit_line(values[inner], real[inner]) or _fit_line(values[finite], real[finite])
    return Quant(line[0], -line[1] / line[0]) if line and line[0] > 0 else None


def _count_saturated(a: Array, b: Array, max_error: float) -> int:
    """Return how many of B's values are stuck at an end of its range, where A's go well beyond it."""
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
    """Return the channels that have a signal in A and almost none of it in B.

    This happens to scores that share a quantisation scale with pixel coordinates. The channel axis is a table's shorter
    axis. In a map, it is the axis that is left after the two with the most similar lengths.
    """
    if a.ndim < 2 or not a.size:
        return []
    if a.ndim == 2:
        axis = int(np.argmin(a.shape))
    else:
        first, middle, last = np.log(a.shape[-3:])
        axis = -3 if abs(middle - last) <= abs(first - middle) else -1
    channels_a, channels_b = (np.moveaxis(x, axis, 0).reshape(a.shape[axis], -1) for x in (a, b))
    if channels_a.shape[1] < _MIN_CHANNEL_VALUES:
        return []
    is_lost = (np.ptp(channels_a, 1) >= _MIN_CHANNEL_RANGE) & (
        (channels_b - channels_a).std(1) > _LOST_CHANNEL_ERROR * channels_a.std(1)
    )
    return list(map(int, np.flatnonzero(is_lost)))


def _explain_error(a: Array, b: Array, max_error: float) -> str:
    """Return the simplest explanation of a large error."""
    line = _fit_line(b, a)
    if not line:
        return f"every value is {b.flat[0]:.4g}"
    if _relative_error(b * line[0] + line[1], a) <= max_error and _norm(b * line[0] + line[1] - a) < _norm(b - a) / 2:
        return f"a wrong scale or zero point: A is {line[0]:.4g} * B {line[1]:+.4g}"
    if _relative_error(np.sort(b, None), np.sort(a, None)) < min(max_error, _relative_error(b, a) / 20):
        return "values like A's in other places: another layout, or another input"
    return f"{UNEXPLAINED} {max_error:g}"
