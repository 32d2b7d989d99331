"""Today's library and headers keep the released binary interface."""

import re
import shutil
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, run

RELEASE = Path(__file__).with_name("0.1.0")
SYMBOLS = (RELEASE / "symbols.txt").read_text().split()
# The structs that may grow at their ends, each with its last released member.
GROWING = {
    "stretto_transport": "team_meet",
    "stretto_collective": "algorithm",
    "stretto_roster": "timeout_seconds",
    "stretto_host": "explain",
}


def build_probe(headers, folder):
    if shutil.which("abidiff") is None:
        pytest.skip("abigail-tools is not installed")
    probe = Path(__file__).with_name("probe.cpp")
    run("c++", "-std=c++20", f"-I{headers}", "-E", "-P", probe, "-o", folder / "probe.ii")
    text = (folder / "probe.ii").read_text()
    # abidiff can be told to let a struct grow, but then overlooks changes to its old members.
    for struct, last in GROWING.items():
        released_part = rf"(struct {struct} \{{[^}}]*?\b{last}\b[^;]*;)[^}}]*"
        text = re.sub(released_part, r"\1", text)
    c_functions = [name for name in SYMBOLS if name.startswith("stretto_")]
    text += "".join(f"decltype(&{name}) probe_{name};\n" for name in c_functions)
    (folder / "probe.ii").write_text(text)
    flags = ["-std=c++20", "-g", "-fno-access-control", "-shared", "-fPIC"]
    flags += ["-femit-class-debug-always"]
    run("c++", *flags, folder / "probe.ii", "-o", folder / "probe.so")
    return folder / "probe.so"


@pytest.fixture(scope="module")
def released_probe(tmp_path_factory):
    return build_probe(RELEASE / "include", tmp_path_factory.mktemp("released"))


def abidiff(old, new, **options):
    return run(
        "abidiff", "--no-default-suppression", "--no-added-syms", "--redundant", old, new, **options
    )


def test_every_released_symbol_is_exported():
    exported = run("nm", "-D", "--defined-only", "-j", BUILD / "libstretto.so.0").split()
    assert set(SYMBOLS) - set(exported) == set()


def test_types_and_numbers_are_unchanged(released_probe, tmp_path):
    abidiff(released_probe, build_probe(ROOT / "include", tmp_path))


def edited_probe(folder, edits):
    shutil.copytree(RELEASE / "include", folder / "include")
    for name, old, new in edits:
        header = folder / "include/stretto" / name
        assert old in header.read_text()
        header.write_text(header.read_text().replace(old, new, 1))
    return build_probe(folder / "include", folder)


GROWTH = [
    ("transport.h", "} stretto_transport;", "int (*more)(void*); } stretto_transport;"),
    ("transport.h", "} stretto_roster;", "int more; } stretto_roster;"),
    ("codes.h", "STRETTO_USER_OP = 13", "STRETTO_USER_OP = 13, STRETTO_MORE = 14"),
    ("request.hpp", "  Status wait();", "  Status wait(); void more();"),
]


def test_additions_are_no_break(released_probe, tmp_path):
    abidiff(released_probe, edited_probe(tmp_path, GROWTH))


def test_planted_breaks_are_caught_among_additions(released_probe, tmp_path):
    breaks = {
        "Verb::probe": ("detail/call.hpp", "  pull,", "  pull, more,"),
        "STRETTO_TIMEOUT": ("codes.h", "STRETTO_TIMEOUT = 4", "STRETTO_TIMEOUT = 9"),
        "stretto::Options options": ("options.hpp", "waiting = {};", "waiting = {}; int more;"),
        "check_peers": ("transport.h", "(*check_peers)(void* endpoint", "(*check_peers)(long"),
        "stretto_barrier": ("stretto.h", "int stretto_barrier(", "int stretto_barrier(int, "),
        "'bool' to 'long int'": ("request.hpp", "bool test();", "long test();"),
    }
    probe = edited_probe(tmp_path, [*GROWTH, *breaks.values()])
    report = abidiff(released_probe, probe, status=None)
    assert [words for words in breaks if words not in report] == []
