"""Plain MPI programs with libstretto-mpi.so in front of their MPI."""

import json
import re
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, mpirun, run

HERE = Path(__file__).with_name("mpi")
OUTSIDERS = HERE / "outsiders"
PRELOAD = BUILD / "libstretto-mpi.so"
PROGRAM = BUILD / "tests/mpi-program"
ALL_OF_FORTRAN = re.compile(r"served 21 calls .* and passed on 0 calls")
# Situations of tests/bindings/mpi, which share a job to save starting one for each.
GROUPS = {
    "bending": "aliased overlapping roomy signs empty truncated refused",
    "skipping": "sparse root-alone nothing-to-all",
    "requests": "waits blocked persistent freed statuses",
    "types": "types no-copy operators locations",
    "communicators": "always-last idup pending-send constructors communicators addresses",
    "threads": "threads",
}
# The program's reference is the host MPI, and Open MPI's tuned collectives hang when ranks describe
# their data with different datatypes.
PLAIN_REFERENCE = {"OMPI_MCA_coll": "^tuned"}


def preloaded(ranks, *command, **options):
    defaults = {"STRETTO_LOG": "summary", "timeout": 300} | PLAIN_REFERENCE
    return mpirun(ranks, "-x", f"LD_PRELOAD={PRELOAD}", *command, **defaults | options)


def passes(output, situations):
    return all(f"passed {situation}\n" in output for situation in situations.split())


def library(source, target, *flags, compiler="mpicc"):
    run(compiler, "-shared", "-fPIC", *flags, source, "-o", target)
    return target


@pytest.mark.parametrize(("ranks", "transport"), [(2, "auto"), (5, "auto"), (3, "mpi")])
def test_random_calls_agree_with_the_host_mpi(ranks, transport):
    output = preloaded(ranks, PROGRAM, "random", STRETTO_TRANSPORT=transport)
    assert "rank 0 served 602 calls" in output
    assert output.count("passed on 0 calls") == ranks


def test_random_calls_on_the_shortcuts_which_a_summary_leaves():
    assert "passed random" in preloaded(2, PROGRAM, "random", STRETTO_LOG="off")


@pytest.mark.parametrize("group", GROUPS)
def test_situations(group):
    output = preloaded(3, PROGRAM, *GROUPS[group].split())
    assert passes(output, GROUPS[group])
    assert "rank 0 served 0" not in output
    assert not re.search(r"passed on \((?!one rank|bad arguments)", output)


def test_situations_without_a_summary_or_threads():
    groups = [GROUPS[name] for name in ["bending", "skipping", "requests", "types"]]
    situations = " ".join([*groups, "always-last copies callbacks handlers"])
    output = preloaded(2, PROGRAM, *situations.split(), STRETTO_LOG="off", SINGLE_THREAD=1)
    assert passes(output, situations)


@pytest.mark.parametrize(("ranks", "transport"), [(4, "auto"), (3, "mpi")])
def test_skipped_calls_pass_without_a_warning(ranks, transport):
    situations = GROUPS["skipping"] + " late-giver"
    options = {"STRETTO_LOG": "off", "STRETTO_TRANSPORT": transport}
    output = preloaded(ranks, PROGRAM, *situations.split(), **options)
    assert passes(output, situations)
    assert "warning" not in output


@pytest.mark.parametrize("log", ["off", "summary"])
def test_ranks_that_disagree_in_a_call_that_may_be_skipped_get_an_error(log):
    assert passes(preloaded(3, PROGRAM, "disagreements", STRETTO_LOG=log), "disagreements")


def test_of_many_copies_held_at_once_only_the_first_are_derived():
    output = preloaded(2, PROGRAM, "held")
    assert "rank 0   Ibarrier: 66 served" in output
    assert "rank 0   Ibarrier: 14 passed on (the communicator is not set up yet)" in output


def test_requests_over_the_host_mpi_need_threads():
    output = preloaded(2, PROGRAM, "waits", STRETTO_TRANSPORT="mpi", SINGLE_THREAD=1)
    assert "Ibcast: 9 passed on (between hosts it needs MPI_THREAD_MULTIPLE)" in output


def test_a_collective_in_an_exit_handler():
    assert "served 1 call (Barrier 1)" in preloaded(2, PROGRAM)


def test_the_host_mpi_progresses_during_a_served_call():
    output = preloaded(2, PROGRAM, "progress", OMPI_MCA_btl_vader_single_copy_mechanism="none")
    assert "served 1 call (Barrier 1)" in output


def test_the_summary_counts_what_was_passed_on_and_says_why():
    output = preloaded(2, PROGRAM, "passed-on")
    totals = (
        "rank 0 served 2 calls (Allreduce 1, Ibarrier 1) and passed on 4 calls "
        "(Barrier 1, Allreduce 1, Scan 1, Ialltoallw 1)"
    )
    assert totals in output
    assert re.findall(r"rank 0   (.*) in [0-9.e+-]+ s", output) == [
        "Barrier: 1 passed on (an intercommunicator)",
        "Allreduce: 1 served",
        "Allreduce: 1 passed on (one rank)",
        "Scan: 1 passed on (this operator on this type)",
        "Ibarrier: 1 served",
        "Ialltoallw: 1 passed on (never served)",
    ]
    assert preloaded(2, PROGRAM, "passed-on", STRETTO_LOG="") == "passed passed-on\n"


