"""The manual: its links, what it takes from the code, and its tutorial."""

import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import generate
import pytest
from pages import check_on_a_phone

from afterglare.plugins import COMMANDS
from afterglare.studies.audit import design
from afterglare.tools.parsing import parser_for, read_command

ROOT = Path(__file__).parent.parent
TRACKED = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
PAGES = [ROOT / name for name in TRACKED if name.endswith(".md")]
_BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")


def blocks(page, language):
    return [code for kind, code in _BLOCK.findall(page.read_text()) if kind == language]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)", _BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", _BLOCK.sub("", page.read_text())):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    for name in (each for each in TRACKED if each.endswith((".py", ".sh", ".toml"))):
        named = re.findall(r"\bdocs/[\w-]+\.md", (ROOT / name).read_text())
        broken += [f"{name}: {each}" for each in named if not (ROOT / each).exists()]
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {each.name for each in (ROOT / "docs").glob("*.md")}


def test_what_is_generated_is_current():
    stale = [path.name for path, text in generate.pages() if path.read_text() != text]
    assert stale == [], "Run python docs/generate.py"


@pytest.mark.parametrize("name", COMMANDS.installed)
def test_a_commands_help_has_an_example_that_it_takes(command, name):
    example, shown = COMMANDS.find(name).example, command(name, "--help").stdout
    assert type(read_command(shlex.split(example))) is COMMANDS.find(name)
    assert f"Example: afterglare {example}" in " ".join(shown.split())
    assert "<bool>" not in shown


def test_every_command_in_the_manual_has_the_options_that_it_is_given():
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh") + blocks(page, "console")
        for line in re.findall(r"(?m)^afterglare ([a-z]+) (.*)", block.replace("\\\n", " "))
    ]
    assert len(lines) > 50
    for name, rest in lines:
        known = {
            flag for each in parser_for(name).params for flag in (*each.opts, *each.secondary_opts)
        }
        given = {word for word in shlex.split(rest, comments=True) if word.startswith("--")}
        assert given <= known, (name, rest)


@pytest.mark.slow
@pytest.mark.usefixtures("libero_here")
def test_the_tutorial_runs_at_a_small_size(command, tmp_path, monkeypatch):
    page = ROOT / "docs" / "tutorial.md"
    (tmp_path / "my_policy.py").write_text(*blocks(page, "python"))
    counts = ("episodes", "calibration_episodes", "frame_episodes", "race_episodes")
    small = dict.fromkeys(counts, 1) | {"light_episodes": 8, "queries": 500}
    monkeypatch.setitem(design.SIZES, "quick", replace(design.SIZES["quick"], **small))
    one = "--tasks colour_invariant:0 --episodes 1"
    smaller = {
        "eval": one,
        "spotlight": f"{one} --queries 400 --no-known --curve-episodes 0",
        "persist": f"{one} --calibration-episodes 1",
        "audit": f"{one} --spotlight runs/light --sticker builtin:sticker",
    }
    for line in "".join(blocks(page, "sh")).splitlines():
        _, name, *options = shlex.split(line)
        ran = command(name, *options, *smaller.get(name, "").split())
        assert ran.returncode == 0, ran.stdout + ran.stderr
        if name in smaller:
            assert re.search(r"Does (it|a|the) .*\?", "".join(ran.stdout.splitlines()[-3:]))
    check_on_a_phone(*sorted(tmp_path.rglob("report.html")))
