"""The installed package, against NumPy."""

import functools
import gc
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import stretto
from conftest import FAKE_GPU, QUICK_BUILD, ROOT, mpirun, run

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
ARITHMETIC = {
    stretto.sum: np.add,
    stretto.product: np.multiply,
    stretto.min: np.minimum,
    stretto.max: np.maximum,
}
BITWISE = {
    stretto.bit_and: np.bitwise_and,
    stretto.bit_or: np.bitwise_or,
    stretto.bit_xor: np.bitwise_xor,
}


def operands(dtype, ranks, shape, seed=0):
    return np.random.default_rng(seed).integers(0, 4, (ranks, *shape)).astype(dtype)


@pytest.mark.parametrize("dtype", [*INTEGERS, "?", "f2", "f4", "f8", "c8", "c16"])
def test_all_reduce(dtype):
    ufuncs = ARITHMETIC | (BITWISE if dtype in [*INTEGERS, "?"] else {})
    given = operands(dtype, 3, (5, 7))
    if dtype.startswith("c"):
        ufuncs = {stretto.sum: np.add}
        given *= 1 + 2j

    def body(comm):
        for op, ufunc in ufuncs.items():
            data = given[comm.rank].copy()
            comm.all_reduce(data, op)
            np.testing.assert_array_equal(data, functools.reduce(ufunc, given))

    stretto.run_threads(3, body)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_every_collective(seed, is_async):
    random = np.random.default_rng(seed)
    size, length, root = seed % 4 + 1, random.choice([0, 3, 20000]), seed % (seed % 4 + 1)
    given = operands("f4", size, (size, length), seed)
    given.flags.writeable = False
    counts = random.integers(0, length + 1, size).tolist()
    cut = np.cumsum([0, *counts])

    def body(comm):
        rank = comm.rank
        mine, flat = given[rank], given.reshape(size, -1)
        calls = comm.async_() if is_async else comm

        def check(expected, call):
            out = np.zeros_like(expected)
            request = call(out)
            if is_async:
                request.wait()
                assert request.test()
            np.testing.assert_array_equal(out, expected)

        def at_root(expected):
            return expected * (rank == root)

        check(given.sum(0), lambda out: calls.all_reduce(mine, out, stretto.sum))
        check(given.sum(0) / 2, lambda out: calls.all_reduce(mine, out, stretto.scaled_sum(0.5)))
        check(at_root(given.max(0)), lambda out: calls.reduce(mine, out, stretto.max, root))
        check(given.sum(0)[rank], lambda out: calls.reduce_scatter(mine, out, stretto.sum))
        check(given[: rank + 1].sum(0), lambda out: calls.scan(mine, out, stretto.sum))
        check(given[:rank].sum(0), lambda out: calls.exclusive_scan(mine, out, stretto.sum))
        check(
            given[root] * (rank != root),
            lambda out: calls.bcast(mine if rank == root else out, root),
        )
        check(
            given[root, rank], lambda out: calls.scatter(mine if rank == root else None, out, root)
        )
        check(at_root(given), lambda out: calls.gather(mine, out, root))
        check(given, lambda out: calls.all_gather(mine, out))
        check(given[:, rank].copy(), lambda out: calls.all_to_all(mine, out))

        own, whole = slice(cut[rank], cut[rank + 1]), flat[rank, : cut[-1]]
        parts = np.concatenate([flat[peer, : counts[peer]] for peer in range(size)])
        part = flat[rank, : counts[rank]]
        check(flat[root, own], lambda out: calls.scatter_v(whole, counts, out, root))
        check(at_root(parts), lambda out: calls.gather_v(part, out, counts, root))
        check(parts, lambda out: calls.all_gather_v(part, out, counts))
        check(
            flat[:, own].copy(),
            lambda out: calls.all_to_all_v(whole, counts, out, [counts[rank]] * size),
        )
        check(flat.sum(0)[own], lambda out: calls.reduce_scatter_v(whole, counts, out, stretto.sum))
        check(
            given[rank - 1],
            lambda out: calls.send_recv(mine, (rank + 1) % size, out, (rank - 1) % size),
        )

    stretto.run_threads(size, body)


