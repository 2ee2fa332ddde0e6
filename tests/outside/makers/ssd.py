"""SSD and EfficientDet. Their own score thresholds are meant for evaluation, so they get detectpp's general one."""

import math

import numpy as np
import torch

from . import scene
from .lists import LABELS, PHOTO_CORNERS, SCORE_THRESHOLD, save_list
from .scene import CLASSES, INPUT, PHOTO, Answer, Head, Scene
from .stand_ins import Fixed, installed, tflite_model

SSD_BOX = scene.centre_and_log_size(0.1, 0.2)


def ssd300_layers():
    """Return the grids and the PriorBox layers of examples/ssd/ssd_pascal.py in Caffe's SSD."""
    percents = [10, *range(20, 91, 17), 105]
    layers = [
        {"step": step, "min_size": 3 * percents[level], "max_size": 3 * percents[level + 1], "aspect_ratio": [2]}
        for level, step in enumerate((8, 16, 32, 64, 100, 300))
    ]
    for layer in layers[1:4]:
        layer["aspect_ratio"] = [2, 3]
    return [(side, side) for side in (38, 19, 10, 5, 3, 1)], layers


def caffe_ssd(name):
    """Run OpenVINO's PriorBox and DetectionOutput. The preset `ssd` has no priors, so it is given two layers."""
    import openvino as ov
    import openvino.opset8 as op

    if name == "ssd300":
        size, (grids, layers), options = (300, 300), ssd300_layers(), {"input_size": None}
    else:
        size, grids = INPUT, scene.grids_of((16, 32))
        layers = [
            {"min_size": 24, "max_size": 48, "aspect_ratio": [2]},
            {"min_size": 48, "max_size": 96, "aspect_ratio": [2]},
        ]
        given = [
            {"stride": stride, "min_sizes": layer["min_size"], "max_sizes": layer["max_size"], "aspect_ratios": [2]}
            for stride, layer in zip((16, 32), layers, strict=True)
        ]
        options = {"layers": given}
    head = Head(grids, SSD_BOX, [2 + 2 * len(layer["aspect_ratio"]) for layer in layers], log_sizes=(-2.5, 1.5))

    priors = []
    for grid, layer in zip(grids, layers, strict=True):
        attributes = {key: np.atleast_1d(layer[key]).astype(float).tolist() for key in layer if key != "step"}
        attributes |= {
            "step": float(layer.get("step", 0)),
            "offset": 0.5,
            "flip": True,
            "variance": [0.1, 0.1, 0.2, 0.2],
        }
        priors.append(op.prior_box(op.constant(np.array(grid)), op.constant(np.array(size)), attributes))
    inputs = [op.parameter((1, int(head.starts[-1]) * width), np.float32) for width in (4, CLASSES + 1)]
    rules = {"keep_top_k": [200], "nms_threshold": 0.45, "confidence_threshold": SCORE_THRESHOLD}
    rules |= {"background_label_id": 0, "code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "normalized": True}
    output = op.detection_output(*inputs, op.unsqueeze(op.concat(priors, 1), 0), rules)
    model = ov.Core().compile_model(ov.Model([output], inputs), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def judge(codes, logits):
        logits = scene.with_background(logits)
        rows = model([codes.reshape(1, -1), scene.softmax(logits).reshape(1, -1)])[0][0, 0]
        rows = rows[: np.argmax(rows[:, 0] < 0)]
        rows = np.column_stack([rows[:, 3:] * PHOTO_CORNERS, rows[:, 2], rows[:, 1]])
        return Answer({"loc": codes[None], "conf": logits[None]}, rows)

    about = f"{installed('openvino')}: PriorBox, DetectionOutput. The score threshold is detectpp's"
    Scene(head, judge).fill().save(name, about, **options)


def mobilenet_anchors(grids):
    """Return centre y, centre x, height and width, as create_ssd_anchors does for ssd_mobilenet_v1_coco.config."""
    scales, anchors = [*np.linspace(0.2, 0.95, 6), 1.0], []
    for level, grid in enumerate(grids):
        shapes = [(scales[level], ratio) for ratio in (1.0, 2.0, 0.5, 3.0, 0.3333)]
        shapes.append((math.sqrt(scales[level] * scales[level + 1]), 1.0))
        if level == 0:
            shapes = [(0.1, 1.0), *shapes[1:3]]
        for cell in np.ndindex(grid):
            centre = (np.array(cell) + 0.5) / grid
            anchors += [[*centre, scale / math.sqrt(ratio), scale * math.sqrt(ratio)] for scale, ratio in shapes]
    return np.float32(anchors)


def mobilenet_scene(score_threshold):
    """Return a scene whose judge is TFLite's detection operator. Its answer's other export is the operator's list."""
    from ai_edge_litert.interpreter import Interpreter
    from flatbuffers import flexbuffers

    grids = [(side, side) for side in (19, 10, 5, 3, 2, 1)]
    head, anchors = Head(grids, SSD_BOX, [3, 6, 6, 6, 6, 6], log_sizes=(-2.5, 1.5)), mobilenet_anchors(grids)
    options = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0, "nms_iou_threshold": 0.6}
    options |= {"nms_score_threshold": score_threshold, "num_classes": CLASSES}
    options |= {"max_detections": 100, "max_classes_per_detection": 1}
    tensors = [(1, len(anchors), 4), (1, len(anchors), CLASSES + 1), anchors, (), (), (), ()]
    operator = ("TFLite_Detection_PostProcess", [0, 1, 2], [3, 4, 5, 6], bytes(flexbuffers.Dumps(options)))
    interpreter = Interpreter(model_content=tflite_model(tensors, [operator], [0, 1], [3, 4, 5, 6]))
    interpreter.allocate_tensors()

    def judge(codes, logits):
        scores = scene.sigmoid(np.hstack([np.full_like(logits[:, :1], scene.EMPTY), logits]))
        interpreter.set_tensor(0, codes[None])
        interpreter.set_tensor(1, scores[None])
        interpreter.invoke()
        outputs = [interpreter.get_tensor(index) for index in (3, 4, 5, 6)]
        count = int(outputs[3][0])
        for output in outputs[:3]:
            output[0, count:] = 0  # which the operator leaves as it finds them
        boxes, classes, best = (output[0, :count] for output in outputs[:3])
        rows = np.column_stack([boxes[:, [1, 0, 3, 2]] * PHOTO_CORNERS, best, classes + 1])  # a class is its column
        return Answer({"loc": codes[None], "conf": scores[None]}, rows, other_exports={"list": outputs})

    return Scene(head, judge)


def ssd_mobilenet(name):
    answer = mobilenet_scene(SCORE_THRESHOLD).fill().answer()
    about = f"{installed('ai-edge-litert')}: TFLite_Detection_PostProcess. Anchors by hand, from TensorFlow's config"
    scene.save(name, Answer(answer.tensors, answer.rows), f"{about}. The score threshold is detectpp's")


def tflite_list(name):
    """Make the list with TFLite's operator at a low threshold, and read it with Sony's reader for that operator."""
    from modlib.models.post_processors import pp_od_bcsn

    objects = mobilenet_scene(SCORE_THRESHOLD).fill().objects
    # Without class 0, which by itself would show where the ids start.
    objects = {row: (codes, {1 + row % 2: max(logits.values())}) for row, (codes, logits) in objects.items()}
    outputs = mobilenet_scene(0.01).answer(objects).other_exports["list"]
    result = pp_od_bcsn([*(output[0] for output in outputs[:3]), outputs[3]])
    rows = np.column_stack([result.bbox * PHOTO_CORNERS, result.confidence, result.class_id])
    rows = rows[rows[:, 4] > SCORE_THRESHOLD]
    about = f"{installed('ai-edge-litert')}: TFLite_Detection_PostProcess, read by pp_od_bcsn of {installed('modlib')}"
    save_list(
        name, dict(zip(("boxes", "classes", "scores", "count"), outputs, strict=True)), rows, 0, about, labels=LABELS
    )
    names = ["TFLite_Detection_PostProcess" + suffix for suffix in ("", ":1", ":2", ":3")]
    save_list(f"{name}--named-list", dict(zip(names, outputs, strict=True)), rows, 0, about, labels=LABELS)


def efficientdet(name):
    """Use D0's anchors, on an input that the two coarsest strides do not divide."""
    from effdet import DetBenchPredict, get_efficientdet_config
    from effdet.data.transforms import ResizePad
    from PIL import Image

    config = get_efficientdet_config("tf_efficientdet_d0")
    config.image_size, config.num_classes, config.max_detection_points = INPUT, CLASSES, 200
    network = Fixed(None)
    network.config = config
    bench = DetBenchPredict(network)
    scale = ResizePad(INPUT)(Image.new("RGB", PHOTO[::-1]), {})[1]["img_scale"]
    photo = {"img_scale": torch.tensor([scale]), "img_size": torch.tensor([PHOTO[::-1]]).float()}
    head = Head(bench.anchors.feat_sizes[config.min_level :], scene.centre_and_log_size(), 9)

    def judge(codes, logits):
        network.output = [[torch.tensor(level) for level in head.maps(rows)] for rows in (logits, codes)]
        (rows,) = bench(torch.zeros(1), photo)
        rows[:, 5] -= 1  # a class is its column, and effdet counts from 1
        return Answer({"class_outputs": logits[None], "box_outputs": codes[None]}, rows).above(SCORE_THRESHOLD)

    about = f"{installed('effdet')}: DetBenchPredict. The score threshold is detectpp's"
    Scene(head, judge).fill().save(name, about)

    # Without a photo's size, it gives a list in the input's pixels. The network still holds the whole scene.
    listed = bench(torch.zeros(1))
    rows = listed[0, listed[0, :, 4] > SCORE_THRESHOLD].numpy()
    rows[:, :4] = scene.clipped(rows[:, :4] * scale, PHOTO)
    save_list(f"{name}--list", {"output": listed}, rows, 1, about, labels=LABELS, input_size=INPUT)


MAKERS = {
    "ssd": caffe_ssd,
    "ssd300": caffe_ssd,
    "ssd-mobilenet-v1": ssd_mobilenet,
    "tflite-postprocess": tflite_list,
    "efficientdet": efficientdet,
}
