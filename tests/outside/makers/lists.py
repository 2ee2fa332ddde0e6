"""Lists that a runtime has decoded already. They have no threshold, so detectpp's general one is applied to them."""

import numpy as np
import torch
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import batched_nms

from . import scene
from .scene import INPUT, PHOTO, Answer, Head, Scene
from .stand_ins import blank_photo, installed

SCORE_THRESHOLD = 0.25
LABELS = ["first", "second", "third"]
PHOTO_CORNERS = np.tile(PHOTO[::-1], 2)
SWAP_AXES = [1, 0, 3, 2]
# Corners in fractions of the input, with x first. The last two scores are on both sides of the threshold.
BOXES = np.float32(
    [
        [0.06, 0.20, 0.36, 0.70],
        [0.07, 0.21, 0.38, 0.72],  # which NMS would remove
        [0.50, 0.18, 0.78, 0.40],
        [0.74, 0.55, 0.95, 0.84],
        [0.50, 0.70, 0.62, 0.82],
        [0.40, 0.45, 0.48, 0.60],
    ]
)
SCORES = np.float32([0.92, 0.80, 0.71, 0.55, 0.252, 0.248])
CLASS_IDS = np.float32([1, 1, 2, 1, 2, 1])  # without 0, which by itself would show where the ids start


def padded(values, length):
    """Return a batch of one list, filled up with zeros."""
    return np.pad(values, [(0, length - len(values))] + [(0, 0)] * (values.ndim - 1))[None].astype(np.float32)


def counted_list(boxes, class_ids, length=100):
    names = {"boxes": boxes, "scores": SCORES, "classes": class_ids}
    return {name: padded(values, length) for name, values in names.items()} | {"count": np.float32([len(SCORES)])}


def save_list(name, tensors, rows, first_class, judge, **options):
    """Save a list with the label of each class, which shows whether the ids start at 0 or at 1."""
    labels = np.take(LABELS, np.asarray(rows)[:, 5].astype(int) - first_class)
    scene.save(name, Answer(tensors, rows, {"labels": labels}), judge, **options)


def save_above_threshold(name, tensors, boxes, class_ids, first_class, judge, **options):
    rows = np.column_stack([boxes, SCORES, class_ids])[SCORES > SCORE_THRESHOLD]
    save_list(name, tensors, rows, first_class, judge, labels=LABELS, **options)


def imx500(name):
    """Run Sony's own model classes, without the part of their constructors that downloads a network."""
    from modlib.models import zoo

    model_class, side, in_pixels, order = {
        "imx500-ssd": (zoo.SSDMobileNetV2FPNLite320x320, 320, False, SWAP_AXES),
        "imx500-nanodet": (zoo.NanoDetPlus416x416, 416, False, SWAP_AXES),
        "imx500-efficientdet": (zoo.EfficientDetLite0, 320, True, SWAP_AXES),
        "imx500-yolo": (zoo.YOLOv8n, 640, True, [0, 1, 2, 3]),
    }[name]
    model = type("Model", (model_class,), {"__init__": lambda _: None, "input_tensor_size": (side, side)})()
    tensors = counted_list(BOXES[:, order] * (side if in_pixels else 1), CLASS_IDS, 300 if "yolo" in name else 100)
    *lists, count = tensors.values()
    options = {"input_size": (side, side)} if "yolo" in name else {}  # its size is only the usual one
    about = f"{installed('modlib')}: {model_class.__name__}.post_process, compensate_for_roi"
    for stem, photo in ((name, PHOTO), (f"{name}--portrait", PHOTO[::-1])):
        result = model.post_process([*(values[0].copy() for values in lists), count[0] if "yolo" in name else count])
        result.compensate_for_roi(model._resize_fn(blank_photo(photo))[1])
        boxes = result.bbox * np.tile(photo[::-1], 2)
        save_above_threshold(stem, tensors, boxes, result.class_id, 0, about, photo=photo, **options)


