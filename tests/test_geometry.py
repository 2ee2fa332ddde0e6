import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectpp import InputError
from detectpp.core.geometry import RESIZES, place

sizes = st.tuples(st.integers(1, 5001), st.integers(1, 5001))


@pytest.mark.parametrize(
    ("resize", "height", "top"),
    [
        ("letterbox", 533, 373),
        ("letterbox-darknet", 532, 374),
        ("letterbox-top-left", 1571 * 1280 / 3775, 0),
        ("stretch", 1280, 0),
    ],
)
def test_where_each_framework_puts_a_photo(resize, height, top):
    corners = place((1571, 3775), (1280, 1280), resize).to_input(np.float32([0, 0, 3775, 1571]))
    assert corners == pytest.approx([0, top, 1280, top + height])


def test_an_odd_gap():
    assert place((99, 200), (200, 200), "letterbox").pad.tolist() == [0, 50]
    assert place((99, 200), (200, 200), "letterbox-darknet").pad.tolist() == [0, 50.5]
    assert place((5, 20), (10, 10), "letterbox").gain.tolist() == [0.5, 0.4]  # 2.5 rows round to even


def test_padding_keeps_the_photo_or_its_shape():
    assert [each.tolist() for each in place((90, 100), (96, 128), "pad")] == [[1, 1], [0, 0]]
    assert [each.tolist() for each in place((48, 64), (96, 128), "pad")] == [[2, 2], [0, 0]]
    with pytest.raises(InputError, match="give `resized_size`"):
        place((50, 50), (96, 128), "pad")


@pytest.mark.parametrize(
    "resize", [each for each in RESIZES if each not in ("pad", "crop", "none", "letterbox-insightface")]
)
@given(sizes, sizes)
def test_round_trip(resize, image, canvas):
    placement = place(image, canvas, resize)
    whole = np.float32([0, 0, *image[::-1]])
    inside = placement.to_input(whole)
    assert (inside >= 0).all() and (inside[2:] <= np.add(canvas[::-1], 1e-2)).all()
    assert np.isclose(inside[2:] - inside[:2], canvas[::-1]).any()
    points = np.random.default_rng(0).random((9, 2), np.float32) * whole[2:]
    np.testing.assert_allclose(
        placement.to_image(placement.to_input(points)), points, atol=1e-3 / placement.gain.min(), rtol=1e-6
    )


def test_an_exact_letterbox_never_overshoots_the_input():
    assert place((7, 7), (29, 29), "letterbox-exact").pad.tolist() == [0, 0]
