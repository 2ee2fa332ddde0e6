"""The OpenCL calls that pyopencl lacks: a device's UUID, importing memory, and taking turns with CUDA to use it."""

import ctypes
import os
from collections.abc import Collection
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache

import pyopencl as cl

from detectpp.core.cuda.driver import cannot_share
from detectpp.errors import DeviceError

EXTENSION = "cl_khr_external_memory_opaque_fd"

_DEVICE_UUID, _DESCRIPTOR, _DEVICE_LIST = 0x106A, 0x2060, 0x2051

Handover = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint, ctypes.POINTER(c_void_p), c_uint, c_void_p, c_void_p)
"""The type of acquire and of release: the queue, a count and the buffers, a count and events to wait for, an event."""


@cache
def _loader() -> ctypes.CDLL:
    """Symbols are also sought in the libraries that pyopencl is linked to, so this finds the loader that it uses."""
    return ctypes.CDLL(cl._cl.__file__)


def uuid_of(device: cl.Device) -> bytes | None:
    uuid = ctypes.create_string_buffer(16)
    failed = _loader().clGetDeviceInfo(c_void_p(device.int_ptr), _DEVICE_UUID, c_size_t(len(uuid)), uuid, None)
    return None if failed else uuid.raw


def is_offered_by(device: cl.Device) -> bool:
    return EXTENSION in device.extensions.split()


def imported(context: cl.Context, descriptor: int, size: int) -> cl.Buffer:
    """The memory as a buffer. The driver takes over the descriptor."""
    create, error = getattr(_loader(), "clCreateBufferWithProperties", None), c_int()
    if create is None:
        os.close(descriptor)
        raise cannot_share("the OpenCL loader is older than 3.0")
    properties = (c_uint64 * 6)(_DESCRIPTOR, descriptor, _DEVICE_LIST, context.devices[0].int_ptr, 0, 0)
    create.restype, flags = c_void_p, c_uint64(cl.mem_flags.READ_WRITE)
    handle = create(c_void_p(context.int_ptr), properties, flags, c_size_t(size), None, byref(error))
    if error.value:
        os.close(descriptor)
        raise cannot_share(f"the OpenCL driver refuses to import it (error {error.value})")
    buffer: cl.Buffer = cl.Buffer.from_int_ptr(handle, retain=False)  # type: ignore[assignment]
    return buffer


def extension_address(platform: cl.Platform, name: str) -> int | None:
    """Return the address of an extension's function, or None if the driver lacks it."""
    find = _loader().clGetExtensionFunctionAddressForPlatform
    find.restype = c_void_p
    address: int | None = find(c_void_p(platform.int_ptr), name.encode())
    return address


class Ownership:
    """Passes imported buffers between CUDA and one OpenCL queue, which may use a buffer only while it holds it."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        addresses = [
            extension_address(queue.device.platform, f"clEnqueue{verb}ExternalMemObjectsKHR") or 0
            for verb in ("Acquire", "Release")
        ]
        if not all(addresses):
            raise cannot_share("the OpenCL driver cannot acquire and release it")
        self._acquire, self._release = map(Handover, addresses)
        self._queue = queue.int_ptr
        self._held: ctypes.Array[c_void_p] | None = None

    def acquire(self, handles: Collection[int]) -> None:
        """Enqueue taking buffers from CUDA, whose work on them must have finished. The queue must hold no others."""
        buffers = (c_void_p * len(handles))(*handles)
        if code := self._acquire(self._queue, len(buffers), buffers, 0, None, None):
            raise DeviceError(f"the OpenCL driver cannot acquire CUDA memory (error {code})")
        self._held = buffers

    def release(self) -> bool:
        """Enqueue giving back what is held, and return True if anything was. CUDA may use it once the queue is done."""
        buffers, self._held = self._held, None
        if buffers is None:
            return False
        if code := self._release(self._queue, len(buffers), buffers, 0, None, None):
            raise DeviceError(f"the OpenCL driver cannot release CUDA memory (error {code})")
        return True
