"""Reads tensors from files of any format, headerless dumps, folders and pipes."""

import io
import math
import os
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from detectpp.core.array_types import Array
from detectpp.errors import InputError, about
from detectpp.io.files import STANDARD, Named, natural_order, open_input, size_of
from detectpp.io.tensors import dump_formats, npy
from detectpp.io.tensors.dump_formats import Dumped
from detectpp.io.tensors.headerless import RawForm, is_named, raw_forms

_RAW_SUFFIXES = (".raw", ".bin")
_SUFFIXES = (".npy", ".npz", *_RAW_SUFFIXES, *dump_formats.READERS)
_ANY_TEXT = (".txt", ".csv", ".json")
_NATIVE = "_native"
_INPUT = re.compile(r"input_[0-9]+\.pb|.+\.input(\.[0-9]+)+\.\w+\.raw")
"""What ONNX test data and trtexec call a network's inputs."""
_TRTEXEC = re.compile(r"(.+)\.(input|output)((?:\.[0-9]+)+)\.(\w+)\.raw")


class LoadedTensors(NamedTuple):
    """Tensors that were read together: one array, or the arrays of an archive or a folder, which form a frame."""

    arrays: list[Array]
    names: list[str]  # each one's key, or its file's stem
    path: str
    is_frame: bool = False
    is_headerless: bool = False  # the caller gave the shapes


def list_files(paths: Iterable[str], forms: Sequence[RawForm] = ()) -> list[str]:
    """Return the paths, with each folder replaced by its tensor files.

    A folder that holds only folders of tensors is replaced by those folders. Each of them is one frame.
    """
    files = []
    for path in paths:
        with about(path):
            if path == STANDARD or not os.path.isdir(path):
                files.append(path)
                continue
            members = natural_order(os.scandir(Path(path)))  # which, unlike paths, know whether they are folders
            direct_files = _tensor_files(members, forms)
            has_tensors = direct_files and not direct_files[0].lower().endswith(_ANY_TEXT)
            subfolders = [] if has_tensors else [member.path for member in members if member.is_dir()]
            folders = [folder for folder in subfolders if _frame_files(Path(folder), forms)]
            if not direct_files and not folders:
                raise InputError(f"holds no tensors; expected files of {', '.join(_SUFFIXES)}")
            files += [member.removeprefix(os.curdir + os.sep) for member in folders or direct_files]
    return files


def _frame_files(folder: Path, forms: Sequence[RawForm]) -> list[str]:
    """Return the tensor files of a folder that is one frame.

    Subfolders are searched too, because some SDKs turn the slashes in a tensor's name into folders.
    """
    members = [] if folder.name.startswith(".") else natural_order(folder.rglob("*"))
    return _tensor_files(sorted(members, key=lambda member: member.parent), forms)


def inside(files: Iterable[str]) -> list[str]:
    """Return the entries of `list_files`, with each folder replaced by every file in it that may hold tensors."""
    paths: list[str] = []
    for path in files:
        if os.path.isdir(path):
            paths += [str(member) for member in Path(path).rglob("*") if member.suffix.lower() in _SUFFIXES]
        else:
            paths.append(path)
    return paths


def _tensor_files(members: Iterable[Named], forms: Sequence[RawForm]) -> list[str]:
    """Return the files of the likeliest kind. Text beside .npy files, say, is more likely labels or a log."""
    usual = (".npy", ".npz", *(_RAW_SUFFIXES if any(form.is_stated for form in forms) else ()))
    files = [
        file for file in members if not (file.name.startswith(".") or _INPUT.fullmatch(file.name) or file.is_dir())
    ]
    chosen = [file for file in files if file.name.lower().endswith(usual) or _TRTEXEC.fullmatch(file.name)]
    for suffix in _SUFFIXES:
        if chosen:
            break
        chosen = [file for file in files if file.name.lower().endswith(suffix)]
    return _without_copies(list(map(os.fspath, chosen)), wants_floats=all(form.dtype == np.float32 for form in forms))


def _without_copies(files: list[str], wants_floats: bool) -> list[str]:
    """Return the files with only one copy of each tensor.

    QNN may write a tensor twice: as floats in NAME.raw, and in its own type in NAME_native.raw.
    """
    ending = _NATIVE + ".raw"
    floats = {file.removesuffix(ending) + ".raw": file for file in files if file.endswith(ending)}
    copies = {floats[file] if wants_floats else file for file in files if file in floats}
    return [file for file in files if file not in copies]


