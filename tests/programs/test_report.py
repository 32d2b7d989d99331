"""stretto-report. Plots are read back as a person would read them, from their axes' labels."""

import json
import math
import random
import sys
from xml.etree import ElementTree

import pytest
from conftest import BENCH, BRIEF, ROOT, run

UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "": 1}
TIMES = "\N{MULTIPLICATION SIGN}"


def comparison(times, **fields):
    results = [{"bytes": size, "median_us": medians} for size, medians in times.items()]
    head = {"format": "stretto-compare", "version": 1, "op": "all_reduce", "ranks": 2}
    return head | {"results": results} | fields


def sweep(times, transport, **fields):
    results = [{"bytes": size, "algorithm": "ring"} | row for size, row in times.items()]
    head = {
        "format": "stretto-bench",
        "dtype": "f32",
        "transport": transport,
        "in_place": False,
        "allocated": False,
    }
    return comparison({}, results=results, **head) | fields


def host(name, ranks, **fields):
    counts = {"packages": 2, "numa_nodes": 4, "cores": 8, "hardware_threads": 16}
    bindings = [
        {"rank": rank, "cpus": f"{core},{core + 8}", "numa_nodes": "0"}
        for core, rank in enumerate(ranks)
    ]
    caches = [{"level": 3, "bytes": 2**25, "count": 4}]
    head = {"name": name, "processor": "Chip", "memory_bytes": 2**36}
    return head | counts | {"caches": caches, "ranks": bindings} | fields


def survey(hosts, runs, mpi="An MPI"):
    head = {"format": "stretto-survey", "version": 1, "stretto": "0.1.0", "mpi": mpi}
    return head | {"hosts": hosts, "runs": runs}


SURVEYED = sweep({64: {"median_us": 1, "against_us": 3}}, "shm", against="mpi")
SIMPLE = comparison({64: {"stretto": 1, "mpich": 2}, 4096: {"stretto": 2, "mpich": 16}})


@pytest.fixture
def report(tmp_path):
    def make(*documents, outputs=("-o", "report.html"), status=0):
        names = [f"{index}.json" for index in range(len(documents))]
        for name, document in zip(names, documents, strict=True):
            content = document if isinstance(document, bytes) else json.dumps(document).encode()
            (tmp_path / name).write_bytes(content)
        command = [sys.executable, ROOT / "bench/report", *names, *outputs]
        printed = run(*command, status=status, cwd=tmp_path)
        return printed if status else ElementTree.parse(tmp_path / outputs[1]).getroot()

    return make


def figures(element):
    return {figure.findtext("figcaption"): figure for figure in element.iter("figure")}


def cells(page, title):
    element = page.find(f".//details[summary='Table: {title}']")
    return [["".join(cell.itertext()).strip() for cell in row] for row in element.iter("tr")]


def axis(plot, name, is_linear=False):
    """Returns a function from a coordinate to the value that the labels give it."""
    ticks = []
    for label in plot.findall(f"{{*}}text[@class='{name}']"):
        digits, _, unit = label.text.removesuffix(TIMES).replace(",", "").partition(" ")
        ticks.append((float(label.get(name)), float(digits) * UNITS[unit]))
    (start, first), (end, last) = ticks[0], ticks[-1]
    if is_linear:
        return lambda place: first + (last - first) * (place - start) / (end - start)
    return lambda place: first * (last / first) ** ((place - start) / (end - start))


def assert_drawn(plot, expected, is_linear=False):
    x, y = axis(plot, "x"), axis(plot, "y", is_linear)
    lines = {line.get("aria-label"): line[0].get("points") for line in plot.findall("{*}g")}
    assert lines.keys() == expected.keys()
    for label, curve in expected.items():
        points = [[float(part) for part in point.split(",")] for point in lines[label].split()]
        assert [x(across) for across, _ in points] == pytest.approx(sorted(curve), rel=0.02)
        assert [y(down) for _, down in points] == pytest.approx(
            [curve[size] for size in sorted(curve)], rel=0.02, abs=abs(y(0) - y(0.3)) * is_linear
        )


