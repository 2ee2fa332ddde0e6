"""YOLOv2 to YOLOv4. The score threshold of 0.25 and the IoU threshold of 0.45 are those of AlexeyAB's demo."""

import ctypes
import re
import tempfile

import numpy as np

from . import scene
from .scene import CLASSES, INPUT, PHOTO, Answer, Head, Scene
from .stand_ins import upstream_path

SCORE_THRESHOLD, IOU_THRESHOLD = 0.25, 0.45
PHOTO_CORNERS = np.tile(PHOTO[::-1], 2)

# The [yolo] sections of the cfg files in AlexeyAB's darknet: anchors, and each level's stride, mask and scale_x_y.
V4_ANCHORS = "12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401"
V4_SECTIONS = {
    "yolov4": (V4_ANCHORS, [(8, "0,1,2", 1.2), (16, "3,4,5", 1.1), (32, "6,7,8", 1.05)]),
    "yolov4-csp": (V4_ANCHORS, [(8, "0,1,2", 2.0), (16, "3,4,5", 2.0), (32, "6,7,8", 2.0)]),
    "yolov4-tiny": ("10,14, 23,27, 37,58, 81,82, 135,169, 344,319", [(32, "3,4,5", 1.05), (16, "1,2,3", 1.05)]),
}
BETA_NMS = 0.6


class Detection(ctypes.Structure):
    """Darknet's `detection`."""

    _fields_ = (
        ("box", ctypes.c_float * 4),
        ("classes", ctypes.c_int),
        ("prob", ctypes.POINTER(ctypes.c_float)),
        ("mask", ctypes.c_void_p),
        ("objectness", ctypes.c_float),
        ("sort_class", ctypes.c_int),
    )


def load_level(load, section, stride, priors):
    """Load a network of one detection layer. A pooling layer before it gives it its stride."""
    with tempfile.NamedTemporaryFile("w", suffix=".cfg") as file:
        file.write(f"[net]\nbatch=1\nheight={INPUT[0]}\nwidth={INPUT[1]}\nchannels={priors * (5 + CLASSES)}\n")
        file.write(f"[maxpool]\nsize={stride}\nstride={stride}\npadding=0\n{section}\n")
        file.flush()
        return load(file.name)


def before_pooling(level, stride):
    return np.ascontiguousarray(level.repeat(stride, 2).repeat(stride, 3))


def yolo_maps(head, codes, logits):
    return head.maps(np.hstack([codes, *scene.objectness_and_classes(logits)]))


