"""The `codegen` command, and what its decoders promise: settings, overflow, safety, labels and portability."""

import ast
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import generated
from detectpp import InputError
from detectpp.core.geometry import place
from generated import LANGUAGES, SANITIZED, STRICT, output_of, tool
from helpers import DEMO, HEADS, flat_v8, invoke, run_here, words
from test_codegen_presets import check, quantised, sample

FRAME = [np.load(head) for head in HEADS]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def decoded(*arguments, photo="500x333"):
    return run_here("decode", *words(*arguments), "--image-size", photo, "--device", "numpy", output=Path("out.jsonl"))


def of_sample(language, name, export, *options, dtype=None):
    """Return the decoder for a preset's frame, and that frame's tensors."""
    tensors, model = sample(name, export)
    if dtype == "int8":
        tensors, options = zip(*(quantised(x, dtype) for x in tensors.values()), strict=True)
    else:
        tensors = [x.astype(dtype) if dtype else x for x in tensors.values()]
    np.savez("frame.npz", **dict(zip(sample(name, export)[0], tensors, strict=True)))
    return generated.Decoder(".", language, "frame.npz", *words(model, *options)), tensors


def self_test(decoder):
    if decoder.language == "c":
        output_of(
            tool("gcc"),
            "-std=c99",
            *STRICT,
            "decoder.c",
            "test/self_test.c",
            "-lm",
            "-o",
            "self_test",
            cwd=decoder.folder,
        )
    command = {
        "c": [decoder.folder / "self_test"],
        "js": ["node", "test/self_test.mjs"],
        "python": [sys.executable, "-B", "test/self_test.py"],  # bytecode would hide an edit of the same length
    }
    return output_of(tool(command[decoder.language][0]), *command[decoder.language][1:], cwd=decoder.folder)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("name", ["yolov8", "yolov8-pose", "yolov8-obb", "yolov8-seg"])
def test_the_self_test_passes_and_catches_a_wrong_number(language, name):
    decoder, _ = of_sample(language, name, "maps", "--image-size 500x333")
    assert self_test(decoder).startswith("passed: found 4 objects")
    source = next(file for file in decoder.folder.glob("decoder.*") if file.suffix != ".h")
    assert "8, 16, 32" in source.read_text()
    source.write_text(source.read_text().replace("8, 16, 32", "9, 17, 33"))
    with pytest.raises(AssertionError, match="FAILED"):
        self_test(decoder)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("name", "export"), [("yolov5", "maps"), ("mask-rcnn", "list"), ("decoded", "by-image")])
def test_a_pinned_file_alone_gives_the_same_decoder_without_a_self_test(language, name, export):
    decoder, tensors = of_sample(language, name, export, "--resize letterbox")
    invoke("inspect", "frame.npz", *words(sample(name, export)[1], "--resize letterbox -o model.toml"))
    again = generated.Decoder(".", language, "-m", "model.toml")
    assert (
        not list((decoder.folder / "test").iterdir()) and "self_test" not in (decoder.folder / "README.md").read_text()
    )
    generated.assert_same_record(again.records("500x333", tensors)[0], decoded("frame.npz -m model.toml")[0])


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_list_may_have_another_length_in_each_frame(language, rows):
    decoder, tensors = of_sample(language, "mask-rcnn", "list", "--resize letterbox")
    (whole,) = decoded("frame.npz", sample("mask-rcnn", "list")[1], "--resize letterbox")
    (record,) = decoder.records("500x333", [x[:, :rows] for x in tensors])
    generated.assert_same_record(record, whole | {"detections": whole["detections"][:rows]})


def test_what_decode_refuses_is_refused_in_the_same_words(cli):
    for arguments in ([*HEADS], [*DEMO, "--input-size 416"], [*HEADS, "-m yolov8"]):
        assert (
            cli("codegen", *arguments, "--language c -o out", status=2).err == cli("decode", *arguments, status=2).err
        )
    assert "pinned file" in cli("codegen -m yolov8 --language c -o out", status=2).err
    assert "c, js, python" in cli("codegen", *DEMO, "--language rust -o out", status=2).err
    np.save("zeros.npy", flat_v8())
    assert "with some objects" in cli("codegen zeros.npy -m yolov8 -q --language c -o out", status=2).err
    assert not Path("out").exists()


