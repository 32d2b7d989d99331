"""Fast, reproducible collectives on NumPy arrays and DLPack tensors.

For the PyTorch backend, import stretto.torch.
"""

from ._native import (
    Communicator,
    Error,
    Operations,
    Operator,
    Request,
    Status,
    __version__,
    adopt,
    any_source,
    any_tag,
    average,
    bit_and,
    bit_or,
    bit_xor,
    logical_and,
    logical_or,
    logical_xor,
    make_thread_communicators,
    max,
    min,
    product,
    scaled_sum,
    sum,
)
from ._threads import run_threads

__all__ = [
    "Communicator",
    "Error",
    "Operations",
    "Operator",
    "Request",
    "Status",
    "__version__",
    "adopt",
    "any_source",
    "any_tag",
    "average",
    "bit_and",
    "bit_or",
    "bit_xor",
    "logical_and",
    "logical_or",
    "logical_xor",
    "make_thread_communicators",
    "max",
    "min",
    "product",
    "run_threads",
    "scaled_sum",
    "sum",
]
