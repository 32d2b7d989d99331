"""How ./dev quick chooses tests."""

from affected import TESTS_FOR, affected
from conftest import ROOT

TESTS = ["conformance on shm", "faults on shm", "faults on ucx", "tests/programs/test_ucx.py"]


def test_a_file_takes_the_first_row_that_fits_and_a_test_stands_for_itself():
    assert affected("transports/ucx/endpoint.cpp", TESTS) == TESTS[2:]
    assert affected("collectives/health/monitor.cpp", TESTS) == TESTS[:2]
    assert affected("a/new/folder.cpp", TESTS) == TESTS[:1]
    assert affected(TESTS[3], TESTS) == TESTS[3:]


def test_every_row_names_a_path_and_can_be_reached():
    starts = list(TESTS_FOR)
    for index, start in enumerate(starts):
        assert (ROOT / start).exists()
        assert not start.startswith(tuple(starts[:index]))
