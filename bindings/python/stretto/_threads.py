from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from traceback import clear_frames
from typing import TYPE_CHECKING, TypeVar, Unpack

from ._native import Communicator, make_thread_communicators

if TYPE_CHECKING:
    from ._native import _Options

T = TypeVar("T")


def run_threads(
    size: int, body: Callable[[Communicator], T], **options: Unpack[_Options]
) -> list[T]:
    """Runs `body` on `size` new threads, one rank each, and returns their results in rank order.

    If one raises, the others' calls fail, and its exception is raised here.
    """
    comms = make_thread_communicators(size, **options)
    errors: list[BaseException] = []

    def run_rank(comm: Communicator) -> T:
        with comm:
            try:
                return body(comm)
            except BaseException as error:
                errors.append(error)
                # The traceback would keep the rank's other communicators, and so peers waiting.
                clear_frames(error.__traceback__)
                raise

    with ThreadPoolExecutor(size, "stretto") as pool:
        try:
            ranks = [pool.submit(run_rank, comm) for comm in comms]
            for rank in ranks:
                rank.exception()
        except BaseException as error:
            for comm in comms:
                comm.abort(repr(error))
            raise
    if errors:
        raise errors[0]
    return [rank.result() for rank in ranks]
