import json
import re

import pytest
from conftest import BENCH, BRIEF, BUILD, EXAMPLES, INFO, mpirun, run

PROGRAM = EXAMPLES / "all_reduce"
LAUNCH = BUILD / "tests/launch"


@pytest.mark.parametrize("transport", ["shm", "mpi"])
def test_the_trace_shows_each_call_and_who_was_waited_for(transport, tmp_path):
    trace = tmp_path / "trace.json"
    trace.write_text("an earlier run")
    output = mpirun(3, LAUNCH, "straggle", STRETTO_TRACE=trace, STRETTO_TRANSPORT=transport)
    assert output.count("the straggler of 3 ranks is rank 1: it came last to") == 1
    slices = [event for event in json.loads(trace.read_text()) if event["ph"] == "X"]
    for rank in range(3):
        own = [event for event in slices if event["pid"] == rank + 1]
        calls = [event for event in own if event["name"] != "wait"]
        assert [call["name"] for call in calls] == ["barrier", "all_reduce", "bcast", "gather_v"]
        assert calls[1]["args"] == {
            "call": 2,
            "bytes": 400,
            "type": "f32",
            "algorithm": "eager" if transport == "shm" else calls[1]["args"]["algorithm"],
        }
        waits = {event["ts"]: event for event in own if event["name"] == "wait"}
        for call in calls[1:] if rank != 1 else []:
            wait = waits[call["ts"]]
            assert wait["args"] == {"last_rank": 1}
            assert 0 < wait["dur"] <= call["dur"]


def test_the_summary_needs_no_trace_and_is_off_by_default(tmp_path):
    output = mpirun(3, LAUNCH, "straggle", STRETTO_LOG="summary", cwd=tmp_path)
    assert float(re.search(r"rank 1: .* held up the rest for (\S+) s", output)[1]) > 0.1
    assert mpirun(3, LAUNCH, "straggle", cwd=tmp_path) == ""
    assert not list(tmp_path.iterdir())


def test_a_long_trace_of_threads_is_whole(tmp_path):
    trace = tmp_path / "trace.json"
    sweep = ["-b", "8", "-e", "8", "--rounds", 5, "--batch-ms", 10]
    run(BENCH, "--threads", 2, *sweep, STRETTO_TRACE=trace)
    events = json.loads(trace.read_text())
    for pid in [1, 2]:
        numbers = [e["args"]["call"] for e in events if e["pid"] == pid and "call" in e["args"]]
        assert numbers == list(range(1, len(numbers) + 1))
        assert numbers


def test_a_trace_that_cannot_be_written_fails_at_the_start(tmp_path):
    output = mpirun(2, PROGRAM, STRETTO_TRACE=tmp_path / "none/trace.json", status=None)
    assert "STRETTO_TRACE: cannot write" in output
    assert "not a regular file" in mpirun(2, PROGRAM, STRETTO_TRACE="/dev/stdout", status=None)


def test_asking_for_information_leaves_a_trace_alone(tmp_path):
    (tmp_path / "trace").write_text("earlier")
    assert f"{tmp_path}/trace" in run(INFO, STRETTO_TRACE=tmp_path / "trace")
    assert (tmp_path / "trace").read_text() == "earlier"


def test_ranks_must_agree_about_tracing_and_tuning(tmp_path):
    tuning = tmp_path / "tuning"
    tuning.write_text("stretto-tuning 1\nshm 2 1 bcast 64 binomial\n")
    for setting, words in [
        (f"STRETTO_TRACE={tmp_path}/trace.json", "set on only one of ranks 0 and 1"),
        (f"STRETTO_TUNING={tuning}", "gives ranks 0 and 1 different rules"),
    ]:
        assert words in mpirun(1, "env", setting, PROGRAM, ":", "-n", 1, PROGRAM, status=None)


def test_tuning_adds_to_its_file_and_the_library_follows_it(tmp_path):
    tuning = tmp_path / "tuning"
    other = "ucx 8 4 bcast 64 binomial\n"
    tuning.write_text(f"stretto-tuning 1\n{other}shm 2 1 bcast 9999 pipeline\n")
    sweep = ["-b", "1K", "-e", "64K", "-f", 8, *BRIEF]
    output = mpirun(2, BENCH, f"--tune={tuning}", *sweep)
    assert other in tuning.read_text()
    assert " 9999 " not in tuning.read_text()
    rows = [line.split() for line in output.splitlines() if not line.startswith("#")]
    assert len({row[0] for row in rows}) == 11
    for op, size, algorithm, _ in [row for row in rows if row[2] != "auto" and row[1] != "0"][:3]:
        told = mpirun(2, INFO, "--op", op, "--bytes", size, STRETTO_TUNING=tuning)
        assert f"runs {algorithm}" in told
    run(BENCH, "--tune", tuning, "--threads", 2, "--op", "bcast", *sweep)
    assert {"shm", "threads", "ucx"} < set(tuning.read_text().split())


def test_tuning_keeps_the_rules_for_sizes_that_it_did_not_measure(tmp_path):
    tuning = tmp_path / "tuning"
    old = {64: "binomial", 4000: "pipeline", 5000: "staged", 99999: "pipeline", 999999: "eager"}
    lines = [f"threads 2 1 bcast {size} {name}\n" for size, name in old.items()]
    tuning.write_text("stretto-tuning 1\n" + "".join(lines))
    sweep = ["--op", "bcast", "-b", "1K", "-e", "8K", *BRIEF]
    printed = run(BENCH, f"--tune={tuning}", "--threads", 2, *sweep).splitlines()[:-1]
    wanted = {int(row.split()[1]): row.split()[2] for row in printed}
    wanted |= {64: "binomial", 65: "pipeline", 1023: "pipeline", 8193: "pipeline", 10**5: "eager"}
    rules = [line.split()[4:] for line in tuning.read_text().splitlines()[2:]]
    for size, name in wanted.items():
        assert next(rule for longest, rule in rules if size <= int(longest)) == name


def test_tuning_keeps_comments_beside_their_rules(tmp_path):
    tuning = tmp_path / "tuning"
    above = ["# Rack 4", "stretto-tuning 1 # since May", "", "# short broadcasts"]
    below = ["# why", "", "# the network", "ucx  8 2 bcast 64 binomial # by hand", "# end"]
    lines = [*above, "threads 2 1 bcast 12 pipeline # why", *below[1:]]
    tuning.write_text("\r\n".join(lines))
    sweep = ["--threads", 2, "--op", "bcast", "-b", 8, "-e", 16, *BRIEF]
    for _ in range(2):
        run(BENCH, f"--tune={tuning}", *sweep)
        lines = tuning.read_text().splitlines()
        assert [line for line in lines if not line.startswith("threads")] == above + below
        assert lines[len(above)].startswith("threads 2 1 bcast ")
        assert lines[-3:] == below[-3:]
        assert " 12 " not in tuning.read_text()


def test_tuning_has_a_default_file(tmp_path):
    mpirun(2, BENCH, "--op", "bcast", "-e", 8, *BRIEF, "--tune", cwd=tmp_path)
    assert (tmp_path / "stretto.tuning").read_text().startswith("stretto-tuning 1\n")


def test_tuning_leaves_another_kind_of_file_alone(tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("mine\n")
    assert "starts with" in run(BENCH, "--tune", notes, "--threads", 2, status=None)
    assert notes.read_text() == "mine\n"
