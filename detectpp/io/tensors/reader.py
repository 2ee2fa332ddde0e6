"""Tensors from files of any format, headerless dumps, folders and pipes."""

import io
import math
import os
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, repeat
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from detectpp.core.array_types import Array
from detectpp.errors import InputError, about
from detectpp.io.files import STANDARD, natural_order, open_input, size_of
from detectpp.io.tensors import dump_formats, npy
from detectpp.io.tensors.dump_formats import Dumped
from detectpp.io.tensors.headerless import RawForm, is_named, raw_forms
from detectpp.io.tensors.read_ahead import with_contents

_RAW_SUFFIXES = (".raw", ".bin")
_SUFFIXES = (".npy", ".npz", *_RAW_SUFFIXES, *dump_formats.READERS)
_ANY_TEXT = (".txt", ".csv", ".json")
_NATIVE = "_native"
_INPUT = re.compile(r"input_[0-9]+\.pb|.+\.input(\.[0-9]+)+\.\w+\.raw")
"""What ONNX test data and trtexec call a network's inputs."""
_TRTEXEC = re.compile(r"(.+)\.(input|output)((?:\.[0-9]+)+)\.(\w+)\.raw")


class LoadedTensors(NamedTuple):
    """One array; or the arrays of an archive or a folder, which are a frame by themselves."""

    arrays: list[Array]
    names: list[str]  # each one's key, or its file's stem
    path: str
    is_frame: bool = False
    is_headerless: bool = False  # the caller gave the shapes


def list_files(paths: Iterable[str], forms: Sequence[RawForm] = ()) -> list[str]:
    """The paths, with each folder's tensor files in its place. A folder of only folders gives those, a frame each."""
    files = []
    for path in paths:
        with about(path):
            if path == STANDARD or not os.path.isdir(path):
                files.append(path)
                continue
            members = natural_order(Path(path).iterdir())
            own = _tensor_files(members, forms)
            is_sure = own and own[0].suffix.lower() not in _ANY_TEXT
            folders = [] if is_sure else [each for each in members if each.is_dir() and _frame_files(each, forms)]
            if not own and not folders:
                raise InputError(f"holds no tensors; expected files of {', '.join(_SUFFIXES)}")
            files += map(str, folders or own)
    return files


def _frame_files(folder: Path, forms: Sequence[RawForm]) -> list[str]:
    """A tensor's name may hold slashes, of which some SDKs make more folders."""
    found = [] if folder.name.startswith(".") else _tensor_files(folder.rglob("*"), forms)
    return list(map(str, sorted(natural_order(found), key=lambda file: file.parent)))


def inside(files: Iterable[str]) -> list[str]:
    """The files that these entries of `list_files` may stand for."""
    found: list[str] = []
    for path in files:
        members = Path(path).rglob("*") if os.path.isdir(path) else None
        found += [path] if members is None else [str(each) for each in members if each.suffix.lower() in _SUFFIXES]
    return found


def _tensor_files(members: Iterable[Path], forms: Sequence[RawForm]) -> list[Path]:
    """Return the files of the likeliest kind. Text beside .npy files, say, is more likely labels or a log."""
    usual = (".npy", ".npz", *(_RAW_SUFFIXES if any(form.is_stated for form in forms) else ()))
    files = [
        file for file in members if not (file.name.startswith(".") or _INPUT.fullmatch(file.name) or file.is_dir())
    ]
    found = [file for file in files if file.suffix.lower() in usual or _TRTEXEC.fullmatch(file.name)]
    for suffix in () if found else _SUFFIXES:
        found = found or [file for file in files if file.suffix.lower() == suffix]
    return _without_copies(found, wants_floats=all(form.dtype == np.float32 for form in forms))


def _without_copies(files: list[Path], wants_floats: bool) -> list[Path]:
    """QNN may write a tensor twice: as floats in NAME.raw, and in its own type in NAME_native.raw."""
    natives = [file for file in files if file.name.endswith(_NATIVE + ".raw")]
    floats = {file.with_stem(file.stem.removesuffix(_NATIVE)): file for file in natives}
    copies = {floats[file] if wants_floats else file for file in files if file in floats}
    return [file for file in files if file not in copies]


