"""The code that a user of torch and torchvision would write, for a CPU or a GPU."""

from typing import Any

import torch
import torchvision.ops as vision
from torch import Tensor
from torch.nn import functional


def pool(x: Tensor, mode: str, *window: int) -> Tensor:
    return functional.max_pool2d(x, *window) if mode == "max" else functional.avg_pool2d(x, *window, False, False)


def region(x: Tensor, num: int, softmax: bool) -> Tensor:
    x = x.view(len(x), num, -1, x.shape[2] * x.shape[3])
    y = torch.sigmoid(x)
    y[:, :, 2:4] = x[:, :, 2:4]
    if softmax:
        y[:, :, 5:] = x[:, :, 5:].softmax(2)
    return y


def _prob_iou(boxes: Tensor, angles: Tensor) -> Tensor:
    """Return the ProbIoU of each pair of oriented boxes."""
    along, across, cos, sin = boxes[:, 2] ** 2 / 12, boxes[:, 3] ** 2 / 12, angles.cos(), angles.sin()
    spreads = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin
    (a, b, c), (dx, dy) = (v[:, None] + v for v in spreads), (v[:, None] - v for v in boxes.T[:2])
    sqrt_det, joint_det = (along * across).sqrt(), a * b - c * c
    similarity = torch.exp((2 * c * dx * dy - a * dy * dy - b * dx * dx) / (4 * joint_det))
    return 1 - (1 - similarity * (4 * sqrt_det[:, None] * sqrt_det / joint_det).sqrt()).clamp_(min=0).sqrt_()


def fast_nms(boxes: Tensor, scores: Tensor, angles: Tensor | None = None, threshold: float = 0.5) -> Tensor:
    order = scores.argsort(descending=True)
    boxes = boxes[order]
    overlaps = vision.box_iou(boxes, boxes) if angles is None else _prob_iou(boxes, angles[order])
    return order[overlaps.triu_(1).amax(0) <= threshold]


def rows(x: Tensor, threshold: float, iou: float, has_objectness: bool = False) -> list[Any]:
    """Decode a whole batch of `(batch, rows, fields)`, with one copy to the host."""
    if has_objectness:
        images, row_ids = torch.nonzero(x[..., 4] > threshold, as_tuple=True)
        passing = x[images, row_ids]
        scores, classes = (passing[:, 5:] * passing[:, 4:5]).max(1)
        images, boxes, classes, scores = (
            tensor[scores > threshold] for tensor in (images, passing[:, :4], classes, scores)
        )
    else:
        scores, classes = x[..., 4:].max(2)
        images, row_ids = torch.nonzero(scores > threshold, as_tuple=True)
        boxes, scores, classes = x[images, row_ids, :4], scores[images, row_ids], classes[images, row_ids]
    boxes = vision.box_convert(boxes, "cxcywh", "xyxy")
    kept = vision.batched_nms(boxes, scores, images * x.shape[2] + classes, iou)
    table = torch.column_stack([boxes, scores, classes, images])[kept].cpu().numpy()
    return [(part[:, :4], part[:, 4], part[:, 5]) for part in (table[table[:, 6] == image] for image in range(len(x)))]
