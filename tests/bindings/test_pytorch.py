"""The PyTorch backend, in each environment that TORCH_PYTHONS lists. ./dev makes them."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
from conftest import BUILD, mpirun, paste, run

RANKS = Path(__file__).with_name("pytorch") / "ranks.py"
PYTHONS = os.environ.get("TORCH_PYTHONS", "").split()
STRETTO_RUN = Path(sys.executable).with_name("stretto-run")
CACHE = BUILD / "torch-extensions"
VARIABLES = {"TORCH_EXTENSIONS_DIR": CACHE, "OMP_NUM_THREADS": 1, "PYTHONDONTWRITEBYTECODE": ""}

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHONS, reason="TORCH_PYTHONS is not set")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(python, ranks, *command, before=(), **options):
    port = free_port()
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    launcher.append(f"--nproc-per-node={ranks}")
    return run(*before, python, *launcher, *command, **VARIABLES | options)


@pytest.fixture(scope="module")
def first_imports():
    """Three ranks of each torch start together on one empty cache."""
    shutil.rmtree(CACHE, ignore_errors=True)
    return {python: torchrun(python, 3, RANKS, "cpu", "operations") for python in PYTHONS}


@pytest.mark.parametrize("python", PYTHONS)
def test_every_operation_after_one_compilation(python, first_imports):
    assert first_imports[python].count("compiling the backend") == 1
    assert "passed check_shrink" in first_imports[python]


@pytest.mark.usefixtures("first_imports")
class TestCompiled:
    @pytest.mark.parametrize("python", PYTHONS)
    @pytest.mark.parametrize("ranks", [2, 3])
    def test_training_matches_a_single_process(self, python, ranks):
        output = torchrun(python, ranks, RANKS, "cpu", "training")
        assert output.count("passed check_") == 4
        assert "compiling" not in output

    def test_the_first_program_of_the_manual(self, tmp_path):
        variables = VARIABLES | {"PET_MASTER_PORT": free_port()}
        tools = Path(PYTHONS[-1]).parent
        paste("getting-started.md", "A PyTorch program", tmp_path, tools, **variables)

    def test_spawn_a_second_group_and_a_missing_rank(self, tmp_path):
        assert "rank 1 did not arrive" in run(
            PYTHONS[-1], RANKS, "spawn", tmp_path / "store", **VARIABLES
        )

    def test_start_up_after_failed_attempts(self, tmp_path):
        assert "passed" in run(PYTHONS[-1], RANKS.with_name("start_up.py"), tmp_path, **VARIABLES)

    def test_a_job_resumes_after_a_restart(self):
        output = torchrun(PYTHONS[-1], 2, "--max-restarts=1", RANKS, "cpu", "restart")
        assert "passed check_restart" in output

    @pytest.mark.parametrize("python", PYTHONS)
    def test_gloo_means_stretto_on_request(self, python):
        output = torchrun(
            python, 2, RANKS, "cpu", "gloo_is_replaced", before=[STRETTO_RUN, "--gloo"]
        )
        assert "passed check_gloo_is_replaced" in output

    def test_a_share_of_the_tests_that_come_with_torch(self):
        names = [
            "test_DistributedDataParallelCPU",
            "test_all_gather",
            "test_all_gather_coalesced_simple",
            "test_all_reduce_sum_async",
            "test_broadcast",
            "test_gather",
            "test_isend_torch_profiler",
            "test_scatter_complex",
            "test_send_recv_any_source_autograd_profiler",
            "test_sparse_all_reduce_sum",
        ]
        command = [STRETTO_RUN, "--gloo", PYTHONS[-1], RANKS.with_name("their_suite.py"), *names]
        assert f"{{'passed': {len(names)}}}" in run(*command, **VARIABLES)

    def test_where_the_backend_is_found_or_built(self, tmp_path):
        assert "passed" in run(PYTHONS[-1], RANKS.with_name("building.py"), tmp_path, **VARIABLES)

    def test_mpirun(self):
        assert "passed check_sum" in mpirun(2, PYTHONS[-1], RANKS, "cpu", "sum", **VARIABLES)

    def test_a_dead_rank_is_named(self):
        assert "rank 1 has died" in torchrun(PYTHONS[-1], 2, RANKS, "cpu", "death")

    def test_several_hosts(self, hosts):
        variables = [f"{name}={value}" for name, value in VARIABLES.items()]
        variables += [f"MASTER_ADDR={hosts.address(0)}", "MASTER_PORT=29500"]
        command = ["env", *variables, PYTHONS[-1], RANKS, "cpu", "operations"]
        assert "passed check_shrink" in run(*hosts.mpirun([0, 0, 1], command))

    def test_a_build_for_another_torch_is_refused(self, tmp_path):
        if len(PYTHONS) < 2:
            pytest.skip("it takes two releases of torch")
        shutil.copytree(CACHE, tmp_path, dirs_exist_ok=True)
        first, second = sorted(tmp_path.rglob("*.so"))[:2]
        swapped = first.read_bytes()
        shutil.copy(second, first)
        second.write_bytes(swapped)
        output = run(
            PYTHONS[0], "-c", "import stretto.torch", TORCH_EXTENSIONS_DIR=tmp_path, status=1
        )
        message = output.partition("was built for torch")[2]
        assert all(library.name.split("-")[1] in message for library in [first, second])


@pytest.mark.parametrize("ranks", [2, 4])
def test_cuda_tensors(ranks):
    probe = "import torch; print(torch.cuda.is_available())"
    if "True" not in run(PYTHONS[-1], "-c", probe, **VARIABLES):
        pytest.skip("torch sees no GPU")
    assert "passed check_shrink" in torchrun(PYTHONS[-1], ranks, RANKS, "cuda", "operations")
    assert "passed check_dtensor" in torchrun(PYTHONS[-1], ranks, RANKS, "cuda", "training")
    assert "passed check_a_dead_rank" in torchrun(PYTHONS[-1], ranks, RANKS, "cuda", "enqueued")
    waiting = torchrun(PYTHONS[-1], ranks, RANKS, "cuda", "operations", STRETTO_ENQUEUE=0)
    assert "passed check_shrink" in waiting
