"""The AArch64 build under qemu, which shows its results but neither its speed nor weak ordering."""

import pytest
from conftest import BUILD, run

TESTS = BUILD / "arm/tests"
SYSROOT = BUILD / "arm-sysroot"
QEMU = ["qemu-aarch64", "-L", SYSROOT]
LARGE_PAGES = ["-p", 65536]
NEON = ["-cpu", "neoverse-n1"]

pytestmark = pytest.mark.skipif(
    not TESTS.exists(), reason="cross-compiling needs Debian for x86-64, without gcc-multilib"
)


def sve(bits):
    # Emulating pointer authentication takes long.
    return ["-cpu", f"max,pauth=off,sve-default-vector-length={bits // 8}"]


# Highway's name for each set of kernels, and a processor on which it is offered.
TARGETS = {
    "NEON": NEON,
    "SVE2_128": sve(128),
    "SVE_256": sve(256),
    "SVE": ["-cpu", "a64fx"],  # 512 bits, without SVE2
    "SVE2": sve(2048),
}
CONFORMANCE = [
    "Arguments.*",
    "Arithmetic.Extremes*",
    "Arithmetic.TheCallersFloatMode*",
    "Collectives.AroundEachSharedMemoryThreshold",
    "Collectives.EveryKindOfMemoryAndPlacing",
    "Communicators.*",
    "Messages.*",
    "Requests.*",
    "Streams.*",
    "*RandomCalls/auto",
    "*Mismatch.OfType/auto",
]


def passes(machine, program, chosen, **variables):
    """A filter that matches no test counts as a failure."""
    return "[       OK ]" in run(
        *QEMU, *machine, TESTS / program, f"--gtest_filter={chosen}", **variables
    )


@pytest.mark.parametrize("target", TARGETS)
def test_arithmetic(target):
    assert passes(TARGETS[target], "collectives-test", f"Kernels/*/{target}")


@pytest.mark.parametrize("target", TARGETS)
def test_exact_sums(target):
    assert passes(TARGETS[target], "exact/exact-test", f"Accumulator/*/{target}")


def test_exact_sums_across_ranks():
    assert passes(sve(256), "exact/exact-test", "Ranks.*")


def test_conformance_on_threads():
    chosen = ":".join(CONFORMANCE)
    assert passes(sve(256), "stretto-conformance", chosen, STRETTO_TRANSPORT="threads")


def test_conformance_on_shm_with_pages_of_64_kib():
    libc = SYSROOT / "lib/aarch64-linux-gnu/libc.so.6"
    facts = run(*QEMU, "-E", "LD_SHOW_AUXV=1", *LARGE_PAGES, libc).split()
    if facts[facts.index("AT_PAGESZ:") + 1] != "65536":
        pytest.skip("this release of qemu cannot change the size of pages")
    chosen = ":".join(CONFORMANCE)
    assert passes(NEON + LARGE_PAGES, "stretto-conformance", chosen, STRETTO_TRANSPORT="shm")
