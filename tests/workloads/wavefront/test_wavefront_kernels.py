"""Whole kernels against NumPy: the memories, atomics, launch shapes, and HIP."""

import struct
import subprocess

import numpy as np
import pytest
from conftest import run
from gcn import (
    ALONE,
    KERNELS,
    SAMPLES,
    InOut,
    Out,
    awkward_integers,
    clang,
    hip,
    opencl,
    outputs_of,
    scratch,
    simulate,
    written,
)

SIZES = {
    "char": 1,
    "char2": 2,
    "short": 2,
    "int": 4,
    "uchar4": 4,
    "long": 8,
    "ushort8": 16,
    "float4": 16,
    "double2": 16,
    "int8": 32,
}


@pytest.fixture(scope="module", params=["-O0", "-O3"])
def code(request):
    return opencl(KERNELS / "memory.cl", request.param)


def test_the_samples_match_the_host():
    clang()
    assert run("python3", "-B", SAMPLES / "run_samples.py", *ALONE).count("matches the host") == 7


def test_every_width_passes_through_every_memory(code):
    for kind, size in SIZES.items():
        values = np.random.default_rng(1).integers(0, 256, (3, 128, size), np.uint8)
        (out,) = outputs_of(
            code, f"mirror_{kind}", 384, 128, values, Out(np.uint8, values.shape), "i32:5"
        )
        np.testing.assert_array_equal(out, values[:, ::-1], kind)


def test_narrow_and_misaligned_loads(code):
    bytes_, shorts = (awkward_integers(67, 1).astype(dtype) for dtype in (np.int8, np.int16))
    (out,) = outputs_of(code, "widen", 64, 64, bytes_, shorts, Out(np.int32, (64, 6)))
    mirrored = [bytes_[63::-1], shorts[63::-1]]
    expected = [*mirrored, *mirrored, bytes_[np.arange(64) ^ 1].view(np.uint8), bytes_[3:]]
    np.testing.assert_array_equal(out.T, expected)


@pytest.mark.parametrize(("space", "items"), [("global", 700), ("local", 200)])
@pytest.mark.parametrize(
    ("name", "unsigned", "signed"), [("uint", np.uint32, np.int32), ("ulong", np.uint64, np.int64)]
)
@np.errstate(over="ignore")
def test_atomics(code, space, items, name, unsigned, signed):
    values = np.random.default_rng(2).integers(0, 1 << 64, items, np.uint64).astype(unsigned)
    start = np.array([0, 0, -1, 0, 0, 0, -1, 0, 0, 0, 77, 0]).astype(unsigned)
    launch = (
        code,
        f"{space}_atomics_{name}",
        items,
        256,
        InOut(start),
        values,
        Out(unsigned, (items, 2)),
    )
    for flags in [], ["--functional"]:
        cells, seen = simulate(*launch, flags=flags).outputs
        total = values.sum(dtype=unsigned)
        assert list(cells[:4]) == [total, -total, values.min(), values.max()]
        assert list(cells[4:6].view(signed)) == [
            values.view(signed).min(),
            values.view(signed).max(),
        ]
        assert cells[6] == np.bitwise_and.reduce(values | values >> 1 | ~unsigned(0xFF))
        assert cells[7] == np.bitwise_or.reduce(values & 0xF0F0)
        assert [cells[8], cells[9], cells[11]] == [np.bitwise_xor.reduce(values), items, total]
        assert sorted(seen[:, 0]) == list(range(items))
        assert sorted([*seen[:, 1], cells[10]]) == sorted([*values, 77])


def test_flat_addresses_reach_lds_and_private_memory(code):
    i = np.arange(200)
    _, out = outputs_of(
        code, "apertures", 200, 256, InOut(np.full(200, -7, np.int16)), Out(np.int32, (200, 2))
    )
    np.testing.assert_array_equal(
        out.T, [np.choose(i % 3, [-7, 200, 100 + i % 7]) + i, 293 + i % 7 + i]
    )


