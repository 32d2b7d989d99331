import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hosts import Hosts

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build")).resolve()
BENCH = BUILD / "bench/stretto-bench"
INFO = BUILD / "bench/stretto-info"
EXAMPLES = BUILD / "docs/examples"
FAKE_GPU = BUILD / "tests/libfake-gpu.so"
BRIEF = ["--rounds", "1", "--batch-ms", "0"]
QUICK_BUILD = ["-Dunity=on", "-Dunity_size=16", "-Dcpp_args=-O0"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LOOPBACK = dict(line.split("=") for line in (ROOT / "tests/loopback.env").read_text().split())


def run(*command, status=0, timeout=600, cwd=None, **variables):
    """Returns all that the command printed. A status of None stands for any failure."""
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | LOOPBACK | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
        cwd=cwd,
        check=False,
    )
    is_expected = result.returncode > 0 if status is None else result.returncode == status
    assert is_expected, f"status {result.returncode}:\n{result.stdout[-6000:]}"
    return result.stdout


def mpirun(ranks, *command, **options):
    return run("mpirun", "-n", ranks, *command, **options)


def paste(page, heading, folder, tools, **variables):
    """Follows a section of the manual: saves its program, runs its commands, finds its output."""
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    if saved := re.search(r"Save this as `(.+?)`:\n\n", section):
        (folder / saved[1]).write_text(FENCED.match(section, saved.end())[2])
    blocks = FENCED.findall(section)
    output = [language for language, _ in blocks].index("text")
    path = f"{tools}:{os.environ['PATH']}"
    printed = run("bash", "-ec", blocks[output - 1][1], cwd=folder, PATH=path, **variables)
    for line in blocks[output][1].splitlines():
        assert line in printed


@pytest.fixture(scope="session", autouse=True)
def own_mpi_sessions(tmp_path_factory):
    """Open MPI's jobs share a folder, which one that ends may remove under one that starts."""
    os.environ.update(OMPI_MCA_orte_tmpdir_base=str(tmp_path_factory.mktemp("mpi")))


def install(stage, *options):
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage, *options)
    return next(stage.rglob("include")).parent


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation of what the quick tests build, staged outside the checkout."""
    return install(tmp_path_factory.mktemp("stage"), "--tags", "runtime,devel")


@pytest.fixture(scope="session")
def libdir(prefix):
    return next(prefix.rglob("libstretto.so")).parent


@pytest.fixture(scope="session")
def pkg_config(prefix, libdir):
    command = ["pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", "stretto"]
    return run(*command, PKG_CONFIG_PATH=libdir / "pkgconfig").split()


@pytest.fixture(scope="module")
def hosts():
    probe = ["unshare", "--net", "--uts", "--mount", "true"]
    if os.geteuid() != 0 or subprocess.run(probe, check=False).returncode != 0:
        pytest.skip("network namespaces need root")
    with Hosts(4) as made:
        yield made


@pytest.fixture(scope="session")
def mpich():
    if shutil.which("mpirun.mpich") is None:
        pytest.skip("MPICH is not installed")
    if "pmix" in run("mpichversion").lower():
        pytest.skip("this MPICH is built for PMIx, so its own mpirun starts lone ranks")


@pytest.fixture(scope="session")
def mpich_build(tmp_path_factory, mpich):
    """A user's project, with Stretto as a subproject from git, built against MPICH."""
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git checkout")
    tmp_path = tmp_path_factory.mktemp("mpich")
    (tmp_path / "subprojects").mkdir()
    (tmp_path / "subprojects/stretto.wrap").write_text(
        f"[wrap-git]\nurl = file://{ROOT}\nrevision = HEAD\ndepth = 1\n"
        "[provide]\ndependency_names = stretto\n"
    )
    (tmp_path / "meson.build").write_text(f"""
        project('user', 'cpp', default_options: ['cpp_std=c++20'])
        source = '{ROOT}/docs/examples/all_reduce.cpp'
        executable('program', source, dependencies: dependency('stretto'))
    """)
    options = [f"-Dstretto:{name}=disabled" for name in ["ucx", "tbb", "nvidia", "amd", "cclo"]]
    options += ["-Dstretto:mpi_pkg=mpich", *QUICK_BUILD]
    run(
        "meson",
        "setup",
        "build",
        "-Ddebug=false",
        "--force-fallback-for=stretto",
        *options,
        cwd=tmp_path,
    )
    run("meson", "compile", "-C", "build", cwd=tmp_path)
    return tmp_path / "build"
