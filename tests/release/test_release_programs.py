"""The released programs and plugin, compiled against the released headers, on today's library."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import BUILD, mpirun, run

RELEASE = Path(__file__).with_name("0.1.0")
LIBRARY = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lstretto", "-pthread"]
CXX = ["c++", "-std=c++20"]
# Each source's compiler and libraries, the slowest to compile first.
RECIPES = {
    "train.cpp": ([*CXX, "-O2"], [*LIBRARY, "-lz"]),
    "with_mpi.cpp": (["mpicxx", "-std=c++20", "-DOMPI_SKIP_MPICXX"], LIBRARY),
    "card.cpp": (CXX, LIBRARY),
    "threads.cpp": (CXX, LIBRARY),
    "recovery.cpp": (CXX, LIBRARY),
    "all_reduce.cpp": (CXX, LIBRARY),
    "c_api_test.c": (["cc"], LIBRARY),
    "socket.c": (["cc", "-O1", "-shared", "-fPIC"], []),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")

    def build(name):
        source, (compiler, libraries) = RELEASE / "programs" / name, RECIPES[name]
        run(*compiler, f"-I{RELEASE}/include", source, *libraries, "-o", folder / source.stem)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(build, RECIPES))
    return folder


def test_the_c_api(built):
    run(built / "c_api_test")


def test_threads_and_processes(built):
    assert run(built / "threads") == "rank 2 is best; rank 3 is behind me\n"
    assert mpirun(3, built / "all_reduce") == "3 ranks on shm: 6\n"
    assert mpirun(3, built / "with_mpi") == "the even ranks add up to 2\n"


def test_recovery(built):
    output = mpirun(4, "--enable-recovery", built / "recovery")
    assert f"3 ranks finished: {sum(n * n for n in range(10**6))}" in output


def test_training(built):
    dataset = Path("/usr/share/datasets/fashion-mnist")
    if not dataset.exists():
        pytest.skip("dataset-fashion-mnist is not installed")
    assert int(run(built / "train", dataset, 2).split()[0]) > 7500


def test_a_card(built):
    if not (BUILD / "libstretto-transport-cclo.so").exists():
        pytest.skip("the FPGA transport is not built")
    assert "27 from the host" in mpirun(3, built / "card", STRETTO_TRANSPORT="cclo")


def test_the_plugin(built):
    plugin = built / "socket"
    assert mpirun(2, built / "all_reduce", STRETTO_TRANSPORT=plugin) == "2 ranks on socket: 3\n"
    share = "--gtest_filter=*RandomCalls/auto:Communicators.*:Messages.*:Streams.*:*OfType/auto"
    output = run(BUILD / "tests/stretto-conformance", share, STRETTO_TRANSPORT=plugin)
    assert "OK ] Messages." in output