def read_bundles(
    files: Iterable[str], raw: Sequence[RawForm] = (), is_quantised: bool = False, ahead: bool = False
) -> Iterator[LoadedTensors]:
    """What each entry of `list_files` holds, as soon as it has come.

    Text does not say what type its numbers had. With `is_quantised`, whole ones are taken for integers. With `ahead`,
    the next files are read meanwhile, so none may be a pipe.
    """
    waiting = deque(raw)  # so that forms of one size are taken in turn
    for path, contents in with_contents(files) if ahead and not raw else zip(files, repeat(None)):
        if contents is not None and (array := npy.from_contents(contents)) is not None:
            yield LoadedTensors([array], [os.path.split(path)[1].removesuffix(".npy").removesuffix(_NATIVE)], path)
        elif path != STANDARD and os.path.isdir(path):
            own = list(read_bundles(_frame_files(Path(path), raw), raw, is_quantised))
            arrays = [array for bundle in own for array in bundle.arrays]
            names = [str(Path(bundle.path).parent.relative_to(path) / name) for bundle in own for name in bundle.names]
            yield LoadedTensors(arrays, names, path, True, any(bundle.is_headerless for bundle in own))
        else:
            with open_input(path) as file:
                yield from _read_file(file, path, waiting, is_quantised)


