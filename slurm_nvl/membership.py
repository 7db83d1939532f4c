"""Which nodes hold a run's ranks, for programs that outlive a hot swap.

    seen = membership.current()
    ...
    if (now := membership.current()).generation != seen.generation:
        rejoin(now.replaced_since(seen))

This file needs only the standard library. Other languages read the JSON at $NVL_MEMBERSHIP.
"""

from __future__ import annotations

import json
import os
import random
import time
from dataclasses import asdict, dataclass
from typing import Any

FORMAT_VERSION = 1
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
_NODES_FOR_EACH_SECOND = 500  # every task may be waiting, so those of a larger job look less often


@dataclass(frozen=True)
class Membership:
    job: int
    generation: int  # rises with every change of `nodes`, and with every start of the script
    attempt: int  # SLURM_RESTART_COUNT
    nodes: tuple[str, ...]  # in rank order: a replacement takes the lost node's position
    racks: tuple[str, ...]  # of each node

    def replaced_since(self, earlier: Membership) -> dict[int, str]:
        """The positions that have changed hands, and who holds each now."""
        pairs = enumerate(zip(earlier.nodes, self.nodes, strict=True))
        return {position: new for position, (old, new) in pairs if old != new}

    def to_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **asdict(self)}


def current(path: str | None = None) -> Membership:
    """The membership now. The file is replaced atomically, so it can be read at any time."""
    path = path or os.environ.get("NVL_MEMBERSHIP")
    if not path:
        raise LookupError("NVL_MEMBERSHIP is not set: this process is not part of a job from nvl sbatch.")
    os.close(os.open(os.path.dirname(path) or ".", os.O_RDONLY))  # an NFS client now checks its cache
    with open(path) as file:
        values = json.load(file)
    return Membership(
        values["job"], values["generation"], values["attempt"], tuple(values["nodes"]), tuple(values["racks"])
    )


def wait_for_change(seen: Membership, timeout: float | None = None, path: str | None = None) -> Membership:
    """The first membership that is newer than `seen`. Raises TimeoutError."""
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    pause, longest = _FIRST_PAUSE, max(_LONGEST_PAUSE, len(seen.nodes) / _NODES_FOR_EACH_SECOND)
    dice = random.Random()  # its own: a program's seeded numbers must not change, nor all ranks look in step
    while (now := current(path)).generation <= seen.generation:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"the membership is still generation {seen.generation} after {timeout:g} s")
        time.sleep(min(left, pause * dice.uniform(0.5, 1)))
        pause = min(1.5 * pause, longest)
    return now
