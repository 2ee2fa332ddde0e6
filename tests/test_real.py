"""Real detectors' tensors, against the answers of their own frameworks."""

import numpy as np
import pytest

import real
from detectpp import Decoder, ops
from detectpp.decoding.priors import prior_boxes
from detectpp.models.load import load_model
from helpers import assert_close


@pytest.mark.parametrize("name", real.names())
def test_detections(corpus, name, device):
    case = real.case(corpus, name)
    square = case.input_size[0] == case.input_size[1]
    decoder = Decoder(case.model, device=device, input_size=None if square else case.input_size, **case.options)
    (found,) = decoder(case.tensors, case.image_size)
    real.assert_matches(found, case.expected())
    assert found.input_size == case.input_size
    if "cfg" not in case.about:
        assert found.labels == [row["label"] for row in case.expected()]


@pytest.mark.parametrize("name", real.names())
def test_order_and_batches_change_nothing(corpus, name, opencl):
    case = real.case(corpus, name)
    options = case.options | ({"quant": case.options["quant"][::-1]} if "quant" in case.options else {})
    batch = [np.concatenate([tensor] * 3) for tensor in case.tensors[::-1]]
    results = Decoder(case.model, device=opencl, input_size=case.input_size, **options)(batch, case.image_size)
    assert len(results) == 3
    for found in results:
        real.assert_matches(found, case.expected())


@pytest.mark.parametrize("name", real.names())
def test_the_batch_axis_may_be_missing_or_doubled(corpus, name):
    case = real.case(corpus, name)
    decoder = Decoder(case.model, device="numpy", input_size=case.input_size, **case.options)
    for tensors in ([tensor[0] for tensor in case.tensors], [tensor[None] for tensor in case.tensors]):
        (found,) = decoder(tensors, case.image_size)
        real.assert_matches(found, case.expected())


@pytest.mark.parametrize("space", ["input", "image"])
@pytest.mark.parametrize("name", real.names("*/*/expected_masks.npz"))
def test_masks(corpus, name, space, device):
    case = real.case(corpus, name)
    decoder = Decoder(case.model, device=device, **case.options)
    (found,) = decoder(case.tensors, case.image_size if space == "image" else None)
    with np.load(case.folder / "expected_masks.npz") as stored:
        expected = stored[space]
    assert found.masks.shape == expected.shape
    assert ((found.masks != expected).sum((1, 2)) <= np.maximum(2, 0.005 * expected.sum((1, 2)))).all()


@pytest.mark.parametrize("name", real.names("ssd-mobilenet*/*/expected.json"))
def test_a_models_own_rounded_priors(corpus, name, device):
    case = real.case(corpus, name)
    priors = np.load(case.folder.parent / "expected_priors_300x300.npy")
    decoder = Decoder(case.model, device=device, priors=priors, prior_form="cycxhw", **case.options)
    real.assert_matches(decoder(case.tensors, case.image_size)[0], case.expected("expected.json"))


@pytest.mark.parametrize("name", ["ssd-face", "ssd-pedestrian-vehicle"])
def test_caffe_priors(corpus, name, device):
    (file,) = (corpus / name).glob("expected_priors_*.npy")
    made = prior_boxes(load_model(real.MODELS[name], {}), device)
    np.testing.assert_allclose(made, np.load(file).reshape(2, -1, 4), atol=1e-5)


@pytest.mark.parametrize("name", real.names("*/*/features.npy"))
def test_pooling(corpus, name, device):
    x, rois = np.load(corpus / name / "features.npy"), np.load(corpus / name / "rois.npy")
    bins = {"output_size": 7, "spatial_scale": 1 / 16, "device": device}
    window = {"kernel": 3, "stride": 2, "pads": 1, "device": device}
    results = {
        "roi_pool": ops.roi_max(x, rois, **bins),
        "psroi_caffe": ops.psroi_average(x, rois, **bins),
        "psroi_torchvision": ops.psroi_average(x, rois, convention="torchvision", **bins),
        "max_pool": ops.pool(x, **window),
        "avg_pool": ops.pool(x, mode="avg", **window),
    }
    for kind, result in results.items():
        assert_close(result, np.load(corpus / name / f"expected_{kind}.npy"), atol=1e-5)