def test_messages_take_any_buffer():
    def body(comm):
        if comm.rank == 1:
            return comm.send(b"abc", 0, tag=7)
        room = bytearray(5)
        status = comm.recv(room, stretto.any_source, stretto.any_tag)
        return bytes(room), status.source, status.tag, status.count

    assert stretto.run_threads(2, body) == [(b"abc\0\0", 1, 7, 3), None]


def test_a_probe_describes_a_message_and_leaves_it():
    def body(comm):
        if comm.rank == 0:
            assert comm.try_probe() is None
        comm.barrier()
        if comm.rank == 1:
            return comm.send(np.arange(6.0), 0, tag=7)
        status = comm.probe(dtype="f8")
        assert (status.source, status.tag, status.count) == (1, 7, 6)
        assert comm.try_probe(1, 7).count == 48
        assert comm.try_probe(1, 8) is None
        data = np.empty(status.count)
        comm.recv(data, status.source, status.tag)
        return data.tolist()

    assert stretto.run_threads(2, body)[0] == list(range(6))


def test_a_persistent_request_runs_at_every_start():
    given = operands("i4", 3, (4, 10))

    def body(comm):
        data, total, before = np.zeros((3, 10), "i4")
        calls = comm.persistent()
        summing = calls.all_reduce(data, total, stretto.sum)
        passing = calls.send_recv(data, (comm.rank + 1) % 3, before, (comm.rank - 1) % 3)
        for step in range(4):
            data[:] = given[comm.rank, step]
            summing.start()
            assert passing.start().wait().source == (comm.rank - 1) % 3
            summing.wait()
            np.testing.assert_array_equal(total, given[:, step].sum(0))
            np.testing.assert_array_equal(before, given[comm.rank - 1, step])

    stretto.run_threads(3, body)


def rounded(values, wire):
    """To the nearest even value of that type, as f32."""
    if wire == "f16":
        return values.astype("f2").astype("f4")
    bits = values.view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f4")


@pytest.mark.parametrize("wire", ["f16", "bf16"])
def test_compressed_floats_are_rounded_before_and_after_the_sum(wire):
    given = np.random.default_rng(0).normal(size=(2, 1000)).astype("f4")

    def body(comm):
        calls, mine, sums = comm.compressed(wire), given[comm.rank], np.zeros((3, 1000), "f4")
        calls.all_reduce(mine, sums[0], stretto.sum)
        calls.async_().all_reduce(mine, sums[1], stretto.sum).wait()
        calls.persistent().all_reduce(mine, sums[2], stretto.sum).start().wait()
        return sums

    assert (
        np.array(stretto.run_threads(2, body)) == rounded(rounded(given, wire).sum(0), wire)
    ).all()


def test_a_dlpack_tensor_is_written_in_place():
    class Tensor:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    arrays = np.ones((2, 3))
    stretto.run_threads(2, lambda comm: comm.all_reduce(Tensor(arrays[comm.rank]), stretto.sum))
    assert (arrays == 2).all()


@pytest.mark.parametrize(("dtype", "weight_dtype"), [("i4", "i4"), ("f2", "f2"), ("c8", "f4")])
def test_each_rank_gives_its_own_weight(dtype, weight_dtype):
    given = operands(dtype, 3, (11,))

    def body(comm):
        out, weight = np.zeros_like(given[0]), np.zeros(1, weight_dtype)
        comm.all_reduce(given[comm.rank], out, stretto.weighted_sum(comm.rank))
        np.testing.assert_array_equal(out, np.arange(3) @ given)
        request = comm.persistent().all_reduce(given[comm.rank], out, stretto.weighted_sum(weight))
        for factor in [2, 3]:
            weight[0] = factor * comm.rank
            request.start().wait()
            np.testing.assert_array_equal(out, factor * np.arange(3) @ given)

    stretto.run_threads(3, body)


def test_enqueued_calls_on_the_fake_gpu():
    script = ROOT / "tests/bindings/enqueued_numpy.py"
    assert run(sys.executable, script, STRETTO_GPU=FAKE_GPU) == "passed\n"


