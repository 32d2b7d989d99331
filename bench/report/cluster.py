"""The hosts that a survey ran on."""

from dataclasses import dataclass
from typing import NamedTuple

from fields import Fields


class Binding(NamedTuple):
    """Where a rank may run, as lists such as 0-3,8."""

    cpus: str
    numa_nodes: str


class Cache(NamedTuple):
    level: int
    size: int
    number: int


@dataclass(frozen=True)
class Hardware:
    processor: str
    packages: int
    numa_nodes: int
    cores: int
    hardware_threads: int
    caches: tuple[Cache, ...]
    memory_gib: int  # rounded, since like hosts differ by a few pages


@dataclass
class Host:
    name: str
    hardware: Hardware
    ranks: dict[int, Binding]


@dataclass
class Cluster:
    stretto: str
    mpi: str
    hosts: list[Host]

    def kinds(self) -> list[list[Host]]:
        """Groups the hosts that have the same hardware and bindings."""
        alike: dict[object, list[Host]] = {}
        for host in self.hosts:
            alike.setdefault((host.hardware, *host.ranks.values()), []).append(host)
        return list(alike.values())


def read_host(host: Fields) -> Host:
    caches = tuple(
        Cache(cache.count("level", 1), cache.count("bytes", 0), cache.count("count", 1))
        for cache in host.objects("caches")
    )
    hardware = Hardware(
        host.get("processor", str),
        host.count("packages", 0),
        host.count("numa_nodes", 0),
        host.count("cores", 0),
        host.count("hardware_threads", 0),
        caches,
        round(host.count("memory_bytes", 0) / 2**30),
    )
    ranks = {
        rank.count("rank", 0): Binding(rank.get("cpus", str), rank.get("numa_nodes", str))
        for rank in host.some_objects("ranks")
    }
    return Host(host.get("name", str), hardware, ranks)


def read_cluster(survey: Fields) -> Cluster:
    hosts = [read_host(host) for host in survey.some_objects("hosts")]
    return Cluster(survey.get("stretto", str), survey.get("mpi", str), hosts)