def read_bundles(
    files: Iterable[str], raw: Sequence[RawForm] = (), is_quantised: bool = False
) -> Iterator[LoadedTensors]:
    """Yield the tensors of each entry of `list_files`, as soon as they have arrived.

    Text does not say what type its numbers had. With `is_quantised`, whole numbers are read as integers.
    """
    forms = deque(raw)  # so that forms of one size are used in rotation
    for path in files:
        if not raw and path.endswith(".npy") and (array := npy.read_if_plain(path)) is not None:
            yield LoadedTensors([array], [os.path.split(path)[1].removesuffix(".npy").removesuffix(_NATIVE)], path)
        elif path != STANDARD and os.path.isdir(path):
            bundles = list(read_bundles(_frame_files(Path(path), raw), raw, is_quantised))
            arrays = [array for bundle in bundles for array in bundle.arrays]
            names = [
                str(Path(bundle.path).parent.relative_to(path) / name) for bundle in bundles for name in bundle.names
            ]
            yield LoadedTensors(arrays, names, path, True, any(bundle.is_headerless for bundle in bundles))
        else:
            with open_input(path) as file:
                yield from _read_file(file, path, forms, is_quantised)


def _read_file(
    file: io.BufferedReader, path: str, forms: deque[RawForm], is_quantised: bool
) -> Iterator[LoadedTensors]:
    """Yield the tensors of one file or pipe, with the reader that its name, its first bytes and `forms` select."""
    parsed, size = Path(path), size_of(file)
    suffix, trtexec = parsed.suffix.lower(), _TRTEXEC.fullmatch(parsed.name)
    if path == STANDARD:
        name = ""
    elif trtexec:
        name = trtexec[1]
    else:
        name = parsed.stem.removesuffix(_NATIVE)
    if not (start := file.peek(1)):
        raise InputError("is empty; expected a tensor, so check the command that wrote it")
    is_numpy = suffix in (".npy", ".npz") or start.startswith(npy.MAGIC)
    is_stated = any(form.is_stated for form in forms)
    if not is_numpy and suffix in dump_formats.READERS:
        dumped = dump_formats.READERS[suffix](file.read(npy.MAX_BYTES))
        yield _bundle([tensor._replace(name=tensor.name or name) for tensor in dumped], path, forms, is_quantised)
    elif not is_numpy and (is_stated or trtexec or (forms and size and suffix in _RAW_SUFFIXES)):
        file_forms = forms
        if trtexec and not is_stated:  # the file's name has the shape and the type
            file_forms = deque(raw_forms([trtexec[3].replace(".", " ")], [trtexec[4]]))
        for array in _read_raw(file, size, name, file_forms):
            yield LoadedTensors([array], [name], path, is_headerless=file_forms is forms)
    else:
        yield from _read_numpy(file, size, path, name, suffix, forms, is_quantised)