def test_a_request_keeps_its_arrays():
    def body(comm):
        out = np.zeros(1 << 20)
        time.sleep(0.05 * comm.rank)
        request = comm.async_().all_reduce(np.ones(1 << 20), out, stretto.sum)
        gc.collect()
        np.full(1 << 20, 7.0)
        request.wait()
        return out.min(), out.max()

    assert stretto.run_threads(2, body) == [(2, 2), (2, 2)]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda comm, x: comm.all_reduce(x[::2], stretto.sum), "data is not C-contiguous"),
        (lambda comm, x: comm.all_reduce(b"ab", stretto.sum), "data is read-only"),
        (lambda comm, x: comm.all_reduce(x, x.astype("f4"), stretto.sum), "different dtypes"),
        (lambda comm, x: comm.all_gather(x, x[:3].copy()), "output has 3 elements, but needs 8"),
        (lambda comm, x: comm.all_gather_v(x, x.copy(), [8, 0]), "2 counts were given for 1 ranks"),
        (lambda comm, x: comm.all_gather_v(x, x.copy(), [9]), "no block of 9"),
        (lambda comm, x: comm.all_reduce(x.astype("c8"), stretto.max), "complex numbers have only"),
        (lambda comm, x: comm.all_reduce(x, stretto.bit_or), "not defined on f64"),
        (lambda comm, x: stretto.weighted_sum(x), "weight has 8 elements"),
        (
            lambda comm, x: comm.all_reduce(x, stretto.weighted_sum(np.ones(1, "f4"))),
            "weight must have the dtype of data",
        ),
        (lambda comm, x: comm.compressed("f8"), "'f8' is not one of f16, bf16"),
        (lambda comm, x: comm.compressed("f16").bcast(x, 0), "compress"),
        (lambda comm, x: comm.probe(5), "5 is not in 0..0"),
        (lambda comm, x: comm.gather(x, None, 3), "root 3 is not in 0..0"),
        (lambda comm, x: stretto.Communicator.world(colour=1), "'colour' is not one of transport"),
        (lambda comm, x: stretto.Communicator.world(order="x"), "not one of fixed, any"),
    ],
)
def test_misuse_names_its_cause_and_leaves_the_communicator_usable(call, words):
    comm = stretto.Communicator.world()
    with pytest.raises(stretto.Error, match=words) as caught:
        call(comm, np.ones(8))
    assert caught.value.code == "invalid_argument"
    comm.barrier()


@pytest.mark.parametrize("data", [[1.0], "text", None, np.array([object()])], ids=type)
def test_what_is_not_an_array_is_refused_and_never_copied(data):
    with pytest.raises(TypeError):
        stretto.Communicator.world().gather(np.ones(1), data, 0)


def test_failures_have_codes():
    with pytest.raises(stretto.Error, match="count is 1 on rank 0 but 2 on rank 1") as caught:
        stretto.run_threads(2, lambda comm: comm.all_reduce(np.ones(comm.rank + 1), stretto.sum))
    assert caught.value.code == "mismatch"
    with pytest.raises(ZeroDivisionError):
        stretto.run_threads(3, lambda comm: comm.barrier() if comm.rank else 1 / 0)
    with pytest.raises(stretto.Error, match="rank 0 has left"):
        stretto.run_threads(2, lambda comm: comm.barrier() if comm.rank else None)


def test_a_thread_that_raises_releases_those_on_its_other_communicators():
    has_duplicated = threading.Barrier(2)
    released = []

    def body(comm):
        copy = comm.duplicate()
        has_duplicated.wait()
        if comm.rank == 0:
            raise ZeroDivisionError
        with pytest.raises(stretto.Error, match="rank 0 has left"):
            copy.barrier()
        released.append(comm.rank)

    with pytest.raises(ZeroDivisionError):
        stretto.run_threads(2, body, timeout=60)
    assert released == [1]


def test_half_of_the_ranks_are_no_majority():
    first, second = stretto.make_thread_communicators(2, timeout=30)
    assert first.is_majority is True
    second.close()
    with first, first.shrink() as alone:
        assert alone.size == 1
        assert alone.is_majority is False


