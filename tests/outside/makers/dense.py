"""Other dense detectors. Where a framework's own score threshold is for evaluation, its demo's is applied later."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import torchvision

from . import scene
from .scene import CLASSES, EVEN_PHOTO, INPUT, PHOTO, Answer, Head, Scene
from .stand_ins import Fixed, blank_photo, features, installed, upstream_module

STRETCH = np.divide(INPUT, PHOTO)[::-1]  # x and y


def side_head(strides, size=INPUT):
    return Head(scene.grids_of(strides, size), scene.sides, log_sizes=(-1, 1.5))


def import_mmdet():
    """Import MMDetection with torchvision's NMS kernel, since mmcv-lite has none. Return its registry of models."""
    import importlib

    from mmdet.registry import MODELS
    from mmdet.utils import register_all_modules

    register_all_modules()
    kernels = SimpleNamespace(
        nms=lambda boxes, scores, iou_threshold, offset: torchvision.ops.nms(boxes, scores, iou_threshold)
    )
    importlib.import_module("mmcv.ops.nms").ext_module = kernels
    return MODELS


def mmdet_config(path):
    import mmdet
    from mmengine import Config

    return Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / path).model


def mmdet_rows(layer, branches, **photo):
    branches = [[torch.tensor(level) for level in maps] for maps in branches]
    photo |= {"img_shape": INPUT, "batch_input_shape": INPUT}
    (result,) = layer.predict_by_feat(*branches, batch_img_metas=[photo], rescale=True)
    return np.column_stack([result.bboxes, result.scores, result.labels])


def rtmdet(name):
    models, config = import_mmdet(), mmdet_config("rtmdet/rtmdet_l_8xb32-300e_coco.py")
    layer = models.build(config.bbox_head | {"num_classes": CLASSES, "test_cfg": config.test_cfg})
    head = Head(scene.grids_of(config.bbox_head.anchor_generator.strides), scene.sides, log_sizes=(1, 3.7))

    def judge(codes, logits):
        maps = {"cls": head.maps(logits), "box": head.maps(codes)}
        return Answer(scene.named(**maps), mmdet_rows(layer, maps.values(), scale_factor=(0.4, 0.4))).above(0.3)

    about = f"{installed('mmdet')} with RTMDet-l's config: RTMDetSepBNHead"
    Scene(head, judge, EVEN_PHOTO).fill().save(name, about)


def centernet(name):
    models, config = import_mmdet(), mmdet_config("centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py")
    layer = models.build(config.bbox_head | {"num_classes": CLASSES, "test_cfg": config.test_cfg})
    head = Head(scene.grids_of([4]), scene.centre_and_size, log_sizes=(0.5, 2.5))

    def judge(codes, logits):
        maps = {"hm": head.maps(scene.sigmoid(logits)), "wh": head.maps(codes[:, 2:]), "reg": head.maps(codes[:, :2])}
        rows = mmdet_rows(layer, maps.values(), scale_factor=(0.4, 0.4), border=(10, 150, 0, 224))
        return Answer({key: levels[0] for key, levels in maps.items()}, rows).above(0.3)

    about = f"{installed('mmdet')} with its ResNet-18 config: CenterNetHead"
    Scene(head, judge, EVEN_PHOTO).fill(nms=False).save(name, about)
    Scene(head, judge, EVEN_PHOTO).crowd(130).save(f"{name}--crowded", about)


def nanodet(name):
    """Run MMDetection's GFLHead, from which NanoDet's heads derive, with the numbers of NanoDet's configs and heads."""
    from mmengine import ConfigDict

    if name == "nanodet":  # which keeps the photo's shape
        strides, offset, gain = [8, 16, 32], 0.5, np.full(2, STRETCH.min())
    else:
        strides, offset, gain = [8, 16, 32, 64], 0.0, STRETCH
    padding = (INPUT[::-1] - gain * PHOTO[::-1]) / 2
    points = {"type": "AnchorGenerator", "strides": strides, "center_offset": offset, "ratios": [1], "scales": [5]}
    rules = ConfigDict(nms_pre=1000, score_thr=0.05, nms={"type": "nms", "iou_threshold": 0.6}, max_per_img=100)
    config = {"type": "GFLHead", "num_classes": CLASSES, "in_channels": 1, "stacked_convs": 1, "reg_max": 7}
    layer = import_mmdet().build(config | {"anchor_generator": points, "test_cfg": rules})
    head = side_head(strides)

    def judge(codes, logits):
        bins, scores = scene.binned(codes, layer.reg_max + 1), scene.sigmoid(logits)
        rows = mmdet_rows(layer, [head.maps(logits), head.maps(bins)], scale_factor=(1, 1))
        rows[:, :4] = scene.clipped((rows[:, :4] - np.tile(padding, 2)) / np.tile(gain, 2), PHOTO)
        if name == "nanodet":
            return Answer(scene.named(cls_pred=head.by_level(scores), dis_pred=head.by_level(bins)), rows).above(0.35)
        return Answer({"output": np.hstack([scores, bins])[None]}, rows).above(0.35)

    about = f"{installed('mmdet')}: GFLHead, with the numbers of RangiLyu/nanodet. Mapped back by hand"
    Scene(head, judge).fill().save(name, about)


