"""PLY, PCD, LAMMPS dumps and frames, and the formats that stretto-morton refuses by name."""

import gzip

import numpy as np
import pytest
from test_morton import morton
from test_morton_input import POINTS, WEIGHTED, read, refusal

ROWS = "1.5 -2 3\n4 0.25 -6\n7 8 900\n"
PLY_TYPES = {"char": "i1", "uint8": "u1", "short": "i2", "ushort": "u2", "int32": "i4"}
PLY_TYPES |= {"uint": "u4", "float": "f4", "float64": "f8"}
ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
FACES = "element face 1\nproperty list uchar int vertex_indices\n"


def ply(body=ROWS, count=3, encoding="ascii", before="", after="", types=None):
    types = types or dict.fromkeys("xyz", "float")
    properties = "".join(f"property {kind} {name}\n" for name, kind in types.items())
    header = f"ply\nformat {encoding} 1.0\ncomment 1 2 3\n{before}element vertex {count}\n"
    header += f"{properties}{after}end_header\n"
    return header.encode() + (body if isinstance(body, bytes) else body.encode())


def binary_ply(body, **options):
    return ply(body, encoding="binary_little_endian", **options)


def pcd(body=ROWS, fields="x y z", counts="1 1 1", count=3, data="ascii"):
    return (
        f"# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\nFIELDS {fields}\n"
        f"COUNT {counts}\nWIDTH {count}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {count}\n"
        f"DATA {data}\n{body}"
    )


def dump(body=ROWS, names="x y z", count=3, box="pp pp pp\n0 1\n0 1\n0 1", step=100):
    return (
        f"ITEM: TIMESTEP\n{step}\nITEM: NUMBER OF ATOMS\n{count}\nITEM: BOX BOUNDS {box}\n"
        f"ITEM: ATOMS {names}\n{body}"
    )


