"""The library's folders include each other one way only."""

import re
from pathlib import PurePosixPath

import pytest
from conftest import ROOT

# Lowest first. A folder may include only itself and those before it in its list.
BASE = ["include", "support"]
CORE = [
    f"collectives/{name}"
    for name in [
        "arithmetic",
        "call",
        "schedules",
        "membership",
        "setup",
        "devices",
        "network",
        "health",
        "messages",
        "engines",
        "plan",
        "communicator",
        "enqueued",
        "front",
    ]
]
# Transports do not include each other, but may be built on one of these.
BUILT_ON = {
    "shared": ["shm", "threads"],
    "packets": ["cclo", "mpi", "ucx"],
}
STANDING_ALONE = ["hip"]
CATALOG = "transports"

ORDERS = [
    BASE + CORE,
    *([*BASE, f"transports/{name}"] for name in STANDING_ALONE),
    *(
        [*BASE, f"transports/{below}", f"transports/{name}"]
        for below, names in BUILT_ON.items()
        for name in names
    ),
    [*BASE, CATALOG],
]


def folder_of(path):
    parts = PurePosixPath(path).parent.parts
    return "/".join(parts[:2] if parts[0] in ("collectives", "transports") else parts[:1])


def sources(*folders):
    return {
        path.relative_to(ROOT).as_posix(): path.read_text()
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".hpp", ".inc", ".c", ".cpp")
    }


def includes_of(text):
    """Those of the project, as paths from its root."""
    for quote, name in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', text, re.MULTILINE):
        if name.startswith("stretto/"):
            yield f"include/{name}"
        elif quote == '"' or (ROOT / name).is_file():
            yield name


def may_include(source, header):
    own, other = folder_of(source), folder_of(header)
    if own in CORE and header == "transports/catalog.hpp":
        return True
    if own == "collectives/front" and header == "transports/mpi/world.hpp":
        return True
    if own == CATALOG and header in ("transports/shm/shm.hpp", "transports/threads/threads.hpp"):
        return True
    return any(own in order and other in order[: order.index(own) + 1] for order in ORDERS)


LIBRARY = sources("include", "support", "collectives", "transports")


def test_every_folder_has_a_place():
    assert {folder_of(path) for path in LIBRARY} == {name for order in ORDERS for name in order}


def test_includes_point_one_way():
    includes = [(path, header) for path, text in LIBRARY.items() for header in includes_of(text)]
    assert len(includes) > len(LIBRARY)
    assert [pair for pair in includes if pair[1] not in LIBRARY] == []
    assert [pair for pair in includes if not may_include(*pair)] == []


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("support/bytes.hpp", "collectives/call/checks.hpp"),
        ("include/stretto/types.hpp", "support/bytes.hpp"),
        ("collectives/engines/engine.hpp", "collectives/communicator/group.hpp"),
        ("collectives/front/world.cpp", "transports/shm/shm.hpp"),
        ("collectives/plan/plans.cpp", "transports/mpi/world.hpp"),
        ("transports/shm/shm.cpp", "collectives/network/fabric.hpp"),
        ("transports/shared/team/team.cpp", "transports/shm/heap.hpp"),
        ("transports/ucx/endpoint.cpp", "transports/mpi/world.hpp"),
    ],
)
def test_an_include_the_wrong_way_would_be_refused(source, header):
    assert not may_include(source, header)


def test_the_core_names_no_transport():
    names = [name for users in BUILT_ON.values() for name in users] + STANDING_ALONE
    quoted = re.compile(f'"({"|".join(names)})[+"]')
    named = {
        (folder_of(path), name)
        for path, text in sources("collectives", "support").items()
        for name in quoted.findall(re.sub("//.*", "", text))
    }
    # It starts a job from an MPI communicator.
    assert named == {("collectives/front", "mpi")}
