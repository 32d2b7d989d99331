#!/usr/bin/env python3
"""Runs a command under mpirun on hosts made of network namespaces. It needs root.

    bench/hosts.py 0,0,1,1 build/bench/stretto-bench --against mpi

The first argument gives each rank's host. The hosts reach each other over TCP, and nothing else.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from slow_links import MTU, Link, forward, hardware_address, open_tap

SUBNET = "10.77.0"
HUB = 254
NUMBERS = itertools.count()
# What mpirun uses in place of ssh. A host's number is the last part of its address.
AGENT = """#!/bin/sh
host=${{1##*.}}
shift
exec ip netns exec {prefix}-$host unshare --uts sh -c "hostname host$host; $*"
"""


def ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


class Hosts:
    """Namespaces on one bridge, or on slow links. mpirun runs in a further one, the hub."""

    def __init__(self, count: int, link: Link | None = None) -> None:
        self.count = count
        self.link = link
        self.prefix = f"stretto-{os.getpid()}-{next(NUMBERS)}"
        self.hub = f"{self.prefix}-hub"
        self.cleanup = contextlib.ExitStack()
        self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.agent = self.folder / "agent"

    def __enter__(self) -> "Hosts":
        self.agent.write_text(AGENT.format(prefix=self.prefix))
        self.agent.chmod(0o700)
        names = {number: f"{self.prefix}-{number}" for number in range(1, self.count + 1)}
        try:
            for name in [self.hub, *names.values()]:
                self.add_namespace(name)
            if self.link is None:
                self.join_by_bridge(names)
            else:
                self.join_by_slow_links(names | {HUB: self.hub}, self.link)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def join_by_bridge(self, names: dict[int, str]) -> None:
        ip("-n", self.hub, "link", "add", "net0", "type", "bridge")
        self.bring_up(self.hub, HUB)
        for number, name in names.items():
            port, peer = f"port{number}", ["peer", "name", "net0", "netns", name]
            ip("-n", self.hub, "link", "add", port, "type", "veth", *peer)
            ip("-n", self.hub, "link", "set", port, "master", "net0", "up")
            self.bring_up(name, number)

    def join_by_slow_links(self, names: dict[int, str], link: Link) -> None:
        taps, device = {}, f"tap{os.getpid()}"
        for number, name in names.items():
            taps[number] = open_tap(device)
            self.cleanup.callback(os.close, taps[number])
            ip("link", "set", device, "netns", name)
            traits = ["address", hardware_address(number), "mtu", str(MTU)]
            ip("-n", name, "link", "set", device, "name", "net0", *traits)
            self.bring_up(name, number)
            # Or TCP would start slowly again after every pause, which takes many round trips.
            setting = "echo 0 >/proc/sys/net/ipv4/tcp_slow_start_after_idle"
            ip("netns", "exec", name, "sh", "-c", setting)
        switch = multiprocessing.get_context("fork").Process(target=forward, args=(taps, link))
        switch.start()
        self.cleanup.callback(switch.join)
        self.cleanup.callback(switch.kill)
        # Ranks that spin would otherwise make the frames late.
        os.sched_setscheduler(cast(int, switch.pid), os.SCHED_FIFO, os.sched_param(1))

    def add_namespace(self, name: str) -> None:
        ip("netns", "add", name)
        self.cleanup.callback(ip, "netns", "delete", name)
        ip("-n", name, "link", "set", "lo", "up")

    @staticmethod
    def bring_up(namespace: str, number: int) -> None:
        ip("-n", namespace, "address", "add", f"{SUBNET}.{number}/24", "dev", "net0")
        ip("-n", namespace, "link", "set", "net0", "addrgenmode", "none", "up")

    @staticmethod
    def address(host: int) -> str:
        return f"{SUBNET}.{host + 1}"

    def bytes_sent(self, host: int) -> int:
        links = json.loads(
            ip("-n", f"{self.prefix}-{host + 1}", "-s", "-j", "link", "show", "net0")
        )
        return int(links[0]["stats64"]["tx"]["bytes"])

    def set_link(self, host: int, is_up: bool) -> None:
        """While it is down the host's packets vanish, as if its cable had been pulled."""
        ip("-n", self.hub, "link", "set", f"port{host + 1}", "up" if is_up else "down")

    def launcher(self, is_crowded: bool, mpirun: str = "mpirun") -> list[str]:
        """The start of a command line, for Open MPI 4 or 5."""
        settings = {
            "OMPI_MCA_plm_rsh_agent": str(self.agent),
            "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
            "OMPI_MCA_oob_tcp_if_include": "net0",
            "OMPI_MCA_rtc": "^hwloc",
            "PRTE_MCA_plm_ssh_agent": str(self.agent),
            "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
            "PRTE_MCA_prte_if_include": "net0",
            "OMPI_MCA_btl_tcp_if_include": "net0",
            "OMPI_MCA_btl": "self,vader,tcp",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_mpi_yield_when_idle": str(int(is_crowded)),
            "UCX_NET_DEVICES": "net0",
        }
        line = ["ip", "netns", "exec", self.hub, "env"]
        line += [f"{name}={value}" for name, value in settings.items()]
        return [*line, mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]

    def mpirun(self, placement: Sequence[int], command: Sequence[str]) -> list[str]:
        """The whole command line. Ranks get a core each if there are enough."""
        cores = sorted(os.sched_getaffinity(0))
        is_crowded = len(placement) > len(cores)
        line = self.launcher(is_crowded)
        for rank, host in enumerate(placement):
            pinning = [] if is_crowded else ["taskset", "-c", str(cores[rank])]
            line += ["-n", "1", "--host", self.address(host), *pinning, *command, ":"]
        return line[:-1]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("placement", type=lambda text: [int(host) for host in text.split(",")])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command or not all(0 <= host < 250 for host in options.placement):
        parser.error("give hosts from 0 to 249, then a command")
    if os.geteuid() != 0:
        parser.error("network namespaces need root")
    with Hosts(max(options.placement) + 1) as hosts:
        return subprocess.run(
            hosts.mpirun(options.placement, options.command), check=False
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
