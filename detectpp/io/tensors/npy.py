"""Reads and writes NumPy's `.npy` format as a stream, because `numpy.load` cannot read a pipe."""

import io
import math
import os
import stat
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from detectpp.core.array_types import Array, Shape
from detectpp.errors import InputError

MAGIC = b"\x93NUMPY"
MAX_BYTES = 4 * 2**30
"""The size limit for one array, and for everything that an archive unpacks to."""

_USUAL_HEADER, _MAX_HEADER = 128, 10_000


def read_arrays(file: io.BufferedIOBase, size: int | None, start: bytes = b"") -> Iterator[Array]:
    """Yield each array in a file. `size` is the file's size, if known. `start` has any bytes already read."""
    number = 0
    while magic := start + file.read(len(MAGIC) - len(start)):
        number, start = number + 1, b""
        array_name = f"array {number}" if number > 1 else "the array"
        if magic != MAGIC[: len(magic)]:
            raise InputError("is not a .npy file" if number == 1 else f"has other data after array {number - 1}")
        shape, is_fortran, dtype = _read_header(file, array_name)
        bytes_left = None if size is None else size - file.tell()
        array = read_values(file, shape[::-1] if is_fortran else shape, dtype, bytes_left, array_name)
        yield array.T if is_fortran else array


def read_if_plain(path: str) -> Array | None:
    """Return the array of a regular file that holds just one, in C order. Return None for anything else.

    Most files are such, and this reads them with half the calls that `read_arrays` needs.
    """
    with suppress(OSError, InputError):  # `read_arrays` says what is wrong
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            return None
        with io.FileIO(path) as file:
            shape, dtype, size = _plain_header(file.read(_USUAL_HEADER))
            if size == status.st_size:
                array = np.empty(shape, dtype)
                return array if file.readinto(array.data) == array.nbytes else None
    return None


@lru_cache(maxsize=64)
def _plain_header(header: bytes) -> tuple[Shape, np.dtype[Any], int]:
    """Return the shape, the type and the file's size that a whole header gives. Raise InputError if it is not plain."""
    file = io.BytesIO(header)
    if file.read(len(MAGIC)) == MAGIC:
        shape, is_fortran, dtype = _read_header(file, "the array")
        if file.tell() == len(header) and not is_fortran and 0 not in shape:
            return shape, dtype, len(header) + math.prod(shape) * dtype.itemsize
    raise InputError("is not a plain .npy file")


def _read_header(file: io.BufferedIOBase, array_name: str) -> tuple[Shape, bool, np.dtype[Any]]:
    """Read and check a header. Return the shape, True for Fortran order, and the type."""

    def read(count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise InputError(f"ends in the header of {array_name}; save or send it again")
        return data

    major, _ = read(2)
    length = read(2 if major == 1 else 4)
    try:
        if major not in (1, 2, 3) or int.from_bytes(length, "little") > _MAX_HEADER:
            raise ValueError
        shape, is_fortran, dtype = _parse_header(major, length + read(int.from_bytes(length, "little")))
        if min(shape, default=0) < 0 or len(shape) > 32:
            raise ValueError
    except InputError:
        raise
    except (ValueError, TypeError, SyntaxError, RecursionError, IndexError, tokenize.TokenError) as error:
        raise InputError(f"{array_name} has a damaged .npy header; save it again with numpy.save") from error
    if dtype.hasobject:
        raise InputError(
            "holds pickled objects, which are never loaded; save the arrays with numpy.savez(file, *arrays)"
        )
    if dtype.kind not in "fiub":
        raise InputError(f"holds {dtype} values; expected floats or integers")
    if dtype.kind == "b":  # masks may be boolean
        dtype = np.dtype(np.uint8)
    return tuple(map(int, shape)), is_fortran, dtype


@lru_cache(maxsize=64)
def _parse_header(major: int, header: bytes) -> tuple[Shape, bool, np.dtype[Any]]:
    """Parse a header. It is cached: frames repeat their headers, and parsing is as slow as decoding a small frame."""
    parse = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # NumPy warns if Python 2 wrote the file
        return parse(io.BytesIO(header))


def read_values(
    file: io.BufferedIOBase, shape: Shape, dtype: np.dtype[Any], bytes_left: int | None, array_name: str
) -> Array:
    """Read an array's values. If the file is too short for them, raise InputError before allocating memory."""
    needed = math.prod(shape) * dtype.itemsize
    if bytes_left is None or needed <= bytes_left:
        if math.prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
            raise InputError(
                f"{array_name}, {dtype} {shape}, is past the limit of {MAX_BYTES >> 30} GiB; split the batch"
            )
        values = np.empty(needed, np.uint8)
        bytes_left = file.readinto(values.data)
        if bytes_left == needed:
            return values.view(dtype).reshape(shape)
    raise InputError(
        f"ends in {array_name}: {dtype} {shape} needs {needed:,} bytes, and {bytes_left:,} came; save or send it again"
    )


def encode(array: Array) -> tuple[bytes, memoryview]:
    """Return an array's `.npy` header and its values."""
    array, header = np.ascontiguousarray(array), io.BytesIO()
    npy_format.write_array_header_1_0(header, npy_format.header_data_from_array_1_0(array))
    return header.getvalue(), array.reshape(-1).view(np.uint8).data
