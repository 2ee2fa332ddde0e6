"""Makes the OpenCL calls that pyopencl lacks: reading a UUID, and importing, acquiring and releasing CUDA memory."""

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
"""The C type of the acquire and release functions: queue, buffer count, buffers, event count, events, new event."""


@cache
def _loader() -> ctypes.CDLL:
    """Return a library handle through which the functions of pyopencl's OpenCL loader can be called.

    It is pyopencl's extension module. A symbol lookup also searches the libraries that the module is linked to.
    """
    return ctypes.CDLL(cl._cl.__file__)


def uuid_of(device: cl.Device) -> bytes | None:
    """Return the device's UUID, or None if its driver does not report one."""
    uuid = ctypes.create_string_buffer(16)
    failed = _loader().clGetDeviceInfo(c_void_p(device.int_ptr), _DEVICE_UUID, c_size_t(len(uuid)), uuid, None)
    return None if failed else uuid.raw


def is_offered_by(device: cl.Device) -> bool:
    """Return True if the device has the extension that imports external memory."""
    return EXTENSION in device.extensions.split()


def imported(context: cl.Context, descriptor: int, size: int) -> cl.Buffer:
    """Import CUDA memory by its file descriptor, and return an OpenCL buffer. The driver then owns the descriptor."""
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
    """The imported buffers that one OpenCL queue has acquired from CUDA. The queue may use only those."""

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
        """Enqueue a command that acquires buffers from CUDA.

        CUDA's work on them must have finished, and the queue must not hold any other buffers.
        """
        buffers = (c_void_p * len(handles))(*handles)
        if code := self._acquire(self._queue, len(buffers), buffers, 0, None, None):
            raise DeviceError(f"the OpenCL driver cannot acquire CUDA memory (error {code})")
        self._held = buffers

    def release(self) -> bool:
        """Enqueue a command that releases the acquired buffers, and return True if there were any.

        CUDA may use them once the queue has finished.
        """
        buffers, self._held = self._held, None
        if buffers is None:
            return False
        if code := self._release(self._queue, len(buffers), buffers, 0, None, None):
            raise DeviceError(f"the OpenCL driver cannot release CUDA memory (error {code})")
        return True