def tensorflow_list(name):
    """Read the list as exporter_lib_v2.py documents it: fractions of the photo with y first, and classes from 1."""
    values = counted_list(BOXES[:, SWAP_AXES], CLASS_IDS + 1).values()
    tensors = dict(
        zip(("detection_boxes", "detection_scores", "detection_classes", "num_detections"), values, strict=True)
    )
    about = "by hand, from TensorFlow's Object Detection API"
    save_above_threshold(name, tensors, BOXES * PHOTO_CORNERS, CLASS_IDS + 1, 1, about)


def automl(name):
    """Read the list as automl's postprocess.py makes it: the photo's pixels with y first, and classes from 1."""
    boxes, about = BOXES * PHOTO_CORNERS, "by hand, from Google's automl"
    tensors = counted_list(boxes[:, SWAP_AXES], CLASS_IDS + 1)
    save_above_threshold(name, tensors, boxes, CLASS_IDS + 1, 1, about)
    tensors["count"] = tensors["count"].astype(np.int32)
    save_above_threshold("efficientdet--google-list", tensors, boxes, CLASS_IDS + 1, 1, about)


def rcnn(name):
    """Make the list with torchvision's last step, which maps to the photo and pastes masks. It is its own answer."""
    photo, rng = (150, 200), np.random.default_rng(0)
    boxes = torch.tensor(BOXES * np.float32(np.tile(INPUT[::-1], 2)))
    result = {"boxes": boxes, "labels": torch.tensor(CLASS_IDS).long() + 1, "scores": torch.tensor(SCORES)}
    if name == "mask-rcnn":
        radii = np.hypot(*(np.indices((28, 28)) - 13.5))
        result["masks"] = torch.tensor(np.float32(radii < 12)).expand(len(boxes), 1, -1, -1)
    else:
        points = rng.uniform(boxes[:, None, :2], boxes[:, None, 2:], (len(boxes), 17, 2))
        result["keypoints"] = torch.tensor(np.dstack([points, np.ones((len(boxes), 17))])).float()
        result["keypoints_scores"] = torch.tensor(rng.normal(5, 3, (len(boxes), 17))).float()
    (result,) = GeneralizedRCNNTransform(1, 1, [0], [1]).eval().postprocess([result], [INPUT], [photo])
    per_row = {"masks": result["masks"][:, 0] > 0.5} if "masks" in result else {"keypoints": result["keypoints"]}
    answer = Answer(result, np.column_stack([result["boxes"], result["scores"], result["labels"]]), per_row)
    about = f"{installed('torchvision')}: GeneralizedRCNNTransform.postprocess"
    scene.save(name, answer.above(SCORE_THRESHOLD), about, photo, resize="none")


def decoded(name):
    """Give torchvision's NMS corners and class scores, with detectpp's general thresholds."""
    strides = (8, 16, 32)  # of a YOLO, whose rows these could be
    head = Head(scene.grids_of(strides), scene.sides, log_sizes=(1, 4))
    centres = np.vstack([scene.cell_centres(grid, step) for grid, step in zip(head.grids, strides, strict=True)])

    def judge(codes, logits):
        distances = np.maximum(codes, 2)
        boxes = np.float32(np.hstack([centres - distances[:, :2], centres + distances[:, 2:]]))
        scores = scene.sigmoid(logits)
        rows = torch.tensor(np.column_stack([boxes, scores.max(1), scores.argmax(1)]))
        rows = rows[batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], 0.45)].numpy()
        rows[:, :4] = scene.clipped(rows[:, :4] * np.tile(np.divide(PHOTO, INPUT)[::-1], 2), PHOTO)
        return Answer({"boxes": boxes[None], "scores": scores[None]}, rows).above(SCORE_THRESHOLD)

    about = f"{installed('torchvision')}: batched_nms. The thresholds are detectpp's. Mapped back by hand"
    Scene(head, judge).fill().save(name, about, resize="stretch")


MAKERS = dict.fromkeys(("imx500-ssd", "imx500-nanodet", "imx500-efficientdet", "imx500-yolo"), imx500)
MAKERS |= {"tf-object-detection": tensorflow_list, "automl-efficientdet": automl, "decoded": decoded}
MAKERS |= {"mask-rcnn": rcnn, "keypoint-rcnn": rcnn}
