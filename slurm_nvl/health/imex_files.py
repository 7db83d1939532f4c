"""Writing each rack's nodes_config.cfg, from the racks and addresses that Slurm has."""

from __future__ import annotations

import ipaddress
import os
import socket
from collections.abc import Mapping, Sequence

from slurm_nvl.errors import NvlError, UsageError
from slurm_nvl.files import read_text, write_atomically
from slurm_nvl.model.racks import Rack
from slurm_nvl.slurm.client import SlurmClient

FILE_NAME = "nodes_config.cfg"


def lists(slurm: SlurmClient, place: str | None, keep_names: bool) -> dict[str, str]:
    """Each rack's list, or only that of `place`: a rack, or one of its nodes."""
    racks = [rack for rack in slurm.racks() if rack.nodes]
    chosen = [rack for rack in racks if place is None or place == rack.name or place in rack.nodes]
    if not racks:
        raise NvlError("Slurm has no racks.\nInstall a block topology: see `nvl topology generate`.")
    if not chosen:
        raise UsageError(f"{place} is neither a rack nor a node in one.\nName one, or use --all FOLDER.")
    known = {name: record.address for name, record in slurm.nodes().items()}
    return {rack.name: _list_of(rack, known, keep_names) for rack in chosen}


def _list_of(rack: Rack, known: Mapping[str, str], keep_names: bool) -> str:
    hosts = {node: known.get(node) or node for node in rack.nodes}
    return nodes_config(rack.nodes, hosts if keep_names else {n: _resolve(h) for n, h in hosts.items()})


def nodes_config(nodes: Sequence[str], addresses: Mapping[str, str]) -> str:
    """Every node of the rack, drained ones too: any may become a spare, and the list cannot change then."""
    owners: dict[str, str] = {}
    for node in nodes:
        if owners.setdefault(addresses[node], node) != node:
            raise NvlError(
                f"{owners[addresses[node]]} and {node} have the same address, {addresses[node]}.\n"
                "Give each its own NodeAddr in slurm.conf."
            )
    return "".join(f"{address}\n" for address in owners)


def _resolve(host: str) -> str:
    """The same address on every peer, whatever order the resolver gives."""
    advice = "\nSet its NodeAddr in slurm.conf, or use --names."
    try:
        found = {ipaddress.ip_address(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
    except (OSError, ValueError):
        raise NvlError(f"{host} has no address.{advice}") from None
    usable = [address for address in found if not (address.is_loopback or address.is_link_local)]
    if not usable:
        raise NvlError(f"{host} has only a local address here, which its peers cannot use.{advice}")
    return str(min(usable, key=lambda address: (address.version, int(address))))


def install(path: str, text: str) -> bool:
    """Whether the file had to change."""
    if os.path.exists(path) and read_text(path) == text:
        return False
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    write_atomically(path, text)
    return True