@pytest.mark.parametrize(
    ("grid", "block"),
    [((1,), (64,)), ((300,), (70,)), ((37, 21), (16, 5)), ((7, 9, 11), (3, 8, 4))],
)
@pytest.mark.parametrize("version", [3, 4, 5])
def test_ids_and_sizes_in_partial_work_groups(grid, block, version):
    flag = f"-mcode-object-version={version}"
    trial = [*clang(), flag, written("kernel void k() {}", ".cl"), "-o", scratch()]
    if subprocess.run(trial, capture_output=True, check=False).returncode != 0:
        pytest.skip(f"this clang and its linker do not make version {version}")
    source = (KERNELS / "memory.cl").read_text()
    code = opencl(
        source[source.index("kernel void geometry") : source.index("// A work-group sees")], flag
    )
    whole, part = (np.array([*sizes, 1, 1][:3]) for sizes in (grid, block))
    (out,) = outputs_of(code, "geometry", grid, block, Out(np.uint32, (*whole[::-1], 13)))
    for zyx in np.ndindex(*whole[::-1]):
        group, item = np.divmod(zyx[::-1], part)
        sizes = np.minimum(part, whole - group * part)
        assert list(out[zyx]) == [*item, *group, *sizes, *-(-whole // part), len(grid)]


def test_a_work_group_sees_its_own_stores(code):
    expected = cells = np.arange(1024, dtype=np.int32)
    for _ in range(5):
        expected = 2 * (expected + 1)[np.arange(1024) ^ 255]
    (out,) = outputs_of(code, "through_global", 1024, 256, InOut(cells), "i32:5")
    np.testing.assert_array_equal(out, expected)


def test_a_barrier_leaves_out_ended_wavefronts(code):
    (out,) = outputs_of(code, "early_exit", 256, 256, Out(np.int32, 128))
    np.testing.assert_array_equal(out, 3 * (np.arange(128) % 64))


def test_every_kind_of_argument(code):
    recipe = written(struct.pack("bf3q", 3, 0.25, 10, 20, 30))
    values = [
        "i8:-5",
        "u16:0xFFFF",
        "i64:-9000000000",
        "f64:1e300",
        "f32:1,2,3,4.5",
        f"value:{recipe}",
    ]
    (out,) = outputs_of(
        code, "values", 3, 3, Out(np.float64, (3, 10)), *values, "local:3", "local:24"
    )
    for i, letter in enumerate(b"enw"):
        assert list(out[i]) == [
            -5,
            65535,
            -9e9,
            1e300,
            4.5,
            3.25,
            10 * i + 10,
            2 - i,
            letter,
            40 + i,
        ]


@pytest.fixture(
    scope="module", params=[("-O3",), ("-O0", "--no-gpu-bundle-output")], ids=["bundled", "bare"]
)
def hip_code(request):
    return hip(KERNELS / "ordinary.hip", *request.param)


def test_hip_shuffles_and_votes(hip_code):
    values = awkward_integers(128, 3).astype(np.int32)
    (out,) = outputs_of(hip_code, "votes", 128, 128, values, Out(np.int64, (128, 12)))
    for i, found in enumerate(out.tolist()):
        first, value = i & 64, int(values[i]) % 2**32
        sources = [first + 5, (i & ~7) + 3, i - 3 * (i % 16 >= 3), i + 5 * (i % 32 < 27), i ^ 9]
        assert found[:6] == [*values[sources], i % 64]
        assert found[6] % 2**64 == sum(int(values[first + lane] & 1) << lane for lane in range(64))
        if i % 3 == 0:
            lanes = [lane for lane in range(64) if (first + lane) % 3 == 0]
            assert found[7] % 2**64 == sum(1 << lane for lane in lanes)
            assert found[8:10] == [13 if first == 0 else 4, lanes.index(i % 64)]
        assert found[10] == (64 - value.bit_length()) * (value < 2**31) + abs(int(values[i]) - 5)
        permuted = value & 0xFF | 0x44001100 | (value & 0xFF00) << 8
        assert (
            found[11]
            == (
                permuted
                + (value & -value).bit_length()
                - 3 * (value & 0xFFF)
                + int(f"{value:032b}"[::-1], 2)
            )
            % 2**32
        )


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_hip_templates_dynamic_lds_and_float_atomics(hip_code, name, dtype):
    a, b = np.random.default_rng(4).integers(-9, 10, (2, 5000)).astype(dtype)
    (total,) = outputs_of(
        hip_code,
        f"sums::dot<{name}>",
        2048,
        512,
        a,
        b,
        Out(dtype, 1),
        "i32:5000",
        f"local:{512 * a.itemsize}",
    )
    assert total == a @ b


def test_hip_recursion_function_pointers_and_globals(hip_code):
    i = np.arange(100)
    (out,) = outputs_of(hip_code, "calls", 100, 100, Out(np.float32, (100, 4)))
    fibonacci = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55])
    np.testing.assert_array_equal(out[:, 0], np.where(i % 2, 2 * (i % 11), fibonacci[i % 11]))
    np.testing.assert_allclose(out[:, 1], (i % 3 + 0.5) * np.exp(-i) / 3, 1e-6, 2e-38)
    np.testing.assert_array_equal(out[:, 2], 2.5 * i)
    assert sorted(out[:, 3]) == sorted(i % 10)


def test_hip_printf_is_a_fault(hip_code):
    text = run(*ALONE, hip_code, "--kernel=print", "--grid=1", "--block=1", "--arg=i32:1", status=1)
    assert "printf, malloc and assert do not run" in text


def test_an_overloaded_name_is_refused(hip_code):
    text = run(*ALONE, hip_code, "--kernel=overloaded", "--grid=1", "--block=1", status=1)
    assert "name one of: _Z10overloadedPi, _Z10overloadedPf" in text
