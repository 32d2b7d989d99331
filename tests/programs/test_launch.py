from pathlib import Path

import pytest
from conftest import BUILD, EXAMPLES, mpirun, run

LAUNCH = BUILD / "tests/launch"
TRANSPORTS = ["shm", "ucx", "mpi"]


def test_without_a_launcher_there_is_one_rank():
    assert run(EXAMPLES / "all_reduce") == "1 ranks on threads: 1\n"
    assert run(EXAMPLES / "threads") == "rank 2 is best; rank 3 is behind me\n"


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_under_mpirun(transport):
    output = mpirun(4, EXAMPLES / "all_reduce", STRETTO_TRANSPORT=transport)
    assert output == f"4 ranks on {transport}: 10\n"


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_program_that_starts_mpi_itself(transport):
    output = mpirun(5, EXAMPLES / "with_mpi", STRETTO_TRANSPORT=transport)
    assert output == "the even ranks add up to 6\n"


@pytest.mark.slow
@pytest.mark.usefixtures("mpich")
@pytest.mark.parametrize("transport", ["shm", "mpi"])
def test_world_loads_the_mpi_of_its_launcher(transport):
    output = run("mpirun.mpich", "-n", 2, EXAMPLES / "all_reduce", STRETTO_TRANSPORT=transport)
    assert f"2 ranks on {transport}: 3\n" in output


def test_another_launcher_never_runs_lone_copies():
    output = run("sh", "-c", f"{EXAMPLES}/all_reduce; exit $?", PMI_SIZE=4, status=None)
    assert "PMI_SIZE shows at least 4 ranks" in output


SRUN_SHELL = {
    "SLURM_JOBID": 1,
    "SLURM_NODELIST": "localhost",
    "SLURM_STEP_ID": 0,
    "SLURM_STEP_NUM_TASKS": 1,
}


@pytest.mark.parametrize("pmi", [{}, {"PMIX_RANK": 0}, {"PMI_RANK": 0, "PMI_SIZE": 1}])
def test_the_one_task_of_an_srun_loads_no_mpi(pmi):
    output = run(EXAMPLES / "all_reduce", LD_DEBUG="files", **SRUN_SHELL, **pmi)
    assert "1 ranks on threads: 1" in output
    assert "libmpi" not in output


def test_mpirun_inside_an_srun_shell():
    assert mpirun(2, EXAMPLES / "all_reduce", SLURM_STEP_NUM_TASKS=1) == "2 ranks on shm: 3\n"


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("way", ["static", "global", "exit"])
def test_any_way_of_ending_is_clean(way, transport):
    output = mpirun(3, LAUNCH, way, STRETTO_TRANSPORT=transport, timeout=60)
    assert output == "sum 3\n" * (2 if way == "static" else 1)


@pytest.mark.parametrize("transport", ["shm", "mpi"])
@pytest.mark.parametrize("way", ["throw", "catch"])
def test_an_exception_ends_the_job_with_its_message(way, transport):
    output = mpirun(4, LAUNCH, way, STRETTO_TRANSPORT=transport, status=None, timeout=60)
    assert "the first error" in output


def test_start_up_through_mpi_has_a_deadline():
    assert "start-up timed out" in mpirun(
        2, LAUNCH, "late", STRETTO_TIMEOUT=2, status=None, timeout=60
    )


def test_ucx_leaves_the_programs_signals_alone():
    assert run(LAUNCH, "signals", STRETTO_TRANSPORT="ucx") == "sum 1\n"


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_the_recovery_example_finishes_without_a_rank(transport):
    output = mpirun(
        4, "--enable-recovery", EXAMPLES / "recovery", STRETTO_TRANSPORT=transport, timeout=60
    )
    assert "rank 1 has died" in output
    assert f"3 ranks finished: {sum(n * n for n in range(10**6))}" in output


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_mpi_is_finalized_unless_a_rank_has_died(transport):
    options = {"STRETTO_TRANSPORT": transport, "timeout": 60}
    assert mpirun(3, LAUNCH, "departure", **options) == "finalized\n" * 3
    assert mpirun(3, "--enable-recovery", LAUNCH, "death", **options).count("skipped\n") == 2


def test_training_gives_the_same_weights_on_threads_and_processes():
    dataset = Path("/usr/share/datasets/fashion-mnist")
    if not dataset.exists():
        pytest.skip("dataset-fashion-mnist is not installed")
    output = run(EXAMPLES / "train", dataset, 3)
    assert int(output.split()[0]) > 7500
    assert mpirun(3, EXAMPLES / "train", dataset) == output
