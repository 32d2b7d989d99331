#!/usr/bin/env python3
"""Runs a command under mpirun on hosts made of network namespaces. It needs root.

    bench/hosts.py 0,0,1,1 build/bench/stretto-bench --against mpi

The first argument gives each rank's host. The hosts reach each other over TCP, and nothing else.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

SUBNET = "10.77.0"
# What mpirun uses in place of ssh. A host's number is the last part of its address.
AGENT = """#!/bin/sh
host=${{1##*.}}
shift
exec ip netns exec {prefix}-$host unshare --uts sh -c "hostname host$host; $*"
"""


def ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


class Hosts:
    """Namespaces on one bridge. mpirun runs in a further one, which holds the bridge."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.prefix = f"stretto-{os.getpid()}"
        self.hub = f"{self.prefix}-hub"
        self.made: list[str] = []
        self.folder = tempfile.TemporaryDirectory()
        self.agent = Path(self.folder.name) / "agent"

    def __enter__(self) -> "Hosts":
        self.agent.write_text(AGENT.format(prefix=self.prefix))
        self.agent.chmod(0o700)
        try:
            self.add_namespace(self.hub)
            ip("-n", self.hub, "link", "add", "net0", "type", "bridge")
            self.bring_up(self.hub, 254)
            for number in range(1, self.count + 1):
                name, port = f"{self.prefix}-{number}", f"port{number}"
                self.add_namespace(name)
                peer = ["peer", "name", "net0", "netns", name]
                ip("-n", self.hub, "link", "add", port, "type", "veth", *peer)
                ip("-n", self.hub, "link", "set", port, "master", "net0", "up")
                self.bring_up(name, number)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in self.made:
            ip("netns", "delete", name)
        self.folder.cleanup()

    def add_namespace(self, name: str) -> None:
        ip("netns", "add", name)
        self.made.append(name)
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

    def mpirun(self, placement: Sequence[int], command: Sequence[str]) -> list[str]:
        """The command line. Ranks get a core each if there are enough."""
        cores = sorted(os.sched_getaffinity(0))
        is_crowded = len(placement) > len(cores)
        settings = {
            "plm_rsh_agent": str(self.agent),
            "plm_rsh_no_tree_spawn": "1",
            "oob_tcp_if_include": "net0",
            "btl_tcp_if_include": "net0",
            "btl": "self,vader,tcp",
            "pml": "ob1",
            "rtc": "^hwloc",
            "mpi_yield_when_idle": str(int(is_crowded)),
        }
        line = ["ip", "netns", "exec", self.hub, "env", "UCX_NET_DEVICES=net0"]
        line += [f"OMPI_MCA_{name}={value}" for name, value in settings.items()]
        line += ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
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
