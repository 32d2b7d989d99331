import json
import os
import re
import shutil

import pytest
from conftest import BENCH, BRIEF, BUILD, FAKE_GPU, INFO, ROOT, mpirun, run

OPS = ["all_reduce", "reduce", "reduce_scatter", "scan", "bcast", "scatter", "gather"]
OPS += ["all_gather", "all_to_all", "barrier", "ping_pong", "exclusive_scan", "send_recv"]
OPS += ["scatter_v", "gather_v", "all_gather_v", "all_to_all_v", "reduce_scatter_v"]


@pytest.mark.parametrize("op", OPS)
def test_each_op_beside_mpi(op, tmp_path):
    report = tmp_path / "report.json"
    sizes = ["-b", "24", "-e", "1M", "-f", "32"]
    output = mpirun(3, BENCH, "--op", op, *sizes, "--against", "mpi", "--json", report, *BRIEF)
    assert "Geometric mean" in output
    document = json.loads(report.read_text())
    assert (document["version"], document["ranks"], document["transport"]) == (1, 3, "shm")
    expected = [0] if op == "barrier" else [24, 768, 24576, 786432]
    assert [row["bytes"] for row in document["results"]] == expected
    assert all(row["median_us"] > 0 < row["against_us"] for row in document["results"])


def test_leading_zeros_in_a_flag_mean_nothing(tmp_path):
    flags = ["--threads", "010", "-b", "0100", "-e010K", "-f", "0100", "--json", tmp_path / "r"]
    run(BENCH, *flags, *BRIEF)
    document = json.loads((tmp_path / "r").read_text())
    assert (document["ranks"], [row["bytes"] for row in document["results"]]) == (10, [100, 10000])
    flags = ["--op", "bcast", "--bytes", "020", "--ranks", "09", "--ranks-per-host", "010"]
    assert "bcast of 20 bytes, 9 ranks on 1 hosts" in run(INFO, *flags)


@pytest.mark.parametrize("dtype", ["i8", "u16", "i64", "f16", "bf16", "f64"])
def test_types_on_threads_in_place(dtype):
    for op in [op for op in OPS if op != "send_recv"]:
        arguments = [
            "--op",
            op,
            "--dtype",
            dtype,
            "--in-place",
            "--allocate",
            "-e",
            "64K",
            "-f",
            "64",
        ]
        assert "3 ranks on threads" in run(BENCH, "--threads", 3, *arguments, *BRIEF)


