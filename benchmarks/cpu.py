"""Races on the CPU: host arrays in and out, and the same cores for all."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detectpp import Decoder, ops
from detectpp.arrays import Array
from harness import Call, Race
from workloads import crowd, noise, real, rois, same_detections, same_indices

DEVICE = "cpu"
_SCRATCH = tempfile.TemporaryDirectory()


def openvino(build: Callable[..., Any], *arrays: Array, output: int = 0) -> Callable[[], Call]:
    """One operator, compiled for latency, which shares its inputs and outputs with NumPy."""

    def make() -> Call:
        import openvino as ov
        import openvino.opset13 as op

        inputs = [op.parameter(array.shape, array.dtype) for array in arrays]
        model = ov.Model([build(op, *inputs).output(output)], inputs)
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        request = ov.Core().compile_model(model, "CPU", hints).create_infer_request()
        return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]

    return make


def torch_peer(call: Callable[..., Any], *arrays: Array) -> Callable[[], Call]:
    def make() -> Call:
        import torch
        import torchvision

        tensors = [torch.from_numpy(array) for array in arrays]
        return lambda: call(torch, torchvision.ops, *tensors).numpy()

    return make


def numpy_peer(call: Callable[..., Any]) -> Callable[[], Call]:
    return lambda: partial(call, __import__("numpy_peer"))


def operator(function: Callable[..., Any], *arrays: Array, **parameters: Any) -> dict[str, Call]:
    """Our call, into an array of its own, and a floor that reads the input and writes the output."""
    out = function(*arrays, **parameters, device=DEVICE)
    x, y = arrays[0].reshape(-1), out.reshape(-1)
    shared = min(x.size, y.size)
    spare = np.empty_like(y)

    def floor() -> None:
        spare[:shared] = x[:shared]
        spare[shared:] = x[shared:].max(initial=0)

    return {"ours": lambda: function(*arrays, **parameters, device=DEVICE, out=out), "floor": floor}


def region(shape: tuple[int, ...], num: int, softmax: bool, **targets: float) -> Race:
    x, mask = noise(*shape), [] if softmax else list(range(num))
    peer = openvino(lambda op, x: op.region_yolo(x, 4, 80, num, softmax, mask, 1, 3), x)
    out = np.empty_like(x)
    beside = {} if softmax else {"torch.sigmoid": torch_peer(lambda torch, _, x, y: torch.sigmoid(x, out=y), x, out)}
    ours = operator(ops.region, x, classes=80, num=num, softmax=softmax)
    return Race(**ours, peers={"OpenVINO": peer}, beside=beside, **targets)


def psroi(mode: str, **targets: float) -> Race:
    x, boxes = noise(1, 3969, 38, 63), rois(1)
    if mode == "average":
        ours = operator(ops.psroi_average, x, boxes, output_size=7, spatial_scale=1 / 16)
        return Race(
            **ours,
            peers={"OpenVINO": openvino(lambda op, *ins: op.psroi_pooling(*ins, 81, 7, 1 / 16, 1, 1, mode), x, boxes)},
            **targets,
        )
    x, boxes = noise(1, 9 * 81, 38, 63), boxes / np.float32([1, 1001, 601, 1001, 601])
    ours = operator(ops.psroi_bilinear, x, boxes, output_size=6, spatial_bins=3)
    return Race(
        **ours, peers={"OpenVINO": openvino(lambda op, *ins: op.psroi_pooling(*ins, 81, 6, 1.0, 3, 3, mode), x, boxes)}
    )


def roi_max() -> Race:
    x, boxes = noise(1, 512, 38, 63), rois(1)
    peers = {"OpenVINO": openvino(lambda op, *ins: op.roi_pooling(*ins, [7, 7], 1 / 16, "max"), x, boxes)}
    return Race(**operator(ops.roi_max, x, boxes, output_size=7, spatial_scale=1 / 16), peers=peers, must=1, aim=2)


def roi_align() -> Race:
    x, boxes = noise(1, 512, 38, 63), rois(1)
    parts = boxes[:, 1:].copy(), np.zeros(len(boxes), np.int32)
    return Race(
        **operator(ops.roi_align, x, boxes, output_size=7, spatial_scale=1 / 16, sampling_ratio=2),
        peers={
            "torchvision": torch_peer(lambda _, tv, *ins: tv.roi_align(*ins, 7, 1 / 16, 2), x, boxes),
            "OpenVINO": openvino(lambda op, *ins: op.roi_align(*ins, 7, 7, 2, 1 / 16, "avg"), x, *parts),
        },
        must=4,
        aim=10,
    )


def max_pool(shape: tuple[int, ...], kernel: int, stride: int, **targets: float) -> Race:
    x, pad = noise(*shape), kernel // 2

    def build(op: Any, x: Any) -> Any:  # the first version of the operator, which finds no indices
        return __import__("openvino.opset1").opset1.max_pool(x, [stride] * 2, [pad] * 2, [pad] * 2, [kernel] * 2)

    return Race(
        **operator(ops.pool, x, kernel=kernel, stride=stride, pads=pad),
        peers={"OpenVINO": openvino(build, x)},
        **targets,
    )


def nms() -> Race:
    boxes, scores = crowd(30_000)
    limits = np.int64([len(boxes)]), np.float32([0.5]), np.float32([0])
    peer = openvino(
        lambda op, *ins: op.non_max_suppression(*ins, *map(op.constant, limits)), boxes[None], scores[None, None]
    )
    return Race(
        lambda: ops.nms(boxes, scores, device=DEVICE).keep,
        {"OpenVINO": peer},
        lambda ours, theirs: same_indices(ours, theirs[theirs[:, 2] >= 0, 2]),
        must=1,
        aim=3,
    )


def edgefirst(frames: Array, threshold: float) -> Call:
    """With its caps lifted, and each frame already in one of its own tensors."""
    from edgefirst.decoder import Decoder, Output
    from edgefirst.tensor import Tensor

    decoder = Decoder.new_from_outputs([Output.detection(shape=[1, *frames.shape[1:]])], threshold, 0.45)
    decoder.pre_nms_top_k, decoder.max_det = 0, frames.shape[2]
    tensors = [Tensor([1, *frame.shape], "float32") for frame in frames]
    for tensor, frame in zip(tensors, frames, strict=True):
        tensor.from_numpy(frame)
    return lambda: [decoder.decode([tensor], frames.shape[2])[:3] for tensor in tensors]


def yolov8(batch: int, threshold: float, **targets: float) -> Race:
    x = real("yolov8n/bus-stop")[0].repeat(batch, 0)
    decoder = Decoder("yolov8", device=DEVICE, score_threshold=threshold, clip=False)
    peers = {
        "NumPy + OpenCV": numpy_peer(lambda peer: [peer.yolov8(frame, threshold) for frame in x]),
        "edgefirst": partial(edgefirst, x, threshold),
    }
    return Race(lambda: decoder([x]), peers, same_detections, floor=x.max, **targets)


def yolov8_int8() -> Race:
    (x,) = real("yolov8n/bus-stop")
    x[:, :4] /= 640
    x = (x * 250 - 128).round().astype(np.int8)
    decoder = Decoder("yolov8", device=DEVICE, quant=(1 / 250, -128), clip=False, normalized=False)
    peer = numpy_peer(lambda peer: [peer.yolov8(x[0], 0.25, 1 / 250, -128)])
    return Race(lambda: decoder([x]), {"NumPy + OpenCV": peer}, same_detections, floor=x.max)


def yolov5() -> Race:
    heads, decoder = real("yolov5n-heads/sidewalk"), Decoder("yolov5", device=DEVICE, clip=False)
    return Race(
        lambda: decoder(heads), {"NumPy + OpenCV": numpy_peer(lambda p: [p.yolov5(heads, 0.25)])}, same_detections
    )


def masks() -> Race:
    def agree(ours: Array, theirs: Array) -> None:
        assert ours.any() and np.count_nonzero(ours != theirs) <= 2

    (x, prototypes), decoder = real("yolov8n-seg/bus-stop"), Decoder("yolov8-seg", device=DEVICE)
    peer = numpy_peer(lambda peer: peer.masks(x[0], prototypes[0], 0.25))
    return Race(lambda: decoder([x, prototypes])[0].masks, {"NumPy + OpenCV": peer}, agree)


def priorbox() -> Race:
    layer = {"min_size": [30.0], "max_size": [60.0], "aspect_ratio": [2.0, 3.0], "flip": True, "offset": 0.5}
    shapes = {"min_sizes": 30, "max_sizes": 60, "aspect_ratios": (2, 3)}
    peer = openvino(lambda op, *ins: op.prior_box(*ins, layer), np.int32([128, 128]), np.int32([1024, 1024]))
    return Race(lambda: ops.priorbox(feature_size=128, input_size=1024, **shapes, device=DEVICE), {"OpenVINO": peer})


def priorgrid() -> Race:
    anchors, cells = noise(15, 4), (np.indices((200, 336), np.float32)[::-1].reshape(2, -1).T + 0.5) * 4
    ours = operator(ops.priorgrid, anchors, feature_size=(200, 336), stride=4)
    return Race(**ours, peers={"NumPy": lambda: lambda: np.tile(cells, 2)[:, None] + anchors})


def proposal() -> Race:
    scores, deltas = np.random.default_rng(0).permutation(18 * 38 * 63).reshape(1, 18, 38, 63), noise(1, 36, 38, 63) / 5
    scores = (scores / scores.size).astype(np.float32)
    counts = {"base_size": 16, "pre_nms_topn": 6000, "post_nms_topn": 300, "feat_stride": 16, "min_size": 16}
    layer = {key: np.uint32(count) for key, count in counts.items()}
    layer |= {"nms_thresh": 0.7, "ratio": [0.5, 1.0, 2.0], "scale": [8.0, 16.0, 32.0]}
    peer = openvino(lambda op, *ins: op.proposal(*ins, layer), scores, deltas, np.float32([600, 1000, 1]))

    def agree(ours: Array, theirs: Array) -> None:
        np.testing.assert_allclose(ours, theirs, atol=1e-2)

    return Race(
        lambda: ops.proposal(scores, deltas, input_size=(600, 1000), device=DEVICE).rois, {"OpenVINO": peer}, agree
    )


def process(frames: int, cold: bool = False, **targets: float) -> Race:
    """A whole process, which reads frames from a pipe and writes JSON Lines. Both run from compiled bytecode."""
    file = Path(_SCRATCH.name, "frame.npy")
    np.save(file, real("yolov8n/bus-stop")[0])
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def run(*command: str, cache: bool = True) -> list[Any]:
        caches = {} if cache else {"POCL_CACHE_DIR": tempfile.mkdtemp(dir=_SCRATCH.name)}
        with subprocess.Popen(["cat", *[file] * frames], stdout=subprocess.PIPE) as cat:
            lines = subprocess.check_output([sys.executable, *command], stdin=cat.stdout, env=environment | caches)
        found = [json.loads(line)["detections"] for line in lines.splitlines()[-1:]]
        return [[[row[key] for row in rows] for key in ("box", "score", "class_id")] for rows in found]

    ours = partial(
        run, "-m", "detectpp", "decode", "-", "-m", "yolov8", "--no-clip", "--device", DEVICE, cache=not cold
    )
    peer = numpy_peer(lambda peer: run(peer.__file__))
    return Race(ours, {"NumPy + OpenCV": peer}, same_detections, seconds=0 if cold or frames > 1 else 1, **targets)


RACES: dict[str, Callable[[], Race]] = {
    "`region` logistic, 8×255×80×80": partial(region, (8, 255, 80, 80), 3, False, must=2),
    "`region` softmax, 32×425×13×13": partial(region, (32, 425, 13, 13), 5, True, must=2, aim=4),
    "`psroi_average`, 3969×38×63, 300 ROIs": partial(psroi, "average", must=10, aim=25),
    "`roi_max`, 512×38×63, 300 ROIs, 7×7": roi_max,
    "`roi_align`, the same, 2 samples": roi_align,
    "max pool 3×3, stride 2, 8×64×112×112": partial(max_pool, (8, 64, 112, 112), 3, 2, must=1, aim=1.5),
    "max pool 13×13, stride 1, 8×512×20×20": partial(max_pool, (8, 512, 20, 20), 13, 1, must=1.5, aim=3),
    "NMS, 30,000 boxes round 1,500 objects": nms,
    "YOLOv8 frame to boxes, score 0.25": partial(yolov8, 1, 0.25, must=1, aim=2),
    "YOLOv8 frame to boxes, score 0.001": partial(yolov8, 1, 0.001, must=1.5, aim=3),
    "YOLOv8 batch of 32, score 0.25": partial(yolov8, 32, 0.25, must=1.5, aim=3),
    "one frame as a process, warm caches": partial(process, 1, must=0.5, aim=0.77),
    "one frame as a process, cold caches": partial(process, 1, cold=True),
    "500 frames through a pipe, as a process": partial(process, 500),
    "YOLOv8 frame in int8": yolov8_int8,
    "raw YOLOv5 heads, 320×320": yolov5,
    "YOLOv8 masks, 9 at 256×256": masks,
    "`psroi_bilinear`, 729×38×63, 300 ROIs": partial(psroi, "bilinear"),
    "`priorbox`, 128×128 cells of 6": priorbox,
    "`priorgrid`, 336×200 cells of 15": priorgrid,
    "`proposal`, 63×38 cells of 9": proposal,
}
