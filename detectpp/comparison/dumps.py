"""Reads two dumps for comparison, and pairs the tensors of one with those of the other."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from detectpp.core.array_types import Array, Shape
from detectpp.errors import InputError
from detectpp.io.files import name_of
from detectpp.io.tensors.headerless import RawForm
from detectpp.io.tensors.reader import LoadedTensors, list_files, read_bundles


class Entry(NamedTuple):
    """The description of one tensor in a dump, without its values."""

    name: str
    shape: Shape
    dtype: str
    path: str
    index_in_file: int


class Dump:
    """The tensors of a file, a folder or a pipe. Files are read again on demand, so only one is in memory."""

    def __init__(self, path: str, raw: Sequence[RawForm]) -> None:
        self.entries: list[Entry] = []
        self._forms: dict[str, Sequence[RawForm]] = {}
        self._cached: dict[str, list[LoadedTensors]] = {}
        files, next_form = list_files([path], raw), 0
        for file in files:
            self._forms[file] = [*raw[next_form:], *raw[:next_form]]
            arrays = self._arrays(file)
            if raw and Path(file).suffix.lower() not in (".npy", ".npz"):
                next_form = (next_form + len(arrays)) % len(raw)
            names = _names(file, self._cached[file], is_alone=len(files) == 1)
            for index_in_file, (name, array) in enumerate(zip(names, arrays, strict=True)):
                self.entries.append(Entry(name, array.shape, array.dtype.name, file, index_in_file))
        if not self.entries:
            raise InputError(f"{name_of(path)}: is empty; expected tensors")

    def __getitem__(self, entry: Entry) -> Array:
        return self._arrays(entry.path)[entry.index_in_file]

    def _arrays(self, file: str) -> list[Array]:
        if file not in self._cached:
            self._cached = {file: list(read_bundles([file], self._forms[file]))}
        return [array for item in self._cached[file] for array in item.arrays]


def _names(file: str, loaded: Sequence[LoadedTensors], is_alone: bool) -> list[str]:
    """Return the names in an archive or a folder, or else the file's stem, numbered if it holds several arrays."""
    stem = Path(name_of(file)).stem
    if len(loaded) == 1 and loaded[0].is_frame:
        return [name if is_alone else f"{stem}/{name}" for name in loaded[0].names]
    count = sum(len(item.arrays) for item in loaded)
    return [stem] if count == 1 else [f"{stem}[{index}]" for index in range(count)]


def sides(entry: Entry) -> Shape:
    """Return the sorted axis lengths other than 1. They do not depend on the layout."""
    return tuple(sorted(side for side in entry.shape if side != 1))


def pair_tensors(a: Sequence[Entry], b: Sequence[Entry]) -> list[tuple[Entry | None, Entry | None]]:
    """Return the pairs in A's order, followed by the tensors that only B has.

    Tensors pair by name. If the dumps share no name, they pair by shape and order.
    """
    shared = {entry.name for entry in a} & {entry.name for entry in b}
    keys: list[Callable[[Entry], Hashable]] = [lambda entry: entry.shape, sides]
    if shared:  # names such as `arr_0` may be shared and yet swapped, which their shapes show
        keys = [
            lambda entry: (entry.name, sides(entry)),
            lambda entry: sides(entry) if entry.name in shared else id(entry),
            lambda entry: entry.name,
        ]
    partners: dict[Entry, Entry] = {}
    for key in keys:
        taken = set(partners.values())
        free: defaultdict[Hashable, deque[Entry]] = defaultdict(deque)
        for entry in b:
            if entry not in taken:
                free[key(entry)].append(entry)
        for entry in a:
            if entry not in partners and free[key(entry)]:
                partners[entry] = free[key(entry)].popleft()
    taken = set(partners.values())
    return [*((entry, partners.get(entry)) for entry in a), *((None, entry) for entry in b if entry not in taken)]
