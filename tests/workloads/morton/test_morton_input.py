"""The tables, codes and .npy files that stretto-morton reads, and those that it refuses."""

import io

import numpy as np
import pytest
from conftest import mpirun
from test_morton import MORTON, morton

POINTS = [[1.5, -2, 3, 1], [4, 0.25, -6, 1], [7, 8, 900, 1]]
WEIGHTED = [[1.5, -2, 3, 0.5], [4, 0.25, -6, 2], [7, 8, 900, 3]]


def read(folder, content, *flags, ranks=3, name="points"):
    """The input, as the program understood it."""
    (folder / "in").write_bytes(content if isinstance(content, bytes) else content.encode())
    morton(*flags, folder / "in", "--npy", folder, ranks=ranks)
    return np.load(folder / f"{name}.npy")[np.argsort(np.load(folder / "order.npy"))].tolist()


def refusal(folder, content, *flags):
    (folder / "in").write_bytes(content if isinstance(content, bytes) else content.encode())
    printed = morton(*flags, "in", "--npy", "out", ranks=4, status=1, cwd=folder)
    assert not (folder / "out").exists()
    return printed


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 3\n4 0.25 -6\n7 8 900",
        "\ufeffx,y,z\r\n1.5,-2,3\r\n4,.25,-6\r\n7,8,9e2\r\n",
        "1.5,-2,3\r4,0.25,-6\r7,8,900\r",
        "  +1.5\t\t-2.  3\n\n# a note\n 4 \t 2.5D-01 \u22126 # another\n7\t8\t9.0E+02\n\n\n",
        "Survey 7;;\n;;\nX (m);Y (m);Z (m)\n1,5;-2;3\n;;\n4;0,25;-6\n7;8;900\n",
        "1,5 -2 3\n4 0,25 -6\n7 8 900\n",
        '"x","y","z"\n"1,5","-2","3"\n"4","0,25","-6"\n"7","8","900"\n',
        "x, y, z,\nm, m, m,\n1.5, -2, 3,\n4, 0.25, -6,\n7, 8, 900,\n",
        ',z,name,y,x\n0,3,"a, ""b""",-2,1.5\n1,-6,,0.25,4\n2,900,c,8,7\n',
        "name\tpos_x\tpos_y\tpos_z\nAlpha Cen\t1.5\t-2\t3\nb\t4\t0.25\t-6\nc\t7\t8\t900\n",
        "//X Y Z R G B\n1.5 -2 3 0 0 0\n4 0.25 -6 0 0 0\n7 8 900 0 0 0\n",
        "east|north|up\n1.5|-2|3\n4|0.25|-6\n7|8|900\n",
        "3\n1.0 2.0 3.0\nO 1.5 -2 3\nH 4 0.25 -6\nH 7 8 900\n",
        "3\n\nO 1.5 -2 3\nH 4 0.25 -6\nH 7 8 900\n",
        "3\n1.5 -2 3\n4 0.25 -6\n7 8 900\n",
        "3\nProperties=species:S:1:pos:R:3:charge:R:1\nO 1.5 -2 3 -2\nH 4 .25 -6 1\nH 7 8 900 1\n",
        "id\tname\tx\ty\tz\n1\t\t1.5\t-2\t3\n2\tb\t4\t0.25\t-6\n3\t\t7\t8\t900\n",
        "\tname\tx\ty\tz\n0\t\t1.5\t-2\t3\n1\tb\t4\t0.25\t-6\n2\t\t7\t8\t900\n",
        "HD 123\t1.5\t-2\t3\nHD 4\t4\t0.25\t-6\nHD 5\t7\t8\t900\n",
        "name\tx\ty\tz\nHD 123\t1.5\t-2\t3\nb\t\t4\t0.25\t-6\n\t7\t8\t900\n",
        "1.5\t\t-2\t\t3\n4\t0.25\t\t-6\n7\t8\t900\n",
        "x\t\ty\t\tz\n1.5\t\t-2\t\t3\n4\t0.25\t\t-6\n7\t8\t900\n",
        "1.5\t-2\t3\n4\t\t0.25\t-6\n7 8\t900\n",
        "# The x, y and z of 3 stars\n2024-01-05\n25.12.2024\n---\n1.5 -2 3\n4 .25 -6\n7 8 900\n",
        "#0,1,2\n1.5,-2,3\n4,0.25,-6\n7,8,900\n",
        "% px\tpy\tpz\t\n\t1,5\t-2\t3\t\n\t4\t0,25\t-6\t\n\t7\t8\t900\t\n",
        "# id px py pz\n1 1.5 -2 3\n2 4 0.25 -6\n3 7 8 900\n",
        "z_kpc,y_kpc,x_kpc\n3,-2,1.5\n-6,0.25,4\n900,8,7\n",
        "px py pz x y z\n0 0 0 1.5 -2 3\n0 0 0 4 0.25 -6\n0 0 0 7 8 900\n",
        "# my star catalogue\n1.5 -2 3\n#1 1 1\n4 0.25 -6\n7 8 900\n",
        "# massive star sample\n1.5 -2 3\n4 0.25 -6\n7 8 900\n",
        "# water, first test case\nO 1.5 -2 3\n# N 1 1 1\nH 4 0.25 -6\nH 7 8 900\n",
        "#,x,y,z\n1,1.5,-2,3\n2,4,0.25,-6\n3,7,8,900\n",
        'colour,x,y,z\n"#f00",1.5,-2,3\n"#0f0",4,0.25,-6\nblue,7,8,900\n',
        "3\nrelaxed geometry, last step\nO 1.5 -2 3\nH 4 0.25 -6\nH 7 8 900\n",
        "x,y,z,m_x,m_y,m_z\n1.5,-2,3,0,0,1\n4,0.25,-6,0,1,0\n7,8,900,1,0,0\n",
        "v 1.5 -2 3\nv 4 0.25 -6\nv 7 8 900\n",
        # R: write.table, that without quotes, of a matrix and without a header; write.csv2.
        '"x" "y" "z"\n"1" 1.5 -2 3\n"5" 4 0.25 -6\n"9" 7 8 900\n',
        '"kind" "z" "y" "x"\n"1" "a b" 3 -2 1.5\n"2" NA -6 0.25 4\n"3" "c" 900 8 7\n',
        "x\ty\tz\n1\t1.5\t-2\t3\n2\t4\t0.25\t-6\n3\t7\t8\t900\n",
        '"V1" "V2" "V3"\n"1" 1.5 -2 3\n"2" 4 0.25 -6\n"3" 7 8 900\n',
        '"1" 1.5 -2 3\n"2" 4 0.25 -6\n"3" 7 8 900\n',
        '"";"V1";"V2";"V3"\n"1";1,5;-2;3\n"2";4;0,25;-6\n"3";7;8;900\n',
    ],
)
def test_text_as_it_really_comes(tmp_path, text):
    assert read(tmp_path, text) == POINTS


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("1.5 -2 3 0.5\n4 0.25 -6 2\n7 8 900 3\n", []),
        ("# Mass [kg] x y z\n0.5 1.5 -2 3\n2 4 0.25 -6\n3 7 8 900\n", []),
        ("a,b,c,m\n1.5,-2,3,0.5\n4,0.25,-6,2\n7,8,900,3\n", []),
        ("0 1.5 -2 3 0.5\n1 4 0.25 -6 2\n2 7 8 900 3\n", ["--columns", "_,x,y,z,mass"]),
        (
            '3\npbc="T T T" Properties=Z:I:1:masses:R:1:forces:R:2:pos:R:3 energy=1\r\n'
            "8 0.5 0 0 1.5 -2 3\n1 2 0 0 4 0.25 -6\n1 3 0 0 7 8 900\n",
            [],
        ),
        (npy(WEIGHTED), []),
        (npy(np.float32(WEIGHTED), version=(2, 0)), []),
        (npy(np.asfortranarray(WEIGHTED, dtype=">f8"), version=(3, 0)), []),
        (npy(np.c_[[0, 1, 2], np.fliplr(WEIGHTED)]), ["--columns", "id,m,z,y,x"]),
        ("# mass x y z\n0.5,1.5,-2,3\n2,4,0.25,-6\n3,7,8,900\n", []),
        ("# mass,x,y,z\n0.5 1.5 -2 3\n2 4 0.25 -6\n3 7 8 900\n", []),
        ("# Columns: mass x y z\n0.5 1.5 -2 3\n2 4 0.25 -6\n3 7 8 900\n", []),
        ("# We list x, y, z and mass\n1.5 -2 3 0.5\n4 0.25 -6 2\n7 8 900 3\n", []),
        ("1.5\t\t-2\t3\t0.5\n4\t0.25\t-6\t2\n7\t8\t900\t3\n", ["--columns", "x,y,z,m"]),
        *(
            (f"x,y,z,{name},mass_error\n1.5,-2,3,0.5,9\n4,0.25,-6,2,9\n7,8,900,3,9\n", [])
            for name in ["mass_kg", "Mass_Msun", "particle_mass", "m_kg", "weight_g"]
        ),
        ("# mass rx ry rz\n0.5 1.5 -2 3\n2 4 0.25 -6\n3 7 8 900\n", []),
        ("# x, y, z in metres\n1.5;-2;3;0.5;\n4;0.25;-6;2;\n7;8;900;3;\n", []),
        ("name,east,north,up,m\na,1.5,-2,3,0.5\nb,4,0.25,-6,2\nc,7,8,900,3\n", []),
        ("# x y z\n1.5 -2 3 0.5\n4 0.25 -6 2\n7 8 900 3\n", []),
        ("x,y,z,M_star\n1.5,-2,3,0.5\n4,0.25,-6,2\n7,8,900,3\n", []),
        ("m_star,x,y,z,mass\n9,1.5,-2,3,0.5\n9,4,0.25,-6,2\n9,7,8,900,3\n", []),
        ("# Made by my code\n1.5 -2 3 0.5\n4 0.25 -6 2\n7 8 900 3\n", []),
        ("# kpc kpc kpc Msun\n1.5 -2 3 0.5\n4 0.25 -6 2\n7 8 900 3\n", []),
        ('"x" "y" "z" "mass"\n"1" 1.5 -2 3 0.5\n"2" 4 0.25 -6 2\n"3" 7 8 900 3\n', []),
    ],
    ids=range(28),
)
def test_masses(tmp_path, content, flags):
    assert read(tmp_path, content, *flags) == WEIGHTED


