"""How the ucx transport configures UCX, and what it reports."""

import re

import pytest
from conftest import BUILD, INFO, mpirun

CONFORMANCE = BUILD / "tests/stretto-conformance"
FAKE_EFA = BUILD / "tests/transports/network/libfake-efa.so"
SHARED_MEMORY = {"UCX_TLS": "sm,self", "UCX_MM_ERROR_HANDLING": "y"}


def on_ucx(ranks, *command, status=0, cwd=None, **variables):
    """The variables reach the ranks alone, and MPI keeps away from UCX."""
    settings = [f"{name}={value}" for name, value in variables.items()]
    mpi = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_osc": "^ucx"}
    return mpirun(
        ranks, "env", "STRETTO_TRANSPORT=ucx", *settings, *command, status=status, cwd=cwd, **mpi
    )


def assert_ucx_is_silent(output):
    assert not re.search(r"UCX +(ERROR|WARN)", output), output


@pytest.mark.parametrize(
    ("variables", "transport"),
    [
        ({}, "tcp/lo"),
        ({"UCX_TCP_RX_SEG_SIZE": "64K"}, "tcp/lo"),
        ({"UCX_TCP_TX_SEG_SIZE": "1M"}, "tcp/lo"),
        (SHARED_MEMORY, "/memory"),
    ],
)
def test_info_names_the_transports_and_no_valid_setting_disturbs_ucx(variables, transport):
    output = on_ucx(2, INFO, "--op", "all_reduce", "--bytes", "4M", **variables)
    assert re.search(f"UCX uses .*{transport}", output), output
    assert_ucx_is_silent(output)


def applied_settings(**options):
    output = on_ucx(1, INFO, UCX_LOG_LEVEL="debug", **options)
    return dict(re.findall(r"appl\w+ UCT configuration (?:TCP_)?(\w+)=(\w+)", output))


def test_only_settings_that_the_user_has_left_alone_are_changed(tmp_path):
    ours = {"CONN_NB": "y", "TX_SEG_SIZE": "263168", "RX_SEG_SIZE": "263168"}
    assert applied_settings() == ours
    (tmp_path / "ucx.conf").write_text("UCX_TCP_RX_SEG_SIZE=32K\n")
    assert applied_settings(cwd=tmp_path, UCX_TCP_CONN_NB="n") == {"TX_SEG_SIZE": "32768"}


def test_ucx_is_told_the_size_of_the_job_and_efa_gets_no_wake_ups():
    output = on_ucx(3, INFO, LD_PRELOAD=FAKE_EFA)
    assert output.count("ucp_init for 3 peers with wake-ups") == 3
    assert "without wake-ups" not in output
    output = on_ucx(3, INFO, "--op", "all_reduce", LD_PRELOAD=FAKE_EFA, FAKE_EFA=1)
    assert output.count("ucp_init for 3 peers without wake-ups") == 3
    assert_ucx_is_silent(output)


def test_ranks_that_ucx_cannot_join_are_told_why():
    output = on_ucx(2, INFO, status=None, UCX_TLS="self")
    assert re.search(r"rank \d cannot be reached \(UCX: .*no active messages transport", output)
    assert_ucx_is_silent(output)


def test_long_messages_go_in_bulk_over_other_transports_than_tcp():
    tests = "--gtest_filter=Messages.*:*RandomCalls/auto"
    assert "PASSED" in on_ucx(3, CONFORMANCE, tests, **SHARED_MEMORY)
