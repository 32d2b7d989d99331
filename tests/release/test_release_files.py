"""Files that the released programs wrote are still read, and today's have all that they had."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import BENCH, BRIEF, BUILD, INFO, mpirun, run

FILES = Path(__file__).with_name("0.1.0") / "files"


def workload(name):
    program = BUILD / f"workloads/{name}/stretto-{name}"
    return program if program.exists() else pytest.skip(f"stretto-{name} is not built")


def load(path):
    return json.loads(path.read_text())


def fields(value, path=""):
    """Where each field lies and what it holds: its type, or the value that names a format."""
    if isinstance(value, dict):
        return {field for key in value for field in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {field for entry in value for field in fields(entry, f"{path}[]")}
    if path.endswith((".format", ".version", ".ph")):
        return {(path, value)}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def assert_same_structure(name, folder):
    assert fields(load(FILES / name)) - fields(load(folder / name)) == set()


def test_the_tuning_file_is_followed_and_added_to(tmp_path):
    tuning = Path(shutil.copy(FILES / "shm.tuning", tmp_path))
    rules = tuning.read_text().splitlines()[2:]
    *_, op, size, algorithm = next(rule for rule in rules if "pairwise" in rule).split()
    assert f"runs {algorithm}" in mpirun(
        2, INFO, "--op", op, "--bytes", size, STRETTO_TUNING=tuning
    )
    run(BENCH, f"--tune={tuning}", "--threads", 2, "--op", "bcast", "-e", 8, *BRIEF)
    assert set(rules) < set(tuning.read_text().splitlines())


def test_benchmark_results(tmp_path):
    page = tmp_path / "report.html"
    run(BUILD / "bench/stretto-report", FILES / "bench.json", FILES / "compare.json", "-o", page)
    for name in ["Stretto on threads", "Plain threads", "Stretto preloaded", "Floor"]:
        assert name in page.read_text()
    flags = ["--against", "plain", "-e", 8, "--json", tmp_path / "bench.json"]
    run(BENCH, "--threads", 2, *flags, *BRIEF)
    assert_same_structure("bench.json", tmp_path)


def test_the_trace(tmp_path):
    run(BENCH, "--threads", 2, "-e", 64, *BRIEF, STRETTO_TRACE=tmp_path / "trace.json")
    assert_same_structure("trace.json", tmp_path)


@pytest.mark.slow
def test_mortons_results_are_the_same(tmp_path):
    outputs = [
        "--npy",
        tmp_path,
        "--json",
        tmp_path / "tree.json",
        "--vtk",
        tmp_path / "leaves.vtk",
    ]
    run(
        workload("morton"),
        FILES / "points.npy",
        "--threads",
        2,
        "--radius",
        0.3,
        "--level",
        1,
        *outputs,
    )
    for released in (FILES / "morton").iterdir():
        today = tmp_path / released.name
        if released.suffix == ".json":
            assert load(released).items() <= load(today).items()
        else:
            assert released.read_bytes() == today.read_bytes(), released.name


@pytest.mark.slow
def test_the_simulators_config_report_and_timeline(tmp_path):
    flags = ["--threads", 1, "--kernel", "vector_add", "--grid", 64, "--block", 64]
    flags += [f"--arg=out:{name}:256" for name in "abc"] + ["--arg=i32:64"]
    flags += ["--config", FILES / "gpu.json", "--json", "report.json", "--trace", "timeline.json"]
    run(workload("wavefront"), FILES / "vector_add.hsaco", *flags, cwd=tmp_path)
    assert_same_structure("report.json", tmp_path)
    assert_same_structure("timeline.json", tmp_path)
    config = load(tmp_path / "report.json")["config"]
    for section, values in load(FILES / "gpu.json").items():
        assert section == "version" or values.items() <= config[section].items()
