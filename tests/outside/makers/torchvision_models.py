"""torchvision's detectors, whole but for their networks: its own resizing, anchors, thresholds and NMS. And R-FCN."""

import numpy as np
import torch
from torchvision.models import detection
from torchvision.models.detection._utils import BoxCoder

from . import scene
from .lists import LABELS, save_list
from .scene import CLASSES, INPUT, PHOTO, Answer, Head, Scene
from .stand_ins import Fixed, features, installed

SHORTER_SIDE, RESIZED, PADDED = 200, (200, 266), (224, 288)
PYRAMID = scene.grids_of((8, 16, 32, 64, 128), PADDED)
# A width past the limit of 62.5 priors, and so far to the right that the box's left side is in the photo.
TOO_WIDE = np.array([31.25, 0.1, 5, 0.1])
WEIGHTS = np.array([10, 10, 5, 5])


def backbone(grids):
    layer = Fixed({str(level): feature for level, feature in enumerate(features(grids))})
    layer.out_channels = 32
    return layer


def predict(model, tensors):
    """Return the answer of a model whose last layers have been replaced by the tensors."""
    (result,) = model.eval()([torch.zeros(3, *PHOTO)])
    return Answer(tensors, np.column_stack([result["boxes"], result["scores"], result["labels"]]))


def predict_with_head(model, **outputs):
    tensors = {name: rows[None] for name, rows in outputs.items()}
    model.head = Fixed({name: torch.tensor(tensor) for name, tensor in tensors.items()})
    return predict(model, tensors)


def about(model):
    return f"{installed('torchvision')}: {type(model).__name__}.forward"


def save_whole_model(name, built, model):
    """Save the list that the whole model gives. Its first class is 1."""
    rows = built.answer().rows
    tensors = {"boxes": rows[:, :4], "labels": rows[:, 5].astype(np.int64), "scores": rows[:, 4]}
    save_list(f"{name}--photo-list", tensors, rows, 1, about(model), labels=LABELS)


def retinanet(name):
    model = detection.RetinaNet(backbone(PYRAMID), CLASSES, min_size=SHORTER_SIDE)
    head = Head(PYRAMID, scene.centre_and_log_size(), 9)
    built = Scene(head, lambda codes, logits: predict_with_head(model, cls_logits=logits, bbox_regression=codes)).fill()
    built.add_codes(TOO_WIDE)
    built.save(name, about(model), input_size=PADDED, resized_size=RESIZED)


def fcos(name):
    model = detection.FCOS(backbone(PYRAMID), CLASSES, min_size=SHORTER_SIDE)

    def judge(codes, logits):
        centreness, classes = scene.objectness_and_classes(logits, other_logit=-6)
        return predict_with_head(model, cls_logits=classes, bbox_regression=codes, bbox_ctrness=centreness)

    built = Scene(Head(PYRAMID, scene.sides, log_sizes=(-2, 1.5)), judge).fill()
    built.save(name, about(model), input_size=PADDED, resized_size=RESIZED)


def ssdlite(name):
    """Give it detectpp's general score threshold, since its own is meant for evaluation."""
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=CLASSES + 1, score_thresh=0.25)
    grids = [tuple(level.shape[2:]) for level in model.eval().backbone(torch.zeros(1, 3, 320, 320)).values()]
    model.backbone = backbone(grids)

    def judge(codes, logits):
        return predict_with_head(model, bbox_regression=codes, cls_logits=scene.with_background(logits))

    built = Scene(Head(grids, scene.centre_and_log_size(0.1, 0.2), 6, log_sizes=(-2.5, 1.5)), judge).fill()
    built.add_codes(TOO_WIDE * WEIGHTS)
    built.save(name, f"{about(model)}. The score threshold is detectpp's", input_size=None)
    save_whole_model(name, built, model)


def proposals(grid, step):
    """Return one proposal for each cell of a grid, in the input's pixels."""
    centres, half_size = scene.cell_centres(grid, step), np.array([11, 8])
    return np.hstack([centres - half_size, centres + half_size]).astype(np.float32)


def faster_rcnn(name):
    model = detection.FasterRCNN(backbone(PYRAMID), CLASSES + 1, min_size=SHORTER_SIDE)
    head = Head([(12, 16)], scene.centre_and_log_size(0.1, 0.2), log_sizes=(-1, 1.5))
    rois = proposals(head.grids[0], 16)
    model.rpn = Fixed(([torch.tensor(rois)], {}))
    model.roi_heads.box_roi_pool = model.roi_heads.box_head = Fixed(None)

    def judge(codes, logits):
        logits = scene.with_background(logits)
        has_box = (logits > scene.EMPTY) & (np.arange(CLASSES + 1) > 0)
        deltas = np.where(has_box[..., None], codes[:, None], np.float32(0)).reshape(len(codes), -1)
        model.roi_heads.box_predictor = Fixed((torch.tensor(logits), torch.tensor(deltas)))
        return predict(model, {"proposals": rois, "class_logits": logits, "box_regression": deltas})

    built = Scene(head, judge).fill()
    built.add_codes(TOO_WIDE * WEIGHTS)
    for width, count in ((0.0105, 1), (0.0095, 0)):  # in pixels, on both sides of the smallest that it keeps
        built.add_codes(np.array([0, 0, np.log(width / 22), 0]) * WEIGHTS, counts=(count,))
    built.save(name, about(model), input_size=PADDED, resized_size=RESIZED)
    save_whole_model(name, built, model)


def rfcn(name):
    """Follow the steps of lib/fast_rcnn/test.py in py-R-FCN, which itself needs Python 2 and Caffe."""
    from retinaface.utils.nms.py_cpu_nms import py_cpu_nms  # Fast R-CNN's file

    photo, gain = (400, 560), 0.4
    head = Head([(10, 14)], scene.centre_and_log_size(), log_sizes=(-1, 1.5))
    rois = proposals(head.grids[0], 16)

    def judge(codes, logits):
        scores = scene.softmax(scene.with_background(logits))
        references = torch.tensor(rois / gain) + torch.tensor([0, 0, 1, 1])  # its widths are x2 - x1 + 1
        boxes = BoxCoder((1, 1, 1, 1)).decode_single(torch.tensor(codes), references).numpy()
        boxes, rows = scene.clipped(boxes, np.subtract(photo, 1)), []
        for column in range(1, CLASSES + 1):
            passed = np.column_stack([boxes, scores[:, column]])[scores[:, column] > 0.05]
            rows += [[*row, column] for row in passed[py_cpu_nms(passed, 0.3)]]
        deltas = np.hstack([np.zeros_like(codes), codes])  # the first four are the background's
        return Answer({"rois": np.pad(rois, ((0, 0), (1, 0))), "cls_prob": scores, "bbox_pred": deltas}, rows)

    text = f"py-R-FCN's steps by hand, with BoxCoder of {installed('torchvision')} and Fast R-CNN's py_cpu_nms"
    Scene(head, judge, photo).fill().save(name, text, input_size=INPUT)


MAKERS = {"retinanet": retinanet, "fcos": fcos, "ssdlite": ssdlite, "faster-rcnn": faster_rcnn, "rfcn": rfcn}
