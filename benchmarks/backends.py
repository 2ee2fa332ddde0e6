"""Puts a benchmark's arrays on the host or on a GPU, and prepares the peers that can run there."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from detectpp.core.array_types import Array
from harness import Call, Peer


class Backend(NamedTuple):
    """Where a benchmark's arrays are, and of which type."""

    name: str  # cpu: NumPy arrays. gpu: pyopencl arrays on a GPU. cuda: torch tensors on a GPU

    @property
    def is_host(self) -> bool:
        return self.name == "cpu"

    @property
    def device(self) -> str:
        return "cpu" if self.is_host else "gpu"

    def ours(self, *arrays: Array) -> list[Any]:
        """Return the arrays in the form that detectpp gets on this backend."""
        if self.name == "gpu":
            return [import_module("pyopencl.array").to_device(_gpu_queue(), array) for array in arrays]
        return list(arrays) if self.is_host else self._tensors(arrays)

    def torch(self, call: Callable[..., Any], *arrays: Array) -> dict[str, Peer]:
        """Return the torch peer. `call` gets the module `torch_peer`, and then the arrays as tensors."""

        def make() -> Call:
            peer, tensors = import_module("torch_peer"), self._tensors(arrays)

            def call_and_wait() -> Any:
                result = call(peer, *tensors)
                peer.torch.cuda.synchronize()
                return result

            return (lambda: call(peer, *tensors)) if self.is_host else call_and_wait

        return {"torch": make}

    def numpy(self, call: Callable[..., Any], name: str = "NumPy + OpenCV") -> dict[str, Peer]:
        """Return the NumPy peer, or no peer on a GPU. `call` gets the module `numpy_peer`."""

        def make() -> Call:
            peer = import_module("numpy_peer")
            return lambda: call(peer)

        return {name: make} if self.is_host else {}

    def openvino(self, build: Callable[..., Any], *arrays: Array) -> dict[str, Peer]:
        """Return the OpenVINO peer, or no peer on a GPU.

        `build` creates one operator, which is compiled for latency and shares its inputs and outputs with NumPy.
        """

        def make() -> Call:
            ov, op = import_module("openvino"), import_module("openvino.opset13")
            inputs = [op.parameter(array.shape, array.dtype) for array in arrays]
            model = ov.Model([build(op, *inputs).output(0)], inputs)
            hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
            request = ov.Core().compile_model(model, "CPU", hints).create_infer_request()
            return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]

        return {"OpenVINO": make} if self.is_host else {}

    def _tensors(self, arrays: tuple[Array, ...]) -> list[Any]:
        return [import_module("torch").from_numpy(array).to("cpu" if self.is_host else "cuda") for array in arrays]


@cache
def _gpu_queue() -> Any:
    cl = import_module("pyopencl")
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    return cl.CommandQueue(cl.Context([next(device for device in devices if device.type & cl.device_type.GPU)]))