def test_a_users_files_and_edits_are_kept():
    generated.Decoder(".", "c", *DEMO)
    generated.Decoder(".", "c", *DEMO, "--score", "0.5")
    Path("c/main.c").write_text("mine")
    with pytest.raises(InputError, match=r"main\.c: exists, and differs"):
        generated.Decoder(".", "c", *DEMO, "--score", "0.6")
    assert Path("c/main.c").read_text() == "mine" and "{0.5f," in Path("c/decoder.h").read_text()
    generated.Decoder(".", "c", *DEMO, "--score", "0.6", "--overwrite")
    assert "{0.6f," in Path("c/decoder.h").read_text()


def test_any_text_may_be_a_label_or_a_tensors_name():
    labels = ['say "hi" \\n %s ??/ */ """ `${x}` {{ 1 }}', "café 猫 🐈 \u202e \x7f1", "a, b; " * 30 + "\\"]
    Path("labels.txt").write_text("\n".join(labels), "utf-8")
    tensors, model = sample("yolov8", "rows")
    check({'x """ */ \\ ??/ \u202e\\': next(iter(tensors.values()))}, model, "--labels labels.txt")
    assert {row["label"] for row in json.loads(Path("out.jsonl").read_text())["detections"]} == set(labels)


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_demo_refuses_wrong_files_and_sizes(language):
    decoder = generated.Decoder(".", language, *DEMO)
    for photo, tensors, words_of_error in [
        ("500x333", FRAME[::-1], "outputs"),
        ("500x333", [each.astype(np.float16) for each in FRAME], "outputs"),
        ("500x333", FRAME[:1], "usage"),
        ("500", FRAME, "usage"),
        ("0x5", FRAME, "above 0"),
    ]:
        with pytest.raises((AssertionError, ValueError), match=words_of_error):
            decoder.records(photo, tensors)
    assert decoder.records("500x333", [0 * each for each in FRAME])[0]["detections"] == []


def run_c(decoder, body, tensors):
    """Run statements that have the `outputs` and `settings`, and return the numbers that they print."""
    loads = "".join(
        f"static char data{at}[{x.nbytes}]; outputs[{at}].data = data{at};"
        f'outputs[{at}].bytes = fread(data{at}, 1, {x.nbytes}, fopen("{Path(path).name}", "rb"));'
        for at, (x, path) in enumerate(zip(tensors, decoder.files(tensors), strict=True))
    )
    start = "decoder_output outputs[DECODER_OUTPUTS]; decoder_settings settings = DECODER_DEFAULT_SETTINGS;"
    (decoder.folder / "own.c").write_text(
        f'#include <stdio.h>\n#include "decoder.h"\nint main(void) {{ {start} {loads} {body} }}'
    )
    output_of(tool("gcc"), "own.c", "decoder.c", "-lm", "-o", "own", cwd=decoder.folder)
    return [float(word) for word in output_of(decoder.folder / "own", cwd=decoder.folder).split()]


def run_js(decoder, body, tensors):
    start = f"""import * as decoder from "./decoder.mjs"; import {{ readFileSync }} from "node:fs";
        const outputs = {json.dumps(decoder.files(tensors))}
            .map((path) => new Float32Array(new Uint8Array(readFileSync(path)).buffer));"""
    (decoder.folder / "own.mjs").write_text(start + body)
    return [float(word) for word in output_of(tool("node"), decoder.folder / "own.mjs").split()]


PRINT_SCORES = """decoder_box boxes[{0}]; int count;
    printf("%d ", decoder_decode(outputs, 500, 333, &settings, boxes, {0}, &count));
    for (int at = 0; at < count; at++) printf("%g ", boxes[at].score);"""


def test_thresholds_change_at_run_time():
    c, js, python = (generated.Decoder(".", language, *DEMO) for language in LANGUAGES)
    scores = [row["score"] for row in decoded(*DEMO, "--score 0.02 --iou 0.9")[0]["detections"]]
    assert len(scores) > 10
    changes = "settings.score_threshold = 0.02f; settings.iou_threshold = 0.9f;"
    assert run_c(c, changes + PRINT_SCORES.format(999), FRAME) == pytest.approx([0, *scores], abs=1e-5)
    call = "decoder.decode(outputs, 500, 333, { scoreThreshold: 0.02, iouThreshold: 0.9 })"
    assert run_js(js, f"console.log(...{call}.map((box) => box.score));", FRAME) == pytest.approx(scores, abs=1e-5)
    module = python.module()
    assert module.decode(FRAME, 500, 333, module.Settings(0.02, 0.9)).scores == pytest.approx(scores, abs=1e-5)


