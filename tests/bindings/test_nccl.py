"""libnccl.so.2 beside the real one, which each torch of TORCH_PYTHONS brings, and under programs.

tests/bindings/nccl holds the tests of its calls.
"""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, FAKE_GPU, LOOPBACK, ROOT, mpirun, run

LIBRARY = BUILD / "bindings/nccl/libnccl.so.2"
HEADER = ROOT / "bindings/nccl/api.hpp"
BENCHMARK = [BUILD / "bench/against-nccl", "-e", 300_000, "-f", 200, "-r", 1, LIBRARY, LIBRARY]
PRELOADED = [BUILD / "stretto-run", "--nccl"]
SCRIPTS = Path(__file__).with_name("nccl")
PYTHONS = os.environ.get("TORCH_PYTHONS", "").split()
RCCL_ONLY = {"ncclAllToAll", "ncclAllToAllv"}

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="the NCCL library is not built")
with_torch = pytest.mark.skipif(not PYTHONS, reason="TORCH_PYTHONS is not set")


def exports_of(library):
    return set(run("nm", "-D", "--defined-only", "--format=just-symbols", library).split())


def nvidia_folder(python):
    folder = next(Path(python).parents[1].glob("lib/*/site-packages")) / "nvidia"
    if not (folder / "nccl").exists():
        pytest.skip("this torch has no NCCL")
    return folder


@pytest.mark.parametrize(("name", "soname"), [("nccl", "libnccl.so.2"), ("rccl", "librccl.so.1")])
def test_it_answers_to_the_real_name_wherever_it_lies(prefix, libdir, name, soname):
    script = f"""
import ctypes
version = ctypes.c_int()
ctypes.CDLL("{soname}").ncclGetVersion(ctypes.byref(version))
print(version.value, "/libstretto.so" in open("/proc/self/maps").read())
"""
    assert not (libdir / soname).exists()
    assert (libdir / "stretto" / soname).exists()
    in_the_package = Path(sys.executable).with_name("stretto-run")
    for launcher in [BUILD / "stretto-run", prefix / "bin/stretto-run", in_the_package]:
        if launcher != in_the_package or launcher.exists():
            assert run(launcher, f"--{name}", sys.executable, "-c", script) == "23203 True\n"


def test_it_exports_nothing_else():
    assert all(re.fullmatch(r"nccl[A-Z]\w+", name) for name in exports_of(LIBRARY))


def test_the_benchmark_finds_its_results_right():
    variables = {"STRETTO_GPU": FAKE_GPU, "NCCL_SOCKET_IFNAME": "lo"}
    assert mpirun(2, *BENCHMARK, **variables).count("geometric mean") == 9
    assert "takes the host" in run(BENCHMARK[0], "-t", 2, *BENCHMARK[1:], **variables)


@pytest.mark.slow
def test_several_hosts(hosts):
    command = ["env", f"STRETTO_GPU={FAKE_GPU}", *map(str, BENCHMARK)]
    output = run(*hosts.mpirun([0, 0, 1], command))
    assert "3 ranks on shm+ucx" in output
    assert output.count("geometric mean") == 9


@with_torch
@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
class TestBesideTheRealOne:
    def test_it_has_every_name(self, python):
        real = exports_of(nvidia_folder(python) / "nccl/lib/libnccl.so.2")
        names = {name for name in real if name.startswith("nccl")}
        assert "ncclAllReduce" in names
        assert names - exports_of(LIBRARY) == set()

    def test_torch_imports_and_calls_it(self, python):
        nvidia_folder(python)
        script = """
import torch
id = torch.cuda.nccl.unique_id()
print(id.startswith(b"stretto"))
"""
        variables = {"NCCL_SOCKET_IFNAME": "lo", "LD_BIND_NOW": 1}
        assert run(*PRELOADED, python, "-c", script, **variables).endswith("True\n")


def facts_about(declarations):
    """C++ expressions for all the constants, layouts and signatures that we declare."""
    for name in re.findall(r"#define (\w+)", declarations):
        yield name
    for name, body in re.findall(r"enum (\w+) : int \{(.*?)\}", declarations, re.DOTALL):
        yield f"sizeof({name})"
        yield from re.findall(r"\w+", body)
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", declarations, re.DOTALL):
        for field in set(re.findall(r"(\w+);", body)) - {"tuning"}:
            yield f"offsetof({name}, {field})"
            yield f"sizeof({name}::{field})"
    for name in set(re.findall(r"(nccl\w+)\(", declarations)) - RCCL_ONLY:
        yield f"shape_of({name})"


