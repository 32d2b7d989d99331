"""The timing model against MGPUSim's measured costs, and the report's and timeline's accounts."""

import collections
import json
import subprocess

import numpy as np
import pytest
from gcn import ALONE, SAMPLES, Out, opencl, scratch, simulate, written

# Cycles that each repetition adds, with 1 wavefront and with 16, in MGPUSim's R9 Nano.
COSTS = {
    "v_add_f32 v2, v2, v2": (5.2, 22.5),
    "s_add_u32 s20, s20, s20": (4.0, 15.6),
    "s_nop 0": (1.0, 3.6),
    "s_barrier": (1.0, 4.2),
    "ds_read_b32 v2, v3": (18.0, 240.0),
    "s_branch 0": (21.3, 43.3),
    "s_load_dword s20, %0, 0 \\n s_waitcnt lgkmcnt(0)": (24.1, 24.1),
    "flat_load_dword v2, %1 \\n s_waitcnt vmcnt(0)": (57.0, 57.0),
}


def repeating(instruction, repeats):
    return opencl(f"""
        kernel __attribute__((amdgpu_flat_work_group_size(1, 1024)))
        void k(global int* cell, local int* unused, int loops) {{
          __asm__ volatile("s_mov_b32 m0, -1 \\n v_mov_b32 v3, 0" ::: "v3");
          _Pragma("nounroll") for (int i = 0; i < loops; ++i) {{
            __asm__ volatile(".rept {repeats} \\n {instruction} \\n .endr"
                             :: "s"(cell), "v"(cell) : "v2", "v3", "s20", "scc");
          }}
        }}""")


def cost(instruction, waves, config=None):
    """The differences take out the launch, cold caches and the loop's own instructions."""

    def cycles(repeats, loops):
        arguments = Out(np.int32, 1), "local:4", f"i32:{loops}"
        return simulate(
            repeating(instruction, repeats), "k", 64 * waves, 64 * waves, *arguments, config=config
        ).report["cycles"]

    return (cycles(128, 24) - cycles(128, 4) - cycles(64, 24) + cycles(64, 4)) / (64 * 20)


@pytest.mark.parametrize("instruction", COSTS)
def test_instruction_costs_are_near_the_reference(instruction):
    costs = [cost(instruction, waves) for waves in (1, 16)]
    print(instruction, costs)
    assert costs == pytest.approx(COSTS[instruction], rel=0.2)


def test_an_empty_kernel_costs_what_the_reference_does():
    report = simulate(opencl("kernel void k() {}"), "k", 64, 64).report
    assert (report["cycles"], report["instructions"]) == (pytest.approx(4440, rel=0.01), 1)


def test_the_config_sets_the_costs():
    assert cost("v_add_f64 v[2:3], 1.0, 1.0", 1) == 9
    assert cost("v_add_f32 v2, v2, v2", 1, {"vector_alu": {"latency": 11}}) == 11
    assert cost("v_add_f32 v2, v2, v2", 16, {"compute_unit": {"simds": 2}}) == pytest.approx(
        40, 0.05
    )
    past_l1 = "flat_load_dword v2, %1 glc \\n s_waitcnt vmcnt(0)"
    assert cost(past_l1, 1) == 7 + 64 + 50
    assert cost(past_l1, 1, {"l2": {"latency": 9}}) == 7 + 9 + 50


def test_each_level_of_memory_serves_what_fits_it():
    code = opencl("""kernel void chase(global int* next, int steps) {
        int at = get_local_id(0);
        for (int i = 0; i < steps; ++i) at = next[at];
        next[1] = at; }""")

    def step_cost(lines):
        chain = np.roll(np.arange(lines, dtype=np.int32) * 16, -1).repeat(16)
        config = {"l2": {"bytes": 65536}}
        first, second = (
            simulate(code, "chase", 1, 1, chain, f"i32:{steps}", config=config).report["cycles"]
            for steps in (4096, 8192)
        )
        return (second - first) / 4096

    in_l1, in_l2, in_dram = step_cost(128), step_cost(512), step_cost(2048)
    assert (in_l2 - in_l1, in_dram - in_l2) == (64, 100)


