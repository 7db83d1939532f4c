"""Which ranks of a step go to which node: what srun would choose in an ordinary job on the active nodes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_nvl.errors import NvlError
from slurm_nvl.model import hostlist
from slurm_nvl.run.environment import spread
from slurm_nvl.run.shims.srun_options import SrunCall

TaskLayout = dict[str, list[int]]  # node: its ranks; the nodes are in the step's order

OPTIONS = (
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "nodelist",
    "nodefile",
    "exclude",
    "relative",
    "distribution",
)


class HostChoice(NamedTuple):
    named: Sequence[str] = ()  # by -w or a host file, repeats included
    excluded: Sequence[str] = ()


def lay_out(call: SrunCall, hosts: HostChoice, members: Sequence[str], load: Mapping[str, int]) -> TaskLayout:
    """`load` counts the tasks that other steps have on each node; a small step takes the idlest."""
    if strangers := [node for node in hosts.named if node not in members]:
        raise NvlError(
            f"srun: {hostlist.compress_sorted(strangers)} is not among this job's nodes, "
            f"{hostlist.compress(members)}.\nName nodes from $SLURM_JOB_NODELIST; a swap changes them."
        )
    method = (call.get("distribution") or "").partition(":")[0].partition(",")[0].lower()
    if method == "arbitrary":
        return _arbitrary(call, hosts.named)
    nodes = _choose(call, hosts, members, load)
    counts = spread(_task_count(call, len(nodes)), len(nodes))
    if method == "cyclic" or method.startswith("plane"):
        return _dealt(
            dict(zip(nodes, counts, strict=True)), _number(method.partition("=")[2] or "1", "distribution")
        )
    starts = itertools.accumulate(counts, initial=0)
    return {node: list(range(at, at + count)) for node, at, count in zip(nodes, starts, counts, strict=False)}


def is_plain(layout: TaskLayout, members: Sequence[str]) -> bool:
    """Whether Slurm numbers the tasks like this by itself, given only each slice's nodes and task count."""
    ranks = [rank for own in layout.values() for rank in own]
    counts = [len(own) for own in layout.values()]
    in_order = list(layout) == [node for node in members if node in layout]
    return in_order and ranks == sorted(ranks) and counts == spread(len(ranks), len(counts))


def _choose(call: SrunCall, hosts: HostChoice, members: Sequence[str], load: Mapping[str, int]) -> list[str]:
    required = set(hosts.named)
    skipped = _number(call.typed.get("relative", "0"), "relative", least=0)
    offered = [node for node in members[skipped:] if node not in hosts.excluded]
    least, most = _node_range(call, len(required), len(members))
    if tasks := _stated_tasks(call):
        least, most = min(least, tasks), min(most, tasks)
    if len(required) > most:
        raise NvlError(
            f"srun: --nodelist names {len(required)} nodes, but the step has room for {most}.\n"
            f"Use --nodes={len(required)}, with a task for each."
        )
    if least > len(offered):
        raise NvlError(
            f"srun: the step needs {least} nodes, and the job has {len(offered)} for it.\n"
            f"Use --nodes={len(offered)} or fewer."
        )
    if "relative" not in call.typed:
        offered.sort(key=lambda node: (node not in required, load.get(node, 0)))
    chosen = set(offered[:most])
    return [node for node in members if node in chosen]


def _node_range(call: SrunCall, required: int, members: int) -> tuple[int, int]:
    text = call.get("nodes") or str(members)
    sizes = [_number(size, "nodes") for size in re.split(r"[-,]", text.partition(":")[0])]
    if "nodes" not in call.typed and required > min(sizes):
        return required, required
    return min(sizes), max(sizes)


def _stated_tasks(call: SrunCall) -> int:
    """0 if the count follows from the nodes. The job's own count outranks even a typed --ntasks-per-node."""
    follows = "ntasks" not in call.typed and "nodes" in call.typed and call.get("ntasks-per-node")
    return 0 if follows or not call.get("ntasks") else _number(call.get("ntasks") or "", "ntasks")


def _task_count(call: SrunCall, nodes: int) -> int:
    return _stated_tasks(call) or nodes * _number(call.get("ntasks-per-node") or "1", "ntasks-per-node")


def ignored_limit(call: SrunCall, layout: TaskLayout) -> str:
    """The warning for a --ntasks-per-node that the task count overrules."""
    limit, most = call.get("ntasks-per-node") or "", max(map(len, layout.values()))
    if not limit.isdigit() or most <= int(limit) or "arbitrary" in (call.get("distribution") or ""):
        return ""
    tasks = sum(map(len, layout.values()))
    return f"srun: warning: ignoring --ntasks-per-node={limit}, for {tasks} tasks on {len(layout)} nodes."


def _arbitrary(call: SrunCall, named: Sequence[str]) -> TaskLayout:
    tasks = _number(call.typed.get("ntasks") or str(len(named) or 1), "ntasks")
    if tasks > len(named):
        raise NvlError(
            f"srun: an arbitrary distribution of {tasks} tasks needs a host for each, not {len(named)}."
        )
    layout: TaskLayout = {}
    for rank, node in enumerate(named[:tasks]):
        layout.setdefault(node, []).append(rank)
    return layout


def _dealt(counts: Mapping[str, int], plane: int) -> TaskLayout:
    """Ranks go round the nodes, `plane` at a time, until each has its count."""
    layout: TaskLayout = {node: [] for node in counts}
    ranks = itertools.count()
    while any(len(layout[node]) < count for node, count in counts.items()):
        for node, count in counts.items():
            layout[node] += itertools.islice(ranks, min(plane, count - len(layout[node])))
    return layout


def _number(text: str, option: str, least: int = 1) -> int:
    if not (text.isascii() and text.isdigit()) or int(text) < least:
        raise NvlError(f"srun: --{option} must be a number, {least} or more, not {text!r}.")
    return int(text)
