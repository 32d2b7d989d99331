"""Compiles kernels, and runs them on NumPy arrays."""

import atexit
import functools
import itertools
import json
import runpy
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT, run

PROGRAM = BUILD / "workloads/wavefront/stretto-wavefront"
PROBE = BUILD / "tests/workloads/wavefront/wavefront-probe"
SAMPLES = ROOT / "workloads/wavefront/samples"
KERNELS = Path(__file__).parent / "kernels"
ALONE = (PROGRAM, "--threads=1", "--workers=1")

toolchain = runpy.run_path(SAMPLES / "gcn_toolchain.py")
folder = Path(tempfile.mkdtemp(prefix="wavefront-"))
atexit.register(shutil.rmtree, folder)
serial = itertools.count()


def scratch(suffix=""):
    return folder / f"{next(serial)}{suffix}"


def written(content, suffix=""):
    path = scratch(suffix)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def clang():
    if not PROGRAM.exists():
        pytest.skip("the workloads are not built")
    return toolchain["opencl_compiler"]() or pytest.skip(toolchain["MISSING"])


@functools.cache
def keep_denormals():
    """For gfx803, clang links the library that assumes flushing, whatever the flags say."""
    libraries, changed = Path(clang()[-1].partition("=")[2]), scratch()
    changed.mkdir()
    for path in libraries.iterdir():
        (changed / path.name).symlink_to(libraries / path.name.replace("daz_opt_on", "daz_opt_off"))
    return "-Xclang", "-fdenormal-fp-math-f32=ieee", f"--rocm-device-lib-path={changed}"


def llvm_tool(name):
    path = Path(clang()[0]).resolve().with_name(name)
    return path if path.exists() else pytest.skip(f"{path} is not installed")


@functools.cache
def opencl(source, *flags):
    """Takes source text, or a file's path."""
    source = source if isinstance(source, Path) else written(source, ".cl")
    out = scratch(".hsaco")
    is_overridden = any("device-lib-path" in flag for flag in flags)
    run(
        *clang()[: -1 if is_overridden else None], "-O2", "-cl-std=CL2.0", *flags, source, "-o", out
    )
    return out


@functools.cache
def hip(source, *flags):
    clang()
    if shutil.which("hipcc") is None:
        pytest.skip("hipcc is not installed")
    out = scratch(".hsaco")
    run("hipcc", "--genco", "--offload-arch=gfx803", *flags, source, "-o", out, HIP_PLATFORM="amd")
    return out


@dataclass
class InOut:
    values: np.ndarray


@dataclass
class Out:
    dtype: type
    shape: int | tuple


@dataclass
class Outcome:
    outputs: list
    report: dict

    def simulated(self):
        """All that must not depend on the ranks."""
        return [out.tobytes() for out in self.outputs], self.report | {"host": None}


def simulate(code, kernel, grid, block, *arguments, command=ALONE, flags=(), config=None):
    report, outputs = scratch(), []
    words = [*command, code, "--kernel", kernel, "--json", report, *flags]
    for flag, sizes in ("--grid", grid), ("--block", block):
        words += [flag, ",".join(map(str, np.atleast_1d(sizes)))]
    if config is not None:
        words += ["--config", written(json.dumps(config))]
    for argument in arguments:
        path = scratch()
        if isinstance(argument, np.ndarray):
            text = f"in:{written(argument.tobytes())}"
        elif isinstance(argument, InOut):
            text = f"inout:{written(argument.values.tobytes())}:{path}"
            outputs.append((path, argument.values.dtype, argument.values.shape))
        elif isinstance(argument, Out):
            text = f"out:{path}:{np.empty(argument.shape, argument.dtype).nbytes}"
            outputs.append((path, argument.dtype, argument.shape))
        else:
            text = argument
        words += ["--arg", text]
    run(*words, timeout=120)
    arrays = [np.fromfile(path, dtype).reshape(shape) for path, dtype, shape in outputs]
    return Outcome(arrays, json.loads(report.read_text()))


def outputs_of(*launch):
    """Those of timing mode, which functional mode must equal."""
    timed, functional = simulate(*launch), simulate(*launch, flags=["--functional"])
    assert timed.simulated()[0] == functional.simulated()[0]
    return timed.outputs


def awkward_integers(shape, seed):
    """Random 64-bit patterns of all lengths, with the edges of every width among them."""
    random = np.random.default_rng(seed)
    bits = random.integers(0, 1 << 64, shape, np.uint64)
    short = bits >> random.integers(0, 64, shape, np.uint64)
    edges = [
        (sign << width) + step
        for sign in (1, -1)
        for width in (0, 7, 8, 15, 16, 23, 24, 31, 32, 63)
        for step in (-1, 0)
    ]
    edges = random.choice(np.array([edge % (1 << 64) for edge in edges], np.uint64), shape)
    return np.choose(random.integers(0, 5, shape), [bits, bits, short, ~short, edges])