def yolo_nas(name):
    """Fit the photo into four pixels less than the input, as its pipeline does with 636 in 640."""
    from super_gradients.training.models.detection_models.pp_yolo_e import PPYoloEPostPredictionCallback
    from super_gradients.training.models.detection_models.yolo_nas.dfl_heads import NDFLHeads
    from super_gradients.training.processing import processing
    from super_gradients.training.utils.predict import DetectionPrediction

    defaults, strides = processing.default_yolo_nas_coco_processing_params(), (8, 16, 32)
    fit = processing.DetectionLongestMaxSizeRescale((INPUT[0] - 4, INPUT[1] - 4))
    steps = processing.ComposeProcessing([fit, processing.DetectionCenterPadding(INPUT, 114)])
    placement = steps.preprocess_image(blank_photo(PHOTO))[1]
    level = {"inter_channels": 8, "width_mult": 1, "first_conv_group_size": 0}
    layer = NDFLHeads(CLASSES, (8, 8, 8), [{"YoloNASDFLHead": level | {"stride": stride}} for stride in strides])
    select = PPYoloEPostPredictionCallback(
        score_threshold=defaults["conf"], nms_threshold=defaults["iou"], nms_top_k=1024, max_predictions=300
    )
    head = side_head(strides)

    def judge(codes, logits):
        maps = {"box": head.maps(scene.binned(codes, layer.reg_max + 1)), "cls": head.maps(logits)}
        pairs = zip(*maps.values(), strict=True)
        layer.head1, layer.head2, layer.head3 = (Fixed([torch.tensor(level) for level in pair]) for pair in pairs)
        kept = select(layer(features(head.grids))[0])[0].numpy()
        result = DetectionPrediction(kept[:, :4], "xyxy", kept[:, 4], kept[:, 5], INPUT)
        result = steps.postprocess_predictions(result, placement)
        return Answer(scene.named(**maps), np.column_stack([result.bboxes_xyxy, result.confidence, result.labels]))

    about = f"{installed('super-gradients')}: NDFLHeads, PPYoloEPostPredictionCallback, ComposeProcessing"
    Scene(head, judge).fill().save(name, about, resized_size=fit.preprocess_image(blank_photo(PHOTO))[0].shape[:2])


def paddle_scene(layer, strides, bin_count, box_layers, class_layers, tensors_of):
    """Return a scene whose judge is a head of PaddleDetection, with the threshold at which its demo draws."""
    import paddle

    layer.eval()
    head = side_head(strides)

    def judge(codes, logits):
        bins = scene.binned(codes, bin_count)
        for last, level in zip([*box_layers, *class_layers], head.maps(bins) + head.maps(logits), strict=True):
            last.forward = lambda _, level=level: paddle.to_tensor(level)
        outputs = layer([paddle.zeros([1, 8, *grid]) for grid in head.grids])
        kept = layer.post_process(outputs, paddle.to_tensor([STRETCH[::-1].tolist()]))[0].numpy()
        rows = kept[:, [2, 3, 4, 5, 1, 0]] if kept.shape[-1] == 6 else []
        return Answer(tensors_of(head, bins, logits), rows).above(0.5)

    return Scene(head, judge).fill(pair_level=int(np.argmin(strides)))


def ppyoloe(name):
    from ppdet.modeling.heads.ppyoloe_head import PPYOLOEHead
    from ppdet.modeling.layers import MultiClassNMS

    def tensors_of(head, bins, logits):
        return scene.named(box=head.maps(bins), cls=head.maps(logits))

    nms = MultiClassNMS(score_threshold=0.01, nms_top_k=1000, keep_top_k=300, nms_threshold=0.7)  # ppyoloe_plus_crn.yml
    layer = PPYOLOEHead([8, 8, 8], CLASSES, nms=nms)
    built = paddle_scene(layer, layer.fpn_strides, layer.reg_channels, layer.pred_reg, layer.pred_cls, tensors_of)
    built.save(name, f"{installed('paddledet')}: PPYOLOEHead, MultiClassNMS")


