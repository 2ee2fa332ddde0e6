"""Makes the vectors of further families: seeded tensors of one scene, and what each framework decodes from them.

The judge is the framework's own code, with its last layers replaced by the tensors. It does not import detectpp.

    efficientdet   effdet 0.4.1: ResizePad, DetBenchPredict
    centernet      mmdet 3.3.0 (mmcv-lite 2.1.0): CenterNetHead
    rf-detr        rfdetr 1.13.0: PostProcess
    d-fine         transformers 5.27.1: RTDetrImageProcessor, which D-FINE's checkpoints name
    yolos          transformers 5.27.1: YolosImageProcessor
    yolo-nas       super-gradients 3.7.1: NDFLHeads, PPYoloEPostPredictionCallback, ComposeProcessing
    ppyoloe        paddledet 2.6.0 (paddlepaddle 3.3.1): PPYOLOEHead, MultiClassNMS
    yolo26-pose    ultralytics 8.4.190: Pose26, PosePredictor
    yolo26-seg     ultralytics 8.4.190: Segment26, SegmentationPredictor

Their pins conflict, so install them with --no-deps beside torch 2.14.1, and add what their imports ask for.

Each file holds `tensor_NAME` in the runtime's order, `image_size` and `input_size` (w, h), `score_threshold`,
`iou_threshold` (NaN where no NMS runs) and `expected`: x1, y1, x2, y2 in the photo, score and class, best first.
A class is its column. `keypoints` are x, y and visibility. `masks` have the input's size, and `photo_masks` the
photo's. `resized_size` is the photo's size inside the input, where that is smaller than would fit.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from makers.stand_ins import Fixed, UnusedModule, fixed_layers
from PIL import Image
from torchvision.ops import box_convert, box_iou

HERE = Path(__file__).parent
PHOTO, INPUT, CLASSES = (500, 375), (224, 160), 3
MARGIN = 1e-3
# Corners in fractions of the photo, and the score of each class.
SCENE = [
    ((0.06, 0.10, 0.36, 0.70), {0: 0.92}),
    ((0.13, 0.13, 0.43, 0.73), {0: 0.80}),  # an IoU of 0.57 with the first: between the usual thresholds
    ((0.50, 0.08, 0.78, 0.40), {1: 0.86, 2: 0.62}),  # two classes at once
    ((0.74, 0.55, 1.05, 1.04), {2: 0.74}),  # over the edge, to show clipping
    ((0.50, 0.70, 0.62, 0.88), {1: 0.68}),
    ((0.03, 0.04, 0.97, 0.96), {2: 0.57}),  # for the coarse levels
]


def noise(rng, mean, deviation, *shape):
    """Background values, in coarse steps so that they compress."""
    return (np.round(rng.normal(mean, deviation, shape) * 8) / 8).astype(np.float32)


def logit(probability):
    return np.log(probability / (1 - probability))


def objects(size, corner=(0, 0)):
    """The scene, for a photo of this size at this place in the input."""
    return [(np.multiply(box, (*size, *size)) + np.tile(corner, 2), scores) for box, scores in SCENE]


def centre_and_size(boxes):
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def fire(rng, logits, scores, rank):
    """Writes an object's scores into one row, lower for each row that came before."""
    for column, score in scores.items():
        logits[column] = logit(score * 0.87**rank) + rng.normal(0, 0.03)


def to_maps(rows, grids):
    """Cuts rows into a (1, channels, H, W) map for each grid of (H, W)."""
    cells = np.array([height * width for height, width in grids])
    parts = np.split(rows.reshape(cells.sum(), -1), cells.cumsum()[:-1])
    return [np.ascontiguousarray(part.T).reshape(1, -1, *grid) for part, grid in zip(parts, grids, strict=True)]


def named(**maps):
    return {f"{name}_{at}": level for name, levels in maps.items() for at, level in enumerate(levels)}


