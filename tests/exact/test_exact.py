"""The Poisson example, exact sums in MPI programs, and what the compiler says of a bad buffer."""

import re
from pathlib import Path

import pytest
from conftest import BENCH, BRIEF, BUILD, EXAMPLES, FAKE_GPU, ROOT, mpirun, run

HERE = Path(__file__).parent
POISSON = [EXAMPLES / "poisson", "20"]
LINK = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lstretto"]


def solution(output):
    """The number of iterations, a hash of the solution's bits, and its largest error and where."""
    return re.search(r"^\d+ iterations.*", output, re.MULTILINE)[0]


@pytest.fixture(scope="module")
def alone():
    found = solution(run(*POISSON, "exact", 1))
    assert float(re.search(r"error (\S+)", found)[1]) < 1e-11
    return found


def test_poisson_has_one_solution_on_any_number_of_threads(alone):
    assert {solution(run(*POISSON, "exact", ranks)) for ranks in range(2, 10)} == {alone}


def test_with_plain_sums_it_has_several():
    assert len({solution(run(*POISSON, "plain", ranks)) for ranks in range(1, 10)}) > 4


@pytest.mark.parametrize(
    "ranks", [2, 9, *(pytest.param(ranks, marks=pytest.mark.slow) for ranks in range(3, 9))]
)
def test_poisson_has_that_solution_across_hosts(alone, hosts, ranks):
    placement = [0, 1, 1, 2, 0, 3, 3, 2, 0][:ranks]
    output = run(*hosts.mpirun(placement, [*POISSON, "exact"]))
    assert re.search(rf"{ranks} ranks on (shm\+)?ucx", output)
    assert solution(output) == alone


def check_fortran(compiler, launcher, folder):
    sources = [ROOT / "bindings/fortran/stretto_exact.f90", HERE / "sums.f90"]
    flags = ["-O2", "-std=f2018", "-Wall", "-Werror", "-Wno-maybe-uninitialized"]
    run(compiler, *flags, *sources, *LINK, "-o", "sums", cwd=folder)
    for ranks in [1, 3, 8]:
        assert f"right on {ranks} ranks" in run(launcher, "-n", ranks, folder / "sums")
    output = run(launcher, "-n", 1, folder / "sums", "shape", status=None)
    assert "mask does not have the shape of the terms" in output


def test_fortran(tmp_path):
    check_fortran("mpifort", "mpirun", tmp_path)


@pytest.mark.slow
def test_fortran_with_mpich(mpich, tmp_path):
    check_fortran("mpifort.mpich", "mpirun.mpich", tmp_path)


def test_the_fortran_module_has_the_numbers_of_the_header():
    header = (ROOT / "include/stretto/codes.h").read_text()
    module = (ROOT / "bindings/fortran/stretto_exact.f90").read_text()
    for name, in_c in {"word_count": "EXACT_WORDS", "f32": "F32 =", "f64": "F64 ="}.items():
        number = re.search(rf"STRETTO_{in_c} (\d+)", header)[1]
        assert re.search(rf"\b{name} = {number}\b", module)


def test_a_c_program_with_only_mpi():
    assert mpirun(3, BUILD / "tests/exact/with-mpi") == "0.25 0.75\n" * 3


def test_a_type_that_cannot_be_sent_gives_one_error(tmp_path):
    calls = ["send(names, 1)", "async().all_reduce(names, stretto::sum)", "bcast(flags, 0)"]
    (tmp_path / "bad.cpp").write_text(
        "#include <stretto/stretto.hpp>\n"
        "void f(stretto::Communicator& comm, std::vector<std::string> names,\n"
        "       std::vector<bool> flags) {\n" + "".join(f"comm.{call};\n" for call in calls) + "}"
    )
    flags = ["-std=c++20", "-fsyntax-only", f"-I{ROOT}/include"]
    output = run("g++", *flags, tmp_path / "bad.cpp", status=None, LC_ALL="C")
    errors = [line for line in output.splitlines() if "error:" in line]
    assert len(errors) == len(calls)
    assert all("contiguous_range_of_a_trivially_copyable_type" in error for error in errors)
    assert "candidate" not in output


@pytest.mark.parametrize(
    "arguments",
    [
        "exact_sum --against plain",
        "exact_dot --against plain --dtype f32",
        "exact_all_reduce --against plain",
        "exact_dot --memory gpu --against copy",
    ],
)
def test_the_benchmark_times_and_checks_them(arguments):
    command = [BENCH, "--threads", 2, "-e", "16K", "-f", 11, *BRIEF, "--op", *arguments.split()]
    assert "Geometric mean" in run(*command, STRETTO_GPU=FAKE_GPU)
