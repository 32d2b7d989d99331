"""The parts of figures.py."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The modules of stretto-report read the benchmarks' files, and draw the plot.
sys.path.append(str(ROOT / "bench/report"))

from fields import InputError  # noqa: E402

__all__ = ["ROOT", "InputError"]
