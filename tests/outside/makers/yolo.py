"""YOLOv5, YOLOv6, YOLOv7 and YOLOX. Their demos round boxes to whole pixels, which is left out here."""

import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import yaml

from . import scene
from .scene import CLASSES, EVEN_PHOTO, INPUT, PHOTO, Answer, Head, Scene
from .stand_ins import Fixed, features, fixed_layers, installed
from .ultralytics_models import prototypes, with_best

STRIDES = (8, 16, 32)
GRIDS = scene.grids_of(STRIDES)
# From cfg/deploy in WongKinYiu/yolov7, and models/yolov5s.yaml in deepcam-cn/yolov5-face. The packages lack them.
ANCHORS = {
    "yolov7": [[12, 16, 19, 36, 40, 28], [36, 75, 76, 55, 72, 146], [142, 110, 192, 243, 459, 401]],
    "yolov7-tiny": [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]],
    "yolov5-face": [[4, 5, 8, 10, 13, 16], [23, 29, 43, 55, 73, 105], [146, 217, 231, 300, 335, 433]],
}


def import_bare(package):
    """Import a package without its __init__.py, which would load tools for downloading. Return its folder."""
    if package not in sys.modules:
        sys.modules[package] = module_from_spec(find_spec(package))
    return Path(sys.modules[package].__path__[0])


def anchor_head(classes=CLASSES, extra_codes=0):
    return Head(GRIDS, scene.centre_and_log_size(), 3, classes, extra_codes, log_sizes=(-2, 2))


def run_layer(layer, maps):
    """Return what a Detect layer decodes, with its convolutions replaced by the maps."""
    layer.m, layer.stride = fixed_layers(maps), torch.tensor(STRIDES).float()
    return layer.eval()(features(GRIDS))[0]


def yolov5(name):
    """Use a photo that needs no rounding: the preset maps back as Ultralytics now does, and YOLOv5 does not."""
    folder = import_bare("yolov5")
    from yolov5.models.yolo import Detect, Segment
    from yolov5.utils.general import non_max_suppression, scale_boxes
    from yolov5.utils.segment.general import process_mask

    config = "models/segment/yolov5s-seg.yaml" if name == "yolov5-seg" else "models/yolov5s.yaml"
    anchors = yaml.safe_load((folder / config).read_text())["anchors"]
    layer = (Segment if name == "yolov5-seg" else Detect)(CLASSES, anchors, ch=(1, 1, 1))
    layer.anchors /= torch.tensor(STRIDES).view(-1, 1, 1)  # as its DetectionModel does
    head = anchor_head(extra_codes=getattr(layer, "nm", 0))
    shared = {"prototypes": prototypes(head.extra_codes)} if head.extra_codes else {}
    layer.proto = Fixed(None)

    def judge(codes, logits):
        maps = head.maps(np.hstack([codes[:, :4], *scene.objectness_and_classes(logits), codes[:, 4:]]))
        (rows,) = non_max_suppression(run_layer(layer, maps), 0.25, 0.45, nm=head.extra_codes)  # as in detect.py
        per_row = {}
        if shared and len(rows):
            masks = process_mask(torch.tensor(shared["prototypes"][0]), rows[:, 6:], rows[:, :4], INPUT, upsample=True)
            per_row["masks"] = masks.bool()
        scale_boxes(INPUT, rows[:, :4], EVEN_PHOTO)
        return Answer(scene.named(head=maps) | shared, rows[:, :6], per_row)

    about = f"{installed('yolov5')} with {config}: {type(layer).__name__}, non_max_suppression, scale_boxes"
    Scene(head, judge, EVEN_PHOTO).fill().save(name, about)


def yolov5_face(name):
    import_bare("yolo5face")
    from yolo5face.yoloface.models.yolo import Detect
    from yolo5face.yoloface.utils.general import non_max_suppression_face, scale_coords, scale_coords_landmarks

    layer, head = Detect(1, ANCHORS[name], (1, 1, 1)), anchor_head(classes=1, extra_codes=10)

    def judge(codes, logits):
        objectness, classes = scene.objectness_and_classes(logits)
        maps = head.maps(np.hstack([codes[:, :4], objectness, codes[:, 4:], classes]))
        (rows,) = non_max_suppression_face(run_layer(layer, maps), 0.6, 0.5)  # as in detect_face.py
        boxes, points = scale_coords(INPUT, rows[:, :4], PHOTO), scale_coords_landmarks(INPUT, rows[:, 5:15], PHOTO)
        rows = np.column_stack([boxes, rows[:, 4], rows[:, 15]])
        return Answer(scene.named(head=maps), rows, {"keypoints": points.reshape(-1, 5, 2)})

    about = f"{installed('yolo5face')}, a copy of deepcam-cn/yolov5-face: Detect, non_max_suppression_face"
    Scene(head, judge).fill().save(name, about)


