"""Pairs the records of two results that belong to the same image."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from detectpp.io.detections.records import Record, names_of
from detectpp.io.media.names import Index, Name, of_source
from detectpp.io.media.pairing import Pairer

Keys: TypeAlias = tuple[Sequence[Hashable], Sequence[Hashable]]
"""A key for each record of A, and one for each record of B. Records with equal keys are partners."""


class Pairing(NamedTuple):
    """The paired and unpaired records. `by_source` is True if they were paired by name."""

    pairs: list[tuple[Record, Record]]
    only_in_a: list[Record]
    only_in_b: list[Record]
    by_source: bool


def pair_images(a: Sequence[Record], b: Sequence[Record]) -> Pairing:
    """Pair by name if the two sides have names in common, and otherwise by `image` number."""
    by_name = _keys_by_name(a, b)
    keyed_a, keyed_b = map(_keyed, (a, b), by_name or _keys_by_number(a, b))
    for records, side, other in ((a, keyed_a, keyed_b), (b, keyed_b, keyed_a)):
        # An (N, 7) array and COCO results have no row for an image without detections, so an absent one is empty.
        if all(record.omits_empty_images for record in records):
            side |= {key: record.emptied() for key, record in other.items() if key not in side}
    shared = [key for key in keyed_a if key in keyed_b]
    if not by_name:
        shared.sort(key=lambda key: (key[1], keyed_a[key].image))
    return Pairing(
        [(keyed_a[key], keyed_b[key]) for key in shared],
        [record for key, record in keyed_a.items() if key not in keyed_b],
        [record for key, record in keyed_b.items() if key not in keyed_a],
        by_source=by_name is not None,
    )


def _keys_by_name(a: Sequence[Record], b: Sequence[Record]) -> Keys | None:
    """Return keys from the records' names, or None if the names cannot pair them."""
    names_a, names_b = names_of(a), names_of(b)
    if names_a is None or names_b is None:
        return None
    if any(record.coco_id is not None for record in (*a, *b)):  # COCO ids are photo names or image numbers
        keys = list(map(_as_id, a, names_a)), list(map(_as_id, b, names_b))
        return keys if _count_shared(keys) >= _count_shared(_keys_by_number(a, b)) else None
    if len(set(names_a)) == len(set(names_b)) == 1 and not all(record.photo_name for record in (*a, *b)):
        return None  # each side is one file, so its name does not identify an image
    alternatives = [_keys_by_lookup(names_a, names_b), _keys_by_lookup(names_b, names_a)[::-1]]
    if all(name.photo_suffix for name in (*names_a, *names_b)):
        return max(alternatives, key=_count_shared)
    sources = [[of_source(record.source or "") for record in side] for side in (a, b)]
    best = max([*alternatives, _keys_by_lookup(*sources)], key=_count_shared)
    return best if _count_shared(best) else None


def _keys_by_lookup(photos: Sequence[Name], others: Sequence[Name]) -> Keys:
    """Return keys for both lists. Each of the `others` is looked up among the `photos`, as a frame would be."""
    unique_photos = list(dict.fromkeys(photos))
    pairer, exact_names = Pairer(Index(unique_photos), others, are_sources=True), set(unique_photos)
    indices = [None if name in exact_names else pairer.try_to_find([name]) for name in others]
    return photos, [
        name if index is None else unique_photos[index] for name, index in zip(others, indices, strict=True)
    ]


def _keys_by_number(a: Sequence[Record], b: Sequence[Record]) -> Keys:
    return [record.image for record in a], [record.image for record in b]


def _count_shared(keys: Keys) -> int:
    return len(set(keys[0]) & set(keys[1]))


def _keyed(records: Sequence[Record], keys: Sequence[Hashable]) -> dict[tuple[Hashable, int], Record]:
    """Return each record by its key and its occurrence of that key. Keys repeat when one file holds a batch."""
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
