"""Faults, wrong arguments, bad configs and damaged files each get a message, and write nothing."""

import collections
import os
import re
import struct

import pytest
from conftest import run
from gcn import ALONE, KERNELS, PROBE, clang, llvm_tool, opencl, scratch, written

FAULTS = [
    (
        "read_global",
        4,
        "flat_load_dword: read out of bounds at offset 16 of argument 1, which has 16 bytes",
    ),
    ("read_scalar", 4, "s_load_dword: read out of bounds at offset 16 of argument 1"),
    ("write_global", -1, "flat_store_dword: write out of bounds at offset -4 of argument 1"),
    ("write_global", 2**31 - 1, "write out of bounds at offset 8589934588 of argument 1"),
    ("write_null", 0, "address 0x0 is in no buffer"),
    ("write_code", 0, "write to read-only memory"),
    ("misaligned", 0, "an atomic's address is misaligned"),
    ("write_lds", 100, "ds_write_b32: access out of bounds at offset 400 of the work-group's LDS"),
    ("write_private", 60, "of the work-item's private memory"),
    ("unknown", 0, "unknown opcode or operand in instruction 0xbfff0000"),
    ("jump", 0, "the PC has left the code"),
    ("trap", 0, "the kernel trapped"),
    ("endless", 0, "the cycle limit of 9000 is reached, with 15 of 16 work-groups done"),
]


@pytest.fixture(scope="module")
def code():
    return opencl(KERNELS / "faults.cl")


def refusal(code, *words, kernel="write_global", grid="2048", block="128"):
    return run(
        *ALONE, code, "--kernel", kernel, "--grid", grid, "--block", block, *words, status=None
    )