def text_of(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("encoding", ORDERS)
def test_ply_vertices_of_any_types_among_other_elements(tmp_path, encoding):
    random = np.random.default_rng(4)
    for ranks in range(1, 7):
        names = random.permutation(["x", "y", "z", "mass", "nx", "ny", "nz", "red"]).tolist()
        types = dict(zip(names, PLY_TYPES, strict=True))
        record = [(name, ORDERS[encoding] + PLY_TYPES[kind]) for name, kind in types.items()]
        vertices = np.zeros(random.integers(1, 40), record)
        for name in names:
            vertices[name] = random.integers(-(2**20), 2**20, len(vertices))
        body = b"\0\n" * 2 + vertices.tobytes() + b"\3" + bytes(12)
        if encoding == "ascii":
            body = "7\n8\n" + text_of(vertices.tolist()) + "3 0 1 2\n"
        camera = "element camera 2\nproperty short zoom\n"
        content = ply(body, len(vertices), encoding, camera, FACES, types)
        expected = [[vertex[name] for name in ["x", "y", "z", "mass"]] for vertex in vertices]
        assert read(tmp_path, content, ranks=ranks) == expected


@pytest.mark.parametrize(
    "text",
    [ply(after=FACES, body=ROWS + "3 0 1 2\n").decode(), pcd(), dump(), dump() * 2],
    ids=["ply", "pcd", "dump", "frames"],
)
def test_a_text_format_as_editors_save_it(tmp_path, text):
    for saved in [
        text.rstrip(),
        "\ufeff" + text.replace("\n", " \r\n"),
        text.replace("\n", "\r"),
        "\n" + text.replace("\n", "\n\n"),
        text.replace(" ", "\t"),
    ]:
        assert read(tmp_path, saved) == POINTS


def test_pcd_fields_may_be_wide_and_points_missing(tmp_path):
    body = "0 0 1.5 -2 3\nnan nan nan nan nan\n0 0 4 0.25 -6\nnan 0 7 8 900\n"
    assert read(tmp_path, pcd(body, "histogram x y z", "2 1 1 1", 4)) == POINTS
    assert "1 of 4 rows" in morton(tmp_path / "in")


def test_columns_hold_in_place_of_a_formats_names(tmp_path):
    body = text_of(WEIGHTED)
    types = dict.fromkeys(["x", "y", "z", "intensity"], "float")
    for content in [
        ply(body, types=types),
        binary_ply(np.float32(WEIGHTED).tobytes(), types=types),
        pcd(body, "x y z intensity", "1 1 1 1"),
        dump(body, "x y z q"),
    ]:
        assert read(tmp_path, content) == POINTS
        assert read(tmp_path, content, "--columns", "x,y,z,mass") == WEIGHTED
        assert "it has 4 columns, but --columns names 3" in refusal(
            tmp_path, content, "--columns", "x,y,z"
        )


def test_a_dump_prefers_lengths_to_fractions(tmp_path):
    body = text_of([0, 0, 0, *point] for point in WEIGHTED)
    assert read(tmp_path, "ITEM: UNITS\nlj\n" + dump(body, "xs ys zs xu yu zu mass")) == WEIGHTED
    assert read(tmp_path, dump(body, "xu yu zu x y z mass")) == WEIGHTED


@pytest.mark.parametrize(
    ("box", "edges"),
    [
        ("pp pp ff\n-1 7\n2 6\n3 5", [[8, 0, 0], [0, 4, 0], [0, 0, 2]]),
        ("xy xz yz pp pp pp\n-3 8 1\n2 6.5 -2\n3 5 0.5", [[8, 0, 0], [1, 4, 0], [-2, 0.5, 2]]),
        ("abc origin pp pp pp\n8 1 2 -1\n0 4 1 2\n3 0 2 3", [[8, 1, 2], [0, 4, 1], [3, 0, 2]]),
    ],
)
def test_scaled_coordinates_become_lengths(tmp_path, box, edges):
    fractions = np.array([[0, 0, 0], [1, 1, 1], [0.25, 0.5, -0.75]])
    content = dump(text_of([1, 1, *row] for row in fractions), "id type xs ys zs", box=box)
    assert read(tmp_path, content) == np.c_[fractions @ edges + [-1, 2, 3], [1, 1, 1]].tolist()


@pytest.mark.parametrize("count", [1, 7, 120_000])
def test_the_first_frame_is_read_and_named(tmp_path, count):
    # The later rows are longer, so the first ones mislead about where the frame ends.
    points = [[i, 0.1 * i if i > 20_000 else 0, 2, 1] for i in range(count)]
    body = text_of(point[:3] for point in points)
    for first, second, start in [
        (dump(body, count=count), dump(step=200), count + 10),
        (f"{count}\nstep 1\n{body}", f"3\nstep 2\n{ROWS}", count + 3),
    ]:
        assert read(tmp_path, first + second + "damaged", ranks=5) == points
        printed = morton(tmp_path / "in", ranks=2)
        assert f"1 of several; the next starts at line {start}\n" in printed
        assert ("timestep    100\n" in printed) == first.startswith("ITEM")
    (tmp_path / "in").write_text(dump())
    assert "several" not in morton(tmp_path / "in")


def test_later_frames_cost_nothing(tmp_path):
    with (tmp_path / "in").open("w") as file:
        file.write(dump() * 5000)
        file.truncate(1 << 40)
    printed = morton(tmp_path / "in", ranks=2)
    (tmp_path / "in").unlink()  # it takes no space, but would if it were copied
    assert "points      3\n" in printed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ply(count=4), "in:4: it announces 4 points, but has 3, so it is truncated"),
        (ply(count=2**64 - 1), "but has 3, so it is truncated"),
        (ply(count=2), "in:11: it announces 2 points, but goes on with '7 8 900'"),
        (ply(ROWS + "3 0 1 2\n", count=4, after=FACES), "in:14: expected 3 fields"),
        (ply("", count=0), "in:4: it announces no points"),
        (ply(count=-3), "in:4: '-3' is not a count"),
        (ply()[:40], "in: its PLY header has no end_header"),
        (ply(encoding="utf8"), "in: its PLY format must be ascii"),
        (ply(types={"x": "half"}), "in:5: 'half' is not a type of PLY"),
        (ply(types={"x": "int", "y": "int"}), "in:4: the header does not name x, y and z"),
        (ply(after="property list uchar int near\n"), "PLY vertices that have a list are not"),
        (ply(before="element edge 9\nproperty int a\n"), "in: there are no vertices"),
        (binary_ply(bytes(35)), "within the 3 records of 'vertex'"),
        (binary_ply(bytes(36), count=2**62), "in: it is truncated"),
        (binary_ply(bytes(48)), "in: it ends too late"),
        (binary_ply(bytes(49), before=FACES), "the vertices must come before any list"),
        (binary_ply(bytes(32) + b"\xff" * 4), "in: row 2, counted from 0: z is"),
        (pcd(count=4), "in:8: it announces 4 points, but has 3"),
        (pcd(count=2), "in:12: it announces 2 points, but goes on"),
        (pcd("1 nan 3\n", count=1), "in:10: y is 'nan'"),
        (pcd(counts="1 1 99999999999"), "longer than 64 KiB"),
        (pcd(counts="1 1"), "no COUNT for each"),
        (dump(count=4) + dump(), "in:13: expected 3 fields"),
        (dump(count=2), "in:12: it announces 2 points, but goes on"),
        (dump(""), "in:4: it announces 3 points, but has 0"),
        (dump(names="id x y"), "in:9: the header does not name x, y and z"),
        (dump(names="x y zs"), "in:9: only some of x, y and z are scaled"),
        (dump(names="xs ys zs", box="pp\n0 1\n0\n0 1"), "line 2 of BOX BOUNDS lacks a number"),
        (dump().replace("OF ATOMS", "OF ENTRIES"), "in:4: this LAMMPS dump lists no atoms"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "ply",
)
def test_a_damaged_file_is_refused_with_the_place(tmp_path, content, message):
    assert message in refusal(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("an OFF mesh", f"# a triangle\nOFF\n3 1 0\n{ROWS}3 0 1 2\n"),
        ("a Wavefront OBJ mesh", "# Blender\no Cube\nv 1 2 3\nvn 0 0 1\n"),
        ("a Wavefront OBJ mesh", "v 1 2 3\n" * 40_000 + "f 1 2 3\n"),
        ("an STL mesh", "solid s\n facet normal 0 0 1\n  outer loop\n   vertex 1 2 3\n"),
        ("a legacy VTK file", f"# vtk DataFile Version 3.0\nt\nASCII\nPOINTS 3 float\n{ROWS}"),
        ("a VTK XML file", f'<?xml version="1.0"?>\n<VTKFile type="PolyData">\n{ROWS}'),
        ("a Gmsh mesh", "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n"),
        ("a Matrix Market file", "%%MatrixMarket matrix coordinate real\n2 2 1\n1 1 0.5\n"),
        ("a LAMMPS data file", "LAMMPS data\n\n1 atoms\n0 1 xlo xhi\n\nAtoms\n\n1 1 0 0 0\n"),
        ("a PDB structure", "ATOM      1  N   MET A   1      27.340  24.430   2.614\n"),
        ("a binary PCD file", pcd("\0" * 36, data="binary")),
        ("a JSON file", "[[1, 2, 3],\n [4, 5, 6]]"),
        ("a LAS or LAZ point cloud", b"LASF" + bytes(300)),
        ("an HDF5 file", b"\x89HDF\r\n\x1a\n" + bytes(9)),
        ("a gzip archive", gzip.compress(ROWS.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_another_format_is_refused_by_its_name(tmp_path, name, content):
    assert f"in: this is {name}, which is not read" in refusal(tmp_path, content)


def test_a_format_without_a_mark_is_known_by_the_files_name(tmp_path):
    (tmp_path / "box.NODE").write_text("2 3 0 0\n1 0 0 0\n2 1 1 1\n")
    assert "this is a TetGen mesh" in morton(tmp_path / "box.NODE", status=1)
