"""Which record of one result is of the same image as which record of another."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from detectpp.io.detections.records import Record, names_of
from detectpp.io.media.names import Index, Name, of_source
from detectpp.io.media.pairing import Pairer

Keys: TypeAlias = tuple[Sequence[Hashable], Sequence[Hashable]]
"""For each record of either side, what it shares with its partner."""


class Pairing(NamedTuple):
    pairs: list[tuple[Record, Record]]
    only_in_a: list[Record]
    only_in_b: list[Record]
    by_source: bool


def pair_images(a: Sequence[Record], b: Sequence[Record]) -> Pairing:
    """Pair by name if the two sides have names in common, and otherwise by `image` number."""
    by_name = _keys_by_name(a, b)
    ours, theirs = map(_keyed, (a, b), by_name or _numbers(a, b))
    for records, side, other in ((a, ours, theirs), (b, theirs, ours)):
        # An (N, 7) array and COCO results have no row for an image without detections, so an absent one is empty.
        if all(record.omits_empty_images for record in records):
            side |= {key: record.emptied() for key, record in other.items() if key not in side}
    shared = [key for key in ours if key in theirs]
    if not by_name:
        shared.sort(key=lambda key: (key[1], ours[key].image))
    return Pairing(
        [(ours[key], theirs[key]) for key in shared],
        [record for key, record in ours.items() if key not in theirs],
        [record for key, record in theirs.items() if key not in ours],
        by_source=by_name is not None,
    )


def _keys_by_name(a: Sequence[Record], b: Sequence[Record]) -> Keys | None:
    """Return keys from the records' names, or None if those do not help."""
    ours, theirs = names_of(a), names_of(b)
    if ours is None or theirs is None:
        return None
    if any(record.coco_id is not None for record in (*a, *b)):  # whose ids are the photos' names, or else a count
        keys = list(map(_as_id, a, ours)), list(map(_as_id, b, theirs))
        return keys if _shared(keys) >= _shared(_numbers(a, b)) else None
    if len(set(ours)) == len(set(theirs)) == 1 and not all(record.photo_name for record in (*a, *b)):
        return None  # one file each, whose name tells no image apart
    ways = [_matched(ours, theirs), _matched(theirs, ours)[::-1]]
    if all(name.photo_suffix for name in (*ours, *theirs)):
        return max(ways, key=_shared)
    sources = [[of_source(record.source or "") for record in side] for side in (a, b)]
    best = max([*ways, _matched(*sources)], key=_shared)
    return best if _shared(best) else None


def _matched(photos: Sequence[Name], others: Sequence[Name]) -> Keys:
    """Return keys for which each of the `others` is looked up among the `photos`, as a frame would be."""
    known = list(dict.fromkeys(photos))
    pairer, equals = Pairer(Index(known), others, are_sources=True), set(known)
    places = [None if name in equals else pairer.try_to_find([name]) for name in others]
    return photos, [name if place is None else known[place] for name, place in zip(others, places, strict=True)]


def _numbers(a: Sequence[Record], b: Sequence[Record]) -> Keys:
    return [record.image for record in a], [record.image for record in b]


def _shared(keys: Keys) -> int:
    return len(set(keys[0]) & set(keys[1]))


def _keyed(records: Sequence[Record], keys: Sequence[Hashable]) -> dict[tuple[Hashable, int], Record]:
    """Return each record by its key and by how many had that key before it, since one file may hold a batch."""
    seen: Counter[Hashable] = Counter()
    keyed = {}
    for record, key in zip(records, keys, strict=True):
        keyed[key, seen[key]] = record
        seen[key] += 1
    return keyed


def _as_id(record: Record, name: Name) -> int | str:
    """Return the name as an `image_id`: 7 for `0007.npy`."""
    stem = str(record.coco_id) if record.source == str(record.coco_id) else name.key
    return int(stem) if stem.isdecimal() else stem
