import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build")).resolve()
BENCH = BUILD / "bench/stretto-bench"
INFO = BUILD / "bench/stretto-info"
EXAMPLES = BUILD / "docs/examples"
BRIEF = ["--rounds", "1", "--batch-ms", "0"]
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


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation, staged outside the checkout."""
    stage = tmp_path_factory.mktemp("stage")
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
    return next(stage.rglob("include")).parent


@pytest.fixture(scope="session")
def libdir(prefix):
    return next(prefix.rglob("libstretto.so")).parent


@pytest.fixture(scope="session")
def pkg_config(prefix, libdir):
    command = ["pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", "stretto"]
    return run(*command, PKG_CONFIG_PATH=libdir / "pkgconfig").split()
