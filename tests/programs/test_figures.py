"""bench/figures.py, on made-up results and on the fake GPU."""

import json
import shutil
import sys

import pytest
from conftest import BUILD, FAKE_GPU, ROOT, run
from published import InputError, rewriting

FIGURES = [sys.executable, ROOT / "bench/figures.py", "--build", BUILD]
PAGES = ["README.md", "docs/performance.md"]
DASH = "\N{EN DASH}"


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def store(folder, part, benchmarks, **machine):
    head = {"format": "stretto-figures", "version": 1, "date": "2001-02-03", "machine": machine}
    (folder / f"{part}.json").write_text(json.dumps(head | {"benchmarks": benchmarks}))


def block(checkout, name, page="docs/performance.md"):
    text = (checkout / page).read_text()
    return text.partition(f"<!-- {name} -->")[2].partition(f"<!-- /{name} -->")[0].strip()


def rows(checkout, name):
    return [line.strip("| ").split(" | ") for line in block(checkout, name).splitlines()[2:]]


def test_the_pages_follow_the_results(checkout):
    times = {
        64: {"preload": 1, "stretto": 0.5, "ucc": 8, "mpich": 9},
        264: {"preload": 4, "stretto": 2, "ucc": 3, "mpich": 2},
    }
    compared = {"format": "stretto-compare", "version": 1, "op": "all_reduce", "ranks": 2}
    compared["releases"] = {"mpich": "5.1"}
    compared["results"] = [{"bytes": size, "median_us": row} for size, row in times.items()]
    program = {"name": "a|b", "without": {"whole_s": [1, 2, 9], "collectives_s": [0.1, 0.5, 1]}}
    program["whole_ratio"] = {"median": 0.8, "low": 0.5, "high": 1.25}
    program["collectives_ratio"] = {"median": 0.25, "low": 0.2, "high": 0.5}
    on_cpu = {
        "programs": {"files": {"programs": {"programs": [program]}}},
        "collectives": {"files": {"all_reduce": compared}, "error": "status 1"},
        "gloo": {
            "lines": ["torch 2.0, 2 ranks", " all_reduce 4096 10.0 50.0 5.00", "DDP step 4 6 1.5"]
        },
        "mixed-in": {"lines": ["MAXLOC" + " 9" * 10], "error": "status 1"},
    }
    store(checkout, "cpu", on_cpu, processor="Chip")
    on_gpu = {
        "torch": {"lines": ["  kernel, all_reduce 4096   511.0"]},
        "torch-blocking": {"lines": ["  kernel, all_reduce 4096   1833.0"]},
        "allocators": {"lines": ["Microseconds Bytes A B C", "send_recv 67108864 100 200 300"]},
        "morton": {"lines": ["uniform 20.0 19.0 31.0 999.0", "uniform: sort 1.0 1.0 1.0"]},
    }
    store(checkout, "gpu", on_gpu, gpu="Card")
    rewriting.rewrite(checkout, checkout)

    assert "on 2001-02-03: Chip; MPICH 5.1; torch 2.0." in block(checkout, "machines")
    assert rows(checkout, "programs") == [
        ["a\\|b", "2.00", "25%", "4.00 (2.00 to 5.00)", "1.25 (0.80 to 2.00)"]
    ]
    assert rows(checkout, "collectives") == [["all_reduce", "2.00", "0.50 (256 B)", "4.00"]]
    assert rows(checkout, "all-reduce") == [["Preloaded", "1.00"], ["Fastest MPI", "8.00"]]
    assert rows(checkout, "gloo") == [
        ["DDP step", "4.00", "6.00", "1.50"],
        ["all_reduce, 4 KiB", "10.0", "50.0", "5.00"],
    ]
    assert block(checkout, "mixed-in") == block(checkout, "crowded") == "Not measured."
    assert rows(checkout, "gpu-tensors") == [["kernel, all_reduce, 4 KiB", "511", DASH, "1,833"]]
    assert rows(checkout, "gpu-allocators") == [["send_recv", "100", "200", "300"]]
    assert "999 million points a second" in block(checkout, "gpu-morton")
    assert "| Whole MPI programs | Open MPI | 1.25 |" in block(checkout, "headline", "README.md")
    assert "0.50 to 8.00" in (checkout / "docs/headline.svg").read_text()

    written = [(checkout / page).read_text() for page in PAGES]
    rewriting.rewrite(checkout, checkout)
    assert [(checkout / page).read_text() for page in PAGES] == written


def test_a_page_without_a_marker_stops_all_from_changing(checkout):
    store(checkout, "cpu", {"gloo": {"lines": ["DDP step 4 6 1.5"]}})
    (checkout / "docs/performance.md").write_text("<!-- machines -->")
    with pytest.raises(InputError, match="lacks <!-- machines --> and then <!-- /machines -->"):
        rewriting.rewrite(checkout, checkout)
    assert (checkout / "README.md").read_text() == (ROOT / "README.md").read_text()


def test_a_failed_benchmark_loses_no_other_and_later_ones_are_added(checkout):
    command = [*FIGURES, "gpu", "--brief", "--results", checkout, "--python", "false", "--only"]
    names = ["threads-busy", "torch", "threads-copy"]
    assert "again with --only torch\n" in run(*command, *names, status=1, STRETTO_GPU=FAKE_GPU)
    run(*command, "processes-graph", STRETTO_GPU=FAKE_GPU)
    assert "no time was left" in run(*command, "threads-graph", "--seconds", 0, status=1)
    rewriting.rewrite(checkout, checkout)
    assert [row[0] for row in rows(checkout, "gpu-steps")] == ["Threads", "Processes, in a graph"]
    assert [row[0] for row in rows(checkout, "gpu-idle")] == ["Threads", "The copy, beside threads"]
    assert str(BUILD) not in (checkout / "gpu.json").read_text()


def test_the_results_of_two_machines_are_not_mixed(tmp_path):
    store(tmp_path, "cpu", {"gloo": {"lines": []}}, processor="Another")
    stored = (tmp_path / "cpu.json").read_text()
    output = run(*FIGURES, "cpu", "--results", tmp_path, "--only", "crowded", status=1)
    assert "--only cannot add to" in output
    assert (tmp_path / "cpu.json").read_text() == stored
