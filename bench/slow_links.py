"""A switch between TAP devices, whose links have a delay and a rate.

It is a process of its own, since not every kernel has netem.
"""

import fcntl
import heapq
import itertools
import os
import select
import struct
import time
from dataclasses import dataclass

MTU = 9000
# From <linux/if_tun.h>: a device of Ethernet frames, with no header before them.
TUNSETIFF = 0x400454CA
TAP_FLAGS = 0x0002 | 0x1000


@dataclass(frozen=True)
class Link:
    delay_us: float  # one way, from one host to another
    gigabytes_per_second: float  # out of each host


def open_tap(name: str) -> int:
    """The device lasts as long as the descriptor."""
    descriptor = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    try:
        fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_FLAGS))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def hardware_address(number: int) -> str:
    return f"02:00:00:00:00:{number:02x}"


def forward(taps: dict[int, int], link: Link) -> None:
    """Runs for ever. `taps` has a descriptor for the last byte of each hardware address."""
    busy_until = dict.fromkeys(taps.values(), 0.0)
    on_the_way: list[tuple[float, int, int, bytes]] = []
    order = itertools.count()
    while True:
        patience = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        for source in select.select(list(busy_until), [], [], patience)[0]:
            frame = os.read(source, 2 * MTU)
            start = max(time.monotonic(), busy_until[source])
            busy_until[source] = start + len(frame) / (link.gigabytes_per_second * 1e9)
            due = busy_until[source] + link.delay_us / 1e6
            is_for_all = frame[0] & 1
            for target in taps.values() if is_for_all else [taps[frame[5]]]:
                if target != source:
                    heapq.heappush(on_the_way, (due, next(order), target, frame))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            _, _, target, frame = heapq.heappop(on_the_way)
            os.write(target, frame)
