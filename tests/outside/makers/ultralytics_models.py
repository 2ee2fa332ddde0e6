"""YOLOv8 to YOLO26. Ultralytics builds each model from its own yaml file, and predicts at its own defaults."""

from types import SimpleNamespace

import numpy as np
import torch

from . import scene
from .scene import CLASSES, INPUT, PHOTO, Answer, Head, Scene
from .stand_ins import Fixed, blank_photo, features, fixed_layers, installed

CONFIGS = {
    "yolov8": "yolov8n.yaml",
    "yolov8-obb": "yolov8n-obb.yaml",
    "yolov8-pose": "yolov8n-pose.yaml",
    "yolov8-seg": "yolov8n-seg.yaml",
    "yolov9": "yolov9t.yaml",
    "yolov10": "yolov10n.yaml",
    "yolo11": "yolo11n.yaml",
    "yolo26": "yolo26n.yaml",
    "yolo26-obb": "yolo26n-obb.yaml",
    "yolo26-pose": "yolo26n-pose.yaml",
    "yolo26-seg": "yolo26n-seg.yaml",
}


def prototypes(channels):
    """Return mask prototypes at a quarter of the input's size. Four are waves, and the others are flat."""
    y, x = np.indices((INPUT[0] // 4, INPUT[1] // 4))
    maps = np.full((1, channels, *x.shape), 0.125, np.float32)
    for index, channel in enumerate(np.linspace(0, channels - 1, 4, dtype=int)):
        maps[0, channel] = np.round(8 * np.sin(x * np.pi / (index + 2)) + 8 * np.cos(y * np.pi / (5 - index))) / 4
    return maps


def task_of(name, layer):
    """Return the predictor's class, and the name and width of the head's extra branch."""
    from ultralytics.models import yolo

    if name.endswith("-obb"):
        return yolo.obb.OBBPredictor, "angle", layer.ne
    if name.endswith("-pose"):
        return yolo.pose.PosePredictor, "keypoints", layer.nk
    if name.endswith("-seg"):
        return yolo.segment.SegmentationPredictor, "coefficients", layer.nm
    return yolo.detect.DetectionPredictor, None, 0


def read_result(result):
    """Return the rows of an Ultralytics result, and its further arrays."""
    if result.obb is not None:
        return np.column_stack([result.obb.xyxy, result.obb.conf, result.obb.cls]), {"obb": result.obb.xywhr}
    if result.keypoints is not None:
        return result.boxes.data, {"keypoints": result.keypoints.data}
    if result.masks is not None:
        return result.boxes.data, {"masks": result.masks.data.bool()}
    return result.boxes.data, {}


def make(name, export="maps"):
    from ultralytics.nn.tasks import DetectionModel

    classes = 1 if name.endswith("-pose") else CLASSES
    layer = DetectionModel(CONFIGS[name], nc=classes, verbose=False).model[-1].eval()
    layer.export = True
    layer.end2end = (name, export) == ("yolov10", "maps")  # other exports come from the head that needs NMS
    predictor_class, extra, extra_codes = task_of(name, layer)
    predictor = predictor_class()
    names = {column: str(column) for column in range(classes)}
    predictor.model = SimpleNamespace(names=names, end2end=layer.end2end, kpt_shape=getattr(layer, "kpt_shape", None))
    predictor.batch = [["photo"]]
    head = Head(scene.grids_of(layer.stride.tolist()), scene.sides, 1, classes, extra_codes, log_sizes=(-1, 1.5))
    shared = {"prototypes": prototypes(extra_codes)} if extra == "coefficients" else {}
    if shared:
        layer.proto = Fixed(torch.tensor(shared["prototypes"]))

    def judge(codes, logits):
        boxes = scene.binned(codes, layer.reg_max) if layer.reg_max > 1 else codes[:, :4]
        maps = {"box": head.maps(boxes), "cls": head.maps(logits)}
        branches = {"cv2": maps["box"], "cv3": maps["cls"]}
        if extra:
            maps[extra] = branches["cv4_kpts" if name == "yolo26-pose" else "cv4"] = head.maps(codes[:, 4:])
        for branch, levels in branches.items():
            setattr(layer, f"one2one_{branch}" if layer.end2end else branch, fixed_layers(levels))
        outputs = layer(inputs)
        outputs = list(outputs) if shared else [outputs]
        decoded_rows = {"output0": outputs[0].clone()}
        (result,) = predictor.postprocess(outputs, torch.zeros(1, 3, *INPUT), [blank_photo(PHOTO)])
        if export == "rows":
            return Answer(decoded_rows, *read_result(result))
        answer = Answer(scene.named(**maps) | shared, *read_result(result))
        if layer.reg_max > 1 and not layer.end2end:  # exports that are cut after the bins have become distances
            distances = layer.dfl(torch.tensor(boxes.T[None]))[0].T.numpy()
            rows = np.hstack([distances, logits, codes[:, 4:]])
            answer.other_exports["distance-rows"] = {"output0": rows.T[None]} | shared
            if extra in (None, "coefficients"):
                best_maps = scene.named(output=head.maps(with_best(distances, logits)))
                extras = scene.named(coefficients=maps[extra]) if extra else {}
                answer.other_exports["best-maps"] = best_maps | extras | shared
        return answer

    # The branches that are not replaced still run, so they need inputs of the right width.
    inputs = [
        level.expand(-1, next(branch.parameters()).shape[1], -1, -1)
        for level, branch in zip(features(head.grids), layer.cv2, strict=True)
    ]
    about = f"{installed('ultralytics')} with {CONFIGS[name]}: {type(layer).__name__}, {predictor_class.__name__}"
    built = Scene(head, judge).fill(nms=not layer.end2end)
    if export == "rows":
        built.save(f"{name}--rows", about)
    else:  # in a scene this sparse, the values of distance-rows do not show that they are not decoded
        built.save(name, about, decoded=False)


def make_maps_and_rows(name):
    make(name)
    make(name, "rows")


def with_best(distances, logits):
    """Return the rows of Luxonis's export: distances, the best class score, and all class scores."""
    scores = scene.sigmoid(logits)
    return np.hstack([distances, scores.max(1, keepdims=True), scores])


MAKERS = dict.fromkeys(CONFIGS, make) | dict.fromkeys(("yolov8", "yolov10"), make_maps_and_rows)