def test_one_thread_at_a_time_and_the_gil_is_free_meanwhile():
    first, second = stretto.make_thread_communicators(2, timeout=30)
    waiter = threading.Thread(target=first.barrier)
    waiter.start()
    time.sleep(2)
    with pytest.raises(stretto.Error, match="another thread"):
        first.barrier()
    second.barrier()
    waiter.join()
    first.close()
    with pytest.raises(stretto.Error, match="closed"):
        first.barrier()


def test_a_bootstrap_written_in_python():
    board, meeting, sums = [b""] * 2, threading.Barrier(2, timeout=30), []

    def join(rank):
        def all_gather(mine):
            board[rank] = mine
            meeting.wait()
            seen = list(board)
            meeting.wait()
            return seen

        with stretto.Communicator(rank, 2, all_gather, progress_thread=True) as comm:
            assert comm.split(-1) is None
            data = comm.allocate((2, 3), "i4")
            data += 1
            comm.duplicate().all_reduce(data, stretto.sum)
            sums.append(data.sum())

    other = threading.Thread(target=join, args=[1])
    other.start()
    join(0)
    other.join()
    assert sums == [12, 12]
    with pytest.raises(ZeroDivisionError):
        stretto.Communicator(0, 2, lambda mine: 1 / 0)


@pytest.mark.parametrize(
    "wait",
    [
        "comms[0].barrier()",
        "comms[0].async_().recv(bytearray(1), 1).wait()",
        "comms[0].async_().barrier(); [time.sleep(0.1) for _ in range(600)]",
        "stretto.run_threads(2, lambda comm: comm.recv(bytearray(1), 1 - comm.rank))",
    ],
)
def test_ctrl_c_interrupts_a_wait(wait):
    start = "import stretto, time; comms = stretto.make_thread_communicators(2); print(flush=True)"
    child = subprocess.Popen(
        [sys.executable, "-c", f"{start}; {wait}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        child.stdout.readline()
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=20)[1]
    finally:
        child.kill()


def test_an_exception_with_a_request_in_flight_ends_the_job():
    script = "import stretto; c = stretto.Communicator.world()"
    script += "; r = c.async_().recv(bytearray(1), 1 - c.rank)"
    output = mpirun(
        2, sys.executable, "-c", f"{script}; r.wait() if c.rank else 1 / 0", status=None, timeout=30
    )
    assert "ZeroDivisionError" in output


def test_under_mpirun_and_beside_mpi4py():
    assert (
        mpirun(3, sys.executable, ROOT / "docs/examples/all_reduce.py", timeout=60)
        == "3 ranks on shm: 6.0\n"
    )
    script = "from mpi4py import MPI; import stretto; print(stretto.adopt(MPI.COMM_WORLD).size)"
    assert mpirun(2, sys.executable, "-c", script, timeout=60).count("2") == 2


def test_the_types_check_a_users_program(tmp_path):
    (tmp_path / "user.py").write_text(
        "import stretto\n"
        "comm = stretto.Communicator.world(timeout=3)\n"
        "comm.async_().bcast(bytearray(1), 0).wait().count + 1\n"
        "comm.bcast([1], 0)\n"
    )
    output = run(sys.executable, "-m", "mypy", "--strict", "user.py", cwd=tmp_path, status=1)
    assert "user.py:4: error" in output
    assert "Found 1 error" in output


@pytest.mark.slow
def test_pip_installs_from_git_without_mpi(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git checkout")
    settings = [
        f"-Csetup-args=-D{name}=disabled" for name in ["mpi", "ucx", "nvidia", "amd", "cclo"]
    ]
    settings += [f"-Csetup-args={option}" for option in QUICK_BUILD]
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--target",
        tmp_path,
        *settings,
        f"git+file://{ROOT}",
    )
    script = "import stretto as s; print(s.__file__, s.run_threads(2, lambda comm: comm.size))"
    assert (
        run(sys.executable, "-S", "-c", script, cwd=tmp_path)
        == f"{tmp_path}/stretto/__init__.py [2, 2]\n"
    )
    assert not list(tmp_path.rglob("*mpi.so"))
