"""The manual's commands print what is shown, its links work, and it builds for use offline."""

import doctest
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import run

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
REFERENCE = ROOT / "docs/reference.md"
PUBLIC_MODULES = [
    "crossent",
    "crossent.torch",
    "crossent.text",
    "crossent.coding",
    "crossent.estimate",
]


def commands():
    for page in PAGES:
        for block in re.findall(r"```console\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                yield pytest.param(command, output, id=f"{page.name}: {command}")


@pytest.mark.parametrize(("command", "expected"), list(commands()))
def test_a_command_prints_what_is_shown(command, expected, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    program, *arguments = shlex.split(command)
    status, out, err = run(*arguments)
    assert (program, status) == ("crossent", 2 if err else 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected, out + err, flags), out + err


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        # The reference's anchors exist only once it is built, and the build checks them.
        if anchor and not target.samefile(REFERENCE):
            assert anchor in anchors(target), f"{file}#{anchor}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocs")
    folder = tmp_path_factory.mktemp("manual")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


def test_the_reference_has_every_public_name(site):
    ids = set(re.findall(r' id="([^"]+)"', (site / "reference.html").read_text("utf-8")))
    modules = map(importlib.import_module, PUBLIC_MODULES)
    assert {f"{module.__name__}.{name}" for module in modules for name in module.__all__} <= ids


def test_no_page_loads_anything_from_the_network(site):
    remote = re.compile(
        r"""(?:<link[^>]* href=| src(?:set)?=|url\(|@import )["']?(?:https?:)?//.*"""
    )
    for path in [*site.rglob("*.html"), *site.rglob("*.css")]:
        assert not remote.findall(path.read_text("utf-8")), path.name
