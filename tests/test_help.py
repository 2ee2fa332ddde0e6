"""What `--help` says about each option, and that the table of formats is all that a new format needs."""

import re

import pytest
from typer.core import TyperOption
from typer.main import get_command

from detectpp import InputError
from detectpp.cli.app import COMMANDS, make_app
from detectpp.io.detections.formats import Encoder
from detectpp.outputs.formats import FORMATS, Format
from helpers import invoke

DECIDED_BY_THE_MODEL = ["--score", "--iou", "--nms", "--sigma", "--beta", "--max-detections", "--top-k", "--resize"]
RECORD = '{"image": 0, "source": "cat.npy", "detections": [{"label": "cat", "score": 0.9, "box": [1, 2, 3, 4]}]}\n'


def options_of(command):
    """Return a command's options by their first spelling."""
    parameters = get_command(make_app(command)).commands[command].params
    return {parameter.opts[0]: parameter for parameter in parameters if isinstance(parameter, TyperOption)}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_placeholder_is_a_number_that_looks_like_a_default(command):
    assert [name for name, option in options_of(command).items() if re.search(r"\d", option.metavar or "")] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_each_text_says_what_the_option_is_before_its_default(command):
    for name, option in options_of(command).items():
        description = option.help.partition("Default: ")[0].strip()
        assert description.endswith("."), name
        assert not re.match(r"(Or|And|As|Of|In place|Its|Their|For each)\b", description), f"{name} is a fragment"
        assert option.help.count("Default: ") <= 1, name


@pytest.mark.parametrize("command", ["decode", "region", "inspect", "codegen"])
def test_a_default_that_the_model_decides_is_not_shown_as_a_number(command):
    options = options_of(command)
    for name in DECIDED_BY_THE_MODEL:
        assert options[name].default is None
        assert options[name].help.endswith("Default: the model's."), name


def test_the_printed_help_leaves_iou_to_the_model(cli):
    shown = cli("decode --help", env={"COLUMNS": "200"}).out.decode()
    (line,) = [line for line in shown.splitlines() if "--iou " in line]
    assert "Default: the model's" in line
    assert not re.search(r"\d", line)


@pytest.mark.parametrize("command", ["nms", "draw", "eval", "roipool"])
def test_a_command_without_a_model_does_not_refer_to_one(command):
    assert [name for name, option in options_of(command).items() if "the model's" in option.help] == []


@pytest.mark.parametrize(("margin", "kept"), [(-0.01, 2), (0.01, 1)])
def test_nms_suppresses_at_the_default_that_its_help_shows(margin, kept, tmp_path):
    shown = float(re.search(r"Default: ([\d.]+)\.$", options_of("nms")["--iou"].help)[1])
    rows = [f'{{"score": 0.9, "box": [0, 0, {width}, 100]}}' for width in (100, 100 * (shown + margin))]
    (tmp_path / "in.jsonl").write_text(f"[{','.join(rows)}]\n")
    invoke("nms", str(tmp_path / "in.jsonl"), "--device", "numpy", "-o", str(tmp_path / "out.csv"))
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + kept


class LabelLines(Encoder):
    def encode(self, frame):
        return "".join(f"{label}\n" for record in frame for label in record.found.labels).encode()


@pytest.mark.parametrize(
    ("arguments", "written"),
    [(["-o", "out.names"], "out.names"), (["--format", "names", "-o", "folder/"], "folder/cat.names")],
)
def test_an_encoder_and_a_row_make_a_new_format(arguments, written, tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "names", Format(lambda settings: LabelLines(), (".names",), file_per_image=True))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text(RECORD)
    invoke("nms", "in.jsonl", "--device", "numpy", *arguments)
    assert (tmp_path / written).read_text() == "cat\n"
    (tmp_path / written).write_text("corrected\n")
    with pytest.raises(InputError, match="overwrite"):
        invoke("nms", "in.jsonl", "--device", "numpy", *arguments)
    assert (tmp_path / written).read_text() == "corrected\n"
