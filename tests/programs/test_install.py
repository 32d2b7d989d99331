"""Programs outside the checkout, built as the docs say."""

import pytest
from conftest import BRIEF, BUILD, EXAMPLES, ROOT, install, mpirun, run

SOURCE = ROOT / "docs/examples/all_reduce.cpp"
PLUGIN = ROOT / "docs/examples/transport/socket.c"
EXPECTED = "2 ranks on shm: 3\n"


def test_pkg_config(pkg_config, tmp_path):
    run("c++", "-std=c++20", SOURCE, *pkg_config, "-o", tmp_path / "program")
    assert mpirun(2, tmp_path / "program") == EXPECTED


def test_cmake(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(user CXX)
        find_package(stretto 0.1 REQUIRED)
        add_executable(program "{SOURCE}")
        target_link_libraries(program stretto::stretto)
    """)
    run("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert mpirun(2, tmp_path / "program") == EXPECTED


def test_programs_of_the_first_release_accept_this_one(libdir):
    run("pkg-config", "stretto >= 0.1", PKG_CONFIG_PATH=libdir / "pkgconfig")
    assert "[libstretto.so.0]" in run("readelf", "--dynamic", libdir / "libstretto.so")


def test_the_library_links_no_wire_and_its_programs_run(prefix, libdir):
    needed = run("ldd", libdir / "libstretto.so")
    assert "libmpi" not in needed
    assert "libuc" not in needed
    output = mpirun(2, prefix / "bin/stretto-bench", "-e", 8, *BRIEF, LD_LIBRARY_PATH=libdir)
    assert "2 ranks on shm" in output


@pytest.mark.slow
def test_a_whole_installation_has_the_gpu_modules_and_its_programs_start(tmp_path):
    prefix = install(tmp_path)
    libdir = next(prefix.rglob("libstretto.so")).parent
    for module in [*BUILD.glob("libstretto-*.so"), *BUILD.glob("workloads/*/libstretto-*.so")]:
        assert (libdir / module.name).exists()
    for program in (prefix / "bin").iterdir():
        assert run(program, "--help", LD_LIBRARY_PATH=libdir)


@pytest.mark.slow
def test_meson_subproject_from_git_built_with_mpich(mpich_build):
    assert mpirun(2, mpich_build / "program") == EXPECTED
    for transport in ["shm", "mpi"]:
        output = run("mpirun.mpich", "-n", 2, mpich_build / "program", STRETTO_TRANSPORT=transport)
        assert f"2 ranks on {transport}: 3\n" in output


def build_plugin(pkg_config, source, folder):
    plugin = folder / "libstretto-transport-socket.so"
    run("cc", "-O2", "-shared", "-fPIC", source, *pkg_config, "-o", plugin)
    return plugin


def test_a_plugin_loads_by_name_and_by_path(pkg_config, tmp_path):
    plugin = build_plugin(pkg_config, PLUGIN, tmp_path)
    for name in [plugin, "socket"]:
        output = mpirun(
            2, EXAMPLES / "all_reduce", STRETTO_TRANSPORT=name, LD_LIBRARY_PATH=tmp_path
        )
        assert output == "2 ranks on socket: 3\n"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "= STRETTO_TRANSPORT_VERSION",
            "= 99",
            "version 99, but this library needs version 1 to 2",
        ),
        (".cancel = cancel,", "", "required entry"),
        ("stretto_transport_table(", "misnamed(", "stretto_transport_table"),
    ],
)
def test_a_faulty_plugin_is_refused(old, new, words, pkg_config, prefix, libdir, tmp_path):
    source = tmp_path / "faulty.c"
    source.write_text(PLUGIN.read_text().replace(old, new))
    plugin = build_plugin(pkg_config, source, tmp_path)
    info = prefix / "bin/stretto-info"
    assert words in run(info, STRETTO_TRANSPORT=plugin, LD_LIBRARY_PATH=libdir, status=None)


@pytest.mark.slow
def test_the_installed_conformance_suite_passes_on_the_plugin(pkg_config, prefix, libdir, tmp_path):
    plugin = build_plugin(pkg_config, PLUGIN, tmp_path)
    suite = [prefix / "bin/stretto-conformance", "--gtest_filter=-Slow*"]
    assert "PASSED" in run(*suite, STRETTO_TRANSPORT=plugin, LD_LIBRARY_PATH=libdir)
