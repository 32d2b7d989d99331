"""Prints the tests that matter most for a change: names of Meson's tests, and files for pytest."""

import argparse
import json
import subprocess
from fnmatch import fnmatchcase
from os.path import normpath
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CORE = ["conformance on threads", "conformance on shm", "parts", "C API", "*/test_layers.py"]
ON_GPU = ["conformance on a fake GPU", "faults on a fake GPU"]
# A changed file takes the first row that its path starts with. A row has patterns for tests.
TESTS_FOR = {
    "collectives/arithmetic": ["collectives", "exact sums", *CORE],
    "collectives/devices": [*ON_GPU, "parts"],
    "collectives/engines": ["levels", *CORE],
    "collectives/enqueued": ["enqueued*", "NCCL*"],
    "collectives/health": ["faults on shm", *CORE],
    "collectives/membership": ["faults on shm", *CORE],
    "collectives/schedules": ["collectives", *CORE],
    "collectives/setup": ["collectives", "*/test_launch.py", *CORE],
    "include": ["*/test_release_abi.py", *CORE],
    "support/any_mpi": ["packets on mpi", "*/test_preload.py"],
    "transports/cclo": ["cclo", "packets on cclo", "exact sums on cclo", "*/test_cclo.py"],
    "transports/hip": [*ON_GPU, "enqueued*", "exact sums on a fake GPU"],
    "transports/mpi": ["packets on mpi", "exact sums on mpi", "*/test_launch.py"],
    "transports/packets": ["packet*"],
    "transports/shared": ["model checks", "cache traffic", *CORE],
    "transports/shm": ["faults on shm", "resources", *CORE],
    "transports/threads": ["conformance on threads", "C API"],
    "transports/ucx": ["* on ucx", "*/test_ucx.py"],
    "bindings/fortran": ["*/test_exact.py"],
    "bindings/mpi": ["*/test_preload*.py"],
    "bindings/nccl": ["NCCL*", "*/test_nccl.py"],
    "bindings/python": ["*/test_python*.py"],
    "bindings/run": ["*/test_run.py"],
    "bench/report": ["*/test_report.py"],
    "bench": ["*/test_bench.py", "*/test_figures.py", "*/test_survey.py"],
    "workloads/morton": ["Morton*", "*/test_morton*.py"],
    "workloads/wavefront": ["*/test_wavefront_errors.py", "*/test_wavefront_programs.py"],
    "workloads": ["*/test_morton.py", "*/test_wavefront_errors.py"],
    "packaging": ["*/test_install.py"],
    "docs/examples": ["*/test_launch.py", "*/test_install.py"],
    "docs": ["*/test_manual.py"],
    "README.md": ["*/test_manual.py"],
    "tests/bindings/mpi": ["*/test_preload*.py"],
    "tests/bindings/nccl": ["NCCL*", "*/test_nccl.py"],
    "tests/collectives": ["collectives", "C API"],
    "tests/enqueued": ["enqueued*"],
    "tests/exact": ["exact sums*", "*/test_exact.py"],
    "tests/model": ["model checks"],
    "tests/parts": ["parts", "levels"],
    "tests/traffic": ["cache traffic"],
    "tests/transports/cclo": ["cclo"],
    "tests/transports/network": ["packet*", "stops and connections on ucx"],
    "tests/transports": ["faults *", "resources"],
    "tests/workloads/morton": ["Morton*"],
    "": CORE,
}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def changed_paths() -> list[str]:
    """Those that are not committed, or else those of the last commit."""
    paths = output_of("git", "diff", "--name-only", "HEAD")
    paths += output_of("git", "ls-files", "--others", "--exclude-standard")
    return (paths or output_of("git", "show", "--name-only", "--format=")).splitlines()


def quick_tests(build: Path) -> list[str]:
    in_meson = json.loads(output_of("meson", "introspect", "--tests", build))
    files = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("tests/**/test_*.py"))
    suites = {"stretto:quick", "stretto:workloads"}
    return [test["name"] for test in in_meson if suites & set(test["suite"])] + files


def affected(path: str, tests: list[str]) -> list[str]:
    if path in tests:
        return [path]
    patterns = next(row for start, row in TESTS_FOR.items() if path.startswith(start))
    return [test for test in tests if any(fnmatchcase(test, pattern) for pattern in patterns)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="from the root; by default, what git sees changed")
    paths = [normpath(path) for path in parser.parse_args().paths] or changed_paths()
    tests = quick_tests(ROOT / "build")
    for test in dict.fromkeys(test for path in paths for test in affected(path, tests)):
        print(test)


if __name__ == "__main__":
    main()
