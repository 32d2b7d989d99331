"""Loads the backend "stretto" of torch.distributed now, and prepares a job that mpirun started.

Under other launchers torch finds the backend without this import.
"""

from _stretto_torch import backend as _backend  # noqa: F401
from _stretto_torch.registration import register as _register
from _stretto_torch.registration import replace_gloo

from ._mpirun import export_rendezvous_variables

__all__ = ["replace_gloo"]

_register()
export_rendezvous_variables()