def test_mistakes_in_a_call_are_caught():
    js, python = (generated.Decoder(".", language, *DEMO) for language in ("js", "python"))
    count = "console.log(decoder.decode(outputs, 500, 333, {}).length);"
    assert run_js(js, count.format("{ scoreThreshold: undefined, iouThreshold: null }"), FRAME) == [1]
    with pytest.raises(AssertionError, match="no setting score_threshold"):
        run_js(js, count.format("{ score_threshold: 0.5 }"), FRAME)
    with pytest.raises(ValueError, match="has the shape"):
        python.module().decode([np.moveaxis(each, 1, -1) for each in FRAME], 500, 333)


def test_the_self_test_of_a_batch_has_its_fullest_image():
    np.savez("batch.npz", *(np.concatenate([0 * each, each]) for each in FRAME))
    decoder = generated.Decoder(".", "python", "batch.npz", *DEMO[-2:])
    assert self_test(decoder).startswith("passed: found 1 objects")


def test_overflow_is_reported_and_keeps_the_best():
    options = "--score 0.02 --nms none"
    decoder = generated.Decoder(".", "c", *words(*DEMO, options))
    scores = [row["score"] for row in decoded(*DEMO, options)[0]["detections"]]
    for capacity, status in ((1, 1), (7, 1), (len(scores) - 1, 1), (len(scores), 0)):
        assert run_c(decoder, PRINT_SCORES.format(capacity), FRAME) == pytest.approx(
            [status, *scores[:capacity]], abs=1e-5
        )


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "letterbox-darknet", "letterbox-top-left", "crop"])
def test_each_language_says_where_the_photo_goes(resize):
    c, js, python = (generated.Decoder(".", language, *DEMO, "--resize", resize) for language in LANGUAGES)
    photos = [(500, 333), (97, 641), (640, 481), (640, 483), (1, 9999)]
    places = [python.module().place(*photo) for photo in photos]
    numbers = [[each.resized_width, each.resized_height, each.left, each.top] for each in places]
    for photo, own in zip(photos, numbers, strict=True):
        gain, pad = place(photo[::-1], (320, 320), resize)
        assert np.abs(own - np.concatenate([np.maximum(gain * photo, 1), pad])).max() <= 0.75
    in_c = "{{ decoder_placement p = decoder_place({}, {});"
    in_c += 'printf("%d %d %d %d ", p.resized_width, p.resized_height, p.left, p.top); }}'
    in_js = "{{ const p = decoder.place({}, {}); console.log(p.resizedWidth, p.resizedHeight, p.left, p.top); }}"
    for decoder, run, text in ((c, run_c, in_c), (js, run_js, in_js)):
        assert run(decoder, "".join(text.format(*photo) for photo in photos), FRAME) == np.ravel(numbers).tolist()


MECHANISMS = [
    ("yolov8", "rows", "", None),
    ("yolov8", "maps", "", "int8"),
    ("yolov5-seg", "rows", "--resize crop", "float16"),
    ("yolov8-seg", "maps", "--top-k 50", None),
    ("yolov8-obb", "maps", "--nms fast", None),
    ("blazeface", "rows", "", None),
    ("centernet", "maps", "", None),
    ("faster-rcnn", "rows", "--nms gaussian", None),
    ("mask-rcnn", "list", "--resize letterbox", None),
    ("decoded", "by-score", "--resize letterbox", None),
    ("decoded", "by-image", "--resize letterbox", None),
    ("tflite-postprocess", "list", "", None),
]
"""A preset, an export, options and a type for each part of the generated code."""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "export", "options", "dtype"), MECHANISMS)
def test_c_compiles_without_warnings(name, export, options, dtype):
    decoder, _ = of_sample("c", name, export, options, dtype=dtype)
    others = [decoder.folder / "main.c", decoder.folder / "test/self_test.c"]
    for compiler in ("gcc", "clang"):
        for dialect in (["-std=c99"], ["-x", "c++", "-std=c++17"]):
            output_of(tool(compiler), *dialect, *STRICT, "-O3", "-c", decoder.folder / "decoder.c")
            output_of(tool(compiler), *dialect, *STRICT, "-fsyntax-only", *others)
    cortex = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
    output_of(tool("arm-none-eabi-gcc"), "-std=c99", "-Os", *cortex, *STRICT, "-c", decoder.folder / "decoder.c")
    kinds = dict(line.split()[:-3:-1] for line in output_of("arm-none-eabi-nm", "decoder.o").splitlines())
    assert set(kinds.values()) <= set("TtrU"), "there is a variable that can change"
    allowed = r"__aeabi_\w+|mem(cpy|set)|(ceil|cos|exp|floor|fmax|fmin|log|pow|rint|sin|sqrt|tanh)f?"
    assert [symbol for symbol, kind in kinds.items() if kind == "U" and not re.fullmatch(allowed, symbol)] == []