@pytest.mark.parametrize("seed", range(3))
def test_plots_and_tables_follow_the_data(seed, report):
    chance = random.Random(seed)
    names = {"preload": "Stretto preloaded", "ucc": "UCC", "novel": "novel", "floor": "Floor"}
    sizes = [(1 << n) + chance.randrange(1 << n) for n in chance.sample(range(3, 26), 8)]
    times = {
        size: {key: (0.2 + size / 5e3) * chance.uniform(1, 1.2 + seed**3) for key in names}
        for size in sizes
    }
    page = report(comparison(times))
    plots = figures(page)
    latency = {name: {size: times[size][key] for size in sizes} for key, name in names.items()}
    bandwidth = {
        name: {size: size / (time * 1e-6) / 1e9 for size, time in line.items()}
        for name, line in latency.items()
    }
    speedup = {size: min(row["ucc"], row["novel"]) / row["preload"] for size, row in times.items()}
    distance = {size: row["preload"] / row["floor"] for size, row in times.items()}
    assert_drawn(plots["Latency, µs"][1], latency)
    assert_drawn(plots["Bandwidth, GB/s"][1], bandwidth, is_linear=True)
    assert_drawn(plots["Speed over the fastest peer"][1], {"Stretto preloaded": speedup})
    assert_drawn(plots["Time over the floor"][1], {"Stretto preloaded": distance})
    listed = [float(row[1]) for row in cells(page, "Speed over the fastest peer")[1:]]
    mean = math.prod(speedup.values()) ** (1 / len(sizes))
    assert listed == pytest.approx([*(speedup[size] for size in sorted(sizes)), mean], rel=0.006)


