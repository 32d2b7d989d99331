"""stretto-run, wherever it lies."""

import shutil
import sys
from pathlib import Path

import pytest
from conftest import BUILD, mpirun, run

RUN = BUILD / "stretto-run"
PROGRAM = BUILD / "tests/mpi-program"


def is_served_under(command, **variables):
    return "served 1 call" in mpirun(2, command, PROGRAM, STRETTO_LOG="summary", **variables)


def test_in_the_build_tree():
    assert is_served_under(RUN)


def test_installed_and_moved_to_a_path_with_a_space(prefix, tmp_path):
    moved = shutil.copytree(prefix, tmp_path / "my tools", symlinks=True)
    assert is_served_under(moved / "bin/stretto-run")


@pytest.mark.slow
def test_in_the_python_package():
    pytest.importorskip("stretto")
    launcher = Path(sys.executable).with_name("stretto-run")
    assert is_served_under(launcher)
    for name, soname in [("nccl", "libnccl.so.2"), ("rccl", "librccl.so.1")]:
        assert f"stretto/{soname}" in run(launcher, f"--{name}", "cat", "/proc/self/maps")


def test_the_program_keeps_its_arguments_status_and_preloads():
    script = 'echo "$0 $1 $LD_PRELOAD"; exit 7'
    output = run(RUN, "sh", "-c", script, "--help", "a b", status=7, LD_PRELOAD="libm.so.6")
    assert output == f"--help a b {BUILD}/libstretto-mpi.so:libm.so.6\n"


def test_gloo_sets_its_variable_and_preloads_nothing():
    assert (
        run(RUN, "--gloo", "sh", "-c", 'echo "$STRETTO_GLOO $LD_PRELOAD."', LD_PRELOAD="")
        == "1 .\n"
    )


def test_nccl_leaves_mpi_alone_and_goes_with_gloo():
    script = 'echo "$STRETTO_GLOO $LD_PRELOAD"'
    output = run(RUN, "--nccl", "--gloo", "sh", "-c", script, LD_PRELOAD="")
    assert output == f"1 {BUILD}/bindings/nccl/libnccl.so.2\n"


def test_what_cannot_run_is_named(tmp_path):
    assert "usage:" in run(RUN, status=125)
    assert "'--bad'" in run(RUN, "--bad", "true", status=125, LC_ALL="C")
    assert "cannot run ./absent: No such file" in run(RUN, "./absent", status=127)
    assert "Permission denied" in run(RUN, tmp_path, status=126)
    assert "libstretto-mpi.so is neither in" in run(shutil.copy(RUN, tmp_path), "true", status=125)
