"""Builds the wheel that needs nothing of a system but glibc 2.28 and its C++ library.

./dev wheel runs this, in an environment with the tools that it imports and calls.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import rattler

ROOT = Path(__file__).resolve().parents[2]
TARGET = "x86_64-conda-linux-gnu"
# Packages of conda-forge, by folder. The tests make a whole system of all but the compiler itself.
TOOLS = {
    "compiler": ["gxx_impl_linux-64=12.4", "sysroot_linux-64=2.28", "fmt=9.1"],
    "hwloc": ["libhwloc=2.12", "libxml2-16 ==2.15.4 hbdfff7e_1"],  # the build without ICU
    "old-runtime": ["libstdcxx-ng=7.3", "libgcc-ng=7.3"],
    "python": ["python=3.11", "pip"],
    "newer-python": ["python=3.14", "pip"],
}
# The old headers lack these, and an old kernel refuses them without harm.
NEWER_CONSTANTS = "-DMADV_POPULATE_READ=22 -DMADV_POPULATE_WRITE=23"
UCX = Path(sysconfig.get_path("platlib")) / "libucx"
# hwloc and what it links to, by package.
HWLOC_LIBRARIES = {
    "libhwloc": "libhwloc.so.15",
    "libxml2-16": "libxml2.so.16",
    "libiconv": "libiconv.so.2",
}
# The driver, torch, the extra and the package itself supply these.
NOT_BUNDLED = ["libcuda.so.*", "libc10.so", "libtorch_cpu.so", "libuc[mpst].so.*", "libstretto.so"]


def run(*command: object, **variables: object) -> None:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run([str(word) for word in command], env=environment, check=True)


async def install(folder: Path, packages: list[str]) -> None:
    stamp = folder / "packages"
    if stamp.exists() and stamp.read_text() == " ".join(packages):
        return
    print(f"installing {' '.join(packages)} in {folder}", flush=True)
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=system)
    await rattler.install(records, folder, show_progress=False)
    stamp.write_text(" ".join(packages))


def make_compiler(tools: Path) -> Path:
    """One that links to the old C++ library, and copies in only what C++20 has added since."""
    folder = tools / "link"
    folder.mkdir(exist_ok=True)
    [archive] = (tools / "compiler/lib/gcc").rglob("libstdc++.a")
    old = tools / "old-runtime/lib/libstdc++.so.6"
    (folder / "libstdc++.so").write_text(f'INPUT("{old}" "{archive}")\n')
    compiler = folder / "c++"
    compiler.write_text(
        f'#!/bin/sh\nexec "{tools}/compiler/bin/{TARGET}-g++" -isystem "{tools}/compiler/include" '
        f'{NEWER_CONSTANTS} -L"{folder}" -Wl,--exclude-libs,libstdc++.a "$@"\n'
    )
    compiler.chmod(0o755)
    return compiler


def describe_libraries(tools: Path) -> Path:
    """A folder for pkg-config, which shows the compiler none of the system's other headers."""
    folder = tools / "libraries"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()

    def ask(variable: str) -> Path:
        command = ["pkg-config", f"--variable={variable}", "libhwy"]
        return Path(subprocess.check_output(command, text=True).strip())

    # The system's Highway is the one that the tests run on, and conda-forge's needs a new libgcc.
    shutil.copytree(ask("includedir") / "hwy", folder / "hwy")
    # auditwheel takes it from here, where it finds no newer C++ library beside it.
    shutil.copy(tools / "compiler/lib/libfmt.so.9", folder)
    flags = {
        "libhwy": (f"-I{folder} -DHWY_SHARED_DEFINE", str(ask("libdir") / "libhwy.so")),
        "ucx": (f"-I{UCX}/include", f"-L{UCX}/lib -lucp -lucs"),
        "hwloc": (f"-I{tools}/hwloc/include", ""),
        "fmt": ("", f"{tools}/compiler/lib/libfmt.so"),
    }
    for name, (compiling, linking) in flags.items():
        # Only UCX and hwloc are asked for their versions.
        lines = [f"Name: {name}", "Description:", f"Version: {2.12 if name == 'hwloc' else 1.19}"]
        lines += [f"Cflags: {compiling}", f"Libs: {linking}", ""]
        (folder / f"{name}.pc").write_text("\n".join(lines))
    return folder


def build_package(tools: Path, compiler: Path, scratch: Path) -> Path:
    """Returns the folder of the unpacked wheel."""
    python = tools / "python/bin/python"
    settings = [
        "-Dnvidia=auto",
        "-Damd=disabled",
        "-Dcclo=disabled",
        "-Ducx=enabled",
        "-Dmpi=disabled",
    ]
    run(
        *[python, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"],
        *["--outdir", scratch, f"-Cbuild-dir={ROOT}/build/portable"],
        *[f"-Csetup-args={setting}" for setting in settings],
        *[f"-Ccompile-args=-j{len(os.sched_getaffinity(0))}", ROOT],
        PYTHONPATH=sysconfig.get_path("platlib"),
        CC=tools / f"compiler/bin/{TARGET}-gcc",
        CXX=compiler,
        NVCC_CCBIN=compiler,
        PKG_CONFIG_LIBDIR=describe_libraries(tools),
    )
    run("wheel", "unpack", "--dest", scratch, *scratch.glob("*.whl"))
    return next(path for path in scratch.iterdir() if path.is_dir())


def copy_licences(environment: Path, name: str, licences: Path) -> None:
    records = (json.loads(file.read_text()) for file in environment.glob("conda-meta/*.json"))
    [folder] = (record["extracted_package_dir"] for record in records if record["name"] == name)
    shutil.copytree(Path(folder) / "info/licenses", licences / name)


def add_hwloc(tools: Path, package: Path, licences: Path) -> None:
    """libstretto opens it at run time, so auditwheel would not see that it is needed."""
    for name, file in HWLOC_LIBRARIES.items():
        folder = package / "stretto" if name == "libhwloc" else tools / "libraries"
        shutil.copy(tools / "hwloc/lib" / file, folder)
        copy_licences(tools / "hwloc", name, licences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="where the compiler is kept")
    parser.add_argument("output", type=Path, help="where the wheel goes")
    parser.add_argument("torches", type=Path, nargs="*", help="environments, each with a torch")
    options = parser.parse_args()
    tools = options.tools.resolve()
    for name, packages in TOOLS.items():
        asyncio.run(install(tools / name, packages))
    compiler = make_compiler(tools)

    with tempfile.TemporaryDirectory() as scratch:
        package = build_package(tools, compiler, Path(scratch))
        for torch in options.torches:
            run(torch / "bin/python", "-B", package / "_stretto_torch/build.py", CXX=compiler)
        for file in [*package.rglob("*.so*"), package / "stretto/stretto-run"]:
            extra = ":$ORIGIN/../libucx/lib" if "ucx" in file.name else ""
            if file.parent == package / "stretto/stretto":
                extra = ":$ORIGIN/.."
            run("strip", "--strip-unneeded", file)
            run("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN{extra}", file)
        licences = next(package.glob("*.dist-info")) / "licenses"
        licences.mkdir(exist_ok=True)
        shutil.copy(ROOT / "LICENSE", licences)  # which is Highway's too
        copy_licences(tools / "compiler", "fmt", licences)
        add_hwloc(tools, package, licences)
        run("wheel", "pack", "--dest-dir", scratch, package)
        run(
            *[sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", options.output],
            *[f"--exclude={name}" for name in NOT_BUNDLED],
            *Path(scratch).glob("*.whl"),
            LD_LIBRARY_PATH=tools / "libraries",
        )


if __name__ == "__main__":
    main()
