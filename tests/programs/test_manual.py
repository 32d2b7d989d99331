"""The manual stays true: its programs print what it says, and its links and messages exist."""

import re
import sys
from pathlib import Path

import pytest
from conftest import FENCED, ROOT, paste

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "heading"),
    [
        ("getting-started.md", "A C++ program"),
        ("getting-started.md", "An MPI program"),
        ("getting-started.md", "An NCCL program"),
        ("c-api.md", "A first program"),
    ],
)
def test_a_program_prints_what_the_page_says(page, heading, prefix, libdir, tmp_path):
    # The installation is staged, so it is not where its own files say.
    package = (libdir / "pkgconfig/stretto.pc").read_text()
    (tmp_path / "stretto.pc").write_text(re.sub("^prefix=.*", f"prefix={prefix}", package))
    paste(page, heading, tmp_path, prefix / "bin", PKG_CONFIG_PATH=tmp_path)


@pytest.mark.slow
def test_the_python_program_prints_what_the_page_says(tmp_path):
    pytest.importorskip("stretto")
    paste("python.md", "A first program", tmp_path, Path(sys.executable).parent)


def test_the_release_is_the_one_that_is_built():
    version = re.search(r" version: '(.+)'", (ROOT / "meson.build").read_text())[1]
    assert f"This is release {version}." in (ROOT / "docs/compatibility.md").read_text()


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        text = re.sub("`.*?`", "", prose(page))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in prose(PAGES[0])] == []


def string_literals():
    """Of the libraries and the bindings. Literals that follow each other count as one."""
    for folder in ["include", "support", "collectives", "transports", "bindings"]:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".h", ".cpp", ".hpp", ".py"):
                text = re.sub(r'"\s*\n\s*f?"', "", path.read_text())
                yield from re.findall(r'"((?:[^"\\\n]|\\.)*)"', text)


def test_every_quoted_message_is_in_the_source():
    literals = "\n".join(string_literals())
    page = (ROOT / "docs/troubleshooting.md").read_text()
    rows = "".join(re.findall(r"^\| Message .*?\n(?:\|.*\n)+", page, re.MULTILINE))
    cells = " ".join(row.split("|")[1] for row in rows.splitlines())
    words = [part.strip() for quote in re.findall("`(.+?)`", cells) for part in quote.split("…")]
    assert len(words) > 100
    assert [part for part in words if part not in literals] == []