@with_torch
@pytest.mark.slow
def test_the_declarations_agree_with_the_newest_header(tmp_path):
    nvidia = nvidia_folder(PYTHONS[-1])
    facts = list(facts_about(HEADER.read_text()))
    assert len(facts) > 100
    lines = "".join(f'std::cout << "{fact} " << {fact} << "\\n";\n' for fact in facts)
    (tmp_path / "facts.cpp").write_text(f"""
        #include <iostream>
        template <class T> std::string kind_of() {{
          return std::is_pointer_v<T> ? "pointer " : std::string(typeid(T).name()) + " ";
        }}
        template <class Result, class... Parameters>
        std::string shape_of(Result (*)(Parameters...)) {{
          return (kind_of<Result>() + ... + kind_of<Parameters>());
        }}
        int main() {{ {lines} }}
    """)
    folders = [nvidia / "nccl/include", *nvidia.glob("cu[0-9]*/include")]
    folders.append(nvidia.parent / "triton/backends/nvidia/include")  # has the compiler's headers
    outputs = []
    for headers in [[HEADER], ["nccl.h", "nccl_device/host.h"]]:
        flags = [*(f"-isystem{folder}" for folder in folders), *(f"-include{h}" for h in headers)]
        linking = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]
        run("c++", "-std=c++20", *flags, "facts.cpp", *linking, cwd=tmp_path)
        outputs.append(run(tmp_path / "a.out").splitlines())
    assert outputs[0] == outputs[1]


@functools.cache
def has_gpu(module):
    probe = f"import {module}; assert {module}.cuda.is_available()"
    return subprocess.run([PYTHONS[-1], "-c", probe], check=False).returncode == 0


def run_ranks(ranks, folder, script, *arguments, before=PRELOADED):
    """Each rank's status and output. There is no launcher, which would end a job that fails."""
    command = [str(word) for word in [*before, PYTHONS[-1], SCRIPTS / script, folder, *arguments]]
    variables = os.environ | LOOPBACK | {"NCCL_SOCKET_IFNAME": "lo", "WORLD_SIZE": str(ranks)}
    variables["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "250"
    folder.mkdir(exist_ok=True)
    logs = [folder / f"rank-{rank}.log" for rank in range(ranks)]
    processes = []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as file:
                own = variables | {"RANK": str(rank)}
                processes.append(subprocess.Popen(command, env=own, stdout=file, stderr=file))
        statuses = [process.wait(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return statuses, [log.read_text() for log in logs]


def passing_outputs(ranks, *arguments, **options):
    statuses, outputs = run_ranks(ranks, *arguments, **options)
    assert statuses == [0] * ranks, "\n".join(outputs)
    return outputs


@with_torch
@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 4])
class TestOnAGpu:
    @pytest.fixture(autouse=True)
    def _gpu(self):
        if not has_gpu("torch"):
            pytest.skip("torch sees no GPU")

    def test_training_gives_the_weights_of_the_stretto_backend(self, ranks, tmp_path):
        names = ["ddp", "fsdp2", "pipeline", "experts", "graph"]
        weights = []
        for backend, before in [("nccl", PRELOADED), ("stretto", [])]:
            job = [tmp_path / backend, "training.py", backend, *names]
            outputs = passing_outputs(ranks, *job, before=before)
            weights.append(re.findall(r"weights of \w+: \w+", "".join(outputs)))
        assert len(weights[0]) == ranks * len(names)
        assert weights[0] == weights[1]

    @pytest.mark.parametrize(
        ("fault", "words"), [("mismatch", "but 999 on rank 1"), ("death", "rank 1 has died")]
    )
    def test_a_fault_ends_the_job_and_is_named(self, ranks, tmp_path, fault, words):
        statuses, outputs = run_ranks(ranks, tmp_path, "training.py", "nccl", fault)
        assert 0 not in statuses
        assert words in outputs[0]

    def test_cupy(self, ranks, tmp_path):
        if not has_gpu("cupy"):
            pytest.skip("CuPy is not installed")
        assert all("passed" in output for output in passing_outputs(ranks, tmp_path, "arrays.py"))
