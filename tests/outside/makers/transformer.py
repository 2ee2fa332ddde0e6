"""Detectors whose rows are queries."""

from types import SimpleNamespace

import numpy as np
import torch

from .scene import PHOTO, Answer, Head, Scene
from .stand_ins import blank_photo, installed

QUERIES = 300


def fractions(rng, log_size):
    """Draw a centre and a size, in fractions of the input."""
    return np.concatenate([rng.uniform(0.1, 0.95, 2), np.exp(log_size) * rng.uniform(0.8, 1.2, 2)])


def query_head(count=QUERIES):
    return Head([(1, count)], fractions, classes=5, log_sizes=(-3, -1))


def outputs_of(codes, logits):
    """Return a model's outputs. Queries without an object get a small box in the middle."""
    boxes = np.where(codes.any(1, keepdims=True), codes, np.float32([0.5, 0.5, 0.125, 0.125]))
    return {"logits": torch.tensor(logits[None]), "pred_boxes": torch.tensor(boxes[None])}


def as_rows(result):
    return np.column_stack([result["boxes"], result["scores"], result["labels"]])


def save(name, head, judge, about, has_limit=False):
    Scene(head, judge).fill(nms=False).save(name, about, input_size=None)
    if has_limit:

        def judge_with_runners_up(codes, logits):
            """Give the first twenty objects a second class, so that there are more objects than queries."""
            rows = np.arange(20)
            logits[rows, (logits[rows].argmax(1) + 1) % head.classes] = 2.6 + rows / 50
            return judge(codes, logits)

        Scene(head, judge_with_runners_up).crowd(QUERIES).save(f"{name}--crowded", about, input_size=None)


def with_processor(name):
    """Run the post-processing of transformers at its default threshold. D-FINE's checkpoints name RT-DETR's."""
    import transformers

    kind = {"detr": "Detr", "yolos": "Yolos", "d-fine": "RTDetr", "owlvit": "OwlViT"}[name] + "ImageProcessor"
    processor = getattr(transformers, kind)()
    patches = (768 // 32) ** 2  # of owlvit-base-patch32

    def judge(codes, logits):
        if name in ("detr", "yolos"):  # the last column means no object
            logits = np.hstack([logits, np.zeros_like(logits[:, :1])])
        outputs = outputs_of(codes, logits)
        (result,) = processor.post_process_object_detection(SimpleNamespace(**outputs), target_sizes=[PHOTO])
        return Answer(outputs, as_rows(result))

    head = query_head({"owlvit": patches, "d-fine": QUERIES}.get(name, 100))
    save(name, head, judge, f"{installed('transformers')}: {kind}", has_limit=name == "d-fine")


def rtdetr(name):
    from ultralytics.models.rtdetr import RTDETRPredictor
    from ultralytics.nn.modules.head import RTDETRDecoder

    head, predictor = query_head(), RTDETRPredictor()
    decoder = RTDETRDecoder(head.classes, ndl=1)
    predictor.model, predictor.batch = SimpleNamespace(names=dict(enumerate("abcde"))), [["photo"]]

    def judge(codes, logits):
        outputs = outputs_of(codes, logits)
        chosen = decoder.postprocess(outputs["pred_boxes"], outputs["logits"].sigmoid())
        return Answer(outputs, predictor.postprocess(chosen, None, [blank_photo(PHOTO)])[0].boxes.data)

    save(name, head, judge, f"{installed('ultralytics')}: RTDETRDecoder.postprocess, RTDETRPredictor", has_limit=True)


def rf_detr(name):
    from rfdetr.models.postprocess import PostProcess

    def judge(codes, logits):
        logits, boxes = outputs_of(codes, logits).values()
        (result,) = PostProcess()({"pred_logits": logits, "pred_boxes": boxes}, torch.tensor([PHOTO]))
        return Answer({"dets": boxes, "labels": logits}, as_rows(result)).above(0.5)  # the default of its predict()

    save(name, query_head(), judge, f"{installed('rfdetr')}: PostProcess", has_limit=True)


MAKERS = dict.fromkeys(("detr", "yolos", "d-fine", "owlvit"), with_processor) | {"rtdetr": rtdetr, "rf-detr": rf_detr}
