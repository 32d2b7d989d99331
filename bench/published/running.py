"""Runs one benchmark, and collects what it printed or wrote."""

import argparse
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compare import ENVIRONMENT

from . import ROOT

# In a command, this stands for an empty folder. The JSON files that appear there are kept.
OUTPUT = "OUTPUT"
TIMED_OUT = 124  # timeout's status


@dataclass
class Benchmark:
    name: str
    command: list[str | Path]
    most_seconds: int  # only ends a hang
    variables: dict[str, str] = field(default_factory=dict)
    folder: Path = ROOT


def printed_by(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


class Setup:
    """Where the programs are, and how they are started."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.build: Path = options.build.resolve()
        self.python: str = options.python
        self.programs: Path | None = options.programs and options.programs.resolve()
        self.is_brief: bool = options.brief
        self.variables = os.environ | ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}
        if options.package:
            paths = [str(options.package.resolve()), os.environ.get("PYTHONPATH")]
            self.variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    def flags(self, full: str, brief: str) -> list[str]:
        return (brief if self.is_brief else full).split()

    def release(self) -> str:
        return printed_by(self.build / "bench/stretto-bench", "--version")

    def torchrun(self, ranks: int, script: str) -> list[str | Path]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        launcher = f"-m torch.distributed.run --master-addr=127.0.0.1 --master-port={port}"
        return [
            self.python,
            *launcher.split(),
            f"--nproc-per-node={ranks}",
            ROOT / "bench" / script,
        ]

    def portable(self, word: str | Path) -> str:
        """A word of a command, without this machine's paths."""
        if word in (self.python, sys.executable):
            return "python3"
        return str(word).replace(str(self.build), "build").replace(f"{ROOT}/", "")

    def run(self, benchmark: Benchmark, seconds_left: float) -> dict[str, Any]:
        """The outcome has an `error` if the benchmark failed."""
        shown = shlex.join(map(self.portable, benchmark.command))
        outcome: dict[str, Any] = {"command": shown}
        print(f"== {benchmark.name}: {shown}", flush=True)
        if seconds_left < 1:
            print("== no time was left", flush=True)
            return outcome | {"error": "no time was left"}
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as output:
            # A mere trial may be on a busy machine.
            limit = min(benchmark.most_seconds * (20 if self.is_brief else 1), seconds_left)
            status, lines = self.execute(benchmark, output, limit)
            files = {
                path.stem: json.loads(path.read_text()) for path in Path(output).glob("*.json")
            }
        outcome["seconds"] = round(time.monotonic() - start, 1)
        outcome["files" if files else "lines"] = dict(sorted(files.items())) or lines
        if status != 0:
            outcome["error"] = "out of time" if status == TIMED_OUT else f"status {status}"
        print(f"== {outcome.get('error', 'done')} after {outcome['seconds']} s", flush=True)
        return outcome

    def execute(self, benchmark: Benchmark, output: str, limit: float) -> tuple[int, list[str]]:
        command = [
            output + word.removeprefix(OUTPUT) if word.startswith(OUTPUT) else word
            for word in map(str, benchmark.command)
        ]
        # Not a pipe, which a rank that outlived its launcher would hold open.
        with tempfile.TemporaryFile("w+", errors="replace") as printed:
            with subprocess.Popen(
                ["timeout", "--kill-after=3", f"{limit:.0f}", *command],
                env=self.variables | benchmark.variables,
                cwd=benchmark.folder,
                stdin=subprocess.DEVNULL,
                stdout=printed,
            ) as process:
                try:
                    status = process.wait()
                finally:
                    process.terminate()
            printed.seek(0)
            lines = printed.read().splitlines()
        print(*lines, sep="\n")
        return status, lines
