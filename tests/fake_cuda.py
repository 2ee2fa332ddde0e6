"""Cards made of host memory, whose streams do nothing until they are waited for.

OpenCL has its own copy of shared memory, which only acquiring and releasing bring up to date. So results are wrong
unless both are done, in the right order.
"""

import ctypes
from collections import defaultdict
from ctypes import c_int32, c_uint32, c_void_p
from functools import partial

import numpy as np
import pyopencl as cl

from detectpp.core.cuda import dlpack, driver

PAGE = 2**14
_Handover = ctypes.CFUNCTYPE(c_int32, c_void_p, c_uint32, ctypes.POINTER(c_void_p), c_uint32, c_void_p, c_void_p)


def bytes_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class Card:
    """Stands for `driver.Card`."""

    def __init__(self):
        self.memory, self.queued = {}, defaultdict(list)
        self.allocations = self.waits = self.copies = 0
        self.room = 2**40

    def uuid(self):
        return b"one"

    def page_size(self):
        return PAGE

    def allocate(self, size):
        """The descriptor is the address too."""
        if size + sum(len(memory) - PAGE for memory in self.memory.values()) > self.room:
            raise driver.CardFullError("full")
        memory = np.full(size + PAGE, 0xFF, np.uint8)
        address = -(-memory.ctypes.data // PAGE) * PAGE
        self.memory[address] = memory
        self.allocations += 1
        return address, address

    def free(self, address, size):
        del self.memory[address]

    def copy(self, copies, streams=()):
        for target, origin, size, stream in copies:
            self.queued[stream].append(lambda where=(target, origin, size): ctypes.memmove(*where))
        self.copies += len(copies)
        for stream in {*streams, *(copy.stream for copy in copies)}:
            self.waits += 1
            for work in self.queued.pop(stream, []):
                work()

    def wait_for_all(self):
        self.copy([], list(self.queued))


class Sharing:
    """Stands for the OpenCL driver's side of shared memory."""

    def __init__(self):
        self.addresses, self.held, self.calls, self.error = {}, set(), [], 0
        self._downloads = []
        self._functions = {
            "clEnqueueAcquireExternalMemObjectsKHR": _Handover(partial(self._hand_over, "acquire")),
            "clEnqueueReleaseExternalMemObjectsKHR": _Handover(partial(self._hand_over, "release")),
        }

    def imported(self, context, descriptor, size):
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
        self.addresses[buffer.int_ptr] = descriptor
        return buffer

    def extension_address(self, platform, name):
        return ctypes.cast(self._functions[name], c_void_p).value

    def _hand_over(self, verb, queue, count, buffers, event_count, events, event):
        handles, queue = set(buffers[:count]), cl.CommandQueue.from_int_ptr(queue)
        self.calls.append(verb)
        if self.error:
            return self.error
        is_in_turn = not handles & self.held if verb == "acquire" else handles <= self.held
        if not (is_in_turn and 0 < count == len(handles) and handles <= set(self.addresses)):
            return cl.status_code.INVALID_MEM_OBJECT
        if event_count or events or event:
            return cl.status_code.INVALID_EVENT_WAIT_LIST
        self.held ^= handles
        self._downloads.clear()
        for buffer in map(cl.Buffer.from_int_ptr, handles):
            on_card = bytes_at(self.addresses[buffer.int_ptr], buffer.size)
            if verb == "acquire":
                cl.enqueue_copy(queue, buffer, on_card)
            else:  # the event is kept, because dropping it would wait for it
                self._downloads.append(cl.enqueue_copy(queue, on_card, buffer, is_blocking=False))
        return 0


class Interfaced:
    """A NumPy array that claims to be on a card, by `__cuda_array_interface__`."""

    def __init__(self, values, stream=None):
        self.values, self.stream = values, stream

    @property
    def __cuda_array_interface__(self):
        return self.values.__array_interface__ | {"stream": self.stream}


class Packed:
    """The same by DLPack. With `is_bfloat`, its 16-bit values are bfloat16."""

    def __init__(self, values, ordinal=0, is_bfloat=False):
        self.values, self.ordinal, self.is_bfloat = values, ordinal, is_bfloat

    def __len__(self):
        return len(self.values)

    def __dlpack_device__(self):
        return dlpack.CUDA, self.ordinal

    def __dlpack__(self, stream):
        capsule = self.values.__dlpack__()
        if self.is_bfloat:
            dlpack._Tensor.from_address(dlpack._contents(capsule, b"dltensor")).code = 4
        return capsule


def from_dlpack(array):
    """How a library makes its own kind of array."""
    capsule = array.__dlpack__()
    address, shape, _, type_name = dlpack.read(capsule)
    size = int(np.prod(shape)) * np.dtype(type_name).itemsize
    result = Packed(bytes_at(address, size).view(type_name).reshape(shape), array.__dlpack_device__()[1])
    result.capsule = capsule
    return result
