"""Finds the backend that was built for the installed torch, or compiles it once."""

import argparse
import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import torch

HERE = Path(__file__).parent
PACKAGE = HERE.with_name("stretto")
SOURCE = HERE / "source"
TORCH = Path(torch.__file__).parent
# The builds of one release for CPUs and for each GPU toolkit have the same interface.
RELEASE = torch.__version__.partition("+")[0]


def compile_flags() -> list[str]:
    return [
        "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f'-DBUILT_FOR_TORCH="{RELEASE}"',
        f"-I{SOURCE}",
        f"-isystem{TORCH / 'include'}",
        f"-isystem{TORCH / 'include/torch/csrc/api/include'}",
    ]


def library_name() -> str:
    digest = hashlib.sha256(
        f"{torch.version.git_version}{torch.compiled_with_cxx11_abi()}".encode()
    )
    for file in sorted(SOURCE.rglob("*.*")):
        digest.update(file.read_bytes())
    return f"torch-{RELEASE}-{digest.hexdigest()[:16]}.so"


def cache_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or f"{cache}/torch_extensions") / "stretto"


def is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def private_folder() -> Path:
    """One among the temporary files, where another user may have got there first."""
    folder = Path(tempfile.gettempdir()) / f"stretto-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise ImportError(
            f"{cache_folder()} cannot be written, and {folder} is not yours alone: "
            "set TORCH_EXTENSIONS_DIR to a writable folder"
        )
    return folder


def compile_to(library: Path) -> None:
    print(
        f"stretto: compiling the backend for torch {RELEASE} in {library.parent}; "
        "this happens once",
        file=sys.stderr,
        flush=True,
    )
    partial = library.with_suffix(f".{uuid.uuid4().hex}.partial")
    command = [
        *shlex.split(os.environ.get("CXX", "c++")),
        *compile_flags(),
        *["-O1", "-shared", "-fPIC", "-fvisibility=hidden", str(SOURCE / "module.cpp")],
        # All of these are loaded already, so the result holds no path and needs no search.
        *[f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu", f"-L{PACKAGE}", "-lstretto", "-ldl"],
        *["-o", str(partial)],
    ]
    needs = f"with torch {RELEASE}, Stretto's backend needs a C++20 compiler, named by CXX or c++"
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise ImportError(f"{needs}: {error}") from error
    if result.returncode != 0:
        raise ImportError(f"{needs}. The compiler said:\n{result.stderr[-4000:]}")
    partial.replace(library)


def compile_unless_present(library: Path) -> None:
    with contextlib.ExitStack() as held:
        # The kernel drops this lock if its holder is killed, so none is ever stale. Where the file
        # system has no locks, every rank compiles, and each result replaces the last one whole.
        with contextlib.suppress(OSError):
            fcntl.flock(held.enter_context(library.with_suffix(".lock").open("a")), fcntl.LOCK_EX)
        if not library.exists():
            compile_to(library)


def check_stamp(library: Path) -> None:
    """Before loading, since a build for another torch may crash as it is loaded."""
    stamp = re.search(rb"built for torch ([^\0]+)\0", library.read_bytes())
    built_for = stamp[1].decode(errors="replace") if stamp else "(unknown)"
    if built_for != RELEASE:
        raise ImportError(
            f"{library} was built for torch {built_for}, but this is torch {RELEASE}. "
            "Delete it, and it will be built again."
        )


def find_or_compile() -> Path:
    name, cache = library_name(), cache_folder()
    library = next((path for path in [HERE / name, cache / name] if os.access(path, os.R_OK)), None)
    if library is None:
        library = (cache if is_writable(cache) else private_folder()) / name
        compile_unless_present(library)
    check_stamp(library)
    return library


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compiles the backend into the package.")
    parser.add_argument("--flags", action="store_true", help="only print the flags, for linters")
    if parser.parse_args().flags:
        print(*compile_flags(), sep="\n")
    else:
        compile_to(HERE / library_name())