def corners(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def answer(maps, boxes, scores):
    """Return the answer for centres and sizes in fractions of the photo, where a score of 0 means no object."""
    rows, classes = np.nonzero(scores)
    boxes = scene.clipped(corners(boxes[rows]) * PHOTO_CORNERS, PHOTO)
    return Answer(scene.named(head=maps), np.column_stack([boxes, scores[rows, classes], classes]))


def original(name):
    """Run the original darknet, with the detection sections of its own cfg file."""
    library = ctypes.CDLL(upstream_path("darknet/usr/lib/darknet/libdarknet.so"))
    library.parse_network_cfg.restype = ctypes.c_void_p
    library.get_network_boxes.restype = ctypes.POINTER(Detection)
    cfg = upstream_path(f"darknet/usr/share/darknet/cfg/{name}.cfg").read_text()
    sections = [
        re.sub(r"classes=\d+", f"classes={CLASSES}", text) for text in re.findall(r"\[(?:yolo|region)][^[]*", cfg)
    ]
    strides, priors = (32, 16, 8)[: len(sections)], 5 if name.startswith("yolov2") else 3
    networks = [
        load_level(lambda path: ctypes.c_void_p(library.parse_network_cfg(path.encode())), section, stride, priors)
        for section, stride in zip(sections, strides, strict=True)
    ]
    head = Head(scene.grids_of(strides), scene.centre_and_log_size(), priors, log_sizes=(-2.5, 1.5))

    def judge(codes, logits):
        maps, detections = yolo_maps(head, codes, logits), []
        for network, level, stride in zip(networks, maps, strides, strict=True):
            network_input, count = before_pooling(level, stride), ctypes.c_int()
            library.network_predict(network, network_input.ctypes.data_as(ctypes.c_void_p))
            thresholds = ctypes.c_float(SCORE_THRESHOLD), ctypes.c_float(0.5)  # the second is for class trees
            found = library.get_network_boxes(network, *PHOTO[::-1], *thresholds, None, 1, ctypes.byref(count))
            detections += found[: count.value]
        detections = (Detection * len(detections))(*detections)
        library.do_nms_sort(detections, len(detections), CLASSES, ctypes.c_float(IOU_THRESHOLD))
        boxes = np.reshape([detection.box[:] for detection in detections], (-1, 4))
        return answer(maps, boxes, np.reshape([detection.prob[:CLASSES] for detection in detections], (-1, CLASSES)))

    about = f"darknet 61c9d02e (Debian's build) with {name}.cfg: get_network_boxes, do_nms_sort. Clipped by hand"
    Scene(head, judge).fill(pair_level=len(strides) - 1).save(name, about)


def distance_iou(first, second):
    """Return the overlap by which AlexeyAB's darknet suppresses: box_diounms in its src/box.c."""
    a, b = corners(np.array([first, second]))
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    diagonal = np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])
    penalty = (np.square(first[:2] - second[:2]).sum() / np.square(diagonal).sum()) ** BETA_NMS
    return shared / (first[2:].prod() + second[2:].prod() - shared) - penalty


def suppress(boxes, scores):
    """Set the scores of suppressed boxes to 0, class by class."""
    for column in scores.T:
        kept = []
        for row in np.argsort(-column)[: np.count_nonzero(column)]:
            if any(distance_iou(boxes[better], boxes[row]) > IOU_THRESHOLD for better in kept):
                column[row] = 0
            else:
                kept.append(row)


def version_4(name):
    """Run OpenCV's Region layer. Only the Scaled YOLOv4 has new_coords=1 and letter_box=1."""
    import cv2

    (anchors, levels), is_scaled = V4_SECTIONS[name], name == "yolov4-csp"
    common = f"anchors={anchors}\nnum={len(anchors.split())}\nclasses={CLASSES}\nnew_coords={is_scaled:d}\nthresh=0"
    strides = [stride for stride, _, _ in levels]
    networks = [
        load_level(cv2.dnn.readNetFromDarknet, f"[yolo]\nmask={mask}\nscale_x_y={scale}\n{common}", stride, 3)
        for stride, mask, scale in levels
    ]
    head = Head(scene.grids_of(strides), scene.centre_and_log_size(), 3, log_sizes=(-2.5, 1.5))

    def judge(codes, logits):
        maps, outputs = yolo_maps(head, codes, logits), []
        for network, level, stride in zip(networks, maps, strides, strict=True):
            network.setInput(before_pooling(scene.sigmoid(level) if is_scaled else level, stride))
            outputs.append(network.forward())
        rows = np.vstack(outputs)
        boxes, scores = rows[:, :4], rows[:, 5:] * (rows[:, 5:] > SCORE_THRESHOLD)
        if is_scaled:  # the photo fills the input's height, and its width is rounded down
            share = (PHOTO[1] * INPUT[0] // PHOTO[0]) / INPUT[1]
            boxes = (boxes - [(1 - share) / 2, 0, 0, 0]) / [share, 1, share, 1]
        suppress(boxes, scores)
        return answer(maps, boxes, scores)

    about = f"OpenCV {cv2.__version__}: Region, with {name}.cfg's numbers. DIoU NMS and mapping back by hand"
    Scene(head, judge).fill(pair_level=int(np.argmin(strides))).save(name, about)


MAKERS = dict.fromkeys(("yolov2", "yolov2-tiny-voc", "yolov3", "yolov3-tiny"), original)
MAKERS |= dict.fromkeys(V4_SECTIONS, version_4)
