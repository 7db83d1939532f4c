"""How many nodes a job asks for, and its totals as per-node values.

A component that may get 16, 17 or 18 nodes cannot carry a total: --ntasks would cap its nodes or
spread over the spares. So the components ask per node, and the script is told the totals.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from slurm_nvl.model.getopt import Option
from slurm_nvl.submit.options import Options, UnreadableError

_COUNT = re.compile(r"\s*\+?([0-9]{1,9})([kKmM]?)\s*")
_NODE_CHOICES = re.compile(r"[0-9kK]*[-,:][-,:0-9kK]+")
_GPUS = re.compile(r"(?:([^:=]+)[:=])??([0-9]{1,9})")
_GPU_RESOURCE = re.compile(r"(?:gres[/:])?gpu(?:[:=](.*))?")
_MULTIPLES = {"": 1, "k": 1024, "m": 1024 * 1024}
_TOTALS = ("nodes", "ntasks", "gpus", "gpus-per-task", "tres-per-task", "ntasks-per-gpu", "ntasks-per-tres")

Gpus = dict[str, int]  # by type; "" is any type


class ResourceDemand(NamedTuple):
    """The counts among a job's options; 0 or empty where none was given."""

    nodes: int
    flexible: bool  # --nodes is a range or a list
    tasks: int
    tasks_per_node: int
    tasks_per_gpu: int
    gpus: Gpus
    gpus_per_node: Gpus
    gpus_per_task: Gpus


def read_demand(options: Options) -> ResourceDemand:
    low, _, high = options.get("nodes").partition("-")
    flexible = bool(_NODE_CHOICES.fullmatch(options.get("nodes"))) and low != high
    return ResourceDemand(
        nodes=0 if flexible else _count(options.plus(Option("nodes", low)) if high else options, "nodes"),
        flexible=flexible,
        tasks=_count(options, "ntasks"),
        tasks_per_node=_count(options, "ntasks-per-node"),
        tasks_per_gpu=_count(options, "ntasks-per-gpu") or _count(options, "ntasks-per-tres"),
        gpus=_gpus(options, "gpus"),
        gpus_per_node=_gpus(options, "gpus-per-node") or _gpus_among(options, "gres"),
        gpus_per_task=_gpus(options, "gpus-per-task") or _gpus_among(options, "tres-per-task"),
    )


def _count(options: Options, name: str) -> int:
    if name not in options:
        return 0
    match = _COUNT.fullmatch(options.get(name))
    if not match or not int(match[1]):
        raise UnreadableError(f"--{name} must be a whole number, 1 or more, not {options.get(name)!r:.40}.")
    return int(match[1]) * _MULTIPLES[match[2].lower()]


def _gpus(options: Options, name: str) -> Gpus:
    matches = [_GPUS.fullmatch(item) for item in options.get(name).split(",") if item]
    if not all(matches):
        raise UnreadableError(f"--{name} must be a count or type:count, not {options.get(name)!r:.40}.")
    return {match[1] or "": int(match[2]) for match in matches if match and int(match[2])}


def _gpus_among(options: Options, name: str) -> Gpus:
    """The GPUs in a list of resources such as cpu=8,gres/gpu:gb200=1."""
    gpus = {}
    for resource in filter(None, map(_GPU_RESOURCE.fullmatch, options.get(name).split(","))):
        match = _GPUS.fullmatch(resource[1] or "")
        kind, count = (match[1], int(match[2])) if match else (resource[1], 1)
        if count:
            gpus[kind or ""] = count
    return gpus


def node_count(demand: ResourceDemand, gpus_in_a_node: Callable[[], int]) -> int:
    """The job's nodes, given or implied; 0 where Slurm is free to choose."""
    if demand.nodes:
        return min(demand.nodes, demand.tasks or demand.nodes)  # sbatch gives no node less than a task
    if demand.flexible:
        return 0
    if demand.tasks and demand.tasks_per_node:
        return _divide_up(demand.tasks, demand.tasks_per_node)
    per_task, per_node = sum(demand.gpus_per_task.values()), sum(demand.gpus_per_node.values())
    gpus = sum(demand.gpus.values()) or demand.tasks * per_task
    if not gpus and demand.tasks_per_gpu:
        gpus = _divide_up(demand.tasks, demand.tasks_per_gpu)
    if not gpus:
        return 0
    per_node = per_node or demand.tasks_per_node * per_task or gpus_in_a_node()
    per_node -= per_node % (per_task or 1)  # a task does not straddle nodes
    return _divide_up(gpus, per_node) if per_node else 0