def test_skipped_calls_go_to_the_host_mpi():
    output = preloaded(2, PROGRAM, "persistent", STRETTO_MPI_SKIP="Bcast, mpi_allreduce_init")
    assert "Allreduce: 19 served" in output
    assert "Bcast_init: 1 passed on (STRETTO_MPI_SKIP)" in output
    assert "Allreduce_init: 1 passed on (STRETTO_MPI_SKIP)" in output


def test_what_one_rank_skips_all_do():
    script = f"[ $OMPI_COMM_WORLD_RANK = 0 ] || export STRETTO_MPI_SKIP=all; exec {PROGRAM}"
    assert preloaded(2, "sh", "-c", script).count("served 0 calls and passed on 1 call") == 2


@pytest.mark.slow
def test_a_packed_broadcast_past_two_gibibytes():
    assert "passed long" in preloaded(2, PROGRAM, "long")


@pytest.mark.parametrize(
    ("situation", "cause"),
    [
        ("mismatch", "operation is barrier on rank 0"),
        ("roots", "root is"),
        ("two-operators", "min on rank 0"),
        ("two-locations", "operator is min on rank 0 but max on rank 1"),
    ],
)
def test_a_mismatch_ends_the_job_with_its_cause(situation, cause):
    output = preloaded(2, PROGRAM, situation, status=None, STRETTO_LOG="off")
    assert cause in output
    assert "STRETTO_MPI_SKIP=" in output


def test_a_timeout_applies_when_it_is_set():
    assert "rank 1 has not arrived" in preloaded(2, PROGRAM, "late", STRETTO_TIMEOUT=4, status=None)


@pytest.mark.parametrize(
    ("name", "good"),
    [
        ("STRETTO_LOG", "off, summary"),
        ("STRETTO_ORDER", "fixed, any"),
        ("STRETTO_MPI_SKIP", "all, Barrier"),
    ],
)
def test_a_bad_setting_lists_the_good_ones(name, good):
    assert f"'x' is not one of {good}" in preloaded(2, PROGRAM, status=None, **{name: "x"})


def test_without_shared_memory_the_host_mpi_takes_over():
    script = f"trap '' XFSZ; ulimit -f 100; exec {PROGRAM} addresses"
    output = preloaded(2, "sh", "-c", script, OMPI_MCA_pml="ob1", OMPI_MCA_btl="self,tcp")
    assert "left to the host MPI" in output
    assert "served 0 calls and passed on 4" in output


@pytest.mark.parametrize("binding", [1, 2, 3], ids=["mpif.h", "mpi", "mpi_f08"])
def test_fortran(binding, tmp_path):
    flags = [f"-DBINDING={binding}", "-fallow-argument-mismatch"]
    run("mpifort", *flags, HERE / "collectives.F90", "-o", tmp_path / "program")
    assert len(ALL_OF_FORTRAN.findall(preloaded(3, tmp_path / "program"))) == 3


def test_linking_the_installed_library_first(libdir, tmp_path):
    link = [f"-L{libdir}", f"-Wl,-rpath,{libdir}", "-lstretto-mpi"]
    run("mpifort", "-DBINDING=3", HERE / "collectives.F90", *link, "-o", tmp_path / "program")
    assert ALL_OF_FORTRAN.search(mpirun(2, tmp_path / "program", STRETTO_LOG="summary"))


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


def test_in_front_of_a_tool_it_passes_calls_on_to_it(tmp_path):
    tool = library(OUTSIDERS / "tool.c", tmp_path / "tool.so", "-DWRAPS_INIT")
    output = mpirun(2, "-x", f"LD_PRELOAD={PRELOAD}:{tool}", PROGRAM, "passed-on", "progress")
    assert output.count("the tool has started") == output.count("the tool saw 1 barriers") == 2
    assert "warning" not in output


@pytest.mark.parametrize(
    ("flags", "first"), [(["-DWRAPS_INIT"], "MPI_Init_thread"), ([], "MPI_Barrier")]
)
def test_behind_a_tool_it_says_that_it_is_bypassed(flags, first, tmp_path):
    tool = library(OUTSIDERS / "tool.c", tmp_path / "tool.so", *flags)
    output = mpirun(2, "-x", f"LD_PRELOAD={tool}:{PRELOAD}", PROGRAM, "passed-on", "progress")
    assert output.count("the tool saw 2 barriers") == 2
    assert output.count("warning") == output.count(f"bypassed: {tool} defines {first}") == 1


def time_programs(*arguments, **options):
    script = [sys.executable, ROOT / "bench/programs.py", "--build", BUILD, "--turns", 1]
    return run(*script, "--launcher", "mpirun -n 2", *arguments, **options)


