"""Finds a clang that compiles OpenCL C for gfx803 with the ROCm device libraries."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

TARGET = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx803", "-mcode-object-version=4"]
LIBRARY_PATTERNS = [
    "usr/lib/*/amdgcn/bitcode",
    "usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode",
    "opt/rocm/amdgcn/bitcode",
]
MISSING = "no clang here compiles OpenCL C for gfx803: install hipcc and rocm-device-libs"


@functools.cache
def opencl_compiler() -> list[str] | None:
    """The start of a command line. Only some releases of clang can read the libraries."""
    names = [
        *(f"clang-{release}" for release in range(15, 30)),
        "/opt/rocm/llvm/bin/clang",
        "clang",
    ]
    names = [os.environ["CLANG"]] if "CLANG" in os.environ else names
    libraries = [path for pattern in LIBRARY_PATTERNS for path in sorted(Path("/").glob(pattern))]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.cl")
        source.write_text("kernel void trial(global int* out) { *out = get_global_id(0); }")
        for clang in filter(None, map(shutil.which, names)):
            for library in libraries:
                own_linker = f"-B{Path(clang).resolve().parent}"
                command = [clang, *TARGET, own_linker, f"--rocm-device-lib-path={library}"]
                trial = [*command, str(source), "-o", f"{folder}/trial.hsaco"]
                if subprocess.run(trial, capture_output=True, check=False).returncode == 0:
                    return command
    return None