def test_it_says_how_it_read_a_text(tmp_path):
    (tmp_path / "in").write_text("A title\nz,y,x,charge\n1,2,3,4\n")
    printed = morton(tmp_path / "in")
    assert "from line 3, with x, y, z in columns 3, 2, 1\n" in printed
    assert "'x', 'y', 'z', and 1 not read\n" in printed


@pytest.mark.parametrize(
    ("text", "line", "doubtful"),
    [
        ("colour,x,y,z\nblue,1,2,3\n#ff0000,4,5,6.5\n", 3, 1),
        ("colour x y z\n#ff0000 1 2 3\nblue 4 5 6.5\n", 2, 0),
        ("%a;1;2;3\nb;4;5;6,5\n", 1, 0),
        ("name,x,y,z\na,1,2,3\nTotal,4,5,6.5\n", 3, 1),
        ("x\ty\tz\tname\n1\t2\t3\tSum:\n4\t5\t6.5\ta\n", 2, 0),
    ],
)
def test_a_flag_settles_a_doubtful_row(tmp_path, text, line, doubtful):
    printed = refusal(tmp_path, text)
    assert f"in:{line}: " in printed
    assert "add --doubtful-rows keep, or --doubtful-rows skip" in printed
    points = [[1, 2, 3, 1], [4, 5, 6.5, 1]]
    assert read(tmp_path, text, "--doubtful-rows", "keep") == points
    assert read(tmp_path, text, "--doubtful-rows", "skip") == [points[1 - doubtful]]
    assert "1 of 2 rows" in morton(tmp_path / "in", "--doubtful-rows", "skip", ranks=2)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("name,x,y,z\na,1,2,3\nb,3,4,5\n,4,6,8\n", 3),
        ("1 2 0\n3 4 0\n5 7 0\n9 13 0\n\n# the end\n", 4),
        ("x;y;z;m\n" + "0,333;-0,667;10;1\n" * 30 + "9,995;-20;300;30\n", 31),
    ],
    ids=["empty label", "no labels", "rounded"],
)
def test_a_last_row_that_adds_up_the_rest_is_doubtful(tmp_path, text, rows):
    assert "in: the last row may be a point, or the total" in refusal(tmp_path, text)
    points = read(tmp_path, text, "--doubtful-rows", "keep")
    assert len(points) == rows
    for ranks in [1, 16]:
        assert read(tmp_path, text, "--doubtful-rows", "skip", ranks=ranks) == points[:-1]


