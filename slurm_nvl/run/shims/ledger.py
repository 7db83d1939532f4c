"""Where a script's other steps are running, so that parallel steps spread out as they do under Slurm."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections import Counter
from collections.abc import Callable, Mapping

from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.shims.layout import Layout


def book(folder: RunFolder, choose: Callable[[Mapping[str, int]], Layout]) -> Layout:
    """Choose a layout given the present load, and enter it for as long as this process lives."""
    with open(folder.file(f"steps.{os.uname().nodename}"), "a+") as file:
        with contextlib.suppress(OSError):  # without locks two steps may pick one node, and then take turns
            fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        try:
            steps: dict[str, dict[str, int]] = json.load(file)
        except ValueError:
            steps = {}
        steps = {pid: tasks for pid, tasks in steps.items() if os.path.exists(f"/proc/{pid}")}
        layout = choose(sum(map(Counter, steps.values()), Counter[str]()))
        steps[str(os.getpid())] = {node: len(ranks) for node, ranks in layout.items()}
        file.truncate(0)
        json.dump(steps, file)
    return layout