def check_margins(scores, score_threshold, boxes=None, iou_threshold=None):
    """No rounding may change the answer. `scores` is (rows, classes), and `boxes` are corners."""
    scores = torch.as_tensor(scores)
    passed = scores > score_threshold
    assert (scores - score_threshold).abs().min() > MARGIN
    assert scores[passed].sort().values.diff().min() > 1e-5
    if boxes is not None:
        boxes = torch.as_tensor(boxes)[passed.any(1)]
        assert (box_iou(boxes, boxes) - iou_threshold).abs().min() > MARGIN


def save(name, tensors, found, score_threshold, iou_threshold=np.nan, *, photo=PHOTO, size=INPUT, each=None, **more):
    """`found` is rows as in `expected`, and `each` has further arrays with an entry for each of them."""
    each = {"expected": np.asarray(found, np.float32)} | (each or {})
    order = np.argsort(-each["expected"][:, 4], kind="stable")
    np.savez_compressed(
        HERE / name,
        **{f"tensor_{key}": np.ascontiguousarray(tensor) for key, tensor in tensors.items()},
        **{key: np.asarray(values)[order] for key, values in each.items()},
        image_size=photo,
        input_size=size,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        **more,
    )


def efficientdet():
    """D0's anchors, on an input that the two coarsest strides do not divide. effdet sets no threshold: 0.3 is ours."""
    from effdet import DetBenchPredict, get_efficientdet_config
    from effdet.anchors import Anchors, clip_boxes_xyxy, decode_box_outputs
    from effdet.data.transforms import ResizePad

    rng = np.random.default_rng(0)
    config = get_efficientdet_config("tf_efficientdet_d0")
    config.image_size, config.num_classes = INPUT[::-1], CLASSES
    _, placed = ResizePad(INPUT[::-1])(Image.new("RGB", PHOTO), {})
    resized = np.divide(PHOTO, placed["img_scale"])
    anchors = Anchors.from_config(config)
    centres, sizes = centre_and_size(anchors.boxes.numpy())
    logits, codes = noise(rng, -6, 0.6, len(sizes), CLASSES), noise(rng, 0, 0.15, len(sizes), 4)
    free = np.ones(len(sizes))
    for box, scores in objects(resized):
        box = box[[1, 0, 3, 2]]
        overlaps = box_iou(torch.tensor(box[None]).float(), anchors.boxes)[0].numpy() * free
        for rank, row in enumerate(np.flatnonzero(overlaps > 0.5)[::-1][:8]):  # coarsest first, to show uneven steps
            centre, size = centre_and_size(box + rng.normal(0, 0.4, 4))
            codes[row], free[row] = [*(centre - centres[row]) / sizes[row], *np.log(size / sizes[row])], 0
            fire(rng, logits[row], scores, rank)
    class_maps, box_maps = (to_maps(rows, anchors.feat_sizes[config.min_level :]) for rows in (logits, codes))

    network = Fixed([[torch.tensor(level) for level in maps] for maps in (class_maps, box_maps)])
    network.config = config
    photo = {"img_scale": torch.tensor([placed["img_scale"]]), "img_size": torch.tensor([PHOTO]).float()}
    (found,) = DetBenchPredict(network)(torch.zeros(1), photo)
    found = found[found[:, 4] > 0.3]
    found[:, 5] -= 1  # effdet counts classes from 1

    boxes = clip_boxes_xyxy(decode_box_outputs(torch.tensor(codes), anchors.boxes, True), torch.tensor(resized))
    check_margins(torch.tensor(logits).sigmoid(), 0.3, boxes, 0.5)
    save("efficientdet-maps", named(cls=class_maps, box=box_maps), found, 0.3, 0.5)
    save("efficientdet-rows", {"class_outputs": logits[None], "box_outputs": codes[None]}, found, 0.3, 0.5)


