"""A step's --output, --error and --input, whose names Slurm would fill in differently for each part."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.shims.step import Step
from slurm_nvl.slurm.steps import Part

OPTIONS = ("output", "error", "input")

_FIELD = re.compile(r"%(\d*)(.)")
_MODES = ("all", "none")


def is_for_each_task(name: str) -> bool:
    """Whether the nodes write the file. Else srun does."""
    return "\\" not in name and any(letter in "tnN" for _, letter in _FIELD.findall(name))


def filled(name: str, values: Mapping[str, int | str]) -> str:
    """`name` with these fields filled in, as Slurm pads them."""

    def fill(match: re.Match[str]) -> str:
        value = values.get(match[2])
        if isinstance(value, int):
            return f"{value:0{min(int(match[1] or 0), 10)}}"
        return match[0] if value is None else value

    return name if "\\" in name else _FIELD.sub(fill, name)


def options_for(step: Step, part: Part, folder: RunFolder, first_task: int, whole: bool) -> list[str]:
    """`first_task` is what Slurm will put for %t in the part's first task. `whole`: the part is the step."""
    words = []
    for option in OPTIONS:
        name = step.call.get(option)
        if name is None:
            continue
        job = step.state.job
        name = filled(name, {"j": job, "A": job, "J": f"{job}.%s"})
        if not whole and "\\" not in name and any(letter in "tn" for _, letter in _FIELD.findall(name)):
            name = _linked(step, part, folder, name, option, first_task)
        words.append(f"--{option}={name}")
    return words


def shared_file(step: Step, option: str) -> str | None:
    """The one file that all tasks' output goes to, or that all read."""
    name = step.call.get(option)
    if name is None or name.lower() in _MODES or name.isdigit() or is_for_each_task(name):
        return None
    if "\\" in name:
        return name.replace("\\", "")
    return _in_directory(step, filled(name, _job_fields(step)))


def _linked(step: Step, part: Part, folder: RunFolder, name: str, option: str, first_task: int) -> str:
    """A pattern that leads, by way of links, from Slurm's task numbers to the files of the true ranks."""
    links = folder.file(os.path.join("links", os.urandom(6).hex()))
    os.makedirs(links)
    positions = {node: position for position, node in enumerate(step.layout)}
    tasks = ((node, rank) for node in part.nodes for rank in step.layout[node])
    for task, (node, rank) in enumerate(tasks, start=first_task):
        target = filled(name, _job_fields(step) | {"t": rank, "n": positions[node], "N": node})
        os.symlink(_in_directory(step, target), os.path.join(links, f"{option}.{task}"))
    return os.path.join(links.replace("%", "%%"), f"{option}.%t")


def _job_fields(step: Step) -> dict[str, int | str]:
    job, environment = step.state.job, step.environment
    names = {"x": environment.get("SLURM_JOB_NAME", ""), "u": environment.get("SLURM_JOB_USER", "")}
    # Each part has a step id of its own, and none is known yet. The shim's process id is as unique.
    return {"j": job, "A": job, "J": f"{job}.{os.getpid()}", "s": os.getpid(), "%": "%", **names}


def _in_directory(step: Step, path: str) -> str:
    return os.path.abspath(os.path.join(step.call.typed.get("chdir", ""), path))