def _read_file(
    file: io.BufferedReader, path: str, forms: deque[RawForm], is_quantised: bool
) -> Iterator[LoadedTensors]:
    parsed, size = Path(path), size_of(file)
    suffix, named = parsed.suffix.lower(), _TRTEXEC.fullmatch(parsed.name)
    name = "" if path == STANDARD else named[1] if named else parsed.stem.removesuffix(_NATIVE)
    if not (start := file.peek(1)):
        raise InputError("is empty; expected a tensor, so check the command that wrote it")
    is_numpy = suffix in (".npy", ".npz") or start.startswith(npy.MAGIC)
    is_stated = any(form.is_stated for form in forms)
    if not is_numpy and suffix in dump_formats.READERS:
        dumped = dump_formats.READERS[suffix](file.read(npy.MAX_BYTES))
        yield _bundle([each._replace(name=each.name or name) for each in dumped], path, forms, is_quantised)
    elif not is_numpy and (is_stated or named or (forms and size and suffix in _RAW_SUFFIXES)):
        own = deque(raw_forms([named[3].replace(".", " ")], [named[4]])) if named and not is_stated else forms
        for array in _read_raw(file, size, name, own):
            yield LoadedTensors([array], [name], path, is_headerless=own is forms)
    else:
        start = file.read(len(npy.MAGIC))
        _check_kind(start, suffix)
        if start.startswith(b"PK"):
            archive = file if size else io.BytesIO(start + file.read(npy.MAX_BYTES // 16))
            yield _bundle(_read_archive(archive), path, forms, is_quantised)._replace(is_frame=True)
            return
        for array in npy.read_arrays(file, size, start):
            yield (
                _bundle([Dumped(name, array)], path, forms, is_quantised)
                if forms
                else LoadedTensors([array], [name], path)
            )


def _bundle(dumped: Sequence[Dumped], path: str, forms: deque[RawForm], is_quantised: bool) -> LoadedTensors:
    """Give each flat array the shape of its form, and each that was text a type."""
    arrays, is_reshaped = [], False
    for name, array, has_type, has_shape in dumped:
        form = None
        if not has_shape or max(array.shape, default=1) == array.size:
            choices = _forms_for(name, forms)
            form = _take_turn(forms, [each for each in choices if math.prod(each.shape) == array.size])
            if not form and not has_shape and any(each.is_stated for each in choices):
                needs = "; ".join(f"{each.shape} needs {math.prod(each.shape):,}" for each in dict.fromkeys(choices))
                raise InputError(f"has {array.size:,} numbers, but {needs}; check `shape`, and that nothing is cut off")
        if not has_type:
            is_whole = is_quantised and (array == np.rint(array)).all()
            dtype = form.dtype if form and form.is_stated and form.dtype.kind != "f" else "i4" if is_whole else "f4"
            array = dump_formats.as_type(array, np.dtype(dtype))
        is_reshaped |= bool(form and form.shape != array.shape)
        arrays.append(array.reshape(form.shape) if form else array)
    return LoadedTensors(arrays, [each.name for each in dumped], path, len(arrays) > 1, is_reshaped)


def _forms_for(name: str, forms: Iterable[RawForm]) -> list[RawForm]:
    """Return the forms of the longest name that is this tensor's, or else those without a name."""
    own = max((form.name for form in forms if form.name and is_named(name, form.name)), key=len, default=None)
    return [form for form in forms if form.name == own]


def _take_turn(forms: deque[RawForm], fitting: Sequence[RawForm]) -> RawForm | None:
    """Return the first of some forms, which then waits behind the others."""
    for form in fitting[:1]:
        forms.remove(form)
        forms.append(form)
        return form
    return None


def read_arrays(paths: Iterable[str], raw: Sequence[RawForm] = ()) -> Iterator[tuple[Array, str]]:
    """Each array, with the path that it came from."""
    for bundle in read_bundles(list_files(paths, raw), raw):
        for array in bundle.arrays:
            yield array, bundle.path


def _check_kind(start: bytes, suffix: str) -> None:
    kind = ".npz" if start.startswith(b"PK") else ".npy" if npy.MAGIC.startswith(start) else None
    if kind and suffix in (".npy", ".npz") and suffix != kind:
        raise InputError(f"is really a {kind} file; rename it")
    if not kind and suffix in _RAW_SUFFIXES:
        raise InputError("has no header; give its `shape`, and its `dtype` unless that is float32")
    if not kind and start[:1] == b"\x80":
        raise InputError("is a pickle, which is never loaded; save the arrays with numpy.savez(file, *arrays)")
    if not kind:
        others = ", ".join(dump_formats.READERS)
        raise InputError(f"starts with {start!r}; expected a .npy or .npz file, or a name that ends in one of {others}")


def _read_raw(file: io.BufferedReader, size: int | None, name: str, forms: deque[RawForm]) -> Iterator[Array]:
    """A file is one tensor, of the form with its name or its size. A pipe carries each form in turn."""
    for number in count(1):
        if not file.peek(1):
            return
        choices = _forms_for(name, forms) or (list(forms) if size is None else [])
        form = _take_turn(forms, [form for form in choices if size in (None, form.bytes)])
        if not choices:
            raise InputError(f"is none of the model's tensors: {', '.join(form.name or '' for form in forms)}")
        if not form:
            needs = "; ".join(f"{form.dtype.name} {form.shape} needs {form.bytes:,}" for form in dict.fromkeys(choices))
            raise InputError(f"has {size:,} bytes, but {needs}; check `shape` and `dtype`")
        yield npy.read_values(file, form.shape, form.dtype, size, f"array {number}")


def _read_archive(file: io.BufferedIOBase) -> list[Dumped]:
    try:
        with zipfile.ZipFile(cast(io.BytesIO, file)) as archive:
            members = archive.infolist()
            if not members or not all(member.filename.endswith(".npy") for member in members):
                raise InputError("is a zip file, but not one of .npy files; expected what numpy.savez writes")
            if sum(member.file_size for member in members) > npy.MAX_BYTES:
                raise InputError(f"unpacks to more than the limit of {npy.MAX_BYTES >> 30} GiB; split the batch")
            found: list[Dumped] = []
            for member in members:
                with about(member.filename), archive.open(member) as packed:
                    arrays = npy.read_arrays(cast(io.BufferedIOBase, packed), member.file_size)
                    found += [Dumped(member.filename.removesuffix(".npy"), array) for array in arrays]
            return found
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"is a damaged or cut .npz file ({error}); save it again") from error
