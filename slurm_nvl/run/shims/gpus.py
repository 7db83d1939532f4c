"""Splitting a node's GPUs among parallel steps, at times when Slurm cannot.

After a crash, the dead attempt's steps stay on record in slurmctld, so new ones must overlap them. Slurm
gives every overlapping step a node's first GPUs. So such a step takes them all, and is shown its share.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_nvl.model.getopt import Option
from slurm_nvl.run.shims.layout import TaskLayout
from slurm_nvl.run.shims.srun_options import SrunCall

_GPU_RESOURCE = re.compile(r"(gres[/:])?gpu([:=].*)?")
_LISTS = ("gres", "tres-per-task")
_REPLACED = ("gpus", "gpus-per-node", "gpus-per-task", "gpu-bind", "tres-bind", *_LISTS)


class GpuShare(NamedTuple):
    per_node: int  # 0 where the step does not say
    per_task: int  # 0 where all tasks of a node see the same GPUs


def share(call: SrunCall, layout: TaskLayout) -> GpuShare:
    per_task = _count(call.typed.get("gpus-per-task")) or _count_among(call.get("tres-per-task"))
    per_node = _count(call.typed.get("gpus-per-node")) or _count_among(call.typed.get("gres"))
    per_node = per_node or -(-_count(call.typed.get("gpus")) // len(layout))
    return GpuShare(per_task * max(map(len, layout.values())) or per_node, per_task)


def bound(
    call: SrunCall, environment: Mapping[str, str], gpus: Sequence[int], per_task: int, in_a_node: int
) -> tuple[SrunCall, dict[str, str]]:
    """The same step, with all of each node's GPUs, of which its tasks see `gpus`.

    --gpu-bind would not do: 24.11 ignores it for a step with one task on a node.
    """
    size = per_task or len(gpus)
    shares = [",".join(map(str, gpus[at : at + size])) for at in range(0, len(gpus), size)]
    cases = " ".join(f"{task}) export CUDA_VISIBLE_DEVICES={own};;" for task, own in enumerate(shares))
    options = [option for option in call.options if option.name not in _REPLACED]
    for name in _LISTS:
        others = [item for item in (call.get(name) or "").split(",") if item and not _is_gpu(item)]
        if others := [item for item in others if not item.startswith("cpu") or name in call.typed]:
            options.append(Option(name, ",".join(others)))
    options.append(Option("gpus-per-node", str(in_a_node)))
    kept = {name: value for name, value in environment.items() if not name.startswith("SLURM_TRES_")}
    return call.having(options).after(f"case $((SLURM_LOCALID % {len(shares)})) in {cases} esac"), kept


def _is_gpu(resource: str) -> bool:
    return bool(_GPU_RESOURCE.fullmatch(resource))


def _count(text: str | None) -> int:
    number = re.split("[:=]", text or "")[-1]
    return int(number) if number.isdigit() else 0


def _count_among(resources: str | None) -> int:
    return sum(
        _count(item) or int(not item.endswith("0")) for item in (resources or "").split(",") if _is_gpu(item)
    )