def yolov7(name):
    import_bare("yolov7")
    from yolov7.models.yolo import Detect
    from yolov7.utils.general import non_max_suppression, scale_coords

    def make(stem, classes):
        layer, head = Detect(classes, ANCHORS[name], (1, 1, 1)), anchor_head(classes)

        def judge(codes, logits):
            maps = head.maps(np.hstack([codes, *scene.objectness_and_classes(logits)]))
            (rows,) = non_max_suppression(run_layer(layer, maps), 0.25, 0.45)  # as in detect.py
            scale_coords(INPUT, rows[:, :4], PHOTO)
            return Answer(scene.named(head=maps), rows)

        about = f"{installed('yolov7detect')}, a copy of WongKinYiu/yolov7: Detect, non_max_suppression, scale_coords"
        Scene(head, judge).fill().save(stem, about)

    make(name, CLASSES)
    make(f"{name}--one-class", 1)  # whose score is the objectness alone


def yolov6(name):
    import_bare("yolov6")
    from yolov6.core.inferer import Inferer
    from yolov6.models.effidehead import Detect
    from yolov6.utils.nms import non_max_suppression

    layer = Detect(CLASSES, head_layers=[torch.nn.Identity()] * 15, use_dfl=False).eval()
    head = Head(scene.grids_of(layer.stride.tolist()), scene.sides, log_sizes=(-1, 1.5))

    def judge(codes, logits):
        layer.reg_preds, layer.cls_preds = fixed_layers(head.maps(codes)), fixed_layers(head.maps(logits))
        (rows,) = non_max_suppression(layer(features(head.grids)), 0.4, 0.45)  # as in tools/infer.py
        Inferer.rescale(INPUT, rows[:, :4], EVEN_PHOTO)
        best_maps = scene.named(output=head.maps(with_best(codes, logits)))
        tensors = scene.named(box=head.maps(codes), cls=head.maps(logits))
        return Answer(tensors, rows, other_exports={"best-maps": best_maps})

    about = f"{installed('yolov6detect')}, a copy of meituan/YOLOv6: Detect, non_max_suppression, Inferer.rescale"
    Scene(head, judge, EVEN_PHOTO).fill().save(name, about)


def yolox(name):
    """Give YOLOX detectpp's general thresholds, since each of its scripts has others. It does not clip."""
    from yolox.models import YOLOXHead
    from yolox.utils import postprocess

    strides = YOLOXHead(CLASSES, width=0.125).strides
    head = Head(scene.grids_of(strides), scene.centre_and_log_size(), log_sizes=(-1, 2.5))
    layer, gain = SimpleNamespace(hw=head.grids, strides=strides), min(np.divide(INPUT, PHOTO))

    def judge(codes, logits):
        output = np.hstack([codes, *map(scene.sigmoid, scene.objectness_and_classes(logits))])[None]
        decoded = YOLOXHead.decode_outputs(layer, torch.tensor(output), torch.FloatTensor)
        (rows,) = postprocess(decoded, CLASSES, 0.25, 0.45)
        rows = np.zeros((0, 7)) if rows is None else rows.numpy()
        return Answer({"output": output}, np.column_stack([rows[:, :4] / gain, rows[:, 4] * rows[:, 5], rows[:, 6]]))

    about = f"{installed('yolox')}: decode_outputs, postprocess. The thresholds are detectpp's"
    Scene(head, judge).fill().save(name, about, clip=False)


MAKERS = {
    "yolov5": yolov5,
    "yolov5-seg": yolov5,
    "yolov5-face": yolov5_face,
    "yolov6": yolov6,
    "yolov7": yolov7,
    "yolov7-tiny": yolov7,
    "yolox": yolox,
}
