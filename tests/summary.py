"""Adds up JUnit reports into one line."""

import argparse
from pathlib import Path
from xml.etree import ElementTree

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--at-least-failed", type=int, default=0, help="for steps that left no report")
parser.add_argument("reports", type=Path, nargs="*")
options = parser.parse_args()

passed = failed = skipped = 0
for report in filter(Path.exists, options.reports):
    for case in ElementTree.parse(report).iter("testcase"):
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            failed += 1
        elif "skipped" in outcomes or case.get("result") == "skipped":
            skipped += 1
        else:
            passed += 1
print(f"{passed} passed, {max(failed, options.at_least_failed)} failed, {skipped} skipped")
