"""Plain MPI programs with libstretto-mpi.so in front of their MPI."""

import re
import sys
from pathlib import Path

import pytest
from conftest import BUILD, mpirun, run

HERE = Path(__file__).with_name("mpi")
PRELOAD = BUILD / "libstretto-mpi.so"
PROGRAM = BUILD / "tests/mpi-program"
EVERY_KIND_ONCE = "served 16 calls"
# The program's reference is the host MPI, and Open MPI's tuned collectives hang when ranks describe
# their data with different datatypes.
PLAIN_REFERENCE = {"OMPI_MCA_coll": "^tuned"}


def preloaded(ranks, *command, **options):
    defaults = {"STRETTO_LOG": "summary", "timeout": 120} | PLAIN_REFERENCE
    return mpirun(ranks, "-x", f"LD_PRELOAD={PRELOAD}", *command, **defaults | options)


@pytest.mark.parametrize(("ranks", "transport"), [(2, "auto"), (5, "auto"), (3, "mpi")])
def test_random_calls_agree_with_the_host_mpi(ranks, transport):
    output = preloaded(ranks, PROGRAM, "random", STRETTO_TRANSPORT=transport)
    assert output.count("served 703 calls") == output.count("passed on 0 calls") == ranks


def test_random_calls_on_the_fast_path_which_a_summary_leaves():
    assert "passed random" in preloaded(2, PROGRAM, "random", STRETTO_LOG="off")


@pytest.mark.parametrize(
    "situation", ["threads", "addresses", "communicators", "callbacks", "handlers"]
)
def test_situation(situation):
    output = preloaded(3, PROGRAM, situation)
    assert f"passed {situation}" in output
    assert "served 0" not in output


def test_a_collective_in_an_exit_handler():
    assert "served 1 call (Barrier 1)" in preloaded(2, PROGRAM)


def test_the_host_mpi_progresses_during_a_served_call():
    output = preloaded(2, PROGRAM, "progress", OMPI_MCA_btl_vader_single_copy_mechanism="none")
    assert "served 1 call (Barrier 1)" in output


def test_the_summary_counts_what_was_passed_on():
    expected = (
        "rank 0 served 1 call (Allreduce 1) and passed on 3 calls (Barrier 1, Allreduce 1, Scan 1)"
    )
    assert expected in preloaded(2, PROGRAM, "passed-on")
    assert preloaded(2, PROGRAM, "passed-on", STRETTO_LOG="") == "passed passed-on\n"


@pytest.mark.slow
def test_a_packed_broadcast_past_two_gibibytes():
    assert "passed long" in preloaded(2, PROGRAM, "long")


def test_a_mismatch_ends_the_job_with_its_cause():
    assert "operation is barrier on rank 0" in preloaded(2, PROGRAM, "mismatch", status=None)


def test_a_timeout_applies_when_it_is_set():
    assert "rank 1 has not arrived" in preloaded(2, PROGRAM, "late", STRETTO_TIMEOUT=1, status=None)


@pytest.mark.parametrize(
    ("name", "good"), [("STRETTO_LOG", "off, summary"), ("STRETTO_ORDER", "fixed, any")]
)
def test_a_bad_setting_lists_the_good_ones(name, good):
    assert f"'x' is not one of {good}" in preloaded(2, PROGRAM, status=None, **{name: "x"})


def test_without_shared_memory_the_host_mpi_takes_over():
    output = preloaded(2, "sh", "-c", f"trap '' XFSZ; ulimit -f 2000000; exec {PROGRAM} addresses")
    assert "left to the host MPI" in output
    assert "served 0 calls and passed on 4" in output


@pytest.mark.parametrize("binding", [1, 2, 3], ids=["mpif.h", "mpi", "mpi_f08"])
def test_fortran(binding, tmp_path):
    flags = [f"-DBINDING={binding}", "-fallow-argument-mismatch"]
    run("mpifort", *flags, HERE / "collectives.F90", "-o", tmp_path / "program")
    assert preloaded(3, tmp_path / "program").count(EVERY_KIND_ONCE) == 3


def test_linking_the_installed_library_first(libdir, tmp_path):
    link = [f"-L{libdir}", f"-Wl,-rpath,{libdir}", "-lstretto-mpi"]
    run("mpifort", "-DBINDING=3", HERE / "collectives.F90", *link, "-o", tmp_path / "program")
    assert EVERY_KIND_ONCE in mpirun(2, tmp_path / "program", STRETTO_LOG="summary", timeout=60)


def test_mpi4py():
    script = """
import numpy
from mpi4py import MPI
comm = MPI.COMM_WORLD
values = numpy.arange(4.0)
comm.Allreduce(MPI.IN_PLACE, values)
assert list(values) == [0, 3, 6, 9]
assert comm.allgather("x" * comm.rank) == ["", "x", "xx"]
"""
    output = preloaded(3, sys.executable, "-c", script)
    assert len(re.findall(r"Allreduce 1, Allgatherv 1\) and passed on 0", output)) == 3


def test_across_hosts(hosts):
    command = [
        "env",
        f"LD_PRELOAD={PRELOAD}",
        "OMPI_MCA_coll=^tuned",
        PROGRAM,
        "random",
        "progress",
    ]
    assert "passed progress" in run(*hosts.mpirun([0, 0, 1], command), timeout=120)


@pytest.mark.slow
def test_mpich(mpich_build, tmp_path):
    preload = next(mpich_build.rglob("libstretto-mpi.so"))
    assert "the program uses 'Open MPI" in mpirun(
        1, "-x", f"LD_PRELOAD={preload}", PROGRAM, status=None
    )

    def under_mpich(*command):
        start = ["mpirun.mpich", "-n", 2, "-genv", "LD_PRELOAD", preload]
        return run(*start, *command, STRETTO_LOG="summary", timeout=120)

    program = tmp_path / "program"
    run("mpicxx.mpich", "-std=c++20", *HERE.glob("*.cpp"), "-o", program)
    situations = ["random", "progress", "passed-on", "addresses", "callbacks", "handlers"]
    assert under_mpich(program, *situations).count("\npassed ") >= len(situations) - 1
    for binding in [2, 3]:
        run("mpifort.mpich", f"-DBINDING={binding}", HERE / "collectives.F90", "-o", program)
        assert EVERY_KIND_ONCE in under_mpich(program)