def total_tasks(demand: ResourceDemand, nodes: int) -> int:
    """What sbatch would call SLURM_NTASKS; 0 where it would not say."""
    gpus = sum(demand.gpus.values()) or nodes * sum(demand.gpus_per_node.values())
    if demand.tasks or demand.tasks_per_node:
        return demand.tasks or nodes * demand.tasks_per_node
    if demand.gpus_per_task:
        return gpus // sum(demand.gpus_per_task.values())
    return gpus * demand.tasks_per_gpu


def per_node_options(options: Options, demand: ResourceDemand, nodes: int) -> Options:
    """`options` with every total replaced by a value for one node."""
    added = []
    tasks = demand.tasks_per_node or _divide_up(total_tasks(demand, nodes), nodes)
    if tasks:
        added.append(Option("ntasks-per-node", str(tasks)))
    if not demand.gpus_per_node and (gpus := _gpus_per_node(demand, nodes, tasks or 1)):
        added.append(Option("gpus-per-node", _format(gpus)))
    if others := _other_than_gpus(options.get("tres-per-task")):
        added.append(Option("tres-per-task", ",".join(others)))
    return options.without(_TOTALS).plus(*added)


def _gpus_per_node(demand: ResourceDemand, nodes: int, tasks: int) -> Gpus:
    if demand.gpus:
        return {kind: _divide_up(count, nodes) for kind, count in demand.gpus.items()}
    if demand.tasks_per_gpu:
        return {"": _divide_up(tasks, demand.tasks_per_gpu)}
    return {kind: count * tasks for kind, count in demand.gpus_per_task.items()}


def plain_environment(options: Options, demand: ResourceDemand, nodes: int) -> dict[str, str | None]:
    """What plain sbatch would tell the script about the options that `per_node_options` rewrites."""
    tasks = total_tasks(demand, nodes)
    per_task = [item for item in options.get("tres-per-task").split(",") if item]
    cpus = next((item[4:] for item in per_task if item.startswith(("cpu=", "cpu:"))), "")
    if "gpus-per-task" in options:
        gpus = [f"gres/gpu{':' * bool(kind)}{kind}={count}" for kind, count in demand.gpus_per_task.items()]
        per_task = [*gpus, *_other_than_gpus(",".join(per_task))]
    if "cpus-per-task" in options and not cpus:
        per_task.insert(0, f"cpu={options.get('cpus-per-task')}")
    binding = options.get("tres-bind") or ("gpu-bind" in options and f"gres/gpu:{options.get('gpu-bind')}")
    if demand.gpus_per_task and not binding:
        binding = f"gres/gpu:per_task:{sum(demand.gpus_per_task.values())}"
    values = {
        "SLURM_NTASKS": tasks,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS_PER_NODE": demand.tasks_per_node,
        "SLURM_NTASKS_PER_GPU": demand.tasks_per_gpu,
        "SLURM_CPUS_PER_TASK": options.get("cpus-per-task") or cpus,
        "SLURM_GPUS": options.get("gpus"),
        "SLURM_GPUS_PER_NODE": options.get("gpus-per-node"),
        "SLURM_TRES_PER_TASK": ",".join(per_task),
        "SLURM_TRES_BIND": binding,
        "SLURM_JOB_SEGMENT_SIZE": options.get("segment"),
    }
    return {name: str(value) if value else None for name, value in values.items()}


def _other_than_gpus(resources: str) -> list[str]:
    return [item for item in resources.split(",") if item and not _GPU_RESOURCE.fullmatch(item)]


def _format(gpus: Gpus) -> str:
    return ",".join(f"{kind}:{count}" if kind else str(count) for kind, count in gpus.items())


def _divide_up(total: int, parts: int) -> int:
    return -(-total // parts)
