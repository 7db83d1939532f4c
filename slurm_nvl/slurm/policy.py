"""The site's rules for who may run where, and for how a job may be preempted."""

from __future__ import annotations

import re
from collections.abc import Iterator

from slurm_nvl.model.durations import parse_slurm_time
from slurm_nvl.model.scheduling_rules import PartitionRules, QosRules, Quota
from slurm_nvl.slurm.command import run

_FIELD = re.compile(r"(\w+)=(\S*)")
_LICENSE = re.compile(r"^LicenseName=(\S+).*?\bFree=([0-9]+)", re.MULTILINE)
_CAP = re.compile(r"(?:^|,)(node|gres/gpu)=([0-9]+)\(([0-9]+)\)")
_MEMBER = re.compile(r"([^\s=({]+)(?:\([0-9]+\))?=\{[^}]*?MaxTRESP([AU])=(\S*)")


def partitions() -> dict[str, PartitionRules]:
    return {
        record["PartitionName"]: PartitionRules(
            record.get("Nodes", ""),
            int(record.get("PriorityTier", 1)),
            float(record.get("GraceTime", 0)),
            record.get("State") in ("UP", "DRAIN"),  # a draining partition still starts what it holds
            record.get("QoS", ""),
        )
        for record in _records(
            run(["scontrol", "--all", "--oneliner", "show", "partition"]), "PartitionName="
        )
    }


def qos_rules() -> dict[str, QosRules]:
    query = ["show", "qos", "format=Name,GraceTime,PreemptExemptTime"]
    rows = (
        line.rsplit("|", 2) for line in run(["sacctmgr", "--parsable2", "--noheader", *query]).splitlines()
    )
    return {
        name: QosRules(parse_slurm_time(grace) or 0, parse_slurm_time(exempt)) for name, grace, exempt in rows
    }


def free_licenses() -> dict[str, int]:
    return {name: int(free) for name, free in _LICENSE.findall(run(["scontrol", "-o", "show", "licenses"]))}


def quotas() -> list[Quota]:
    return parse_quotas(run(["scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos"]))


def parse_quotas(text: str) -> list[Quota]:
    associations = list(_records(text, "ClusterName="))
    lineages = {
        record["Account"]: record.get("Lineage", "") for record in associations if "UserName" not in record
    }
    found = []
    for record in associations:
        if not _CAP.search(record.get("GrpTRES", "")) or "Partition" in record:
            continue
        account, user = record["Account"], record.get("UserName", "").partition("(")[0]
        below = {name for name, line in lineages.items() if not user and line.startswith(lineages[account])}
        whose = f"user {user}" if user else f"account {account}"
        found += _caps(f"GrpTRES of {whose}", record["GrpTRES"], user, "", frozenset({account, *below}))
    for line in text.splitlines():
        for record in _records(line, "QOS="):
            qos = record["QOS"].partition("(")[0]
            found += _caps(f"GrpTRES of QOS {qos}", record.get("GrpTRES", ""), "", qos)
            for name, kind, caps in _MEMBER.findall(line):
                user, accounts = (name, frozenset()) if kind == "U" else ("", frozenset({name}))
                found += _caps(f"MaxTRESP{kind} of QOS {qos}", caps, user, qos, accounts)
    return found


def _caps(name: str, text: str, user: str, qos: str, accounts: frozenset[str] = frozenset()) -> list[Quota]:
    return [
        Quota(name, tres, max(int(cap) - int(used), 0), user, qos, accounts)
        for tres, cap, used in _CAP.findall(text)
    ]


def _records(text: str, start: str) -> Iterator[dict[str, str]]:
    for line in text.splitlines():
        if line.startswith(start):
            fields = dict(reversed(_FIELD.findall(line)))  # the first of a name counts: comments come last
            yield {key: value for key, value in fields.items() if value not in ("", "(null)", "N/A")}
