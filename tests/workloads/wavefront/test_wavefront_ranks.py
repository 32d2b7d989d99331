"""Cycles, statistics, timelines and output bytes must not depend on who simulates what."""

import functools

import numpy as np
import pytest
from conftest import BUILD, run
from gcn import ALONE, KERNELS, PROGRAM, InOut, Out, opencl, scratch, simulate

TRANSPORTS = ["shm", "ucx", "mpi", "cclo"]
MODES = {"timing": [], "functional": ["--functional"]}


def under_mpirun(ranks, transport):
    if transport != "shm" and not (BUILD / f"libstretto-transport-{transport}.so").exists():
        pytest.skip(f"the {transport} transport is not built")
    return "env", f"STRETTO_TRANSPORT={transport}", "mpirun", "-n", ranks, PROGRAM


def on_threads(ranks, workers=1):
    return PROGRAM, f"--threads={ranks}", f"--workers={workers}"


@pytest.fixture(scope="module")
def code():
    return opencl(KERNELS / "meetings.cl")


@functools.cache
def race(code, command, mode):
    """More work-groups than fit at once, and an input that does not divide among the ranks."""
    items, trace = 50001, scratch()
    flags = MODES[mode] or ["--trace", trace]
    cells = InOut(np.array([0, 0, *range(501)], np.uint32))
    config = {"compute_unit": {"slots_per_simd": 2}}
    outcome = simulate(
        code,
        "race",
        items,
        192,
        cells,
        Out(np.uint32, items),
        command=command,
        flags=flags,
        config=config,
    )
    assert outcome.outputs[0][0] == items
    assert outcome.outputs[0].view(np.float32)[1] == pytest.approx(
        sum(1 / np.arange(1, items + 1, 601)), 1e-4
    )
    return outcome.simulated(), trace.exists() and trace.read_bytes()


@pytest.mark.parametrize("mode", MODES)
def test_threads_and_workers_change_nothing(code, mode):
    expected = race(code, ALONE, mode)
    for ranks, workers in (1, 2), (1, 5), (2, 1), (3, 2), (7, 1), (18, 1):
        assert race(code, on_threads(ranks, workers), mode) == expected, (ranks, workers)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(("ranks", "mode"), [(2, "timing"), (3, "timing"), (3, "functional")])
def test_processes_and_transports_change_nothing(code, transport, ranks, mode):
    assert race(code, under_mpirun(ranks, transport), mode) == race(code, ALONE, mode)


@pytest.mark.parametrize("mode", MODES)
def test_work_groups_that_wait_for_each_other_make_progress(code, mode):
    def outputs(*launch):
        one, three = (
            simulate(code, *launch, command=command, flags=[*MODES[mode], "--max-cycles=3000000"])
            for command in (ALONE, on_threads(3))
        )
        assert one.simulated() == three.simulated()
        return one.outputs

    _, sums = outputs("relay", 150 * 64, 64, Out(np.int32, 150), Out(np.int32, 150))
    np.testing.assert_array_equal(sums, np.cumsum(np.arange(150)[::-1])[::-1])
    state, order = outputs("lock", 100 * 64, 128, Out(np.int32, 2), Out(np.int32, 100))
    assert (list(state), sorted(order)) == ([0, 100], list(range(100)))
    start = np.arange(2 * 80 * 128, dtype=np.int32).reshape(2, -1)
    _, cells = outputs("grid_barrier", 80 * 128, 128, Out(np.int32, 1), InOut(start), "i32:4")
    np.testing.assert_array_equal(cells[0], np.roll(start[0], -1200) + 4)
    assert outputs("spin_on_lds", 1024, 1024, Out(np.int32, 1)) == [7]


@pytest.mark.parametrize("kernel", ["write_global", "endless", "absent"])
def test_every_rank_reports_an_error(kernel):
    words = [opencl(KERNELS / "faults.cl"), "--kernel", kernel, "--grid=2048", "--block=128"]
    words += ["--arg", f"out:{scratch()}:16", "--arg=i32:4", "--max-cycles=5000"]
    message = run(*ALONE, *words, status=1)
    # mpirun ends the other ranks when one fails, so the shell gives them time.
    *launcher, program = under_mpirun(3, "shm")
    text = run(
        *launcher,
        "sh",
        "-c",
        '"$@"; echo status $?; sleep 0.5; false',
        "sh",
        program,
        *words,
        status=None,
    )
    assert (text.count(message), text.count("status 1")) == (3, 3), text
