"""What defrag remembers: the plans under way, and enough of the past to stop churn.

Each step is written down before it is taken, so the next run can finish or undo whatever a kill cut short.
Jobs are known by their refs (see Job.ref).
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal

from slurm_nvl.errors import NvlError
from slurm_nvl.files import read_bytes, write_atomically

FORMAT_VERSION = 1
_NAME, _LOCK, _PAUSED = "journal.json", "lock", "paused"
_HOUR = 3600

# A victim's way: untouched -> warning -> warned -> evicting -> evicted -> done. It can skip to done.
Stage = Literal["untouched", "warning", "warned", "evicting", "evicted", "done"]


@dataclass
class Victim:
    id: int
    ref: str
    user: str
    restarts: int  # with `started`, tells the run that was chosen from a later one
    started: int
    gpus: int
    cost_gpu_hours: float
    landing: list[str]  # the nodes that the plan left for it
    signal: int = 0
    batch_only: bool = False
    grace_seconds: float = 0
    stage: Stage = "untouched"
    since: float = 0  # when it reached that stage
    stamp: int = 0  # its checkpoint stamp before the warning
    followers: list[str] = field(default_factory=list)

    @property
    def running(self) -> bool:
        return self.stage not in ("evicted", "done")


@dataclass
class Operation:
    """One plan being carried out."""

    job: int
    ref: str
    run: str  # the job itself, or the run that it follows
    user: str
    slices: list[int]  # the least that it can start with
    racks: dict[str, list[str]]  # the nodes to reserve
    victims: list[Victim]
    began: float
    deadline: float
    hold_seconds: float | None = None
    wants_spares: bool = False
    victims_first: bool = False  # the job would take nodes as spares that its victims need
    reserved: bool = False
    admitted: bool = False  # Slurm has shown that it lets the job into the reservation
    bound: bool = False
    outcome: str = ""  # set once there is nothing more to do for the job
    started: bool = False
    released: bool = False

    @property
    def nodes(self) -> list[str]:
        return [node for nodes in self.racks.values() for node in nodes]


@dataclass
class Journal:
    operations: list[Operation] = field(default_factory=list)
    moves: dict[str, int] = field(default_factory=dict)
    moved_for: dict[str, list[str]] = field(default_factory=dict)  # by victim: whom it made room for
    spent: list[tuple[float, float]] = field(default_factory=list)  # when, and GPU-hours
    retry_at: dict[str, float] = field(default_factory=dict)
    observed: dict[str, list[int]] = field(default_factory=dict)  # the victims last logged for each job

    def spent_gpu_hours(self, now: float) -> float:
        """In the last hour, with what the plans under way are about to cost."""
        coming = (v.cost_gpu_hours for op in self.operations for v in op.victims if v.running)
        return sum(cost for when, cost in self.spent if when > now - _HOUR) + sum(coming)

    def charge(self, operation: Operation, victim: Victim, now: float) -> None:
        self.moves[victim.ref] = self.moves.get(victim.ref, 0) + 1
        self.moved_for.setdefault(victim.ref, []).append(operation.run)
        self.spent.append((now, victim.cost_gpu_hours))

    def forget_all_but(self, refs: Collection[str], now: float) -> None:
        self.spent = [(when, cost) for when, cost in self.spent if when > now - _HOUR]
        for table in (self.moves, self.moved_for, self.retry_at, self.observed):
            for ref in [ref for ref in table if ref not in refs]:
                del table[ref]


def load(state_dir: str) -> Journal:
    """Empty where defrag has never run, or keeps its files from this user."""
    path = os.path.join(state_dir, _NAME)
    if not os.access(path, os.R_OK):
        return Journal()
    try:
        values = json.loads(read_bytes(path))
        if (version := values.pop("version")) > FORMAT_VERSION:
            raise NvlError(f"{path} is of a newer format ({version}).\nUpgrade nvl.")
        values["operations"] = [
            Operation(**entry | {"victims": [Victim(**victim) for victim in entry["victims"]]})
            for entry in values["operations"]
        ]
        return Journal(**values)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise NvlError(f"{path} is damaged.\nMove it away; reservations expire by themselves.") from None


def save(state_dir: str, journal: Journal) -> None:
    text = json.dumps({"version": FORMAT_VERSION, **asdict(journal)})
    write_atomically(os.path.join(state_dir, _NAME), text)


@contextlib.contextmanager
def locked(state_dir: str, wait: bool) -> Iterator[bool]:
    """Whether this process is the one at work. The lock goes with the process, however it ends."""
    _prepare(state_dir)
    with open(os.open(os.path.join(state_dir, _LOCK), os.O_RDWR | os.O_CREAT, 0o600), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            ours = True
        except BlockingIOError:
            ours = False
        yield ours


def last_written(state_dir: str) -> float | None:
    """Every pass writes the journal."""
    with contextlib.suppress(OSError):
        return os.stat(os.path.join(state_dir, _NAME)).st_mtime
    return None


def is_paused(state_dir: str) -> bool:
    return os.path.lexists(os.path.join(state_dir, _PAUSED))


def set_paused(state_dir: str, paused: bool) -> None:
    _prepare(state_dir)
    if paused:
        write_atomically(os.path.join(state_dir, _PAUSED), "")
    elif is_paused(state_dir):
        os.unlink(os.path.join(state_dir, _PAUSED))


def _prepare(state_dir: str) -> None:
    """Whoever can write the journal can have any job requeued."""
    with contextlib.suppress(OSError):
        os.makedirs(state_dir, 0o755, exist_ok=True)
    if not os.path.isdir(state_dir) or not os.access(state_dir, os.W_OK):
        raise NvlError(
            f"cannot write to {state_dir}.\nRun this as root, or set defrag.state_dir in nvl.yaml."
        )
    status = os.stat(state_dir)
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) or status.st_uid != os.geteuid():
        raise NvlError(
            f"{state_dir} must belong to the user who runs defrag, and be writable by no one else.\n"
            "Run this as its owner, or mend it with chown and `chmod go-w`."
        )