def test_whole_programs_are_timed_on_both_sides(tmp_path):
    path = tmp_path / "times.json"
    time_programs("--json", path, f"one={PROGRAM} addresses", "--expect", "one=passed addresses")
    (result,) = json.loads(path.read_text())["programs"]
    assert result["with"]["calls"] == result["without"]["calls"] >= 4
    (ours,), (hosts,) = result["with"]["whole_s"], result["without"]["whole_s"]
    assert 0 < result["with"]["collectives_s"][0] < ours
    assert result["whole_ratio"] == dict.fromkeys(["median", "low", "high"], ours / hosts)


def test_a_whole_program_with_a_wrong_result_is_not_timed():
    output = time_programs(f"one={PROGRAM} addresses", "--expect", "one=42", status=1)
    assert "one did not print '42'" in output


def test_it_links_no_mpi():
    for name in [PRELOAD, BUILD / "libstretto-transport-mpi.so"]:
        assert "libmpi" not in run("ldd", name)


def test_with_an_unknown_mpi_the_program_runs_untouched(tmp_path):
    mpi = library(OUTSIDERS / "unknown_mpi.c", tmp_path / "libmpi.so", compiler="cc")
    run("cc", OUTSIDERS / "unknown_mpi.c", "-DPROGRAM", mpi, "-o", tmp_path / "program")
    output = run(tmp_path / "program", LD_PRELOAD=PRELOAD)
    assert output.count("warning") == output.count("the MPI 'Tiny MPI 1.0' is not supported") == 1
    assert "0 1 2 3 4 5 6 7 8\n" in output


def test_the_declarations_agree_with_open_mpis_header(tmp_path):
    run("mpicxx", "-std=c++20", f"-I{ROOT}", OUTSIDERS / "abi.cpp", "-o", tmp_path / "abi")
    assert run(tmp_path / "abi").startswith("0 of 1")


def load_and_run(compiler, folder):
    """The command of a program that loads its MPI for one module alone, as Python does."""
    module = library(OUTSIDERS / "module.c", folder / "module.so", compiler=compiler)
    return [sys.executable, "-c", f"import ctypes; ctypes.CDLL('{module}').run()"]


def test_a_weak_declaration_finds_only_what_the_host_mpi_has(tmp_path):
    command = load_and_run("mpicc", tmp_path)
    output = preloaded(2, *command)
    assert output.count("served 1 call (Allreduce 1)") == 2
    assert re.findall("large counts: .", output) == re.findall(
        "large counts: .", mpirun(2, *command)
    )


def test_across_hosts(hosts):
    command = [
        "env",
        f"LD_PRELOAD={PRELOAD}",
        "OMPI_MCA_coll=^tuned",
        PROGRAM,
        "random",
        "blocked",
        "progress",
    ]
    assert "passed progress" in run(*hosts.mpirun([0, 0, 1], command), timeout=120)


def under_mpich(*command, ranks=2, **options):
    start = ["mpirun.mpich", "-n", ranks, BUILD / "stretto-run"]
    return run(*start, *command, **{"STRETTO_LOG": "summary", "timeout": 300} | options)


@pytest.mark.slow
@pytest.mark.usefixtures("mpich")
class TestMpich:
    def test_situations(self, tmp_path):
        program = tmp_path / "program"
        whole = tmp_path / "whole.cpp"  # which compiles in a third of the time
        whole.write_text("".join(f'#include "{source}"\n' for source in HERE.glob("*.cpp")))
        run("mpicxx.mpich", "-std=c++20", whole, "-o", program)
        groups = [GROUPS[name] for name in ["bending", "skipping", "requests", "types"]]
        others = "progress always-last idup constructors addresses callbacks handlers passed-on"
        situations = " ".join(["late-handler", *groups, others, "copies random"])
        assert passes(under_mpich(program, *situations.split(), STRETTO_LOG="off"), situations)
        output = under_mpich(program, "pending-send", "blocked", STRETTO_TRANSPORT="mpi")
        assert output.count("passed on 0 calls") == 2
        situations = GROUPS["skipping"] + " late-giver disagreements"
        output = under_mpich(program, *situations.split(), ranks=3, STRETTO_LOG="off")
        assert passes(output, situations)

    @pytest.mark.parametrize("binding", [1, 2, 3], ids=["mpif.h", "mpi", "mpi_f08"])
    def test_fortran(self, binding, tmp_path):
        flags = [f"-DBINDING={binding}", "-fallow-argument-mismatch"]
        run("mpifort.mpich", *flags, HERE / "collectives.F90", "-o", tmp_path / "program")
        assert ALL_OF_FORTRAN.search(under_mpich(tmp_path / "program"))

    def test_an_mpi_that_is_loaded_late(self, tmp_path):
        output = under_mpich(*load_and_run("mpicc.mpich", tmp_path))
        assert output.count("served 1 call (Allreduce 1)") == output.count("large counts: 1") == 2

    def test_the_declarations_agree_with_its_header(self, tmp_path):
        run("mpicxx.mpich", "-std=c++20", f"-I{ROOT}", OUTSIDERS / "abi.cpp", "-o", tmp_path / "a")
        assert run(tmp_path / "a").startswith("0 of 1")
