"""Tensors from `.npy` and `.npz` files, headerless dumps, folders and pipes."""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, cycle
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from detectpp import checks
from detectpp.arrays import Array, Shape
from detectpp.errors import InputError, about
from detectpp.io import npy
from detectpp.io.files import STANDARD, natural_order, open_input, size_of

_RAW_SUFFIXES = (".raw", ".bin")
_TRTEXEC = re.compile(r".+\.(input|output)((?:\.[0-9]+)+)\.(\w+)\.raw")
_DTYPES = {name: name for name in ("float32", "float16", "float64", "int8", "uint8", "int16", "uint16")}
_DTYPES |= {"float": "float32", "half": "float16", "fp32": "float32", "fp16": "float16"}

RawForm: TypeAlias = tuple[Shape, np.dtype[Any]]


class Bundle(NamedTuple):
    """One array, or the arrays of an archive, which are a frame by themselves."""

    arrays: list[Array]
    path: str
    is_frame: bool = False


def raw_forms(shapes: Sequence[str], dtypes: Sequence[str]) -> list[RawForm]:
    """What `--shape` and `--dtype` say of each headerless tensor in a frame."""
    if dtypes and not shapes:
        raise InputError("`dtype` is for headerless files, which need `shape` too")
    if len(dtypes) not in (0, 1, len(shapes)):
        raise InputError(f"there are {len(dtypes)} of `dtype` for {len(shapes)} of `shape`; give one, or one each")
    sizes = [checks.several("shape", re.sub("[xX×()\\[\\]]", " ", shape), checks.whole) for shape in shapes]
    return list(zip(sizes, cycle(map(_dtype, dtypes or ["float32"]))))


def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype(_DTYPES[checks.choice("dtype", name.lower(), _DTYPES)]).newbyteorder("<")


def list_files(paths: Iterable[str], has_raw: bool = False) -> list[str]:
    """The paths, with each folder's tensor files in its place."""
    files = []
    for path in paths:
        with about(path):
            if path == STANDARD or not Path(path).is_dir():
                files.append(path)
                continue
            inside = [file for file in Path(path).iterdir() if _holds_tensors(file, has_raw)]
            if not inside:
                raise InputError("holds no .npy or .npz file; for .raw and .bin files, give `shape`")
            files += map(str, natural_order(inside))
    return files


def _holds_tensors(file: Path, has_raw: bool) -> bool:
    if file.name.startswith(".") or file.is_dir():
        return False
    if named := _TRTEXEC.fullmatch(file.name):
        return named[1] == "output"
    return file.suffix.lower() in (".npy", ".npz", *(_RAW_SUFFIXES if has_raw else ()))


def read_bundles(files: Iterable[str], raw: Sequence[RawForm] = ()) -> Iterator[Bundle]:
    """What each file holds, as soon as it has come."""
    forms = cycle(raw)
    for path in files:
        suffix, named = Path(path).suffix.lower(), _TRTEXEC.fullmatch(Path(path).name)
        with open_input(path) as file:
            size = size_of(file)
            if size == 0 and path != STANDARD:
                raise InputError("is empty; expected a tensor")
            if raw and suffix not in (".npy", ".npz"):
                arrays = _read_raw(file, size, forms)
            elif named:
                arrays = _read_raw(file, size, cycle(raw_forms([named[2].replace(".", " ")], [named[3]])))
            else:
                start = file.read(len(npy.MAGIC))
                _check_kind(start, suffix)
                if start.startswith(b"PK"):
                    archive = file if size else io.BytesIO(start + file.read(npy.MAX_BYTES // 16))
                    yield Bundle(_read_archive(archive), path, is_frame=True)
                    continue
                arrays = npy.read_arrays(file, size, start)
            for array in arrays:
                yield Bundle([array], path)


def read_arrays(paths: Iterable[str], raw: Sequence[RawForm] = ()) -> Iterator[tuple[Array, str]]:
    """Each array, with the path that it came from."""
    for bundle in read_bundles(list_files(paths, bool(raw)), raw):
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
        raise InputError(f"starts with {start!r}; expected a .npy or .npz file, as numpy.save and numpy.savez write")


def _read_raw(file: io.BufferedReader, size: int | None, forms: Iterator[RawForm]) -> Iterator[Array]:
    """A file is one tensor, which its size must bear out. A pipe may carry any number."""
    for number in count(1):
        if not (start := file.peek(1)):
            return
        if number == 1 and start.startswith(npy.MAGIC):
            raise InputError("is really a .npy file, which knows its own shape; rename it, or leave out `shape`")
        shape, dtype = next(forms)
        needed = math.prod(shape) * dtype.itemsize
        if size not in (None, needed):
            raise InputError(
                f"has {size:,} bytes, but {dtype.name} {shape} needs {needed:,}; check `shape` and `dtype`"
            )
        yield npy.read_values(file, shape, dtype, size, f"array {number}")


def _read_archive(file: io.BufferedIOBase) -> list[Array]:
    try:
        with zipfile.ZipFile(cast(io.BytesIO, file)) as archive:
            members = archive.infolist()
            if not members or not all(member.filename.endswith(".npy") for member in members):
                raise InputError("is a zip file, but not one of .npy files; expected what numpy.savez writes")
            if sum(member.file_size for member in members) > npy.MAX_BYTES:
                raise InputError(f"unpacks to more than the limit of {npy.MAX_BYTES >> 30} GiB; split the batch")
            arrays: list[Array] = []
            for member in members:
                with about(member.filename), archive.open(member) as packed:
                    arrays += npy.read_arrays(cast(io.BufferedIOBase, packed), member.file_size)
            return arrays
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"is a damaged or cut .npz file ({error}); save it again") from error