@pytest.mark.parametrize(
    "points",
    [
        [[1, 1, 1], [2, 2, 2], [3, 3, 3]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]],
        [[0, 0, 0], [2, 1, 0], [1, 3, 0], [3, 4, 0]],
        [[1, 2, 3], [-1, -2, -3], [3, 2, 1], [-3, -2, -1], [0, 0, 0]],
    ],
)
def test_regular_shapes_have_no_total(tmp_path, points):
    text = "".join(f"{x} {y} {z}\n" for x, y, z in points)
    assert read(tmp_path, text) == [[*point, 1] for point in points]


def test_every_label_may_start_like_a_comment(tmp_path):
    text = "colour,x,y,z\n#f00,1,2,3\n#0f0,4,5,6\n"
    assert read(tmp_path, text, "--doubtful-rows", "keep") == [[1, 2, 3, 1], [4, 5, 6, 1]]
    assert "in: there are no points" in refusal(tmp_path, text, "--doubtful-rows", "skip")


def test_a_first_point_may_look_like_numbered_columns(tmp_path):
    assert read(tmp_path, "0,1,2\n3,4,5\n") == [[0, 1, 2, 1], [3, 4, 5, 1]]
    assert read(tmp_path, "x,y,z\n0,1,2\n3.5,4,5\n") == [[0, 1, 2, 1], [3.5, 4, 5, 1]]
    assert len(read(tmp_path, "0,1,2\n3.5,4,5\n", "--doubtful-rows", "keep")) == 2
    for text in ["0,1,2\n3.5,4,5\n", ",0,1,2\n0,3.5,4,5\n"]:
        assert read(tmp_path, text, "--doubtful-rows", "skip") == [[3.5, 4, 5, 1]]


