"""Importing this module makes "stretto" a backend of torch.distributed."""

import atexit

import torch.distributed

from ._build import load_backend
from ._mpirun import export_rendezvous_variables

__all__: list[str] = []

_backend = load_backend()
torch.distributed.Backend.register_backend("stretto", _backend.create, devices=["cpu", "cuda"])
# A thread that still held tensors would need the GIL of an interpreter that has gone.
atexit.register(_backend.stop_all)
export_rendezvous_variables()
