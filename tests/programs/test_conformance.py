"""What stretto-conformance reports."""

from conftest import BUILD, mpirun


def test_a_test_is_skipped_only_if_the_job_is_too_small_for_all_its_sizes():
    seven_ranks = "Communicators.SplitOrdersByKeyAndLeavesOutNegativeColors"
    several_sizes = "Collectives.BarrierHoldsEveryoneForTheLastRank"
    chosen = f"--gtest_filter={seven_ranks}:{several_sizes}"
    output = mpirun(2, BUILD / "tests/stretto-conformance", "--gtest_color=no", chosen)
    assert f"SKIPPED ] {seven_ranks}" in output
    assert "needs 7 ranks, and the job has 2" in output
    assert f"OK ] {several_sizes}" in output
    assert "PASSED  ] 1 test." in output
