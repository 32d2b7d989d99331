"""The file that holds one machine's results, and the reading of figures from it."""

import contextlib
import datetime
import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from fields import Fields, InputError
from output import staged
from runs import Run, run_of

FORMAT, VERSION = "stretto-figures", 1
# A figure that was not measured. It passes through arithmetic, and is shown as a dash.
MISSING = math.nan


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.date = ""
        self.machine: dict[str, str] = {}
        self.outcomes: dict[str, dict[str, Any]] = {}
        if path.exists():
            try:
                self.load(Fields(json.loads(path.read_bytes())))
            except (InputError, ValueError) as error:
                raise InputError(f"{path}: {error}") from error

    def load(self, document: Fields) -> None:
        if (document.get("format", str), document.get("version", int)) != (FORMAT, VERSION):
            raise InputError(f"it is not of version {VERSION} of {FORMAT}")
        self.date = document.get("date", str)
        self.machine = Fields(document.require("machine"), "machine").values
        self.outcomes = Fields(document.require("benchmarks"), "benchmarks").values

    def begin(self, machine: dict[str, str], keeps_earlier: bool) -> None:
        if not keeps_earlier:
            self.outcomes = {}
        elif self.outcomes and machine != self.machine:
            raise InputError(
                f"--only cannot add to {self.path}, which is of {self.machine} and not {machine}"
            )
        self.date, self.machine = datetime.date.today().isoformat(), machine
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, name: str, outcome: dict[str, Any]) -> None:
        self.outcomes[name] = outcome
        document = {"format": FORMAT, "version": VERSION, "date": self.date}
        document |= {"machine": self.machine, "benchmarks": self.outcomes}
        with staged(self.path, json.dumps(document, indent=1) + "\n"):
            pass

    def files(self, name: str) -> dict[str, Any]:
        """Even those of a benchmark that failed later: each is written after its checks."""
        return dict(self.outcomes.get(name, {}).get("files", {}))

    def runs(self, name: str) -> dict[str, Run]:
        """The files of stretto-bench or compare.py, by operation."""
        runs = [run_of(self.path, Fields(document)) for document in self.files(name).values()]
        return {run.op: run for run in runs}

    def lines(self, name: str) -> list[str]:
        outcome = self.outcomes.get(name, {})
        return [] if "error" in outcome else list(outcome.get("lines", []))

    def rows(self, name: str, columns: int) -> defaultdict[str, list[float]]:
        """The printed lines that end in so many numbers, by the words before those."""
        rows: defaultdict[str, list[float]] = defaultdict(lambda: [MISSING] * columns)
        for words in map(str.split, self.lines(name)):
            with contextlib.suppress(ValueError):
                if len(words) > columns:
                    rows[" ".join(words[:-columns])] = list(map(float, words[-columns:]))
        return rows
