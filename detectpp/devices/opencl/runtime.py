"""One device's context, queue, memory and built kernels. It knows no operator."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import itemgetter
from threading import Lock
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from detectpp.core.array_types import Array, Tensor
from detectpp.core.arrays import on_device
from detectpp.core.timing import is_profiling, notice_if_slow, stage
from detectpp.devices.opencl import host, pocl, pocl_programs, sources
from detectpp.devices.opencl.recording import MOST_SCRATCH_BYTES, Kernel, Recording
from detectpp.devices.opencl.staging import Staging, pinned_bytes
from detectpp.errors import DeviceError

T = TypeVar("T")

_LARGE_BYTES = 2**23
_MOST_RECORDINGS = 32
_READ_IN_PLACE = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
_WRITE_IN_PLACE = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
_PINNED_BYTES = 2**18

Memory: TypeAlias = Any
"""A `cl.Buffer`, or a piece of a memory pool."""
Recordings: TypeAlias = dict[Hashable, Recording | None]
"""By what makes two operations the same. None marks one that has been seen, and is recorded if it comes again."""


class Tuning(NamedTuple):
    """How work is cut up for a class of device. `common.cl` explains the first three."""

    group: int
    lanes: int
    runs: int
    span: int  # the values that one group takes from a long row


CPU_TUNING = Tuning(group=1, lanes=16, runs=64, span=8192)
GPU_TUNING = Tuning(group=256, lanes=1, runs=1, span=4096)


_INPUT_MACROS = {"f": " -Dinput_t=float", "e": " -Dinput_t=half -DINPUT_HALF"} | {
    code: f" -Dinput_t={name} -DINPUT_INTEGER=1"
    for code, name in zip("bBhH" + np.dtype(np.int32).char, ("char", "uchar", "short", "ushort", "int"), strict=True)
}


@dataclass(slots=True)
class Buffer:
    """Device memory, and the type of the values in it."""

    memory: Memory
    dtype: np.dtype[Any]
    on_host: memoryview | None = None  # the same bytes, if the host can read them where they are


class Runtime:
    """Allocates memory, builds kernels and launches them on one device. Use it in a `with` block."""

    def __init__(self, context: cl.Context, device: cl.Device, tuning: Tuning | None = None) -> None:
        self.context, self.device = context, device
        self.name = device.name.strip()
        is_cpu = bool(device.type & cl.device_type.CPU)
        self.tuning = tuning or (CPU_TUNING if is_cpu else GPU_TUNING)
        self.compute_units: int = device.max_compute_units
        self.most_bytes: int = device.max_mem_alloc_size * 4 // 5  # the pool rounds sizes up
        self.most_items: int = device.max_work_item_sizes[0]
        self.local_bytes: int = device.local_mem_size - 1024  # drivers take a little for themselves
        self.queue = cl.CommandQueue(context, device)
        self._shares_host_memory = is_cpu and self.tuning.lanes > 1  # the GPU's kernels need aligned buffers
        # Other drivers may work on a copy of a host array, and need a command to bring the results back.
        self._writes_in_place = self._shares_host_memory and pocl.is_pocl_cpu(device)
        # With larger groups, PoCL takes long to make a binary that can be stored.
        self._stores_programs = pocl.links_elf(device) and self.tuning.group == 1
        self._pool = MemoryPool(ImmediateAllocator(self.queue))
        self._programs: dict[tuple[str, str], cl.Program] = {}
        self._kernels: dict[tuple[str, str, str], Kernel] = {}
        self._in_use: list[object] = []
        self._launched: list[cl.Event] = []  # of the operation's kernels, unless it is a replay
        self._is_busy = False
        self._idle_queue: cl.CommandQueue | None = None  # the caller's, which this operation has waited for
        self._recording: Recording | None = None
        self._lock = Lock()
        self._forks = host.forks
        self.table = lru_cache(maxsize=64)(self._table)

    def __enter__(self) -> None:
        """Hold the device for one operation, which is finished when the block ends."""
        if self._forks != host.forks:
            raise DeviceError("OpenCL does not survive a fork; start worker processes with the spawn method")
        self._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if self._is_busy:
                self.queue.finish()
            if self._launched and error is None:
                self._check_launches()
        except cl.Error as late:
            error = error or late
        finally:
            self._in_use.clear()
            self._launched.clear()
            self._idle_queue = None
            self._is_busy = False
            self._lock.release()
        if error and isinstance(error, cl.Error):
            reason = str(error).splitlines()[0]
            raise DeviceError(f"{self.name} failed ({reason}); try a smaller batch, or another `device`") from error

    def _check_launches(self) -> None:
        """Raise `DeviceError` if a kernel did not run. Waiting for the queue does not report that.

        PoCL compiles a kernel for its sizes when it is first launched with them, and fails if it cannot write the
        result. A replay needs no check, since it repeats launches that have passed.
        """
        if any(event.command_execution_status < 0 for event in self._launched):
            raise DeviceError(f"{self.name} could not run a kernel; check that the disk of its cache has room")

    def empty(self, count: int, dtype: Any, zeroed: int = 0, readable: bool = False) -> Buffer:
        """Return device memory that lasts at least until the operation ends. Its first `zeroed` values are 0.

        `readable` says that the host will `read` it, which can then be faster.
        """
        dtype = np.dtype(dtype)
        size = (count or 1) * dtype.itemsize
        if readable and self._writes_in_place:
            data = np.empty(size, np.uint8)
            buffer = Buffer(self._wrap(data, _WRITE_IN_PLACE), dtype, data.data)
        else:
            buffer = Buffer(self._pool.allocate(size), dtype)
        self._in_use.append(buffer)
        if self._recording:
            self._recording.scratch_bytes += size
        if zeroed:
            self.zero(buffer, zeroed)
        return buffer

    def zero(self, buffer: Buffer, count: int) -> None:
        """Set the buffer's first `count` values to 0."""
        self.do(cl.enqueue_fill_buffer, self.queue, buffer.memory, bytes(4), 0, count * buffer.dtype.itemsize)

    def do(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function as one of the operation's commands, which a repeat of the operation makes again."""
        if self._recording:
            self._recording.add(function, arguments)
        return function(*arguments)

    def repeat(
        self,
        recordings: Recordings,
        key: Hashable,
        launcher: Callable[..., None],
        plan: object,
        arrays: Sequence[Tensor],
        memories: Sequence[Memory | None],
    ) -> None:
        """Call `launcher(self, plan, *buffers)` with a buffer for each array, or replay what it did for this key.

        `memories` has the memory of each array, and then any other memory that differs from call to call. The key must
        hold everything else that the launcher's commands depend on.
        """
        self.prepare_inputs()
        if (recording := recordings.get(key)) and not is_profiling():
            self._is_busy = True
            return recording.play(memories)
        if len(recordings) >= _MOST_RECORDINGS:
            recordings.clear()
        self._recording = recording = Recording(memories) if key in recordings and not is_profiling() else None
        buffers = [memory and Buffer(memory, array.dtype) for array, memory in zip(arrays, memories, strict=False)]
        try:
            launcher(self, plan, *buffers)
        finally:
            self._recording = None
        is_kept = recording and recording.is_valid and recording.scratch_bytes <= MOST_SCRATCH_BYTES
        if is_kept:  # a failed launch must not be replayed
            self.queue.finish()
            self._check_launches()
        recordings[key] = recording if is_kept else None
        return None

    def prepare_inputs(self) -> None:
        """Finish preparing the operation's inputs before its first kernel. Only CUDA arrays need this."""

    def local(self, floats: int) -> cl.LocalMemory:
        """Return a kernel argument for that many floats of local memory."""
        return cl.LocalMemory(4 * floats)

    def _table(self, values: tuple[Any, ...] | bytes) -> Buffer:
        """Upload a few floats, or a packed struct, that many launches read."""
        array = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else np.array(values, np.float32)
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return Buffer(cl.Buffer(self.context, flags, hostbuf=array), array.dtype)

    def _wrap(self, array: Array, access: int) -> Memory:
        """Return a host array's own memory as a buffer."""
        return cl.Buffer(self.context, access, 0, array)

    def _wait_for(self, array: Tensor) -> None:
        """Wait for the caller's own work on a `pyopencl.array`."""
        if array.events:
            array.finish()
        if array.queue is not self._idle_queue and array.queue is not None:
            array.queue.finish()
            self._idle_queue = array.queue

    def input(self, array: Tensor | None) -> Memory | None:
        """Return memory that holds the array, which is uploaded only if it must be."""
        if array is None:
            return None
        if type(array) is not np.ndarray and on_device(array):
            self._wait_for(array)
            if not array.offset:
                return array.base_data
        elif self._shares_host_memory:
            return self._wrap(array, _READ_IN_PLACE)
        return self._timed("upload", self._upload, array)

    def _upload(self, array: Tensor) -> Memory:
        memory = self.empty(array.size, array.dtype).memory
        if on_device(array):
            self._copy(memory, array.base_data, src_offset=array.offset, byte_count=array.nbytes)
        elif array.nbytes >= _LARGE_BYTES:
            self._staging.upload(memory, array)
        else:
            self._copy(memory, array)
        return memory

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self.queue)

    def output(self, array: Tensor) -> Memory:
        """Return memory for kernels to fill. Call `deliver` afterwards."""
        if type(array) is not np.ndarray and on_device(array):
            self._wait_for(array)
            if not array.offset:
                return array.base_data
        elif self._shares_host_memory:
            return self._wrap(array, _WRITE_IN_PLACE)
        return self.empty(array.size, array.dtype).memory

    def deliver(self, memory: Memory, array: Tensor) -> None:
        """Make the array hold the contents of its `output` memory by the end of the operation."""
        if type(array) is not np.ndarray and on_device(array):
            if array.offset:
                self._copy(array.base_data, memory, dst_offset=array.offset, byte_count=array.nbytes)
        elif not self._writes_in_place:
            self._in_use.append(self._timed("download", self._copy, array, memory, is_blocking=False))

    def read(self, buffer: Buffer, count: int) -> bytes:
        """Wait for the kernels so far, and return the bytes of the buffer's first `count` values."""
        if self._recording:  # what the launcher does next may depend on the values
            self._recording.is_valid = False
        return self._fetch(buffer, count * buffer.dtype.itemsize)

    def _fetch(self, buffer: Buffer, size: int) -> bytes:
        if buffer.on_host:
            self.queue.finish()
            data = buffer.on_host[:size]
        else:
            data = self._pinned[:size] if size <= _PINNED_BYTES else np.empty(size, np.uint8).data
            self._timed("download", self._copy, data, buffer.memory)
        self._is_busy = False
        if self._launched:
            self._check_launches()
        return data.tobytes()

    def require_zero(self, flag: Buffer, error: Callable[[], Exception]) -> None:
        """Wait for the kernels so far, and raise the error unless they have left a 0 in the buffer."""
        self.do(self._require_zero, flag, error)

    def _require_zero(self, flag: Buffer, error: Callable[[], Exception]) -> None:
        if any(self._fetch(flag, flag.dtype.itemsize)):
            raise error()

    @cached_property
    def _pinned(self) -> memoryview:
        """Room for small results in pinned host memory, which a GPU fills sooner than it does other memory."""
        return pinned_bytes(self.queue, _PINNED_BYTES).data

    def _copy(self, target: Any, origin: Any, **how: Any) -> cl.Event:
        self._is_busy = True
        return cl.enqueue_copy(self.queue, target, origin, **how)

    def launch(
        self, file: str, name: str, arguments: Mapping[str, Any], *, groups: int = 0, items: int = 0, macros: str = ""
    ) -> None:
        """Run a kernel as that many work-groups, or as enough groups to hold that many work-items.

        The kernel takes the `arguments` that it declares, by name, and is built for the type of its `input_t`.
        """
        self.prepare_inputs()
        typed = sources.typed_parameter(file, name)
        key = name, macros, arguments[typed].dtype.char if typed else "f"
        kernel = self._kernels.get(key)
        if kernel:
            self._enqueue(name, kernel, arguments, groups, items)
            return
        # The driver's compiler runs in the build, and may run again in the first launch.
        with host.preserved(), notice_if_slow(f"building the kernel {name}, which later runs will not need to do"):
            kernel = self._build(file, *key)
            with pocl_programs.loading() if self._stores_programs else nullcontext():
                self._enqueue(name, kernel, arguments, groups, items)
                self.queue.finish()
                self._check_launches()

    def _enqueue(self, name: str, kernel: Kernel, arguments: Mapping[str, Any], groups: int, items: int) -> None:
        group = kernel.group
        values = [value.memory if type(value) is Buffer else value for value in kernel.choose(arguments)]
        self._is_busy = True
        sizes = ((groups or -(-items // group)) * group,), (group,)
        if is_profiling():
            self._launched.append(self._timed(name, kernel, self.queue, *sizes, *values))
        else:
            self._launched.append(self.do(kernel, self.queue, *sizes, *values))

    def _timed(self, name: str, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Call a function. In a profile, also wait for its work, and count that as a stage."""
        if not is_profiling():
            return function(*arguments, **keywords)
        with stage(name):
            result = function(*arguments, **keywords)
            self.queue.finish()
        return result

    def _build(self, file: str, name: str, own_macros: str, input_type: str) -> Kernel:
        """Build a kernel for one type of input, and keep it."""
        macros = own_macros + _INPUT_MACROS[input_type]
        with stage("build kernels"):
            if (file, macros) not in self._programs:
                self._programs[file, macros] = self._compile(file, macros)
            compiled = cl.Kernel(self._programs[file, macros], name)
            parameters = sources.parameters(file, name)
            compiled.set_scalar_arg_dtypes([sources.SCALARS.get(kind) for kind in parameters.values()])
        most = compiled.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        group = min(self.tuning.group, most, self.most_items)
        kernel = self._kernels[name, own_macros, input_type] = Kernel(compiled, itemgetter(*parameters), group)
        return kernel

    def _compile(self, file: str, macros: str) -> cl.Program:
        """Build a kernel file, or raise `DeviceError` with the compiler's log."""
        group, lanes, runs, _ = self.tuning
        options = f"-w -cl-std=CL1.2 -DGROUP={group} -DLANES={lanes} -DRUNS={runs} {macros}".split()
        if self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                if self._stores_programs:
                    return pocl_programs.build(self.context, self.device, sources.source(file), options)
                program = cl.Program(self.context, sources.source(file))
                program.build(options, [self.device])
                return program
        except cl.Error as error:
            lines = str(error).splitlines()
            reason = next((line for line in lines if "error" in line), lines[0]).removeprefix("error: ")
            raise DeviceError(f"{self.name} cannot build kernels ({reason})", log=str(error)) from error