@pytest.mark.parametrize(("kernel", "at", "message"), FAULTS)
def test_a_fault_names_the_pc_and_the_wavefront(code, kernel, at, message, tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("earlier")
    words = [
        f"--arg=out:{kept}:16",
        f"--arg=i32:{at}",
        "--json",
        tmp_path / "report",
        "--max-cycles=9000",
    ]
    for mode in [], ["--functional"]:
        text = refusal(code, *words, *mode, kernel=kernel)
        assert message in text
        place = re.search(
            r"PC (0x\w+), wavefront 1 of work-group \(5, 0, 0\) on compute unit 5: (\w+)", text
        )
        assert place, text
        if "_" in place[2]:
            listing = run(llvm_tool("llvm-objdump"), "-d", code)
            assert re.search(rf"{place[2]} .*// {int(place[1], 16):012X}:", listing)
    assert (list(tmp_path.iterdir()), kept.read_text()) == ([kept], "earlier")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("BUFFER", "takes 2 arguments, not 1: a buffer (int*), a value of 4 bytes (int)"),
        ("BUFFER i32:1 local:4", "takes 2 arguments, not 3"),
        ("i64:0 i32:1", "argument 1 of kernel write_global must be a buffer"),
        ("BUFFER i64:1", "argument 2 of kernel write_global must be a value of 4 bytes"),
        ("BUFFER f32:1", "must be a value of 4 bytes (int)"),
        ("BUFFER local:4", "must be a value of 4 bytes"),
        ("BUFFER i32:1.5", "--arg i32:1.5: '1.5' is not a whole number"),
        ("BUFFER i32:2147483648", "from -2147483648 to 2147483647"),
        ("BUFFER u32:-1", "from 0 to 4294967295"),
        ("BUFFER f32:1e39", "not a number that the type can hold"),
        ("BUFFER int:1", "an argument is in:FILE"),
        ("out:x i32:1", "an argument is in:FILE"),
        ("out::4 i32:1", "the output file has no name"),
        ("in:/no/such i32:1", "cannot read /no/such: No such file"),
        ("in:/ i32:1", "cannot read /: Is a directory"),
        ("out:/no/such/x:16 i32:1", "cannot write /no/such/x"),
        ("out:/dev/full:16 i32:1", "cannot write /dev/full"),
        ("out:/dev/null:99999999999999 i32:1", "exceed the GPU's 4096 MiB"),
        ("BUFFER BUFFER", "is named for two outputs"),
    ],
)
def test_wrong_arguments(code, arguments, message):
    words = arguments.replace("BUFFER", f"out:{scratch()}:16").split()
    assert message in refusal(code, *(f"--arg={word}" for word in words))


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"kernel": "absent"}, "no kernel absent; it has: read_global, read_scalar"),
        ({"grid": "0"}, "sizes of 1 or more"),
        ({"grid": "4x4"}, "--grid 4x4: '4x4' is not a whole number"),
        ({"grid": "1,1,1,1"}, "at most three sizes"),
        ({"grid": "4294967295,4294967295,4294967295"}, "2^32 work-groups or more"),
        ({"block": "65536,65536"}, "more than 1024 work-items"),
        ({"block": "512"}, "compiled for at most 256"),
    ],
)
def test_wrong_launches(code, launch, message):
    assert message in refusal(code, **launch)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "parse error at line 1"),
        ("[]", "must be a JSON object"),
        ("[" * 50000, "nested too deeply"),
        ('{"version": 2}', "this release reads version 1"),
        ('{"l3": {}}', "unknown section l3; there are: version, gpu,"),
        ('{"dram": 5}', 'dram must be an object, such as {"latency":100}'),
        ('{"dram": {"size": 1}}', "unknown field dram.size; that section has: latency"),
        ('{"dram": {"latency": 1, "latency": 2}}', '"latency" is given twice'),
        ('{"gpu": {"arrays": 0}}', "gpu.arrays must be a whole number from 1 to 256"),
        ('{"gpu": {"arrays": "4"}}', "gpu.arrays must be a whole number"),
        ('{"l2": {"ways": 3}}', "l2.bytes must be a multiple of 3072"),
        (
            '{"compute_unit": {"simds": 1, "slots_per_simd": 1}}',
            "does not fit a compute unit, for lack of slots",
        ),
        ('{"compute_unit": {"scalar_registers": 16}}', "for lack of scalar_registers"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_configs(code, config, message):
    assert message in refusal(
        code, "--config", written(config), "--arg=out:/dev/null:4", "--arg=i32:0"
    )


@pytest.mark.parametrize("output", ["--json={}", "--trace={}", "--arg=out:{}:4"])
def test_no_output_replaces_an_input(code, output):
    path, link = written("{}"), scratch()
    link.symlink_to(path)
    for source in "--config={}", "--arg=in:{}", "--arg=value:{}", "--arg=inout:{}:/dev/null":
        text = refusal(code, source.format(path), output.format(link))
        assert f"{link} is also an input, and would be lost" in text
    copy = written(code.read_bytes())
    assert "is also an input" in refusal(copy, output.format(copy))
    assert (path.read_text(), copy.read_bytes()) == ("{}", code.read_bytes())


def test_a_buffer_may_be_saved_in_its_own_file(code):
    path = written(bytes(4))
    launch = "--kernel=write_global", "--grid=2048", "--block=128"
    run(*ALONE, code, *launch, f"--arg=inout:{path}:{path}", "--arg=i32:0")
    assert path.read_bytes() == struct.pack("<i", 1)


@pytest.mark.parametrize(("dwords", "least"), [(2, 5), (4, 12), (8, 29), (16, 61)])
def test_a_scalar_load_overruns_only_as_compilers_widen_it(dwords, least):
    wide = opencl(f"""kernel void k(global int* cells) {{
      int{dwords} got;
      __asm__ volatile("s_load_dwordx{dwords} %0, %1, 0" : "=s"(got) : "s"(cells));
    }}""")
    launch = *ALONE, wide, "--kernel=k", "--grid=1", "--block=1"
    run(*launch, f"--arg=out:/dev/null:{least}")
    assert "read out of bounds" in run(*launch, f"--arg=out:/dev/null:{least - 1}", status=None)


def test_files_of_the_wrong_kind(code):
    sound, source = code.read_bytes(), KERNELS / "faults.cl"
    bundle = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 0, 0, 6)
    unlinked = scratch()
    run(*clang(), "-c", "-cl-std=CL2.0", source, "-o", unlinked)
    for path, message in [
        (source, "neither an ELF file nor an offload bundle"),
        (written(b""), "neither an ELF file"),
        (PROBE, "not for amdgcn-amd-amdhsa"),
        (unlinked, "not linked"),
        (opencl("kernel void k() {}", "-mcpu=gfx900"), "processor 0x2c (e_flags), not for gfx803"),
        (written(sound[:8] + b"\0" + sound[9:]), "has version 2"),
        (written(sound[:3000]), "the code object is damaged"),
        (
            written(sound.replace(b".kernarg_segment_size", b".kernarg_segment_sizX")),
            "no valid .kernarg_segment_size",
        ),
        (
            written(re.sub(b"(?s)(AMDGPU\0\0).{2000}", b"\\1" + b"\x91" * 2000, sound)),
            "not valid MessagePack",
        ),
        (written(bundle + b"gfx90a"), "no code for gfx803"),
        (written(bundle), "the bundle's table is out of bounds"),
    ]:
        assert message in refusal(path)


@pytest.mark.parametrize("section", ["the whole file", "the headers", ".note", ".rodata", ".text"])
def test_fuzzing_ends_in_a_result_or_a_message(section):
    victim = opencl(KERNELS / "victim.cl")
    spans = {"the whole file": (0, victim.stat().st_size), "the headers": (0, 0x200)}
    listing = run(llvm_tool("llvm-readelf"), "-S", victim)
    for name, offset, size in re.findall(r"(\.\w+) +\w+ +\w{16} (\w+) (\w+)", listing):
        spans[name] = int(offset, 16), int(offset, 16) + int(size, 16)
    rounds = int(os.environ.get("WAVEFRONT_FUZZ_ROUNDS", 400))
    endings = run(PROBE, "fuzz", victim, *spans[section], rounds).splitlines()
    kinds = collections.Counter(re.sub(r"0x\w+|\d+", "", ending) for ending in endings)
    assert len(endings) == rounds
    assert kinds["ran"] > 0
    assert len(kinds) > 4
    assert not [kind for kind in kinds if re.search("json.exception|std::|vector::", kind)]
