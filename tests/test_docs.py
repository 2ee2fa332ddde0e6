"""The manual: its examples run, and it leaves out no command, key, preset or operator."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import import_module

import pytest

from detectpp import ops
from detectpp.cli.app import COMMANDS
from detectpp.models import schema
from detectpp.models.keys import KEYS
from detectpp.models.load import load_model, preset_names
from detectpp.models.spec import Field
from helpers import EXAMPLES, ROOT, WINDOWS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", EXAMPLES / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(*languages):
    return [
        pytest.param(language, code, id=f"{page.stem}-{at}")
        for page in PAGES
        for at, (language, code) in enumerate(re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
        if language in languages
    ]


def transcripts():
    """Each `$ command` that the README or the tasks show on the sample data, with what it is said to print."""
    return [
        pytest.param(command, printed, id=f"{page.stem}-{at}")
        for page in (ROOT / "README.md", ROOT / "docs/tasks.md")
        for at, (command, printed) in enumerate(
            re.findall(r"```console\n\$ (.*?)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        )
    ]


def run(language, code, folder):
    if language == "sh" and WINDOWS:
        pytest.skip("Windows has no bash")
    shutil.copytree(EXAMPLES, folder / "examples")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = ["bash", "-eo", "pipefail", "-c"] if language == "sh" else [sys.executable, "-c"]
    return subprocess.run([*command, code], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(("language", "code"), blocks("sh", "python"))
def test_an_example_runs(language, code, tmp_path):
    done = run(language, code, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("command", "printed"), transcripts())
def test_a_transcript_is_current(command, printed, tmp_path):
    done = run("sh", command, tmp_path)
    assert printed in done.stdout + done.stderr


def test_the_readme_counts_the_presets():
    assert f"all {len(preset_names())} presets" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize(("language", "code"), blocks("toml"))
def test_a_model_file_loads(language, code, tmp_path):
    (tmp_path / "m.toml").write_text(code)
    assert load_model(tmp_path / "m.toml", {}).labels


@pytest.mark.parametrize("command", COMMANDS)
def test_help_ends_with_an_example_and_has_the_options_that_the_manual_shows(cli, command):
    shown = cli(command, "--help", env={"COLUMNS": "200"}).out.decode()
    assert shown.strip().splitlines()[-1].strip().startswith(f"Example: detectpp {command}")
    uses = re.findall(rf"detectpp {command} ([^|#\n`]*)", "".join(page.read_text("utf-8") for page in PAGES) + shown)
    assert all(f"{option} " in shown for use in uses for option in re.findall(r"--[a-z-]+", use))


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("commands", COMMANDS),
        (
            "models",
            [*preset_names(), *Field, *schema.EXPORT_SCHEMA, *(key for keys in schema.SCHEMA.values() for key in keys)],
        ),
        ("operators", [name for name in ops.__all__ if name.islower()]),
    ],
)
def test_nothing_is_left_out(page, names):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_table_of_keys_is_the_codes_own():
    text = (ROOT / "docs/models.md").read_text("utf-8")
    assert "".join(f"| `{name}` | {key.meaning} |\n" for name, key in KEYS.items()) in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / (target or page.name)).read_text("utf-8")
        headings = [
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-") for line in re.findall("#+ .*", text)
        ]
        assert not section or section in headings


@pytest.mark.parametrize("name", COMMANDS)
def test_the_list_of_commands_has_each_ones_own_summary(name):
    module, _, summary = COMMANDS[name]
    assert getattr(import_module(f"detectpp.cli.{module}"), name).__doc__.splitlines()[0] == summary
