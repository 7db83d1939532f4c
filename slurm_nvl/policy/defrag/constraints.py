"""Which nodes a job may use: by its partition, features, GPUs, exclusions and coming reservations."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from slurm_nvl.model import hostlist
from slurm_nvl.model.jobs import Job, Reservation
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.scheduling_rules import Partition

Nodes = frozenset[str]

_TOKEN = re.compile(r"[()&|,]|[^()&|,\s]+")
_GPUS = re.compile(r"(?:^|,)(?:gres[/:])?gpu(?::([^:=,(]*[^:=,(0-9][^:=,(]*))?(?:[:=]([0-9]+))?(?=[(,]|$)")


def gpus_in(gres: str) -> list[tuple[str, int]]:
    """(type, count) of the GPUs that a node has or a job asks for; the type may be empty."""
    return [(kind, int(count or 1)) for kind, count in _GPUS.findall(gres)]


def is_plain(features: str) -> bool:
    """Whether each node can be judged alone. Counts and brackets tie a job's nodes to each other."""
    return not re.search(r"[\[\]*]", features)


class Constraints:
    """Thousands of jobs ask the same, so answers are remembered and shared."""

    def __init__(
        self,
        nodes: Iterable[Node],
        partitions: Mapping[str, Partition],
        coming: Iterable[Reservation],
    ) -> None:
        """`nodes` are those in racks, and `coming` the reservations that have not begun."""
        self._rules = partitions
        self._coming = sorted(coming, key=lambda reservation: reservation.start_time)
        self._with_feature: dict[str, set[str]] = defaultdict(set)
        self._with_gres: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            self._with_gres[node.gres].add(node.name)
            for feature in node.features:
                self._with_feature[feature].add(node.name)
        self.everything: Nodes = frozenset().union(*self._with_gres.values())
        self._members = {
            name: self.everything.intersection(hostlist.expand(rules.nodes))
            for name, rules in partitions.items()
        }
        self._best = functools.cache(self._find_best)
        self._barred = functools.cache(self._find_barred)

    def partition(self, job: Job) -> str:
        """The best of the job's partitions that has nodes in racks; empty if none has."""
        return self._best(job.partition)

    def excluded(self, job: Job, until: float) -> Nodes:
        """The nodes in racks that a job may not use if it runs from now to the time `until`."""
        overlapping = sum(reservation.start_time < until for reservation in self._coming)
        asked = job.features, job.tres_per_node, job.excluded_nodes
        return self._barred(self.partition(job), *asked, overlapping)

    def _find_best(self, partitions: str) -> str:
        names = [name for name in partitions.split(",") if self._members.get(name)]
        return max(names, key=lambda name: (self._rules[name].up, self._rules[name].tier), default="")

    def _find_barred(self, partition: str, features: str, gres: str, exclude: str, overlapping: int) -> Nodes:
        allowed = set(self._members.get(partition, ()))
        if features and is_plain(features):
            allowed &= self._matching(features)
        for kind, count in gpus_in(gres):
            for has, nodes in self._with_gres.items():
                if sum(number for name, number in gpus_in(has) if kind in ("", name)) < count:
                    allowed -= nodes
        for hosts in (exclude, *(reservation.nodes for reservation in self._coming[:overlapping])):
            allowed.difference_update(hostlist.expand(hosts))
        return self.everything - allowed

    def _matching(self, features: str) -> Nodes:
        """Slurm reads & and | from left to right, with no precedence."""
        nodes, operator = self.everything, "&"
        outer: list[tuple[Nodes, str]] = []
        for token in _TOKEN.findall(features):
            if token in "&|,":
                operator = token
            elif token == "(":
                outer.append((nodes, operator))
                nodes, operator = self.everything, "&"
            else:
                operand = frozenset(self._with_feature.get(token, ()))
                if token == ")" and outer:
                    operand, (nodes, operator) = nodes, outer.pop()
                nodes = nodes | operand if operator == "|" else nodes & operand
        return nodes
