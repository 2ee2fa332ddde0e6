"""Wraps the CUDA driver API: allocating shareable memory, copying, and waiting for streams."""

import ctypes
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any, NamedTuple

from detectpp.errors import DeviceError

DEFAULT_STREAM = 1
"""The handle of CUDA's legacy default stream, in the driver and in both array protocols."""

_OUT_OF_MEMORY = 2
_CAN_EXPORT_DESCRIPTORS = 103  # for cuDeviceGetAttribute
_DEVICE_ORDINAL = 9  # for cuPointerGetAttribute
_PINNED = _AS_DESCRIPTOR = _ON_DEVICE = 1
_READ_WRITE = 3


class CardFullError(DeviceError):
    """The card does not have enough free memory for an allocation."""


class Copy(NamedTuple):
    """A memory copy of `size` bytes on a stream. Either address may be in host memory."""

    target: int
    origin: int
    size: int
    stream: int


class _Allocation(ctypes.Structure):
    """CUDA's `CUmemAllocationProp` struct."""

    _fields_ = (
        *((name, c_int) for name in ("kind", "handle_kind", "place", "ordinal")),
        *((name, c_uint64) for name in ("windows_only", "flags")),
    )


def cannot_share(reason: str) -> DeviceError:
    """Return the error for a system where CUDA and OpenCL cannot share memory."""
    return DeviceError(f"CUDA memory cannot be shared with OpenCL, because {reason}; copy the arrays to the host first")


@cache
def _library() -> ctypes.CDLL:
    """Load and initialise the CUDA driver."""
    if sys.platform != "linux":
        raise cannot_share("that needs Linux")
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise cannot_share(f"NVIDIA's driver cannot be loaded ({error})") from error
    if library.cuInit(0) or not hasattr(library, "cuDeviceGetUuid_v2"):
        raise cannot_share("NVIDIA's driver does not start, or is older than CUDA 11.4")
    return library


def _call(name: str, *arguments: Any) -> None:
    """Call a driver function, and raise `DeviceError` if it fails."""
    if code := getattr(_library(), name)(*arguments):
        text = c_char_p()
        _library().cuGetErrorString(code, byref(text))
        reason = (text.value or b"error %d" % code).decode()
        if code == _OUT_OF_MEMORY:
            raise CardFullError("the card's memory is full; try a smaller batch, or empty your library's cache")
        raise DeviceError(f"CUDA failed in {name} ({reason})")


def _query(result_type: Any, name: str, *arguments: Any) -> int:
    """Call a driver function that writes a `result_type` through its first argument, and return that result."""
    result = result_type()
    _call(name, byref(result), *arguments)
    return int(result.value)


def ordinal_at(address: int) -> int:
    """Return CUDA's number for the card that holds an address."""
    return _query(c_int, "cuPointerGetAttribute", _DEVICE_ORDINAL, c_uint64(address))


class Card:
    """One CUDA device.

    Inside `with`, its primary context is current. That is the context that torch, CuPy, JAX and TensorRT use.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._device = ordinal, _query(c_int, "cuDeviceGet", ordinal)
        self._context = c_void_p(_query(c_void_p, "cuDevicePrimaryCtxRetain", self._device))
        self._shareable = _Allocation(_PINNED, _AS_DESCRIPTOR, _ON_DEVICE, ordinal)

    def __enter__(self) -> None:
        _call("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *error: object) -> None:
        _call("cuCtxPopCurrent_v2", None)

    def uuid(self) -> bytes:
        """Return the card's UUID, which its OpenCL device also reports."""
        uuid = ctypes.create_string_buffer(16)
        _call("cuDeviceGetUuid_v2", uuid, self._device)
        return uuid.raw

    def page_size(self) -> int:
        """Return the allocation granularity: the size of shared memory must be a multiple of this many bytes."""
        if not _query(c_int, "cuDeviceGetAttribute", _CAN_EXPORT_DESCRIPTORS, self._device):
            raise cannot_share("this card's driver cannot export memory")
        return _query(c_size_t, "cuMemGetAllocationGranularity", byref(self._shareable), 0)

    def allocate(self, size: int) -> tuple[int, int]:
        """Allocate shareable memory. Return its address, and a file descriptor with which OpenCL can import it."""
        length, zero = c_size_t(size), c_uint64(0)
        with self, ExitStack() as always, ExitStack() as on_failure:
            handle = c_uint64(_query(c_uint64, "cuMemCreate", length, byref(self._shareable), zero))
            always.callback(_call, "cuMemRelease", handle)  # the mapping keeps the memory alive
            address = c_uint64(_query(c_uint64, "cuMemAddressReserve", length, zero, zero, zero))
            on_failure.callback(_call, "cuMemAddressFree", address, length)
            _call("cuMemMap", address, length, zero, handle, zero)
            on_failure.callback(_call, "cuMemUnmap", address, length)
            _call("cuMemSetAccess", address, length, (c_int * 3)(_ON_DEVICE, self.ordinal, _READ_WRITE), c_size_t(1))
            descriptor = _query(c_int, "cuMemExportToShareableHandle", handle, _AS_DESCRIPTOR, zero)
            on_failure.pop_all()
        return address.value, descriptor

    def free(self, address: int, size: int) -> None:
        """Free memory that `allocate` returned."""
        with self:
            _call("cuMemUnmap", c_uint64(address), c_size_t(size))
            _call("cuMemAddressFree", c_uint64(address), c_size_t(size))

    def copy(self, copies: Sequence[Copy], streams: Iterable[int] = ()) -> None:
        """Enqueue each copy on its stream. Then wait for those streams, and for `streams`."""
        with self:
            for target, origin, size, stream in copies:
                _call("cuMemcpyAsync", c_uint64(target), c_uint64(origin), c_size_t(size), c_void_p(stream))
            for stream in {*streams, *[copy.stream for copy in copies]}:
                _call("cuStreamSynchronize", c_void_p(stream))

    def wait_for_all(self) -> None:
        """Wait until every stream has finished its work."""
        with self:
            _call("cuCtxSynchronize")


@cache
def card(ordinal: int) -> Card:
    """Return the `Card` with this CUDA number. Each is opened only once."""
    return Card(ordinal)