def test_whole_numbers_in_npy(tmp_path):
    for kind in ["<i4", ">i8"]:
        assert read(tmp_path, npy(np.array([[1, -2, 3]], kind))) == [[1, -2, 3, 1]]


def test_codes_as_they_really_come(tmp_path):
    text = '\ufeffMorton codes, run 2\r\ncode\r\n0x1F\r\n\r\n"ab",\r\n# note\r\n 7fffffffffffffff '
    assert read(tmp_path, text, "--codes", name="codes") == [0x1F, 0xAB, 2**63 - 1]


def test_ranks_may_cut_a_file_anywhere(tmp_path):
    random = np.random.default_rng(2)
    for ranks in range(1, 17):
        points = np.round(random.normal(size=(1 + ranks % 7, 4)), ranks % 4).tolist()
        ends = random.choice(["\n", "\r\n", "\n\n", "\n# note\n"], len(points))
        text = "".join(str(row)[1:-1] + end for row, end in zip(points, ends, strict=True))
        assert read(tmp_path, text, ranks=ranks) == points


def test_files_of_many_pieces(tmp_path):
    points = np.random.default_rng(3).integers(999999, size=(300_000, 4))
    assert read(tmp_path, npy(points), ranks=2) == points.tolist()
    assert read(tmp_path, npy(np.asfortranarray(points)), ranks=2) == points.tolist()
    lines = [f"{x},{y},{z},{mass}" for x, y, z, mass in points.tolist()]
    assert read(tmp_path, "\n".join(lines), ranks=2) == points.tolist()
    lines[123_456] = lines[140_000] = lines[299_000] = "1,2,inf,4"
    assert "in:123457: z is 'inf'" in refusal(tmp_path, "\n".join(lines))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "in: the file is empty"),
        ("x,y,z\n\n", "in: there are no rows of x, y and z"),
        ("1 2 3\n\n4 nan 6\n", "in:3: y is 'nan', not a number"),
        ("NaN 2 3\n4 5 6\n", "in:1: x is 'NaN'"),
        ("1 2 3\n4 5 1e999\n", "in:2: z is '1e999'"),
        ("oops 2 3 4\n5 6 7 8\n", "in:1: x is 'oops'"),
        ("1\nwater\n8 0.5 1 2\n", "in:3: the first column may be x or an element"),
        ("oops,2,3\n4,5,6\n", "in:1: x is 'oops'"),
        ("x,y,z\n1,NA,NA\n4,5,6\n", "in:2: y is 'NA'"),
        ("x,y,z\nNA,NA,NA\n4,5,6\n", "in:2: x is 'NA'"),
        ("1,2,3\n#DIV/0!,5,6\n", "in:2: x is '#DIV/0!'"),
        ("1 NA NA\n4 5 6\n", "in:1: y is 'NA'"),
        ("1,b,c\n4,5,6\n", "in:1: y is 'b'"),
        ("1,2,3\n4,,6\n", "in:2: y is ''"),
        ("1 2\n4 5 6\n", "in:1: the row has 2 of the 3 values"),
        ("1 2 3\n4 5 6\n7 8", "in:3: expected 3 fields, but '7 8' has 2"),
        ("x,y,z,mass\n1,2,3\n4,5,6,7\n", "in:2: expected 4 fields"),
        ("1 2 3\n4 5 6 7\n", "in:2: expected 3 fields"),
        ("3\nwater\nO 1 2 3\nH 4 5 6\n", "in:1: it announces 3 points, but has 2, so it is trunc"),
        ("1\n\nO 1 2 3\nO 4 5 6\n", "in:4: it announces 1 points, but goes on with 'O 4 5 6'"),
        ("2\n\nO 1 2 3\n1\n\nO 4 5 6\n", "in:4: expected 4 fields"),
        ("0\n\nO 1 2 3\n", "in:1: it announces no points"),
        ("# id a b c\n1 2 3 4\n", "in:1: the header does not name x, y and z"),
        ("# the columns are id, east, north, up\n1 2 3 4\n", "in:1: the header does not name x"),
        ("# number east north up\n1,2,3,4\n", "in:1: the header does not name x, y and z"),
        ("name,age,height,score\na,1,2,3\n", "in:1: the header does not name x, y and z"),
        ("id,a,b,c,note\n1,2,3,4,\n", "in:1: the header does not name x, y and z"),
        ("# x, y, z in metres\n1 2 3 4 5\n", "in:2: there are 5 columns"),
        ("r theta phi\n1 2 3\n", "in:1: the header does not name x, y and z"),
        ("a,b,c,vx,vy,vz\n1,2,3,4,5,6\n", "in:1: the header does not name x, y and z"),
        ("# x y z\n1 2 3 4\n", "in:1: this names x, y and z, but does not fit"),
        ("# id px py pz in kpc\n1 2 3 4\n", "in:1: this names x, y and z, but does not fit"),
        ("# 1 id\n# 2 x\n# 3 y\n# 4 z\n1 2 3 4\n", "in:4: this names x, y and z, but does not"),
        ("x,y,z\n1,2,3,4\n5,6,7,8\n", "in:2: expected 3 fields"),
        ("x,y,z,m_gas\n1,2,3,4\n", "the column 'm_gas' may be the mass"),
        ("x,y,z,m_star,m_gas\n1,2,3,4,5\n", "the column 'm_star' may be the mass"),
        ("1 2 3 4 5 6\n", "in:1: there are 6 columns: name each"),
        ("id,a,b,c\n1,2,3,4\n", "in:1: the header does not name x, y and z"),
        ("id,x,y\n1,2,3\n", "in:1: the header does not name x, y and z"),
        ("x,y,z,x\n1,2,3,4\n", "two columns are named as x"),
        ("1\t\t1.5\t2\t3\n", "in:1: there are 5 columns: name each"),
        ("a\t1\t2\t3\nHD 123\t1\t2\n", "in:2: expected 4 fields"),
        ("name\tx\ty\tz\nHD 123\t1\t2\n", "in:2: expected 4 fields"),
        ("# we list mass x y z\n1 2 3 4\n", "in:1: this names x, y and z, but does not fit"),
        ("# stored as (z, y, x)\n1 2 3\n", "in:1: this names x, y and z, but does not fit"),
        ("# my star catalogue\n# stored as (z, y, x)\n1 2 3\n", "in:2: this names x, y and z"),
        ("x y z\n1.5 -- --\n4 5 6\n", "in:2: y is '--'"),
        ("x y z\n1.5 n.a. n.a.\n4 5 6\n", "in:2: y is 'n.a.'"),
        ("1.5 -100.25-200.75\n4 5 6\n", "in:1: the row has 2 of the 3 values"),
        ("1.5-100.25-200.75\n4 5 6\n", "in:1: the row has 1 of the 3 values"),
        ("0,1,2\n1.5,2.0,3.0\n", "in:1: this may be a point, or a header that numbers"),
        ("0;1;2;3\n1,5;2,0;3,0;1,0\n", "in:1: this may be a point, or a header"),
        (",0,1,2\n0,1.5,2.0,3.0\n", "in:1: this may be a point, or a header"),
        ("x,y,z,log_mass\n1,2,3,4\n", "the column 'log_mass' may be the mass"),
        ("1,234;5;6\n", "in:1: a comma here may mark decimals or thousands"),
        ("1.5;2;3\n1,5;2;3\n", "in:2: x is '1,5', not a number from -1e100 to 1e100 with the dec"),
        ("1 2 3\n".encode("utf-16"), "in: the text is UTF-16"),
        (b"\x01\x02\x08\x00", "in:1: this is binary data"),
        ("1 2 3\n" * 50000 + "1" * 3_000_000, "in:50001: the line is longer than 64 KiB"),
        (npy(POINTS)[:9], "in: it is truncated within its .npy header"),
        (npy(POINTS)[:40], "in: it is truncated within its .npy header"),
        (npy(POINTS)[:-1], "in: it is truncated at byte 223, for 3 rows of 4 values"),
        (npy(POINTS) * 2, "in: it ends too late"),
        (npy(np.zeros((0, 3))), "in: its shape is '(0, 3)'"),
        (npy(np.zeros(3)), "in: its shape is '(3,)'"),
        (npy(np.zeros((2, 3), complex)), "in: its type is"),
        (npy([[1, 2, 3], [4, 5, 6], [7, np.nan, 9]]), "in: row 2, counted from 0: y is nan"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, content, message):
    assert message in refusal(tmp_path, content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "in: there are no codes"),
        ("1g\n2\n", "in:1: '1g' is not a hexadecimal code"),
        ("1\n\n-2\n", "in:3: '-2' is not a hexadecimal code"),
        ("1\n40000000\n", "in:2: '40000000' is above 3fffffff, the largest 32-bit code"),
        ("1" * 17, "in:1: '11111111111111111' is above"),
    ],
)
def test_bad_codes_are_refused_with_the_place(tmp_path, text, message):
    assert message in refusal(tmp_path, text, "--bits", 32, "--codes")


def test_what_is_no_file_is_refused(tmp_path):
    assert "missing: No such file" in morton(tmp_path / "missing", status=1)
    assert "it must be a regular file" in morton(tmp_path, status=1)


def test_every_process_reports_the_error(tmp_path):
    (tmp_path / "in").write_text("1 2 3\n" * 100 + "4 nan 6\n")
    # Or mpirun could end a rank before it has spoken.
    printed = mpirun(3, "sh", "-c", '"$0" in; sleep 1; exit 1', MORTON, cwd=tmp_path, status=1)
    assert printed.count("in:101: y is 'nan'") == 3