def centernet():
    """The authors' names and logits, with their centred fit, which is exact for this photo. 0.3 is for drawing."""
    from mmdet.models.dense_heads import CenterNetHead
    from mmengine import ConfigDict

    rng = np.random.default_rng(0)
    photo, gain, top = (560, 350), 0.4, 10
    grid = (INPUT[1] // 4, INPUT[0] // 4)
    cells = np.indices(grid).reshape(2, -1).T[:, ::-1]
    heat = noise(rng, -6, 0.6, len(cells), CLASSES)
    sizes, offsets = noise(rng, 4, 0.8, len(cells), 2), noise(rng, 0.5, 0.1, len(cells), 2)
    for box, scores in objects(np.multiply(photo, gain), (0, top)):
        centre, size = centre_and_size(box / 4)
        squares = ((cells - np.floor(centre)) ** 2).sum(1)
        for row in np.flatnonzero(squares <= 4):
            sizes[row] = size + rng.normal(0, 0.2, 2)
            offsets[row] = np.clip(centre - cells[row], 0, 1) + rng.normal(0, 0.02, 2)
            fire(rng, heat[row], scores, squares[row] * 2)
    tensors = {name: to_maps(rows, [grid])[0] for name, rows in {"hm": heat, "wh": sizes, "reg": offsets}.items()}

    head = CenterNetHead(1, 1, CLASSES, test_cfg=ConfigDict(topk=100, local_maximum_kernel=3, max_per_img=100))
    head.heatmap_head, head.wh_head, head.offset_head = fixed_layers(tensors.values())
    placed = {"batch_input_shape": INPUT[::-1], "border": (top, INPUT[1] - top, 0, INPUT[0])}
    (result,) = head.predict_by_feat(*head([None]), [placed | {"scale_factor": (gain, gain)}])
    found = np.column_stack([result.bboxes, result.scores, result.labels])

    check_margins(torch.tensor(heat).sigmoid(), 0.3)
    save("centernet", tensors, found[found[:, 4] > 0.3], 0.3, photo=photo)


def queries(rng, count, columns):
    """Logits and boxes of a set predictor: for each object one query, and a weak one beside it."""
    logits = noise(rng, -5, 0.7, 1, count, columns)
    boxes = np.dstack([rng.uniform(0.1, 0.9, (1, count, 2)), rng.uniform(0.02, 0.2, (1, count, 2))]).astype(np.float32)
    for (box, scores), rows in zip(objects((1, 1)), rng.choice(count, (len(SCENE), 2), replace=False), strict=True):
        for rank, row in zip((0, 12), rows, strict=True):
            boxes[0, row] = np.concatenate(centre_and_size(box + rng.normal(0, 0.003, 4)))
            fire(rng, logits[0, row], scores, rank)
    return torch.tensor(logits), torch.tensor(boxes)


def as_rows(result):
    return np.column_stack([result["boxes"], result["scores"], result["labels"]])


def rf_detr():
    """Nano, whose input is square. The tensor named `labels` holds logits."""
    from rfdetr.models.postprocess import PostProcess

    logits, boxes = queries(np.random.default_rng(0), 300, CLASSES + 2)
    (result,) = PostProcess()({"pred_logits": logits, "pred_boxes": boxes}, torch.tensor([PHOTO[::-1]]))
    found = as_rows(result)
    check_margins(logits[0].sigmoid(), 0.5)
    save("rf-detr", {"dets": boxes, "labels": logits}, found[found[:, 4] > 0.5], 0.5, size=(384, 384))


def d_fine():
    from transformers import RTDetrImageProcessor

    logits, boxes = queries(np.random.default_rng(1), 300, CLASSES + 2)
    outputs = SimpleNamespace(logits=logits, pred_boxes=boxes)
    (result,) = RTDetrImageProcessor().post_process_object_detection(outputs, target_sizes=[PHOTO[::-1]])
    check_margins(logits[0].sigmoid(), 0.5)
    save("d-fine", vars(outputs), as_rows(result), 0.5, size=(640, 640))


def yolos():
    """The last column is "no object". The input's size is the one that the processor chooses."""
    from transformers import YolosImageProcessor

    logits, boxes = queries(np.random.default_rng(2), 100, CLASSES + 2)
    logits[..., -1] = 0
    logits += torch.tensor(noise(np.random.default_rng(3), 3, 1, 1, 100, 1))  # which a softmax ignores
    processor, outputs = YolosImageProcessor(), SimpleNamespace(logits=logits, pred_boxes=boxes)
    height, width = processor(Image.new("RGB", PHOTO), return_tensors="pt")["pixel_values"].shape[2:]
    (result,) = processor.post_process_object_detection(outputs, target_sizes=[PHOTO[::-1]])
    check_margins(logits[0].softmax(1)[:, :-1], 0.5)
    save("yolos", vars(outputs), as_rows(result), 0.5, size=(width, height))


def dense(rng, scene, strides, classes=CLASSES, firing=6):
    """A head that gives four distances from each cell's centre, on which the cells nearest to an object fire.

    `owners` has each row's object, or -1. `points` are in pixels, and `sides` in cells.
    """
    grids = [(INPUT[1] // stride, INPUT[0] // stride) for stride in strides]
    steps = np.repeat(strides, [height * width for height, width in grids])[:, None]
    points = (np.vstack([np.indices(grid).reshape(2, -1).T[:, ::-1] for grid in grids]) + 0.5) * steps
    logits, sides = noise(rng, -7.5, 0.6, len(steps), classes), np.abs(noise(rng, 2, 0.6, len(steps), 4))
    owners = np.full(len(steps), -1)
    for at, (box, scores) in enumerate(scene):
        centre, size = centre_and_size(box)
        distances = np.hstack([points - box[:2], box[2:] - points]) / steps
        cost = np.linalg.norm((points - centre) / size, axis=1) + 0.3 * np.abs(np.log(size.mean() / steps[:, 0] / 5))
        cost[(owners >= 0) | (distances.min(1) < 0.2) | (distances.max(1) > 15)] = np.inf
        for rank, row in enumerate(np.argsort(cost, kind="stable")[: min(firing, np.isfinite(cost).sum())]):
            sides[row], owners[row] = distances[row] + rng.normal(0, 0.4, 4) / steps[row], at
            fire(rng, logits[row], {column % classes: score for column, score in reversed(scores.items())}, rank)
    return SimpleNamespace(grids=grids, steps=steps, points=points, logits=logits, sides=sides, owners=owners)


def binned(rng, head):
    """Logits of 17 bins for each side, which peak at its distance."""
    bins = np.maximum(8 - 1.5 * (np.arange(17) - head.sides[..., None]) ** 2, -3)
    return to_maps((np.round(bins * 8) / 8 + noise(rng, 0, 0.08, *bins.shape)).astype(np.float32), head.grids)


def yolo_nas():
    """As with 636 in 640, the photo is fitted into four pixels less than the input."""
    from super_gradients.training.models.detection_models.pp_yolo_e import PPYoloEPostPredictionCallback
    from super_gradients.training.models.detection_models.yolo_nas.dfl_heads import NDFLHeads
    from super_gradients.training.processing import processing
    from super_gradients.training.utils.predict import DetectionPrediction

    rng = np.random.default_rng(0)
    strides, photo = (8, 16, 32), np.zeros((*PHOTO[::-1], 3), np.uint8)
    fit = processing.DetectionLongestMaxSizeRescale((INPUT[1] - 4, INPUT[0] - 4))
    steps = processing.ComposeProcessing([fit, processing.DetectionCenterPadding(INPUT[::-1], 114)])
    resized = fit.preprocess_image(photo)[0].shape[1::-1]
    made = dense(rng, objects(resized, np.subtract(INPUT, resized) // 2), strides)
    box_maps, class_maps = binned(rng, made), to_maps(made.logits, made.grids)

    level = {"inter_channels": 8, "width_mult": 1, "first_conv_group_size": 0}
    head = NDFLHeads(CLASSES, (8, 8, 8), [{"YoloNASDFLHead": level | {"stride": stride}} for stride in strides])
    head.head1, head.head2, head.head3 = (
        Fixed([torch.tensor(level) for level in pair]) for pair in zip(box_maps, class_maps, strict=True)
    )
    (boxes, scores), _ = head([torch.zeros(1, 8, *grid) for grid in made.grids])
    select = PPYoloEPostPredictionCallback(score_threshold=0.25, nms_threshold=0.7, nms_top_k=1024, max_predictions=300)
    kept = select((boxes, scores))[0].numpy()
    result = DetectionPrediction(kept[:, :4], "xyxy", kept[:, 4], kept[:, 5], INPUT[::-1])
    result = steps.postprocess_predictions(result, steps.preprocess_image(photo)[1])
    found = np.column_stack([result.bboxes_xyxy, result.confidence, result.labels])

    check_margins(scores[0], 0.25, boxes[0], 0.7)
    save("yolo-nas-maps", named(box=box_maps, cls=class_maps), found, 0.25, 0.7, resized_size=resized)
    save("yolo-nas-rows", {"boxes": boxes, "scores": scores}, found, 0.25, 0.7, resized_size=resized)


def ppyoloe():
    """PP-YOLOE+, stretched, with the coarsest level first. The rows are those of `exclude_nms`, at a scale of 1."""
    import paddle
    from ppdet.modeling.heads.ppyoloe_head import PPYOLOEHead
    from ppdet.modeling.layers import MultiClassNMS

    rng = np.random.default_rng(1)
    made = dense(rng, objects(INPUT), (32, 16, 8))
    box_maps, class_maps = binned(rng, made), to_maps(made.logits, made.grids)

    nms = MultiClassNMS(score_threshold=0.01, nms_top_k=1000, keep_top_k=300, nms_threshold=0.7)
    head = PPYOLOEHead([8, 8, 8], CLASSES, nms=nms)
    head.eval()
    for layer, level in zip([*head.pred_reg, *head.pred_cls], box_maps + class_maps, strict=True):
        layer.forward = lambda _, level=level: paddle.to_tensor(level)
    outputs = head([paddle.zeros([1, 8, *grid]) for grid in made.grids])
    kept, *_ = head.post_process(outputs, paddle.to_tensor([np.divide(INPUT, PHOTO)[::-1].tolist()]))
    found = kept.numpy()[:, [2, 3, 4, 5, 1, 0]]
    head.exclude_nms = True
    boxes, scores = (tensor.numpy() for tensor in head.post_process(outputs, paddle.ones([1, 2]))[:2])

    check_margins(scores[0].T, 0.01, boxes[0], 0.7)
    save("ppyoloe-maps", named(box=box_maps, cls=class_maps), found, 0.01, 0.7)
    save("ppyoloe-rows", {"boxes": boxes, "scores": scores}, found, 0.01, 0.7)


def yolo26(head, made, end_to_end, **more):
    """Runs an Ultralytics head as it is exported. `more` has the rows that its further branches give."""
    maps = {name: to_maps(rows, made.grids) for name, rows in ({"cv2": made.sides, "cv3": made.logits} | more).items()}
    for name, levels in maps.items():
        setattr(head, name, fixed_layers(levels))
        setattr(head, f"one2one_{name}", fixed_layers(levels))
    head.stride, head.export = torch.tensor([8.0, 16.0, 32.0]), True
    features = [torch.zeros(1, 16, *grid) for grid in made.grids]

    head.end2end = False
    rows = head.eval()(features)
    rows = (rows[0] if isinstance(rows, tuple) else rows)[0].T
    check_margins(rows[:, 4 : 4 + head.nc], 0.25, box_convert(rows[:, :4], "cxcywh", "xyxy"), 0.7)
    head.end2end = end_to_end
    return list(maps.values()), head(features)


def predict(predictor_class, head, outputs, **options):
    """The result of an Ultralytics predictor, at its default thresholds."""
    predictor = predictor_class(overrides=options)
    assert (predictor.args.conf, predictor.args.iou) == (0.25, 0.7)
    names = {column: str(column) for column in range(head.nc)}
    predictor.model = SimpleNamespace(names=names, end2end=head.end2end, kpt_shape=(17, 3))
    predictor.batch = [["photo"]]
    photo = np.zeros((*PHOTO[::-1], 3), np.uint8)
    return predictor.postprocess([tensor.clone() for tensor in outputs], torch.zeros(1, 3, *INPUT[::-1]), [photo])[0]


def yolo26_pose(end_to_end):
    """The maps are the one-to-many head's, and need NMS. The rows are the one-to-one head's, end to end."""
    from ultralytics.models.yolo.pose import PosePredictor
    from ultralytics.nn.modules.head import Pose26

    rng = np.random.default_rng(0)
    scene = objects((213, 160), (5, 0))
    made = dense(rng, scene, (8, 16, 32), classes=1, firing=1 if end_to_end else 6)
    joints = noise(rng, 0, 0.8, len(made.points), 17, 3)
    for at, (box, _) in enumerate(scene):
        places, visible = rng.uniform(box[:2], box[2:], (17, 2)), rng.normal(1.5, 2, (17, 1))
        for row in np.flatnonzero(made.owners == at):
            offsets = (places + rng.normal(0, 0.4, (17, 2)) - made.points[row]) / made.steps[row]
            joints[row] = np.hstack([offsets, visible])

    head = Pose26(1, (17, 3), reg_max=1, end2end=True, ch=(16, 16, 16))
    (boxes, classes, keypoints), rows = yolo26(head, made, end_to_end, cv4_kpts=joints)
    result = predict(PosePredictor, head, [rows])
    each = {"keypoints": result.keypoints.data}
    if end_to_end:
        save("yolo26-pose-rows", {"output0": rows}, result.boxes.data, 0.25, each=each)
    else:
        tensors = named(box=boxes, cls=classes, keypoints=keypoints)
        save("yolo26-pose-maps", tensors, result.boxes.data, 0.25, 0.7, each=each)


def yolo26_seg(end_to_end):
    """As for pose. Each object has a prototype of its own: an ellipse that passes beyond its box."""
    from ultralytics.models.yolo.segment import SegmentationPredictor
    from ultralytics.nn.modules.head import Segment26

    rng = np.random.default_rng(0)
    scene = objects((213, 160), (5, 0))
    made = dense(rng, scene, (8, 16, 32), firing=1 if end_to_end else 6)
    weights = noise(rng, 0, 0.3, len(made.points), 32)
    prototypes = noise(rng, 0, 0.4, 1, 32, INPUT[1] // 16, INPUT[0] // 16).repeat(4, 2).repeat(4, 3)
    pixels = (np.indices(prototypes.shape[2:]).transpose(1, 2, 0)[..., ::-1] + 0.5) * 4
    for at, (box, _) in enumerate(scene):
        centre, size = centre_and_size(box)
        prototypes[0, 5 * at] = np.round(np.maximum(1.1 - (((pixels - centre) / size * 2) ** 2).sum(2), -1) * 64) / 16
        weights[made.owners == at] = rng.normal(0, 0.05, ((made.owners == at).sum(), 32)) + 2 * np.eye(32)[5 * at]

    head = Segment26(CLASSES, 32, 16, reg_max=1, end2end=True, ch=(16, 16, 16))
    head.proto = Fixed(torch.tensor(prototypes))
    (boxes, classes, coefficients), outputs = yolo26(head, made, end_to_end, cv4=weights)
    result, native = (predict(SegmentationPredictor, head, outputs, retina_masks=large) for large in (False, True))
    assert torch.equal(result.boxes.data, native.boxes.data)
    each = {"masks": result.masks.data.bool(), "photo_masks": native.masks.data.bool()}
    if end_to_end:
        save("yolo26-seg-rows", {"output0": outputs[0], "output1": outputs[1]}, result.boxes.data, 0.25, each=each)
    else:
        tensors = named(box=boxes, cls=classes, coefficients=coefficients) | {"prototypes": prototypes}
        save("yolo26-seg-maps", tensors, result.boxes.data, 0.25, 0.7, each=each)


if __name__ == "__main__":
    sys.meta_path.append(UnusedModule)
    torch.set_grad_enabled(False)
    efficientdet()
    centernet()
    rf_detr()
    d_fine()
    yolos()
    for end_to_end in (False, True):
        yolo26_pose(end_to_end)
        yolo26_seg(end_to_end)
    yolo_nas()
    ppyoloe()
