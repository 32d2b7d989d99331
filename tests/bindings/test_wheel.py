"""The wheel of ./dev wheel, in a root with only glibc 2.28, an old C++ library and Python."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, run

TOOLS = Path(os.environ.get("WHEEL_TOOLS", ""))
TORCHES = os.environ.get("TORCHES", "").split()
UNSHARE = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--kill-child"]
ENTER = """
    set -e
    ip link set lo up
    mount -t proc proc "$0/proc"
    mount -t sysfs sysfs "$0/sys"
    mount --rbind /dev "$0/dev"
    [ -z "$TORCH" ] || mount --bind -o ro "$TORCH" "$0/torch"
    exec env -i UCX_NET_DEVICES=lo "$(command -v chroot)" "$0" "$@"
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("WHEEL_TOOLS" not in os.environ, reason="./dev wheel runs these"),
]


@pytest.fixture(scope="module")
def wheel():
    [path] = (BUILD / "dist").glob("*.whl")
    return path


@pytest.fixture(scope="module")
def root(tmp_path_factory, wheel):
    if subprocess.run([*UNSHARE, "true"], check=False).returncode != 0:
        pytest.skip("a root of its own needs namespaces")
    made = tmp_path_factory.mktemp("root")
    for name in ["dev", "proc", "sys", "tmp", "torch", "lib64"]:
        (made / name).mkdir()
    glibc = next(TOOLS.glob("compiler/*/sysroot/lib64"))
    for library in [*glibc.glob("*.so*"), *TOOLS.glob("old-runtime/lib/lib[sg][tc]*.so.*")]:
        if library.exists():
            shutil.copy(library, made / "lib64")
    for name in ["python", "newer-python"]:
        newer_runtime = shutil.ignore_patterns("libstdc++*", "libgcc_s*")
        shutil.copytree(TOOLS / name, made / name, symlinks=True, ignore=newer_runtime)
        run(made / name / "bin/python", "-m", "pip", "install", f"{wheel}[ucx]", "numpy")
    (made / "python/lib/python3.11/site-packages/torch.pth").write_text("/torch\n")
    shutil.copy(ROOT / "tests/bindings/bare_system.py", made)
    return made


def run_in(root, *command, torch=""):
    return run(*UNSHARE, "sh", "-c", ENTER, root, *command, TORCH=torch)


def test_it_is_for_glibc_2_28_and_every_python_from_3_11(wheel):
    assert "-cp311-abi3-" in wheel.name
    assert "manylinux_2_28_x86_64" in wheel.name


def test_it_brings_an_hwloc_that_loads(root):
    library = "/python/lib/python3.11/site-packages/stretto/libhwloc.so.15"
    # Its libxml2 needs zlib, which every manylinux system has, and here only Python.
    script = f"import ctypes, zlib; print(ctypes.CDLL('{library}').hwloc_get_api_version() >> 16)"
    assert run_in(root, "/python/bin/python", "-c", script).strip() == "2"


@pytest.mark.parametrize("python", ["python", "newer-python"])
@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_numpy(root, python, transport):
    output = run_in(root, f"/{python}/bin/python", "/bare_system.py", "numpy", transport)
    assert output.count(f"passed on {transport} with glibc 2.28") == 2


@pytest.mark.parametrize("torch", TORCHES)
@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_pytorch_without_a_compiler(root, torch, transport):
    [packages] = Path(torch).glob("lib/*/site-packages")
    if packages.parent.name != "python3.11":
        pytest.skip("this torch is not for Python 3.11")
    launcher = "/python/lib/python3.11/site-packages/stretto/stretto-run"
    command = [launcher, "--gloo", "/python/bin/python", "/bare_system.py", "torch", transport]
    assert run_in(root, *command, torch=packages).count("passed") == 2