def test_bus_bandwidth_and_algorithm(tmp_path):
    report = tmp_path / "report.json"
    arguments = ["-b", "1M", "-e", "1M", "--against", "plain", "--json", report]
    run(BENCH, "--threads", 4, "--transport", "shm", *arguments, *BRIEF)
    [row] = json.loads(report.read_text())["results"]
    assert row["algorithm"] == "staged"
    assert row["algorithm_gb_per_s"] == pytest.approx(2**20 / row["median_us"] / 1e3)
    assert row["bus_gb_per_s"] == pytest.approx(1.5 * row["algorithm_gb_per_s"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--op sum", "all_reduce"),
        ("--dtype f8", "bf16"),
        ("-b 2M -e 1M", "--begin"),
        ("-b 0", "--begin"),
        ("-e lots", "--end"),
        ("-f 1", "--factor"),
        ("--threads 0", "--threads"),
        ("--threads 2 --against mpi", "mpirun"),
        ("--transport pigeon", "threads, shm"),
        ("--op ping_pong", "two ranks"),
        ("--op send_recv --in-place", "cannot be in place"),
        ("--op gather_v --simulate", "_v forms"),
        ("--op gather_v --tune", "nothing to tune"),
        ("--json /no/such/folder/x.json", "cannot write"),
        ("--simulate --ranks 5000", "4096"),
        ("--survey /no/such/folder/x.json", "cannot write"),
        ("--survey x.json --threads 2", "excludes"),
        ("--survey x.json --dtype bf16", "16-bit floats"),
        ("--survey x.json --op exact_sum", "exact sums"),
        ("--seconds 3", "requires --survey"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    assert words in run(BENCH, *arguments.split(), status=None)


def test_a_failed_run_keeps_the_old_report(tmp_path):
    report = tmp_path / "report.json"
    report.write_text("old")
    run(
        BENCH, "--threads", 2, "--against", "plain", "--dtype", "f16", "--json", report, status=None
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def simulate(tmp_path, *arguments):
    run(BENCH, "--simulate", *arguments, "--json", tmp_path / "model.json")
    return json.loads((tmp_path / "model.json").read_text())["results"]


def test_the_simulator_matches_the_textbook_formulas(tmp_path):
    model = ["--ranks", 4096, "--latency", 3, "--bandwidth", 1, "--compute-rate", "1e6"]
    [doubling] = simulate(
        tmp_path, *model, "-b", 1000, "-e", 1000, "--algorithm", "recursive_doubling"
    )
    assert doubling["median_us"] == pytest.approx(12 * (3 + 1), rel=1e-3)
    [halving] = simulate(
        tmp_path, *model, "-b", "1M", "-e", "1M", "--algorithm", "halving_doubling"
    )
    assert halving["median_us"] == pytest.approx(24 * 3 + 2 * 2**20 / 1e3 * 4095 / 4096, rel=1e-3)


def test_the_simulated_time_hardly_depends_on_the_ranks_a_host(tmp_path):
    def time(per_host):
        model = ["--ranks", 3072, "--ranks-per-host", per_host]
        return simulate(tmp_path, *model, "-b", "8K", "-e", "8K")[0]["median_us"]

    assert max(map(time, [48, 96, 192])) <= 1.5 * time(64)


@pytest.mark.slow
def test_simgrid_replays_a_schedule_beside_its_own_mpis():
    if not (BUILD / "bench/libreplay.so").exists():
        pytest.skip("needs SimGrid")
    options = ["--build", BUILD, "--ranks", 12, "--ranks-per-host", 3, "--sizes", 4800]
    rows = [line.split() for line in run(ROOT / "bench/simgrid.py", *options).splitlines()]
    times = [float(time) for row in rows if row[1] == "4800" for time in row[2:5]]
    assert len(times) == 15
    assert all(2 < time < 200 for time in times)  # microseconds; crossing the network takes 2


def test_compare_runs_against_the_host_mpi_and_the_report_reads_it(tmp_path):
    options = ["--against", "openmpi", "--sizes", 64, 300008, *BRIEF, "--build", BUILD]
    output = run(ROOT / "bench/compare.py", *options, "--quick", "--op", *OPS, "--json", tmp_path)
    assert "bcast, preload: geometric mean" in output
    assert "ping_pong, preload" not in output
    if len(os.sched_getaffinity(0)) > 1:
        rows = json.loads((tmp_path / "all_to_all_v.json").read_text())["results"]
        assert all("to the output" in row["floor_variant"] for row in rows)
    run(BUILD / "bench/stretto-report", *tmp_path.glob("*.json"), "-o", tmp_path / "report.html")
    assert "Stretto preloaded" in (tmp_path / "report.html").read_text()


def test_creation_costs_are_measured():
    assert "a duplicate of 3 ranks on shm" in run(BUILD / "bench/creation", 3)
    output = mpirun(2, BUILD / "bench/creation")
    assert re.search(r"duplicate, all-reduce and free: \S+ us, and in MPI \S+ us", output)


def test_growth_is_measured():
    rows = run(BUILD / "bench/growth", 20).splitlines()[1:]
    assert len(rows) == 9
    assert all(float(row.split()[-1]) > 0 for row in rows)


def test_instructions_are_counted():
    if not (BUILD / "bench/short-calls").exists() or not shutil.which("valgrind"):
        pytest.skip("valgrind is not installed")
    # valgrind cannot start under the huge limit on descriptors that some containers have.
    limited = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh"]
    rows = run(*limited, ROOT / "bench/instructions.py", "--build", BUILD).splitlines()[1:]
    assert len(rows) == 7
    assert all(int(row.split()[-1]) > 20 for row in rows)


def test_info_lists_transports_settings_and_the_algorithm():
    output = mpirun(2, INFO, "--op", "all_reduce", "--bytes", "1M", STRETTO_TIMEOUT=30)
    words = " ".join(output.split())
    for expected in ["shm available", "ucx available", "STRETTO_TIMEOUT 30", "2 ranks on shm"]:
        assert words.count(expected) == 1
    assert "runs staged" in words


def test_info_says_why_a_transport_is_unavailable():
    assert "unavailable: transport ucx" in run(INFO, UCX_TLS="nothing")
    assert "unavailable: transport 'pigeon'" in run(INFO, STRETTO_TRANSPORT="pigeon", status=None)


def test_info_explains_a_larger_job():
    output = run(INFO, "--op", "bcast", "--bytes", "64M", "--ranks", 64, "--ranks-per-host", 4)
    assert [line.split()[0] for line in output.splitlines() if "chosen" in line] == ["pipeline"]


@pytest.mark.parametrize(
    ("flags", "algorithm"),
    [
        (["--transport", "hip", "--against", "copy"], "fused"),
        (["--transport", "hip", "--against", "copy", "--op", "gather_v"], "gather_v of f32"),
        (["--memory", "mixed", "--against", "host", "--op", "all_gather", "--in-place"], "eager"),
    ],
)
def test_gpu_buffers(flags, algorithm):
    output = run(BENCH, "--threads", 3, "-e", "4K", *flags, *BRIEF, STRETTO_GPU=FAKE_GPU)
    assert algorithm in output
    assert "Geometric mean" in output


@pytest.mark.parametrize("stream", ["busy", "graph"])
def test_enqueued_calls(stream, tmp_path):
    report = tmp_path / "report.json"
    flags = ["--stream", stream, "-e", "4K", "-f", "64", "--json", report, *BRIEF]
    assert "kernels" in run(BENCH, "--threads", 3, *flags, STRETTO_GPU=FAKE_GPU)
    assert json.loads(report.read_text())["stream"] == stream


def test_without_a_gpu_both_programs_say_why():
    assert "no GPU can be used" in run(BENCH, "--transport", "hip", STRETTO_GPU="off", status=1)
    assert "hip      unavailable: no GPU" in run(INFO, STRETTO_GPU="off")
    assert "1: fake, 8192 MiB" in run(INFO, STRETTO_GPU=FAKE_GPU)