def picodet(name):
    """Use the numbers of configs/picodet/_base_/picodet_v2.yml. PaddleDetection does not clip."""
    from ppdet.modeling.heads.pico_head import PicoHeadV2
    from ppdet.modeling.layers import MultiClassNMS

    def tensors_of(head, bins, logits):
        return scene.named(scores=head.by_level(scene.sigmoid(logits)), boxes=head.by_level(bins))

    nms = MultiClassNMS(score_threshold=0.025, nms_top_k=1000, keep_top_k=100, nms_threshold=0.6)
    numbers = {"fpn_stride": [8, 16, 32, 64], "reg_max": 7, "cell_offset": 0.5}
    unused = {"conv_feat": lambda level, _: (level, level), "loss_class": SimpleNamespace(use_sigmoid=True)}
    layer = PicoHeadV2(num_classes=CLASSES, feat_in_chan=8, use_align_head=False, nms=nms, **numbers, **unused)
    built = paddle_scene(
        layer, layer.fpn_stride, layer.reg_max + 1, layer.head_reg_list, layer.head_cls_list, tensors_of
    )
    built.save(name, f"{installed('paddledet')}: PicoHeadV2, MultiClassNMS", clip=False)


def fastestdet(name):
    tool = upstream_module("FastestDet/utils/tool.py")
    head = Head(scene.grids_of([16]), scene.centre_and_log_size(0.1), log_sizes=(-3, 0))

    def judge(codes, logits):
        objectness, classes = scene.objectness_and_classes(logits)
        (output,) = head.maps(np.hstack([scene.sigmoid(objectness), codes, scene.softmax(classes)]))
        (rows,) = tool.handle_preds(torch.tensor(output), "cpu", 0.65)  # as in test.py
        return Answer({"output": output}, rows.reshape(-1, 6).numpy() * [*PHOTO[::-1], *PHOTO[::-1], 1, 1])

    Scene(head, judge).fill().save(
        name, "dog-qiuqiu/FastestDet: handle_preds, in its version with the powers 0.6 and 0.4"
    )


def detectnet(name):
    """Run TAO's NMS mode. It has no default thresholds, so it gets those that detectpp documents for this preset."""
    from nvidia_tao_deploy.cv.detectnet_v2 import utils
    from nvidia_tao_deploy.cv.detectnet_v2.postprocessor import BboxHandler

    # TAO's NMS sorts its caller's scores in place, which then go to the wrong boxes. So it is given a copy.
    tao_nms = utils.get_keep_indices
    utils.get_keep_indices = lambda boxes, scores, *rest, **named: tao_nms(boxes, scores.copy(), *rest, **named)

    rules = SimpleNamespace(clustering_algorithm="nms", nms_confidence_threshold=0.4, nms_iou_threshold=0.5)
    vars(rules).update(coverage_threshold=0.005, minimum_bounding_box_height=0)
    vars(rules).update(dbscan_confidence_threshold=0, dbscan_eps=0, dbscan_min_samples=0)
    class_ids = {str(column): column for column in range(CLASSES)}
    by_class = dict.fromkeys(class_ids, SimpleNamespace(clustering_config=rules))
    handler = BboxHandler(target_classes=list(class_ids), classwise_cluster_params=by_class)
    head = Head(scene.grids_of([handler.stride]), scene.sides, log_sizes=(-2, 0.5))

    def judge(codes, logits):
        own_boxes = np.where(logits[..., None] > scene.EMPTY, codes[:, None], np.float32(0))
        (coverage,), (boxes,) = head.maps(scene.sigmoid(logits)), head.maps(own_boxes.reshape(len(codes), -1))
        outputs = {  # with x before y, as its trt_output_process_fn gives them
            key: {"cov": coverage[:, column].mT.copy(), "bbox": boxes[:, 4 * column : 4 * column + 4].mT.copy()}
            for key, column in class_ids.items()
        }
        kept = handler.cluster_detections(handler.bbox_preprocessing(outputs))
        (rows,) = handler.postprocess(kept, 1, [PHOTO[::-1]], INPUT[::-1], class_ids)
        return Answer({"output_cov": coverage, "output_bbox": boxes}, rows[:, [2, 3, 4, 5, 1, 0]]).above(0)

    about = f"{installed('nvidia-tao-deploy')}: BboxHandler in its NMS mode. The thresholds are detectpp's"
    Scene(head, judge).fill().save(name, about)


MAKERS = {
    "rtmdet": rtmdet,
    "centernet": centernet,
    "nanodet": nanodet,
    "nanodet-plus": nanodet,
    "yolo-nas": yolo_nas,
    "ppyoloe": ppyoloe,
    "picodet": picodet,
    "fastestdet": fastestdet,
    "detectnet": detectnet,
}
