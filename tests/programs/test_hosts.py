"""Jobs across hosts that are network namespaces."""

import json
import os
import re
import subprocess
import threading

import pytest
from conftest import BENCH, BRIEF, BUILD, EXAMPLES, FAKE_GPU, INFO, LOOPBACK, ROOT, run
from hosts import Hosts
from slow_links import Link, open_tap

CONFORMANCE = BUILD / "tests/stretto-conformance"
BRIEFLY = "*RandomCalls/auto:Communicators.*:Messages.*:Failures/Mismatch.*/auto"


def run_on(hosts, placement, *command, **options):
    return run(*hosts.mpirun(placement, command), **options)


@pytest.mark.parametrize(
    ("placement", "transport"),
    [
        ([0, 0, 1, 1], "shm+ucx"),
        pytest.param([0, 1, 0, 1, 2], "shm+ucx", marks=pytest.mark.slow),
        pytest.param([0, 1, 2, 3], "ucx", marks=pytest.mark.slow),
    ],
)
def test_conformance_in_brief(hosts, placement, transport):
    output = run_on(hosts, placement, CONFORMANCE, f"--gtest_filter={BRIEFLY}")
    assert f"processes on {transport}\n" in output
    assert "PASSED" in output


@pytest.mark.slow
def test_conformance_on_unequal_and_interleaved_hosts(hosts):
    placement = [0, 0, 1, 1, 0, 2, 2, 3, 2]
    assert "PASSED" in run_on(hosts, placement, CONFORMANCE, "--gtest_filter=-Slow*")


def test_without_ucx_hosts_fall_back_to_mpi(hosts):
    command = ["env", "UCX_TLS=nothing", CONFORMANCE, "--gtest_filter=*RandomCalls/auto"]
    assert "processes on shm+mpi\n" in run_on(hosts, [0, 0, 0, 1], *command)


def test_hosts_that_ucx_cannot_join_fall_back_to_mpi(hosts):
    output = run_on(hosts, [0, 0, 1], "env", "UCX_TLS=self", INFO, "--op", "all_reduce")
    assert "3 ranks on shm+mpi\n" in output
    assert "UCX  ERROR" not in output


def test_info_names_the_link_that_ucx_uses(hosts):
    assert "3 ranks on shm+ucx\n  UCX uses tcp/net0\n" in run_on(hosts, [0, 0, 1], INFO)


def test_a_host_that_vanishes_gets_no_healthy_rank_evicted(hosts, tmp_path):
    # Enough ranks that some have not connected to the last host when it goes.
    placement, finished = [0, 0, 0, 1, 1, 2], tmp_path / "finished"
    command = hosts.mpirun(placement, [f"{BUILD}/tests/transports/network/link-cut", str(finished)])
    kept, output = {}, ""
    with subprocess.Popen(
        command, env=os.environ | LOOPBACK, stdout=subprocess.PIPE, text=True
    ) as job:
        watchdog = threading.Timer(200, job.terminate)
        watchdog.start()
        try:
            for line in job.stdout:
                output += line
                if "is ready" in line and output.count("is ready") == len(placement):
                    hosts.set_link(2, is_up=False)
                kept = dict(re.findall(r"rank ([0-4]) kept (\w+)", output))
                if len(kept) == 5:
                    break
        finally:
            hosts.set_link(2, is_up=True)
            finished.touch()
            job.terminate()
            try:
                job.communicate(timeout=30)
            except subprocess.TimeoutExpired:
                job.kill()
            watchdog.cancel()
    assert list(kept.values()) == ["5"] * 5, output


def test_forcing_shm_across_hosts_fails_clearly(hosts):
    command = ["env", "STRETTO_TRANSPORT=shm", BENCH]
    assert "ranks 0 and 2 cannot share memory" in run_on(hosts, [0, 0, 1], *command, status=None)


@pytest.mark.parametrize(("placement", "order"), [([0, 0, 1, 1], "fixed"), ([0, 1, 0, 1], "any")])
def test_an_all_reduce_crosses_the_link_once(hosts, placement, order):
    before = [hosts.bytes_sent(host) for host in range(2)]
    output = run_on(hosts, placement, "env", f"STRETTO_ORDER={order}", EXAMPLES / "all_reduce")
    assert output == "4 ranks on shm+ucx: 10\n"
    for host in range(2):
        share = (hosts.bytes_sent(host) - before[host]) / 4e6
        print(f"host {host} sent {share:.4f} times the message, start-up included")
        assert 1 <= share <= 1.05


@pytest.mark.usefixtures("hosts")
def test_the_comparison_with_open_mpi_runs():
    command = [ROOT / "bench/clusters.py", "--build", BUILD, "--clusters", "2x2", "--op", "bcast"]
    command += ["--sizes", 64, "--rounds", 1, "--contenders", "stretto", "ompi4_han"]
    assert "# 2 hosts of 2, all together: geometric mean" in run(*command)


@pytest.mark.usefixtures("hosts")
def test_a_slow_link_delays_every_message(tmp_path):
    try:
        os.close(open_tap(f"probe{os.getpid()}"))
        subprocess.run(["chrt", "--fifo", "1", "true"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"a slow link needs TAP devices and real-time scheduling: {error}")
    result = tmp_path / "out.json"
    command = [BENCH, "--op", "ping_pong", "-b", 8, "-e", 8, *BRIEF, "--json", result]
    with Hosts(2, Link(delay_us=5000, gigabytes_per_second=1)) as slow:
        run_on(slow, [0, 1], *command)
    assert json.loads(result.read_text())["results"][0]["median_us"] >= 4000


def test_gpu_buffers_are_staged_between_hosts(hosts):
    command = ["env", "STRETTO_TRANSPORT=hip", f"STRETTO_GPU={FAKE_GPU}", CONFORMANCE]
    output = run_on(hosts, [0, 0, 1], *command, "--gtest_filter=Devices.*")
    assert "processes on shm+ucx\n" in output
    assert "PASSED" in output