def test_the_headline_prefers_preload_and_names_each_exception(report):
    preloaded = {
        64: {"stretto": 1, "preload": 2, "allocated": 0.5, "floor": 0.1, "mpich": 6, "impi": 9},
        4096: {"stretto": 1, "preload": 3, "allocated": 0.5, "floor": 0.1, "mpich": 9, "impi": 1},
    }
    documents = [comparison(preloaded, op=op) for op in ["bcast", "gather", "barrier"]]
    image = report(*documents, SIMPLE, outputs=["--headline", "headline.svg"])
    native = "all_reduce, native API, against MPICH"
    assert image.findall("{*}text")[1].text.endswith("2 ranks, f32; against MPICH, Intel MPI")
    assert image.findall("{*}text")[1].text.startswith("Stretto preloaded")
    assert [[text.text for text in bar.findall("{*}text")] for bar in image.findall("{*}g")] == [
        [native, f"4.00{TIMES}", "2.00 to 8.00"],
        ["bcast", f"1.00{TIMES}", "0.33 to 3.00"],
        ["gather", f"1.00{TIMES}", "0.33 to 3.00"],
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_headlines_bars_are_to_scale_and_need_no_style_sheet(seed, report):
    chance = random.Random(seed)
    speeds = {f"op{index}": 2 ** chance.uniform(-3, seed) for index in range(6)}
    documents = [
        comparison({8: {"stretto": 1, "ucc": speed}}, op=op) for op, speed in speeds.items()
    ]
    image = report(*documents, outputs=["--headline", "headline.svg"])
    parity = float(image.find("{*}path").get("d").split()[0].removeprefix("M"))
    drawn = {}
    for group in image.findall("{*}g"):
        base, gain = group.findall("{*}rect")
        length = float(base.get("width")) + float(gain.get("width"))
        drawn[group.findtext("{*}text")] = length / (parity - float(base.get("x")))
    assert drawn == pytest.approx(speeds, rel=0.01)
    assert list(drawn) == sorted(speeds, key=speeds.get, reverse=True)
    assert image.find(".//{*}style") is None
    assert all(shape.get("fill")[0] == "#" for shape in image.findall(".//{*}rect"))


def test_a_survey_shows_its_hosts_and_every_operation(report):
    hosts = [host("a", [0, 2]), host("b", [1, 3], memory_bytes=2**36 - 4096), host("c", [4])]
    runs = [SURVEYED | {"op": "bcast", "limited_by": "time"}, SURVEYED]
    page = report(survey(hosts, runs))
    machines, overview, *groups = page.findall(".//section")
    kinds = [[cell.text for cell in row] for row in machines.find("div/table")][1:]
    hardware = ["Chip", "2", "4", "8", "16", "4 L3 of 32 MiB", "64 GiB"]
    assert kinds == [["a and 1 like it", "2", *hardware], ["c", "1", *hardware]]
    assert cells(page, "Where the ranks of a may run")[1:] == [["0", "0,8", "0"], ["2", "1,9", "0"]]
    assert [bar.findtext("{*}text") for bar in overview.findall("{*}svg/{*}g")] == [
        "bcast",
        "all_reduce",
    ]
    assert [group.findtext("p") for group in groups] == [
        None,
        "0.json leaves out longer sizes for lack of time.",
    ]


def test_transports_share_a_plot_and_are_rated_by_their_own_peers(report):
    shm = sweep({64: {"median_us": 1, "p99_us": 7}, 4096: {"median_us": 4}}, "shm")
    rows = {64: {"median_us": 10, "against_us": 30}, 4096: {"median_us": 20, "against_us": 10}}
    page = report(shm, sweep(rows, "ucx", against="mpi"), SIMPLE, shm | {"ranks": 4})
    two, four = (figures(section) for section in page.findall(".//section[@id]"))
    assert_drawn(
        two["Speed over the fastest peer"][1],
        {"Stretto on ucx": {64: 3, 4096: 0.5}, "Stretto": {64: 2, 4096: 8}},
    )
    assert_drawn(two["Speed over Stretto on shm"][1], {"Stretto on ucx": {64: 0.1, 4096: 0.2}})
    assert "Stretto on shm: 1.00 µs (ring, p99 7.00)" in four["Latency, µs"].findtext(".//title")
    assert (
        len({line.get("class") for line in page.findall(".//*[@aria-label='Stretto on shm']")}) == 1
    )


def test_two_runs_of_one_contender_are_told_apart(report):
    page = report(SIMPLE, SIMPLE, comparison({64: {"allocated": 1, "mpich": 2}}))
    plot = figures(page)["Speed over the fastest peer"]
    assert cells(page, "Speed over the fastest peer")[0][1:] == [
        "Stretto (0.json)",
        "Stretto (1.json)",
        "Stretto, allocated buffers",
    ]
    first, second, _ = (line.get("stroke-dasharray") for line in plot.iter("polyline"))
    assert first != second


def test_peers_alone_have_no_ratio(report):
    page = report(comparison({64: {"ucc": 1, "floor": 0.5}}))
    assert list(figures(page)) == ["Latency, µs", "Bandwidth, GB/s"]


def test_the_installed_program_reads_what_the_benchmark_writes(prefix, tmp_path):
    files = [tmp_path / f"{name}.json" for name in ["barrier", "all_reduce", "model"]]
    run(BENCH, "--threads", 2, "--op", "barrier", *BRIEF, "--json", files[0])
    run(BENCH, "--threads", 2, "--against", "plain", "-e", 64, *BRIEF, "--json", files[1])
    run(BENCH, "--simulate", "--ranks", 8, "-e", 64, "--json", files[2])
    page = ElementTree.fromstring(run(prefix / "bin/stretto-report", *files, "-o", "/dev/stdout"))
    sections = page.findall(".//section[@id]")
    assert {section.findtext("h2"): list(figures(section)) for section in sections} == {
        "all_reduce, 2 ranks, f32": [
            "Latency, µs",
            "Bandwidth, GB/s",
            "Speed over the fastest peer",
        ],
        "all_reduce, 8 ranks, f32": ["Latency, µs", "Bandwidth, GB/s"],
        "barrier, 2 ranks, f32": ["Latency, µs"],
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_page(encoding, report):
    saved = json.dumps(SIMPLE, indent=2).replace("\n", "\r\n").encode(encoding)
    assert ElementTree.tostring(report(saved)) == ElementTree.tostring(report(SIMPLE))


def test_strings_stay_text(report, tmp_path):
    text = "\"'><script>&amp;"
    peer = comparison({64: {"stretto": 1, f"{text}\0\ud800": 2}}, op=text)
    named = sweep({64: {"median_us": 1, "algorithm": text}}, text, dtype=text, memory=text)
    hosts = [host(text, [0], processor=text)]
    hosts[0]["ranks"][0] |= {"cpus": text, "numa_nodes": text}
    surveyed = survey(hosts, [named | {"limited_by": text}], mpi=text)
    (tmp_path / text).write_text(json.dumps(surveyed))
    report(peer, outputs=["-o", "report.html", "--headline", "headline.svg"])
    page = report(outputs=["-o", "report.html", text, "0.json"])
    assert [code.text for code in page.iter("code")] == ["0.json", text]
    for root in [page, ElementTree.parse(tmp_path / "headline.svg").getroot()]:
        assert root.find(".//{*}script") is None
        assert text in "".join(root.itertext())


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (json.dumps(SIMPLE).encode()[:-9], "not valid JSON"),
        ([], "the file must be a JSON object"),
        (SIMPLE | {"format": "osu"}, "format must be stretto-bench or stretto-compare or"),
        (SIMPLE | {"version": 2}, "version 2 of stretto-compare needs a newer"),
        (SIMPLE | {"ranks": True}, "ranks must be a whole number"),
        (SIMPLE | {"results": []}, "results is empty"),
        (SIMPLE | {"results": SIMPLE["results"] * 2}, "results[2].bytes must be a size that no"),
        (comparison({-1: {"ucc": 1}}), "results[0].bytes must be at least 0"),
        (comparison({8: {"ucc": math.nan}}), "results[0].median_us.ucc must be a positive time"),
        (sweep({8: {"median_us": 0}}, "shm"), "results[0].median_us must be a positive time"),
        (comparison({n: {str(n): 1} for n in range(65)}), "it has 65 contenders, and the limit"),
        (sweep({8: {}}, "shm"), "results[0].median_us is missing"),
        (survey([host("a", [0])], [SURVEYED]) | {"version": 2}, "version 2 of stretto-survey"),
        (survey([host("a", [0], cores="8")], [SURVEYED]), "hosts[0].cores must be a whole number"),
        (survey([host("a", [])], [SURVEYED]), "hosts[0].ranks is empty"),
        (survey([host("a", [0])], [sweep({8: {}}, "shm")]), "runs[0].results[0].median_us is"),
        (survey([host("a", [0])], [survey([], [])]), "runs[0].format must be stretto-bench"),
        (survey([host("a", [0])], [SURVEYED] * 65), "runs must be a list of at most 64"),
    ],
)
def test_a_bad_file_is_named_with_its_field(document, words, report):
    assert report(SIMPLE, document, status=1).startswith(f"stretto-report: 1.json: {words}")


@pytest.mark.parametrize(
    ("document", "headline", "status", "words"),
    [
        (SIMPLE, "absent/headline.svg", 1, "cannot write absent/headline.svg"),
        (SIMPLE, "0.json", 2, "0.json cannot be an output"),
        (comparison({8: {"stretto": 1}}), "headline.svg", 1, "beside a peer"),
    ],
)
def test_a_failure_changes_no_file(document, headline, status, words, report, tmp_path):
    (tmp_path / "report.html").write_text("earlier")
    outputs = ["-o", "report.html", "--headline", headline]
    assert words in report(document, outputs=outputs, status=status)
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files == {"report.html": "earlier", "0.json": json.dumps(document)}


def test_a_file_may_have_16_mib_and_no_more(report):
    text = json.dumps(SIMPLE).encode().ljust(16 << 20)
    assert figures(report(text))
    assert "0.json: it is longer than 16 MiB" in report(text + b" ", status=1)
    command = [sys.executable, ROOT / "bench/report", "/dev/zero", "-o", "/dev/null"]
    assert "it is longer than 16 MiB" in run(*command, status=1)
