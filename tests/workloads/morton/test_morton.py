"""stretto-morton's flags, outputs and transports."""

import functools
import json
import os
import subprocess

import numpy as np
import pytest
from conftest import BUILD, install, mpirun, run

MORTON = BUILD / "workloads/morton/stretto-morton"
TRANSPORTS = ["shm", "ucx", "mpi", "cclo"]


def morton(*flags, ranks=1, **options):
    return run(MORTON, "--threads", ranks, *flags, **options)


def every_output(folder):
    return [
        "--radius",
        0.3,
        "--npy",
        folder,
        "--json",
        folder / "t.json",
        "--vtk",
        folder / "l.vtk",
    ]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@functools.cache
def has_gpu():
    command = [MORTON, "--threads", "1", "--device", "gpu", "--generate", "uniform", "--count", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    return "no GPU can be used" not in result.stderr


def plain_tree(codes, level):
    """By the closed form: a split survives if its node in the tree of distinct codes is high."""

    def split(values, first, last):
        bit = 1 << (values[first] ^ values[last]).bit_length() - 1
        return next(i for i in range(first, last) if values[i + 1] & bit)

    def height(first, last):
        if first == last:
            return 0
        left = split(distinct, first, last)
        result = 1 + max(height(first, left), height(left + 1, last))
        if result > level:
            leaves.append(distinct[left + 1])
        return result

    def link(own, first, last):
        if first != last:
            left = split(leaves, first, last)
            nodes[own] = [left, left + 1, left == first, left + 1 == last, first + last - own]
            link(left, first, left)
            link(left + 1, left + 1, last)

    codes = sorted(codes)
    distinct = sorted(set(codes))
    leaves = [codes[0]]
    height(0, len(distinct) - 1)
    leaves.sort()
    nodes = [None] * (len(leaves) - 1)
    link(0, 0, len(leaves) - 1)
    names = ["left", "right", "left_is_leaf", "right_is_leaf", "range_end"]
    return {
        "leaf_count": len(leaves),
        "index_map": [*map(codes.index, leaves), len(codes), 0],
        "leaf_codes": [f"{code:x}" for code in leaves],
        "tree": {name: [node[i] for node in nodes] for i, name in enumerate(names)},
    }


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    """Half of the points are one point, so their leaf spans many ranks."""
    folder = tmp_path_factory.mktemp("cloud")
    random = np.random.default_rng(1)
    points = np.c_[random.normal(size=(5000, 3)), random.random(5000)]
    points[random.random(5000) < 0.5, :3] = points[0, :3]
    np.savetxt(folder / "points.txt", points)
    morton(folder / "points.txt", *every_output(folder / "out"))
    return points, folder / "points.txt", folder / "out"


@pytest.mark.parametrize(
    ("bits", "level", "size"), [(64, 3, 700), (32, 0, 90), (32, 5, 1), (64, 1, 3)]
)
def test_json_has_the_tree_of_the_codes(tmp_path, bits, level, size):
    random = np.random.default_rng(size)
    used = bits // 3 * 3
    codes = (random.integers(2**used, size=size) >> random.integers(used, size=size)).tolist()
    (tmp_path / "codes").write_text("".join(f"{code:x}\n" for code in codes))
    flags = ["--codes", tmp_path / "codes", "--bits", bits, "--level", level]
    morton(*flags, "--json", tmp_path / "t.json", "--npy", tmp_path, ranks=5)
    opening = {"format": "stretto-morton", "version": 1}
    opening |= {"bits": bits, "level": level, "point_count": size}
    assert json.loads((tmp_path / "t.json").read_text()) == opening | plain_tree(codes, level)
    assert np.load(tmp_path / "codes.npy").dtype == f"uint{bits}"
    assert np.load(tmp_path / "codes.npy").tolist() == sorted(codes)


def test_npy_files_hold_the_tree_and_its_moments(cloud):
    points, _, folder = cloud
    summary = json.loads((folder / "summary.json").read_text())
    out = {name.removesuffix(".npy"): np.load(folder / name) for name in summary["files"]}
    assert summary["box"] == [points[:, :3].min(0).tolist(), points[:, :3].max(0).tolist()]
    assert (summary["version"], summary["radius"]) == (1, 0.3)
    assert np.array_equal(out["points"], points[out["order"]])
    expected = plain_tree(out["codes"].tolist(), 3)
    assert out["index_map"].tolist() == expected["index_map"]
    assert {name: out["tree"][name].tolist() for name in expected["tree"]} == expected["tree"]

    leaves = [(i, i) for i in range(summary["leaf_count"])]
    nodes = [sorted(ends) for ends in enumerate(expected["tree"]["range_end"])]
    for moments, (first, last) in zip(
        [*out["leaf_moments"], *out["node_moments"]], leaves + nodes, strict=True
    ):
        members = out["points"][out["index_map"][first] : out["index_map"][last + 1]]
        at, mass = members[:, :3], members[:, 3]
        assert moments["count"] == len(members)
        assert np.array_equal([moments["low"], moments["high"]], [at.min(0), at.max(0)])
        found = [moments["mass"], *moments["centre"]]
        assert np.allclose(found, [mass.sum(), *(mass @ at / mass.sum())], rtol=1e-12, atol=1e-14)

    at = out["points"][:, :3]
    counts = [np.sum(((at - query) ** 2).sum(1) <= 0.3 * 0.3) for query in at[::7]]
    assert out["neighbours"][::7].tolist() == counts


def test_vtk_file_has_a_voxel_for_each_leaf(cloud):
    leaves = np.load(cloud[2] / "leaf_moments.npy")
    size = len(leaves)
    ends = ["low", "high"]
    corners = [
        leaves[ends[corner >> axis & 1]][:, axis] for corner in range(8) for axis in range(3)
    ]
    sections = [
        (f"POINTS {8 * size} double", np.transpose(corners), ">f8"),
        (f"CELLS {size} {9 * size}", np.c_[[8] * size, np.arange(8 * size).reshape(-1, 8)], ">i4"),
        (f"CELL_TYPES {size}", np.full(size, 11), ">i4"),
        (f"CELL_DATA {size}\nFIELD moments 3\ncount 1 {size} double", leaves["count"], ">f8"),
        (f"mass 1 {size} double", leaves["mass"], ">f8"),
        (f"centre 3 {size} double", leaves["centre"], ">f8"),
    ]
    expected = b"# vtk DataFile Version 3.0\nstretto-morton leaves, version 1\n"
    expected += b"BINARY\nDATASET UNSTRUCTURED_GRID\n"
    for heading, values, kind in sections:
        expected += f"{heading}\n".encode() + values.astype(kind).tobytes() + b"\n"
    assert (cloud[2] / "l.vtk").read_bytes() == expected


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_output_is_the_same_on_any_threads(cloud, tmp_path, device):
    if device == "gpu" and not has_gpu():
        pytest.skip("there is no GPU")
    for ranks in range(1, 17) if device == "cpu" else [1, 3, 16]:
        morton(cloud[1], "--device", device, *every_output(tmp_path), ranks=ranks)
        assert contents(tmp_path) == contents(cloud[2]), ranks


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("ranks", [2, 5, pytest.param(16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_output_is_the_same_on_any_transport(cloud, tmp_path, transport, ranks, device):
    if device == "gpu" and not has_gpu():
        pytest.skip("there is no GPU")
    flags = [cloud[1], "--device", device, *every_output(tmp_path)]
    assert f"({device}, {transport})" in mpirun(ranks, MORTON, *flags, STRETTO_TRANSPORT=transport)
    assert contents(tmp_path) == contents(cloud[2])


def test_generators_follow_their_distributions_on_any_ranks(tmp_path):
    def generate(kind, ranks, seed=1):
        morton("--generate", kind, "--count", 40000, "--seed", seed, "--npy", tmp_path, ranks=ranks)
        return np.load(tmp_path / "points.npy")

    uniform, plummer = generate("uniform", 1), generate("plummer", 1)
    assert np.array_equal(uniform, generate("uniform", 3))
    assert np.array_equal(plummer, generate("plummer", 7))
    assert not np.array_equal(uniform, generate("uniform", 1, seed=2))
    assert plummer[:, 3].sum() == pytest.approx(1)
    radii = np.linalg.norm(plummer[:, :3], axis=1)
    mass_within = radii**3 / (1 + radii**2) ** 1.5
    for values in [*uniform[:, :3].T, mass_within, (plummer[:, 2] / radii + 1) / 2]:
        assert np.abs(np.sort(values) - np.linspace(0, 1, 40000)).max() < 0.01


@pytest.mark.parametrize(
    ("text", "leaves", "box"),
    [
        ("5 -3e20 0", 1, [[5, -3e20, 0], [10, 0, 1]]),
        ("0 0 7\n1 0 7\n0 2 7\n1 2 7", 4, [[0, 0, 7], [1, 2, 14]]),
        ("0 0 0 0\n5e-324 0 0 0", 1, [[0, 0, 0], [1, 1, 1]]),
    ],
)
def test_flat_data_gets_a_wider_box(tmp_path, text, leaves, box):
    (tmp_path / "points").write_text(text)
    printed = morton(tmp_path / "points", "--level", 0, "--json", tmp_path / "t.json", ranks=6)
    tree = json.loads((tmp_path / "t.json").read_text())
    assert (tree["leaf_count"], tree["box"]) == (leaves, box)
    assert "nan" not in printed


def test_points_outside_a_given_box_take_the_nearest_cell(tmp_path):
    (tmp_path / "points").write_text("-9 -9 -9\n0 -1 -1\n9 9 9\n")
    morton("--box", "-1,-1,-1,1,1,1", tmp_path / "points", "--bits", 32, "--npy", tmp_path)
    assert np.load(tmp_path / "codes.npy").tolist() == [0, 1 << 29, 2**30 - 1]


def test_it_ends_with_each_phases_time():
    printed = morton("--generate", "uniform", "--count", 1000, ranks=2)
    table = printed[printed.index("phase") :].splitlines()
    assert table[0].split() == ["phase", "work", "communication"]
    phases = "generate,box,encode,sort,split,exchange,reduce,remap,leaf sums,tree,total"
    assert [row.rsplit(maxsplit=2)[0] for row in table[1:]] == phases.split(",")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--bits 16", "--bits"),
        ("--level 65", "--level"),
        ("--count 0", "--count"),
        ("--radius nan", "--radius: 'nan' is not a number"),
        ("--radius -1", "--radius: it is negative"),
        ("--box 0,0,0,1,0,1", "from 0 to 0 in y"),
        ("--box 0,0,0,1,1", "--box"),
        ("--codes codes", "Exactly 1"),
        ("--json no/such/folder", "cannot write no/such/folder"),
        ("--vtk /dev/full", "cannot write /dev/full: No space left"),
        ("--device gpu", "no GPU can be used"),
    ],
)
def test_a_bad_flag_is_named_and_replaces_no_file(tmp_path, flags, cause):
    (tmp_path / "summary.json").write_text("earlier")
    flags = ["--generate", "uniform", "--npy", ".", *flags.split()]
    flags += [] if "--count" in flags else ["--count", 100]
    assert cause in morton(*flags, ranks=3, status=None, cwd=tmp_path, STRETTO_GPU="off")
    assert contents(tmp_path) == {"summary.json": b"earlier"}


def test_leading_zeros_in_a_flag_mean_nothing(tmp_path):
    (tmp_path / "007").write_text("1 2 3\n")
    printed = morton("007", "--level", "010", "--bits=032", ranks="08", cwd=tmp_path)
    assert "at level 10, from 32-bit codes" in printed
    assert "on 8 ranks" in printed
    assert "at level 16," in morton("007", "--level", "0x10", cwd=tmp_path)


def test_the_input_is_never_replaced(tmp_path):
    np.save(tmp_path / "points.npy", [[1, 1, 1], [0, 0, 0]])
    before = contents(tmp_path)
    for flags in [["--npy", "."], ["--json", "./points.npy"], ["--json", "a", "--vtk", "a"]]:
        printed = morton("points.npy", *flags, ranks=2, status=1, cwd=tmp_path)
        assert "it is the input, or another output" in printed
        assert contents(tmp_path) == before


@pytest.mark.parametrize("output", ["/dev/stdout >>log", "/dev/fd/3 3>>log"])
def test_a_redirected_descriptor_keeps_what_its_file_held(tmp_path, output):
    (tmp_path / "log").write_text("earlier\n")
    run("sh", "-c", f"{MORTON} --generate uniform --count 9 --json {output}", cwd=tmp_path)
    earlier, rest = (tmp_path / "log").read_text().split("\n", 1)
    assert (earlier, json.loads(rest)["point_count"]) == ("earlier", 9)


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (tmp_path / "t.json").touch(0o600)
    morton("--generate", "uniform", "--count", 9, "--json", tmp_path / "t.json")
    assert (tmp_path / "t.json").stat().st_mode & 0o777 == 0o600


def test_threads_under_mpirun_are_refused():
    printed = mpirun(2, MORTON, "--threads", 2, "--generate", "uniform", status=None)
    assert "not for use under mpirun" in printed


def test_a_point_takes_under_120_bytes():
    count = 10_000_000
    command = [MORTON, "--threads", "2", "--generate", "plummer", "--count", str(count)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert usage.ru_maxrss * 1024 < 120 * count


def test_the_installed_program_needs_no_gpu_library(tmp_path):
    prefix = install(tmp_path)
    libdir = next(prefix.rglob("libstretto.so")).parent
    program = prefix / "bin/stretto-morton"
    assert not {"libcuda", "libamdhip64"} & set(run("ldd", program).replace(".", " ").split())
    assert "leaves" in run(program, "--generate", "uniform", "--count", 9, LD_LIBRARY_PATH=libdir)


def test_the_summary_keeps_out_of_a_result_on_standard_output():
    command = [MORTON, "--threads=2", "--generate=uniform", "--count=9", "--json=/dev/stdout"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert json.loads(result.stdout)["point_count"] == 9
    assert "mean seconds on 2 ranks" in result.stderr
