"""Makes the vectors beside it: seeded inputs, and what other libraries decode from them.

They cover the presets for which the corpus has no real tensors. Run it with opencv-python-headless<5, openvino,
torch and transformers installed. It does not import detectpp.
"""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import openvino as ov
import openvino.opset8 as op
import torch
from transformers import RTDetrImageProcessor

HERE = Path(__file__).parent
RNG = np.random.default_rng(0)
V4_ANCHORS = "12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401"


def noise(mean, deviation, *shape):
    return RNG.normal(mean, deviation, shape).astype(np.float16)


def save(name, tensors, classes, scores, boxes):
    order = np.argsort(-np.asarray(scores), kind="stable")
    np.savez_compressed(HERE / name, *tensors, expected=np.column_stack([classes, scores, boxes])[order])


def scaled_v4():
    """OpenCV's Region layer with new_coords, the rule of v4-csp and of v7, on a 96x64 input. No NMS."""
    heads, rows = [], []
    for level, stride in enumerate((8, 16, 32)):
        heads.append(noise(-1, 1.5, 1, 21, 64 // stride, 96 // stride))
        mask = ",".join(str(3 * level + at) for at in range(3))
        text = "[net]\nwidth=96\nheight=64\nchannels=21\n" + f"[maxpool]\nsize={stride}\nstride={stride}\npadding=0\n"
        text += f"[yolo]\nmask={mask}\nanchors={V4_ANCHORS}\nclasses=2\nnum=9\nscale_x_y=2\nnew_coords=1\nthresh=0\n"
        with tempfile.NamedTemporaryFile("w", suffix=".cfg") as file:
            file.write(text)
            file.flush()
            net = cv2.dnn.readNetFromDarknet(file.name)
        activated = 1 / (1 + np.exp(-heads[-1].astype(np.float32)))
        net.setInput(activated.repeat(stride, 2).repeat(stride, 3))
        rows.append(net.forward())
    rows = np.vstack(rows)
    at, classes = np.nonzero(rows[:, 5:] > 0.4)
    boxes = np.hstack([rows[at, :2] - rows[at, 2:4] / 2, rows[at, :2] + rows[at, 2:4] / 2]) * [96, 64, 96, 64]
    save("scaled_v4", heads, classes, rows[at, 5 + classes], boxes)


def ssd300():
    """OpenVINO's PriorBox and DetectionOutput, with the layers of SSD300."""
    sizes, layers = (30, 60, 111, 162, 213, 264, 315), []
    for at, (cells, step) in enumerate(zip((38, 19, 10, 5, 3, 1), (8, 16, 32, 64, 100, 300), strict=True)):
        shapes = {"min_size": [float(sizes[at])], "max_size": [float(sizes[at + 1])], "flip": True}
        shapes |= {"aspect_ratio": [2.0, 3.0] if 0 < at < 4 else [2.0], "variance": [0.1, 0.1, 0.2, 0.2]}
        grid, canvas = (op.constant(np.array([side, side])) for side in (cells, 300))
        layers.append(op.prior_box(grid, canvas, shapes | {"step": float(step), "offset": 0.5}))
    loc, conf = np.zeros((1, 8732, 4), np.float16), np.zeros((1, 8732, 3), np.float16)
    chosen = np.concatenate([RNG.choice(8700, 150, replace=False), np.arange(8700, 8732)])
    loc[0, chosen], conf[..., 0] = noise(0, 1, len(chosen), 4), 5
    conf[0, chosen] = noise(0, 1.5, len(chosen), 3)
    inputs = [op.parameter((1, tensor.size), np.float32) for tensor in (loc, conf)]
    scores = op.reshape(op.softmax(op.reshape(inputs[1], [1, -1, 3], False), 2), [1, -1], False)
    rules = {"keep_top_k": [999], "nms_threshold": 0.45, "confidence_threshold": 0.4, "background_label_id": 0}
    rules |= {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "normalized": True}
    found = op.detection_output(inputs[0], scores, op.unsqueeze(op.concat(layers, 1), 0), rules)
    model = ov.Core().compile_model(ov.Model([found], inputs), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    rows = model([tensor.reshape(1, -1).astype(np.float32) for tensor in (loc, conf)])[0][0, 0]
    rows = rows[: np.argmax(rows[:, 0] < 0)]
    save("ssd300", [loc, conf], rows[:, 1], rows[:, 2], rows[:, 3:] * 300)


def rtdetr():
    """The post-processing of RT-DETR in transformers, for a 500x375 photo."""
    logits, boxes = noise(-5, 2, 1, 300, 7), RNG.uniform(0.1, 0.6, (1, 300, 4)).astype(np.float16)
    outputs = SimpleNamespace(logits=torch.tensor(logits).float(), pred_boxes=torch.tensor(boxes).float())
    (found,) = RTDetrImageProcessor().post_process_object_detection(outputs, 0.4, [(375, 500)])
    save("rtdetr", [logits, boxes], found["labels"], found["scores"], found["boxes"])


if __name__ == "__main__":
    scaled_v4()
    ssd300()
    rtdetr()