def damaged(tensors, rng):
    """Yield random bytes, and then the frame with ever fewer of its values replaced by the worst ones."""
    yield [np.frombuffer(rng.bytes(x.nbytes), x.dtype) for x in tensors]
    for share in (0.5, 0.1, 0.01):
        frame = [x.copy() for x in tensors]
        for x in frame:
            limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
            worst = [limits.min, limits.max, 0, *([np.nan, np.inf, -np.inf, 1e4, -1e4] if x.dtype.kind == "f" else [])]
            chosen = rng.random(x.shape) < share
            x[chosen] = rng.choice(np.array(worst, x.dtype), chosen.sum())
        yield frame


@pytest.mark.slow
@pytest.mark.parametrize(("name", "export", "options", "dtype"), MECHANISMS)
def test_no_values_break_a_decoder(name, export, options, dtype):
    for language in LANGUAGES:
        decoder, tensors = of_sample(language, name, export, options, "--max-detections 20", dtype=dtype)
        if language == "c":
            decoder.build("-std=c99", "-O1", *SANITIZED)
        for frame in damaged(tensors, np.random.default_rng(0)):
            (record,) = decoder.records("160x128", frame)
            assert dtype or len(record["detections"]) <= 20


@pytest.mark.parametrize(("name", "export", "options", "dtype"), MECHANISMS[:4])
def test_c_runs_on_emulated_arm(name, export, options, dtype):
    decoder, _ = of_sample("c", name, export, options, dtype=dtype)
    sources = ["decoder.c", "test/self_test.c"]
    output_of(
        tool("aarch64-linux-gnu-gcc"), "-std=c99", "-O3", "-static", *sources, "-lm", "-o", "arm", cwd=decoder.folder
    )
    assert output_of(tool("qemu-aarch64"), "arm", cwd=decoder.folder).startswith("passed: found 4")


@pytest.mark.parametrize(("name", "export", "options", "dtype"), MECHANISMS)
def test_python_has_the_syntax_of_3_8_and_nothing_unused(name, export, options, dtype):
    decoder, _ = of_sample("python", name, export, options, dtype=dtype)
    for file in decoder.folder.rglob("*.py"):
        ast.parse(file.read_text("utf-8"), feature_version=(3, 8))
    tree = ast.parse((decoder.folder / "decoder.py").read_text("utf-8"))
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    defined = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    defined |= {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    public = {"decode", "LABELS", "INPUT_WIDTH", "INPUT_HEIGHT", "KEYPOINTS", "PROTOTYPES", "MASK_HEIGHT"}
    members = {node.target.id for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)}
    assert defined - {node.id for node in names if isinstance(node.ctx, ast.Load)} <= public | members


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_commands_of_the_readme_work(language):
    decoder = generated.Decoder(".", language, *DEMO)
    script = re.search("```sh\n(.*?)```", (decoder.folder / "README.md").read_text(), re.DOTALL)[1]
    tool({"c": "cc", "js": "node", "python": "sh"}[language])
    record, verdict = output_of(
        tool("sh"), "-ec", script.replace("python ", f'"{sys.executable}" '), cwd=decoder.folder
    ).splitlines()
    assert verdict.startswith("passed")
    generated.assert_same_record(json.loads(record), decoded(*DEMO, photo="320x320")[0])