def _read_numpy(
    file: io.BufferedReader,
    size: int | None,
    path: str,
    name: str,
    suffix: str,
    forms: deque[RawForm],
    is_quantised: bool,
) -> Iterator[LoadedTensors]:
    """Yield each array of a `.npy` stream, or all the arrays of an `.npz` archive as one frame."""
    start = file.read(len(npy.MAGIC))
    _check_kind(start, suffix)
    if start.startswith(b"PK"):
        archive = file if size else io.BytesIO(start + file.read(npy.MAX_BYTES // 16))
        yield _bundle(_read_archive(archive), path, forms, is_quantised)._replace(is_frame=True)
        return
    for array in npy.read_arrays(file, size, start):
        if forms:
            yield _bundle([Dumped(name, array)], path, forms, is_quantised)
        else:
            yield LoadedTensors([array], [name], path)


def _bundle(dumped: Sequence[Dumped], path: str, forms: deque[RawForm], is_quantised: bool) -> LoadedTensors:
    """Return a file's arrays as `LoadedTensors`. Flat arrays get the shape of their form, and text gets a type."""
    arrays, is_reshaped = [], False
    for name, array, has_type, has_shape in dumped:
        form = None
        if not has_shape or max(array.shape, default=1) == array.size:
            form = _form_of_flat_array(name, array.size, has_shape, forms)
        if not has_type:
            array = dump_formats.as_type(array, _type_of_text(array, form, is_quantised))
        is_reshaped |= bool(form and form.shape != array.shape)
        arrays.append(array.reshape(form.shape) if form else array)
    return LoadedTensors(arrays, [tensor.name for tensor in dumped], path, len(arrays) > 1, is_reshaped)


def _form_of_flat_array(name: str, size: int, has_shape: bool, forms: deque[RawForm]) -> RawForm | None:
    """Return the next form with `size` values. Raise InputError if an array without a shape fits no stated form."""
    choices = _forms_for(name, forms)
    chosen = _rotate_to_next(forms, [form for form in choices if math.prod(form.shape) == size])
    if not chosen and not has_shape and any(form.is_stated for form in choices):
        needs = "; ".join(f"{form.shape} needs {math.prod(form.shape):,}" for form in dict.fromkeys(choices))
        raise InputError(f"has {size:,} numbers, but {needs}; check `shape`, and that nothing is cut off")
    return chosen


def _type_of_text(array: Array, form: RawForm | None, is_quantised: bool) -> np.dtype[Any]:
    """Return the type for numbers that were read from text."""
    if form and form.is_stated and form.dtype.kind != "f":
        return form.dtype
    if is_quantised and (array == np.rint(array)).all():
        return np.dtype(np.int32)
    return np.dtype(np.float32)


def _forms_for(name: str, forms: Iterable[RawForm]) -> list[RawForm]:
    """Return the forms of the longest name that is this tensor's, or else those without a name."""
    best_name = max((form.name for form in forms if form.name and is_named(name, form.name)), key=len, default=None)
    return [form for form in forms if form.name == best_name]


def _rotate_to_next(forms: deque[RawForm], fitting: Sequence[RawForm]) -> RawForm | None:
    """Return the first of `fitting`, and move it to the end of `forms`, so that the others are used before it again."""
    if not fitting:
        return None
    forms.remove(fitting[0])
    forms.append(fitting[0])
    return fitting[0]


def read_arrays(paths: Iterable[str], raw: Sequence[RawForm] = ()) -> Iterator[tuple[Array, str]]:
    """Yield each array, with the path that it came from."""
    for bundle in read_bundles(list_files(paths, raw), raw):
        for array in bundle.arrays:
            yield array, bundle.path


def _check_kind(start: bytes, suffix: str) -> None:
    """Raise InputError unless a file's first bytes are those of `.npy` or `.npz`, and agree with its suffix."""
    is_archive = start.startswith(b"PK")
    if is_archive or npy.MAGIC.startswith(start):
        kind = ".npz" if is_archive else ".npy"
        if suffix in (".npy", ".npz") and suffix != kind:
            raise InputError(f"is really a {kind} file; rename it")
        return
    if suffix in _RAW_SUFFIXES:
        raise InputError("has no header; give its `shape`, and its `dtype` unless that is float32")
    if start[:1] == b"\x80":
        raise InputError("is a pickle, which is never loaded; save the arrays with numpy.savez(file, *arrays)")
    others = ", ".join(dump_formats.READERS)
    raise InputError(f"starts with {start!r}; expected a .npy or .npz file, or a name that ends in one of {others}")


def _read_raw(file: io.BufferedReader, size: int | None, name: str, forms: deque[RawForm]) -> Iterator[Array]:
    """Yield headerless tensors. A file is one tensor, matched by name or size. A pipe carries each form in order."""
    for number in count(1):
        if not file.peek(1):
            return
        choices = _forms_for(name, forms) or (list(forms) if size is None else [])
        form = _rotate_to_next(forms, [form for form in choices if size in (None, form.bytes)])
        if not choices:
            raise InputError(f"is none of the model's tensors: {', '.join(form.name or '' for form in forms)}")
        if not form:
            needs = "; ".join(f"{form.dtype.name} {form.shape} needs {form.bytes:,}" for form in dict.fromkeys(choices))
            raise InputError(f"has {size:,} bytes, but {needs}; check `shape` and `dtype`")
        yield npy.read_values(file, form.shape, form.dtype, size, f"array {number}")


def _read_archive(file: io.BufferedIOBase) -> list[Dumped]:
    """Return the arrays of an `.npz` file."""
    try:
        with zipfile.ZipFile(cast(io.BytesIO, file)) as archive:
            members = archive.infolist()
            if not members or not all(member.filename.endswith(".npy") for member in members):
                raise InputError("is a zip file, but not one of .npy files; expected what numpy.savez writes")
            if sum(member.file_size for member in members) > npy.MAX_BYTES:
                raise InputError(f"unpacks to more than the limit of {npy.MAX_BYTES >> 30} GiB; split the batch")
            tensors: list[Dumped] = []
            for member in members:
                with about(member.filename), archive.open(member) as packed:
                    arrays = npy.read_arrays(cast(io.BufferedIOBase, packed), member.file_size)
                    tensors += [Dumped(member.filename.removesuffix(".npy"), array) for array in arrays]
            return tensors
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"is a damaged or cut .npz file ({error}); save it again") from error
