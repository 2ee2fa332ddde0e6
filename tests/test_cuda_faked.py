"""CUDA arrays without a card: the driver's calls are faked, and the kernels run on the CPU's OpenCL device."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl.array as cl_array
import pytest

import fake_cuda
from conftest import open_device
from cuda_cases import BOXES, CALLS, CLASSES, HEAD, MAPS, SCORES, assert_same_detections, assert_same_results, noise
from detectpp import Decoder, DeviceError, InputError, ops
from detectpp.core import arrays
from detectpp.core.cuda import driver
from detectpp.devices.cuda import cards, memory_pool, sharing
from fake_cuda import Interfaced, Packed
from released import make


@pytest.fixture(scope="module")
def shared():
    return fake_cuda.Sharing()


@pytest.fixture(scope="module", autouse=True)
def card(shared):
    opencl, fake = open_device("opencl").runtime, fake_cuda.Card()
    if opencl.tuning.lanes == 1:
        pytest.skip("the fake card needs a device that works in host memory")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "card", lambda ordinal: fake)
        patch.setattr(driver, "ordinal_at", lambda address: 0)
        patch.setattr(sharing, "uuid_of", lambda device: b"one" if device == opencl.device else None)
        patch.setattr(sharing, "is_offered_by", lambda device: True)
        patch.setattr(sharing, "imported", shared.imported)
        patch.setattr(sharing, "extension_address", shared.extension_address)
        cards._open.cache_clear()
        yield fake
    cards._open.cache_clear()


def values_of(result):
    assert type(result) is Packed
    return result.values


def pooled(array, **more):
    return ops.pool(array, kernel=2, **more)


@pytest.mark.parametrize("kind", [Interfaced, Packed])
@pytest.mark.parametrize("name", CALLS)
def test_operators_give_the_same_results_in_the_callers_kind_of_array(shared, name, kind):
    call, *inputs = CALLS[name]
    assert_same_results(call(*map(kind, inputs)), call(*inputs), values_of)
    assert not shared.held


@pytest.mark.parametrize("kind", [Interfaced, Packed])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    "view",
    [lambda x: x[1:], lambda x: x[::-1, 1::2, ::-1, :-3], lambda x: x.transpose(0, 3, 1, 2), lambda x: x[:1, :1]],
)
def test_views_are_read_in_order(view, dtype, kind):
    x = view(MAPS.astype(dtype))
    assert_same_results(pooled(kind(x)), pooled(x), values_of)
    adopted = arrays.activations("x", kind(x))
    np.testing.assert_array_equal(adopted.get(), x.astype(adopted.dtype))
    for rows in (2, 4):
        part, expected = adopted.reshape(rows, -1)[1].reshape(1, 1, 2, -1), x.reshape(rows, 1, 1, 2, -1)[1]
        np.testing.assert_array_equal(part.get(), expected.astype(part.dtype))
        assert_same_results(pooled(part), pooled(expected), values_of)


def test_bfloat16_is_widened():
    halves = (MAPS.view(np.uint32) >> 16).astype(np.uint16)
    exact, x = (halves.astype(np.uint32) << 16).view(np.float32), Packed(halves, is_bfloat=True)
    assert_same_results(pooled(x), pooled(exact), values_of)
    np.testing.assert_array_equal(arrays.to_host(x), exact)


@pytest.mark.parametrize("classes", [CLASSES + 2**31, -CLASSES - 2**31, CLASSES.astype(np.uint32) + 2**31])
def test_class_ids_past_32_bits_are_refused(classes):
    with pytest.raises(InputError, match="the class array has values that need more than 32 bits"):
        ops.nms(Packed(BOXES), Packed(SCORES), Packed(classes), class_aware=True)
    with pytest.raises(InputError, match="more than 32 bits"):
        arrays.integers("ids", Packed(classes)).get()


def test_the_producers_stream_is_waited_for(card):
    x = np.zeros_like(MAPS)
    card.queued[7].append(lambda: np.copyto(x, MAPS))
    assert_same_results(pooled(Interfaced(x, stream=7)), pooled(MAPS), values_of)


def test_a_result_is_read_where_it_lies_after_its_stream(card):
    first = pooled(Packed(MAPS))
    copies = card.copies
    card.queued[7].append(lambda: np.negative(first.values, first.values))
    assert_same_results(pooled(Interfaced(first.values, stream=7)), pooled(-pooled(MAPS)), values_of)
    assert card.copies == copies


def test_a_dropped_result_lasts_while_a_stream_reads_it(card):
    result, seen = pooled(Packed(MAPS)), []
    values = result.values
    card.queued[9].append(lambda: seen.append(values.copy()))
    del result
    later = []
    while not any(np.shares_memory(each.values, values) for each in later):
        later.append(pooled(Packed(0 * MAPS)))
        assert len(later) < 100
    np.testing.assert_array_equal(seen, [pooled(MAPS)])


def test_results_that_are_kept_are_not_overwritten():
    for shift, found in enumerate([pooled(Packed(MAPS + shift)) for shift in range(20)]):
        assert_same_results(found, pooled(MAPS + shift), values_of)


def test_later_calls_allocate_nothing(card):
    pooled(Packed(MAPS))
    allocations = card.allocations
    for _ in range(100):
        pooled(Packed(MAPS))
    assert card.allocations == allocations


def test_many_kept_results_take_few_file_descriptors(opencl):
    card = fake_cuda.Card()
    pool = memory_pool.SharedPool(card, opencl.runtime.context)
    starts = sorted(
        result.allocation.address for result in [pool.take_for_result(3 * fake_cuda.PAGE) for _ in range(1000)]
    )
    assert np.diff(starts).min() >= 3 * fake_cuda.PAGE
    assert card.allocations < 64


def test_idle_memory_is_given_up(opencl, monkeypatch):
    card = fake_cuda.Card()
    pool, card.room = memory_pool.SharedPool(card, opencl.runtime.context), 2**21
    pool.give_back(pool.take(2**20))
    pool.give_back(pool.take(2**21))  # which fits only without the first
    assert len(card.memory) == 1
    card.room = 2**40
    monkeypatch.setattr(memory_pool, "_MOST_IDLE_BYTES", 2**20)
    kept = pool.take(2**19)
    assert list(card.memory) == [kept.address]


def test_out_is_filled_even_if_it_is_the_input():
    def region(x, **more):
        return ops.region(x, classes=2, num=3, **more)

    own = Packed(HEAD.copy())
    assert region(own, out=own) is own
    assert_same_results(own, region(HEAD), values_of)
    lent = region(Packed(HEAD))
    assert_same_results(region(lent, out=lent), region(region(HEAD)), values_of)
    assert_same_results(region(HEAD, out=own), region(HEAD), values_of)
    np.testing.assert_array_equal(region(Packed(HEAD), out=np.empty_like(HEAD)), region(HEAD))


def test_an_out_that_cannot_be_written_is_refused():
    fixed = pooled(MAPS)
    fixed.flags.writeable = False
    for out in (fixed, pooled(MAPS)[::-1]):
        with pytest.raises(InputError, match="`out` cannot be written"):
            pooled(Packed(MAPS), out=Interfaced(out))


@pytest.mark.parametrize("name", ["yolov3", "yolov8-seg", "yolov8-pose"])
def test_a_decoder_finds_the_same_objects(name):
    model = Path(make.__file__).parent / f"presets/{name}.toml"
    frame = [np.asfortranarray(tensor.repeat(2, 0)) for tensor in make.frame(name)]
    decoder, expected = Decoder(model, **make.options(name)), Decoder(model, **make.options(name))(frame, make.PHOTO)
    for _ in range(2):
        assert_same_detections(decoder(list(map(Packed, frame)), make.PHOTO), expected)


def test_a_frames_tensors_share_one_wait(card):
    decoder = Decoder(Path(make.__file__).parent / "presets/yolov3.toml", **make.options("yolov3"))
    frame = list(map(Packed, make.frame("yolov3")))
    for _ in range(5):  # the first few may be judged
        before = card.waits, card.copies
        decoder(frame)
    assert (card.waits, card.copies) == (before[0] + 1, before[1] + 3)


def test_an_operation_acquires_all_its_memory_at_once(shared):
    shared.calls.clear()
    pooled(Packed(MAPS[:, ::2]), return_indices=True)
    assert shared.calls == ["acquire", "release"]


def test_shared_memory_is_released_when_an_operation_fails(shared):
    with pytest.raises(InputError, match="more than 32 bits"):
        ops.nms(Packed(BOXES), Packed(SCORES), Packed(CLASSES + 2**31), class_aware=True)
    assert shared.calls[-2:] == ["acquire", "release"] and not shared.held


def test_a_failure_to_acquire_is_an_error_and_later_calls_work(shared, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=r"cannot acquire CUDA memory \(error -5"):
        patch.setattr(shared, "error", -5)
        pooled(Packed(MAPS))
    assert_same_results(pooled(Packed(MAPS)), pooled(MAPS), values_of)


def test_arrays_that_cannot_work_together_are_refused(opencl):
    with pytest.raises(InputError, match="on cards 0 and 1"):
        ops.nms(Packed(BOXES), Packed(SCORES, ordinal=1))
    with pytest.raises(InputError, match="cannot be mixed"):
        ops.nms(cl_array.to_device(opencl.runtime.queue, BOXES), Packed(SCORES))
    with pytest.raises(InputError, match="`device` names another"):
        pooled(Packed(MAPS), device="numpy")
    with pytest.raises(InputError, match="its values are complex64"):
        pooled(Packed(MAPS.astype(np.complex64)))
    with pytest.raises(InputError, match="dequantise"):
        pooled(Packed(MAPS.astype(np.int8)))


def test_a_result_is_on_its_inputs_card():
    assert pooled(Packed(MAPS, ordinal=1)).ordinal == 1


@pytest.mark.parametrize(
    ("lacking", "message"),
    [
        ("is_offered_by", "cannot be shared with OpenCL, because .* lacks cl_khr"),
        ("uuid_of", "lists CUDA card 2"),
        ("extension_address", "cannot acquire and release"),
    ],
)
def test_a_driver_that_cannot_share_says_so_in_one_line(monkeypatch, lacking, message):
    monkeypatch.setattr(sharing, lacking, lambda *arguments: None)
    with pytest.raises(DeviceError, match=message) as caught:
        pooled(Packed(MAPS, ordinal=2))
    assert "\n" not in str(caught.value)


class OnHost:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


def test_host_arrays_with_only_dlpack_are_taken():
    np.testing.assert_array_equal(pooled(OnHost(MAPS[:, ::2])), pooled(MAPS[:, ::2]))


def test_an_out_that_only_gives_copies_is_refused():
    class Elsewhere(OnHost):
        def __array__(self, dtype=None, copy=None):
            return pooled(MAPS)

    with pytest.raises(InputError, match="only a copy"):
        pooled(MAPS, out=Elsewhere(MAPS))


def test_results_beside_pyopencl_arrays_reuse_memory(opencl):
    x = cl_array.to_device(opencl.runtime.queue, noise(1, 3, 50, 50))
    first, second = pooled(x), pooled(x)
    dropped = first.data.int_ptr
    del first
    other = cl_array.empty_like(second)  # which would take the place of memory that was freed
    assert other.data.int_ptr != dropped
    assert pooled(x).data.int_ptr == dropped != second.data.int_ptr


def test_numpy_arrays_load_nothing_for_cuda():
    code = "import sys, detectpp; detectpp.ops.nms([[0, 0, 1, 1]], [1]); print('detectpp.core.cuda' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
