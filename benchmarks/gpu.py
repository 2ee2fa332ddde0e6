"""Races on an NVIDIA GPU, against torch: inputs already on the device, and detections read back."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import torch
import torch.nn.functional as functional
import torchvision.ops as vision

from detectpp import Decoder, ops
from detectpp.arrays import Array
from harness import Call, Race, same_values
from workloads import crowd, noise, real, rois, same_detections, same_indices

DEVICE = "gpu"


@cache
def queue() -> cl.CommandQueue:
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    return cl.CommandQueue(cl.Context([next(device for device in devices if device.type & cl.device_type.GPU)]))


def both(*arrays: Array) -> tuple[list[Any], list[torch.Tensor]]:
    return [cl_array.to_device(queue(), x) for x in arrays], [torch.from_numpy(x).cuda() for x in arrays]


def waited(call: Call) -> Call:
    def wait() -> Any:
        result = call()
        torch.cuda.synchronize()
        return result

    return wait


def operator(function: Callable[..., Any], peer: Callable[..., Any], *arrays: Array, **more: Any) -> Race:
    """The floor is a copy of half as many bytes as the input and the output have together."""
    targets = {key: more.pop(key) for key in ("must", "aim", "against_floor") if key in more}
    ours, theirs = both(*arrays)
    out = function(*ours, **more)
    halves = torch.empty((2, (arrays[0].size + out.size) // 2), device="cuda")
    return Race(
        lambda: function(*ours, **more, out=out),
        {"torch": lambda: waited(lambda: peer(*theirs))},
        lambda got, expected: same_values(got.get(), expected.cpu()),
        floor=waited(lambda: halves[0].copy_(halves[1])),
        **targets,
    )


def region() -> Race:
    def peer(x: torch.Tensor) -> torch.Tensor:
        y = torch.sigmoid(x).view(64, 3, 85, -1)
        y[:, :, 2:4] = x.view(y.shape)[:, :, 2:4]
        return y

    layer = {"classes": 80, "num": 3, "softmax": False}
    return operator(
        ops.region, peer, noise(8, 255, 80, 80).repeat(8, 0), **layer, must=0.85, aim=0.97, against_floor=True
    )


def roi(function: Callable[..., Any], peer: Callable[..., Any], channels: int, **more: Any) -> Race:
    x = noise(8, channels, 38, 63)
    return operator(
        function, lambda *ins: peer(*ins, 7, 1 / 16), x, rois(8), output_size=7, spatial_scale=1 / 16, **more
    )


def max_pool(shape: tuple[int, ...], kernel: int, stride: int, **targets: float) -> Race:
    peer = partial(functional.max_pool2d, kernel_size=kernel, stride=stride, padding=kernel // 2)
    return operator(ops.pool, peer, noise(*shape), kernel=kernel, stride=stride, pads=kernel // 2, **targets)


def global_average() -> Race:
    x = noise(64, 64, 112, 112)
    return operator(ops.pool, lambda x: x.mean((2, 3)), x, mode="avg", global_pool=True, must=0.9, aim=1.1)


def nms(count: int) -> Race:
    ours, theirs = both(*crowd(count))
    peer = {"torchvision": lambda: lambda: vision.nms(*theirs, 0.5).cpu()}
    return Race(lambda: ops.nms(*ours).keep.get(), peer, same_indices, must=1.5, aim=4)


def torch_yolov8(x: torch.Tensor) -> list[Any]:
    """The whole batch at once, with one read."""
    scores, classes = x[:, 4:].max(1)
    images, rows = torch.nonzero(scores > 0.25, as_tuple=True)
    boxes, scores, classes = (
        vision.box_convert(x[images, :4, rows], "cxcywh", "xyxy"),
        scores[images, rows],
        classes[images, rows],
    )
    kept = vision.batched_nms(boxes, scores, images * 80 + classes, 0.45)
    found = torch.column_stack([boxes, scores, classes, images])[kept].cpu().numpy()
    return [(part[:, :4], part[:, 4], part[:, 5]) for part in (found[found[:, 6] == image] for image in range(len(x)))]


def yolov8(batch: int, **targets: float) -> Race:
    (ours,), (theirs,) = both(real("yolov8n/bus-stop")[0].repeat(batch, 0))
    decoder = Decoder("yolov8", clip=False)
    peer = {"torch": lambda: partial(torch_yolov8, theirs)}
    return Race(lambda: decoder([ours]), peer, same_detections, floor=waited(theirs.sum), **targets)


def stream(batch: int, **targets: float) -> Race:
    """Sixty-four frames from ordinary host memory. The floor sends as many bytes from pinned memory."""
    frames = [real("yolov8n/bus-stop")[0].repeat(batch, 0) for _ in range(64 // batch)]
    decoder = Decoder("yolov8", device=DEVICE, clip=False)
    pinned = torch.from_numpy(np.concatenate(frames)).pin_memory()
    return Race(
        lambda: [found for frame in frames for found in decoder([frame])],
        {"torch": lambda: lambda: [found for x in frames for found in torch_yolov8(torch.from_numpy(x).cuda())]},
        same_detections,
        floor=waited(pinned.cuda),
        **targets,
    )


RACES: dict[str, Callable[[], Race]] = {
    "64 YOLOv8 frames to boxes": partial(yolov8, 64, must=5, aim=12),
    "one YOLOv8 frame to boxes": partial(yolov8, 1, must=2.5, aim=5),
    "NMS, 10,000 boxes": partial(nms, 10_000),
    "NMS, 30,000 boxes": partial(nms, 30_000),
    "`region` logistic, 64×255×80×80": region,
    "`psroi_average`, 8×3969×38×63, 2,400 ROIs": partial(
        roi, ops.psroi_average, vision.ps_roi_pool, 3969, convention="torchvision", must=2, aim=5
    ),
    "`roi_max`, 8×512×38×63, 2,400 ROIs": partial(roi, ops.roi_max, vision.roi_pool, 512, must=1.5, aim=4),
    "`roi_align`, the same, 2 samples": partial(
        roi, ops.roi_align, partial(vision.roi_align, sampling_ratio=2), 512, sampling_ratio=2, must=1.5, aim=4
    ),
    "max pool 3×3, stride 2, 64×64×112×112": partial(max_pool, (64, 64, 112, 112), 3, 2, must=1.5, aim=2.3),
    "max pool 13×13, stride 1, 64×512×20×20": partial(max_pool, (64, 512, 20, 20), 13, 1, must=5, aim=20),
    "global average, 64×64×112×112": global_average,
    "64 frames from host memory, one by one": partial(stream, 1, must=1.5),
    "64 frames from host memory, 16 at a time": partial(stream, 16, must=1.5),
}
