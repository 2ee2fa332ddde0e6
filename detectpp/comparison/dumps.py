"""Which tensor of one dump goes with which of another."""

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
    name: str
    shape: Shape
    dtype: str
    path: str
    place: int
    """Among the arrays of its file."""


class Dump:
    """The tensors of a file, a folder or a pipe. Files are read again when asked for, so that one is held at a time."""

    def __init__(self, path: str, raw: Sequence[RawForm]) -> None:
        self.entries: list[Entry] = []
        self._forms: dict[str, Sequence[RawForm]] = {}
        self._held: dict[str, list[LoadedTensors]] = {}
        files, turn = list_files([path], raw), 0
        for file in files:
            self._forms[file] = [*raw[turn:], *raw[:turn]]
            arrays = self._arrays(file)
            if raw and Path(file).suffix.lower() not in (".npy", ".npz"):
                turn = (turn + len(arrays)) % len(raw)
            names = _names(file, self._held[file], is_alone=len(files) == 1)
            for place, (name, array) in enumerate(zip(names, arrays, strict=True)):
                self.entries.append(Entry(name, array.shape, array.dtype.name, file, place))
        if not self.entries:
            raise InputError(f"{name_of(path)}: is empty; expected tensors")

    def __getitem__(self, entry: Entry) -> Array:
        return self._arrays(entry.path)[entry.place]

    def _arrays(self, file: str) -> list[Array]:
        if file not in self._held:
            self._held = {file: list(read_bundles([file], self._forms[file]))}
        return [array for bundle in self._held[file] for array in bundle.arrays]


def _names(file: str, bundles: Sequence[LoadedTensors], is_alone: bool) -> list[str]:
    """The names in an archive or a folder; or the file's stem, with numbers if it holds several arrays."""
    stem = Path(name_of(file)).stem
    if len(bundles) == 1 and bundles[0].is_frame:
        return [name if is_alone else f"{stem}/{name}" for name in bundles[0].names]
    count = sum(len(bundle.arrays) for bundle in bundles)
    return [stem] if count == 1 else [f"{stem}[{at}]" for at in range(count)]


def sides(entry: Entry) -> Shape:
    """What a change of layout keeps of a shape."""
    return tuple(sorted(side for side in entry.shape if side != 1))


def pair_tensors(a: Sequence[Entry], b: Sequence[Entry]) -> list[tuple[Entry | None, Entry | None]]:
    """Pairs in A's order, and then what only B has. They go by name, or if no name is shared, by shape and order."""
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
