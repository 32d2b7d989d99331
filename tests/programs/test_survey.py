"""stretto-bench --survey."""

import json
import os
import signal
import socket
import subprocess

from conftest import BENCH, BRIEF, BUILD, LOOPBACK, mpirun, run
from test_bench import OPS

SHORT = ["-b", "48", "-e", "1K", *BRIEF]


def sizes_by_op(path):
    runs = json.loads(path.read_text())["runs"]
    return {
        one["op"]: ([row["bytes"] for row in one["results"]], one.get("limited_by")) for one in runs
    }


def test_every_operation_is_timed_beside_mpi_and_drawn(tmp_path):
    path, page = tmp_path / "survey.json", tmp_path / "survey.html"
    mpirun(3, BENCH, "--survey", path, *SHORT, "--seconds", "1e6")
    expected = {op: ([0] if op == "barrier" else [48, 192, 768], None) for op in OPS}
    assert sizes_by_op(path) == expected
    survey = json.loads(path.read_text())
    assert (survey["format"], survey["version"]) == ("stretto-survey", 1)
    assert "MPI" in survey["mpi"]
    assert all(row["against_us"] > 0 for one in survey["runs"] for row in one["results"])
    [host] = survey["hosts"]
    assert host["name"] in socket.gethostname()
    assert [rank["rank"] for rank in host["ranks"]] == [0, 1, 2]
    run(BUILD / "bench/stretto-report", path, "-o", page)
    assert page.read_text().count('<section id="group') == len(OPS)


def test_without_time_each_operation_gets_its_first_size(tmp_path):
    path = tmp_path / "survey.json"
    run(BENCH, "--survey", path, *SHORT, "--seconds", 0)
    expected = {op: ([48], "time") for op in OPS if op != "ping_pong"}  # which needs two ranks
    assert sizes_by_op(path) == expected | {"barrier": ([0], None)}


def test_the_topology_is_hwlocs_and_its_memory_limits_the_sizes(tmp_path):
    path, cpu = tmp_path / "survey.json", min(os.sched_getaffinity(0))
    shape = "pack:2 numa:2(memory=1048576) l3:2(size=8388608) core:4 pu:2"
    command = ["taskset", "-c", cpu, "env", f"HWLOC_SYNTHETIC={shape}", BENCH, "--survey", path]
    flags = ["--op", "bcast", "-b", "8K", "--transport", "mpi", "--seconds", "1e6", *BRIEF]
    mpirun(2, "--bind-to", "none", *command, *flags)
    [host] = json.loads(path.read_text())["hosts"]
    counts = [host[key] for key in ["packages", "numa_nodes", "cores", "hardware_threads"]]
    assert counts == [2, 4, 32, 64]
    assert host["caches"] == [{"level": 3, "bytes": 8 << 20, "count": 8}]
    node = str(cpu // 16) if cpu < 64 else ""
    assert host["ranks"] == [
        {"rank": rank, "cpus": str(cpu), "numa_nodes": node} for rank in [0, 1]
    ]
    # A sixteenth of each rank's 2 MiB.
    assert sizes_by_op(path) == {"bcast": ([8 << 10, 32 << 10, 128 << 10], "memory")}


def test_ranks_are_listed_under_their_hosts(hosts, tmp_path):
    path = tmp_path / "survey.json"
    run(*hosts.mpirun([0, 1, 0, 2, 1], [BENCH, "--survey", path, *SHORT, "--seconds", "0"]))
    survey = json.loads(path.read_text())
    placed = {host["name"]: [rank["rank"] for rank in host["ranks"]] for host in survey["hosts"]}
    assert placed == {"host1": [0, 2], "host2": [1, 4], "host3": [3]}
    assert [one["transport"] for one in survey["runs"]] == ["shm+ucx"] * len(OPS)


def test_a_wrong_result_names_its_author_and_keeps_the_old_file(tmp_path):
    path, library = tmp_path / "survey.json", tmp_path / "idle_scan.so"
    path.write_text("old")
    source = tmp_path / "idle_scan.c"
    source.write_text("int MPI_Scan(void) { return 0; }")
    run("cc", "-shared", "-fPIC", source, "-o", library)
    command = ["env", f"LD_PRELOAD={library}", BENCH, "--survey", path, *SHORT]
    assert "scan of 48 bytes: the rival, mpi, gave a wrong result" in run(*command, status=1)
    assert path.read_text() == "old"


def test_a_killed_survey_leaves_no_file(tmp_path):
    command = [BENCH, "--survey", tmp_path / "survey.json", "--batch-ms", "100", "--seconds", "1e6"]
    with subprocess.Popen(command, env=os.environ | LOOPBACK, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline().startswith(b"# all_gather of f32")
        job.send_signal(signal.SIGKILL)
    assert list(tmp_path.iterdir()) == []
