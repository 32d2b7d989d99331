"""Compiles the backend against the installed torch, once for each torch, Python and Stretto."""

import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import torch

SOURCE = Path(__file__).with_name("source")
TORCH = Path(torch.__file__).parent


def include_flags() -> list[str]:
    folders = [
        TORCH / "include",
        TORCH / "include/torch/csrc/api/include",
        sysconfig.get_path("include"),
    ]
    return [f"-isystem{folder}" for folder in folders]


def compile_flags() -> list[str]:
    return [
        "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f'-DBUILT_FOR_TORCH="{torch.__version__}"',
        f"-I{SOURCE}",
        *include_flags(),
    ]


def library_path() -> Path:
    digest = hashlib.sha256(
        f"{torch.version.git_version}{torch.compiled_with_cxx11_abi()}".encode()
    )
    for file in sorted(SOURCE.rglob("*.*")):
        digest.update(file.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache / "torch_extensions")
    name = f"torch-{torch.__version__}-{digest.hexdigest()[:16]}"
    return root / "stretto" / f"{name}{sysconfig.get_config_var('EXT_SUFFIX')}"


def compile_to(library: Path) -> None:
    print(
        f"stretto: compiling the backend for torch {torch.__version__}; this happens once",
        file=sys.stderr,
        flush=True,
    )
    partial = library.with_suffix(".partial")
    command = [
        *shlex.split(os.environ.get("CXX", "c++")),
        *compile_flags(),
        *["-O1", "-shared", "-fPIC", "-fvisibility=hidden", str(SOURCE / "module.cpp")],
        # All of these are loaded already, so the result holds no path and needs no search.
        *[f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"],
        *[f"-L{SOURCE.parents[1]}", "-lstretto", "-o", str(partial)],
    ]
    needs = "stretto.torch needs a C++20 compiler, named by CXX or c++, and Python's headers"
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise ImportError(f"{needs}: {error}") from error
    if result.returncode != 0:
        raise ImportError(f"{needs}. The compiler said:\n{result.stderr[-4000:]}")
    partial.replace(library)


def check_stamp(library: Path) -> None:
    """Before loading, since a build for another torch may crash as it is loaded."""
    stamp = re.search(rb"built for torch ([^\0]+)\0", library.read_bytes())
    built_for = stamp[1].decode(errors="replace") if stamp else "(unknown)"
    if built_for != str(torch.__version__):
        raise ImportError(
            f"{library} was built for torch {built_for}, but this is torch {torch.__version__}. "
            "Delete it, and it will be built again."
        )


def load_backend() -> ModuleType:
    library = library_path()
    if not library.exists():
        try:
            library.parent.mkdir(parents=True, exist_ok=True)
            lock = library.with_suffix(".lock").open("a")
        except OSError as error:
            raise ImportError(f"set TORCH_EXTENSIONS_DIR to a writable folder: {error}") from error
        # The kernel drops this lock if its holder is killed, so none is ever stale.
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                compile_to(library)
    check_stamp(library)
    spec = importlib.util.spec_from_file_location("stretto.torch._backend", library)
    if spec is None or spec.loader is None:
        raise ImportError(f"{library} is not an extension module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    print(*compile_flags(), sep="\n")  # for editors and linters