@pytest.mark.parametrize(
    ("clobber", "lds", "limit", "waves"),
    [
        ("v3", 4, "slots", 40),
        ("v83", 4, "vector_registers", 12),
        ("s93", 4, "scalar_registers", 32),
        ("v3", 13200, "lds", 16),
    ],
)
def test_resources_bound_the_resident_wavefronts(clobber, lds, limit, waves):
    code = opencl(
        f'kernel void k(local int* unused) {{ __asm__ volatile("s_sleep 50" ::: "{clobber}"); }}'
    )
    trace, config = scratch(), {"gpu": {"arrays": 2, "units_per_array": 1}}
    report = simulate(
        code, "k", 256 * 200, 256, f"local:{lds}", config=config, flags=["--trace", trace]
    ).report
    occupancy = report["occupancy"]
    assert (occupancy["limited_by"], occupancy["wavefronts_per_unit"]) == (limit, waves)
    assert 0.8 * waves / 40 < occupancy["achieved"] <= occupancy["theoretical"] == waves / 40
    spans = [
        event
        for event in json.loads(trace.read_text())["traceEvents"]
        if event["name"] == "wavefront" and event["pid"] == 1
    ]
    assert (
        max(
            sum(other["ts"] <= span["ts"] < other["ts"] + other["dur"] for other in spans)
            for span in spans
        )
        == waves
    )


def test_the_report_and_the_timeline_agree():
    trace = scratch()
    launch = (
        opencl(SAMPLES / "reduction.cl"),
        "reduction",
        256 * 700,
        256,
        np.ones(256 * 700, np.int32),
        Out(np.int32, 700),
        "local:1024",
    )
    report = simulate(*launch, flags=["--trace", trace]).report
    assert simulate(*launch).report["cycles"] == report["cycles"]
    assert (
        simulate(*launch, flags=["--functional"]).report["instructions"] == report["instructions"]
    )
    assert sum(unit["instructions"] for unit in report["compute_units"]) == report["instructions"]
    assert all(report["state_cycles"].values())

    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    totals, open_ends = collections.Counter(), collections.defaultdict(list)
    for event in events:
        begin, length = round(1000 * event["ts"]), round(1000 * event["dur"])
        totals[event["name"]] += length
        ends = open_ends[event["tid"]] = [end for end in open_ends[event["tid"]] if end > begin]
        assert len(ends) == (event["name"] != "wavefront"), "spans must nest, two deep"
        assert all(begin + length <= end for end in ends)
        ends.append(begin + length)
    assert sum(event["name"] == "wavefront" for event in events) == report["wavefronts"] == 2800
    assert totals.pop("wavefront") == sum(report["state_cycles"].values())
    assert dict(totals) == {
        name: (report["state_cycles"] | report["stall_cycles"])[name] for name in totals
    }
    assert {"dispatching", "at_barrier", "completed", "fetch", "vmcnt", "lgkmcnt"} <= set(totals)


def test_the_shipped_config_is_the_default_however_it_is_saved():
    code, text = opencl("kernel void k() {}"), (SAMPLES.parent / "r9-nano.json").read_text()
    default = simulate(code, "k", 1, 1)
    assert default.report["config"] == json.loads(text)
    saved = written("\ufeff// A comment\r\n" + text.replace("\n", "\r\n").replace("650", "650.0"))
    assert simulate(code, "k", 1, 1, flags=["--config", saved]).simulated() == default.simulated()


def test_a_long_run_shows_progress():
    code = opencl("kernel void k(volatile global int* flag) { while (*flag == 0) continue; }")
    words = [code, "--kernel=k", "--grid=65536", "--block=256", "--arg=out:/dev/null:4"]
    with subprocess.Popen([*ALONE, *words], stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.kill()
    assert "0 of 256 work-groups done" in line
