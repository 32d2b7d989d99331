"""The stretto-run command, which lies in the package beside the libraries that it preloads."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("stretto-run"), ["stretto-run", *sys.argv[1:]])
