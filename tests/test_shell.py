"""The command in each system's shell: printed commands, wildcards, encodings and Ctrl-C."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import helpers
from detectpp.cli.wildcards import expand
from detectpp.core.shell import command_line, windows_command_line
from detectpp.models.load import preset_text
from helpers import flat_v8, npy

pytestmark = pytest.mark.slow

CAT = flat_v8((50, 50, 20, 20, 15, 0.9))
SHOW_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"
AWKWARD = [
    *["plain", "my dump.npy", "1,84,8400", "--", "-a.npy", "--image=a.png", "-m", "a&b", "a|b", "(x)", "a;b", "it's"],
    *["a>=1", "a^b", "50%", "#1", "@a", "{a}", "a[1].npy", "C:\\my dumps\\a", "é", ""],
]
POWERSHELL = shutil.which("pwsh")


def printed_json(command, **more):
    return json.loads(subprocess.run(command, capture_output=True, check=True, **more).stdout)


def test_the_systems_shell_passes_on_each_word_as_it_was():
    words = [*AWKWARD, "my dumps\\", 'a "b"']
    assert printed_json(command_line([sys.executable, "-c", SHOW_ARGUMENTS, *words]), shell=True) == words


@pytest.mark.skipif(not POWERSHELL, reason="PowerShell 7 is not installed")
def test_powershell_passes_on_each_word_as_it_was():
    words = [*AWKWARD, 'a "b"', "$HOME", "a`b", "%PATH%", "\u201ca\u201d"]
    line = windows_command_line([sys.executable, "-c", SHOW_ARGUMENTS, *words])
    assert printed_json([POWERSHELL, "-NoProfile", "-Command", line]) == words


def test_a_program_whose_path_needs_quotes_is_started_through_powershell():
    line = windows_command_line(["C:\\Jo's files\\python.exe", "-m", "pip", "install", "a>=1"])
    assert line == "powershell -Command \"& 'C:\\Jo''s files\\python.exe' -m pip install 'a>=1'\""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("-a.npy", "-- -a.npy"),
        ("-a.npy", "-o m.toml -- -a.npy"),
        ("-a.npy", "-o -m.toml -- -a.npy"),
        ("-o", "-m yolov8 -- -o"),
        ("a.npy", "a.npy --labels --output"),
        ("a.npy", "a.npy --labels --image -qom.toml"),
        ("a.npy", "a.npy -qmyolov8 --score-threshold=0.5"),
    ],
)
def test_the_command_that_inspect_prints_works_whatever_starts_with_a_dash(cli, name, words):
    Path(name).write_bytes(npy(CAT))
    for labels in ("--output", "--image"):
        Path(labels).write_text("".join(f"class{number}\n" for number in range(80)))
    (command,) = json.loads(cli("inspect --format json --image-size 320", words).out)["commands"]
    (row,) = cli(command.removeprefix("detectpp")).rows
    assert (row["box"], row["label"]) == ([20, 20, 30, 30], "class15" if "--labels" in words else "cat")


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("f*.npy", "f1.npy f2.npy f10.npy f[1].npy"),
        ("f?.npy", "f1.npy f2.npy"),
        ("f[1].npy", "f[1].npy"),
        ("f[1]*", "f[1].npy"),
        ("run*/*.npy", "run2/9.npy run2/10.npy run10/0.npy"),
        ("*a.npy", "./-a.npy"),
        ("*.npz", "*.npz"),
    ],
)
def test_wildcards_match_in_natural_order_and_brackets_are_literal(cli, pattern, matches):
    for name in ("f10", "f2", "f1", "f[1]", "-a", ".a", "run10/0", "run2/10", "run2/9"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.npy").touch()
    assert expand(["-o", "-", pattern]) == ["-o", "-", *matches.replace("/", os.sep).split()]


def test_a_wildcard_typed_in_the_systems_shell_gives_every_file(cli):
    for name in ("f1.npy", "f2.npy", "other.npy"):
        np.save(name, CAT)
    line = command_line([*helpers.COMMAND, "decode", "--format", "json", "--device", "numpy"]) + " f*.npy"
    assert [record["source"] for record in printed_json(line, shell=True)] == ["f1.npy", "f2.npy"]


def test_a_redirected_preset_is_utf8_whatever_the_systems_encoding(cli):
    assert not preset_text("retinanet").isascii()
    assert cli("models retinanet", env={"PYTHONIOENCODING": "cp1252"}).out == preset_text("retinanet").encode()


CTRL_C_ON_REQUEST = """
import os, signal, threading, time
from detectpp import cli
def press():
    while not os.path.exists("press"):
        time.sleep(0.05)
    time.sleep(1)  # for the command to start its wait
    signal.{}
threading.Thread(target=press, daemon=True).start()
cli.main()
""".format(  # Windows delivers Ctrl-C on a thread of its own, and POSIX on the main one
    "raise_signal(signal.SIGINT)" if helpers.WINDOWS else "pthread_kill(threading.main_thread().ident, signal.SIGINT)"
)


def interrupted(arguments, stdin):
    """Return the status of a command that got Ctrl-C after its first line, while both of its pipes stayed open."""
    command = [sys.executable, "-c", CTRL_C_ON_REQUEST, *helpers.words(arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=helpers.environment()) as process:
        process.stdin.write(stdin)
        process.stdin.flush()
        process.stdout.readline()
        Path("press").touch()
        return process.wait(30)


def test_ctrl_c_while_waiting_for_input_keeps_the_finished_frames(cli):
    assert interrupted("decode - -m yolov8 -o out.json -o -", npy(CAT)) == 130
    assert len(json.loads(Path("out.json").read_text())) == 1


def test_ctrl_c_while_waiting_for_a_reader_keeps_the_finished_frames(cli):
    Path("x.npy").write_bytes(npy(flat_v8((9, 9, 9, 9, 0, 0.9), classes=1, rows=189)) * 2000)
    assert interrupted("decode x.npy -m yolov8 -o out.json -o -", b"") == 130
    assert 0 < len(json.loads(Path("out.partial.json").read_text())) < 2000
