"""Importing this module loads the compiled backend."""

import atexit
import ctypes
from datetime import timedelta
from typing import Any

import torch

from .build import PACKAGE, find_or_compile
from .registration import correct_the_type_after, is_on

ctypes.CDLL(str(PACKAGE / "libstretto.so"))
ctypes.CDLL(str(find_or_compile()))
# A thread that still held tensors would need the GIL of an interpreter that has gone.
atexit.register(torch.ops.stretto.abandon_all)
correct_the_type_after("_create_shrunk_process_group")


def create(store: Any, rank: int, size: int, timeout: timedelta, known_as: str = "gloo") -> Any:
    """Takes what Gloo's constructor takes. The profiler shows its calls under `known_as`."""
    if not 0 <= rank < size:
        raise ValueError(f"stretto: rank {rank} is not in 0..{size - 1}")
    carrier = torch.distributed.ProcessGroup(store, rank, size)
    milliseconds = -(-timeout // timedelta(milliseconds=1))  # rounded up, since 0 is no limit
    # A program that is written for Gloo expects each call to raise its own errors.
    may_enqueue = is_on("STRETTO_ENQUEUE", default="1") and known_as != "gloo"
    with torch._C._DisableTorchDispatch():  # or fake tensors would make a fake of the call
        torch.ops.stretto.connect(carrier.boxed(), milliseconds, known_as == "gloo", may_enqueue)
    return carrier._get_backend(torch.device("cpu"))
