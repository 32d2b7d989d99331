"""Gives a job that mpirun started the variables that torchrun would have set."""

import os
import socket

from .._native import Communicator, Error

# Open MPI's, then those of MPICH and Intel MPI.
LAUNCHERS = [
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
]
TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


def agree_on_address(is_one_host: bool) -> tuple[str, str]:
    """Rank 0's host name, and a port that is free there."""
    message = bytearray(300)
    with Communicator.world() as world:
        if world.rank == 0:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1" if is_one_host else "", 0))
                port = probe.getsockname()[1]
            host = "127.0.0.1" if is_one_host else socket.gethostname()
            message[:] = f"{host} {port}".encode().ljust(len(message))
        world.bcast(message, 0)
    host, port = message.decode().split()
    return host, port


def export_rendezvous_variables() -> None:
    environment = os.environ
    names = next((names for names in LAUNCHERS if all(map(environment.get, names))), None)
    if names is None or "RANK" in environment:
        return
    if "MASTER_ADDR" not in environment or "MASTER_PORT" not in environment:
        try:
            host, port = agree_on_address(environment[names[1]] == environment[names[3]])
        except Error as error:
            error.add_note("With MASTER_ADDR and MASTER_PORT set, stretto.torch needs no MPI.")
            raise
        environment.setdefault("MASTER_ADDR", host)
        environment.setdefault("MASTER_PORT", port)
    for ours, theirs in zip(TORCHRUN, names, strict=True):
        environment[ours] = environment[theirs]
