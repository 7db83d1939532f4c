"""A run's files, in its owner's folder on the shared file system."""

from __future__ import annotations

import contextlib
import os
import pwd
import time
from dataclasses import dataclass
from typing import Any

from slurm_nvl import event_log
from slurm_nvl.errors import NvlError
from slurm_nvl.files import read_bytes, write_atomically
from slurm_nvl.model import stored
from slurm_nvl.model.events import LOG_NAME, Event
from slurm_nvl.model.run_state import RunState

RUN_VARIABLE = "NVL_RUN"
_CLAIM = "supervisor."
_ONE_WORLD = "one-world"


@dataclass(frozen=True)
class Context(stored.Record):
    """The batch step as Slurm set it up, so that any node can stand in for it."""

    job: int
    incarnation: int
    batch_host: str
    key: str
    environment: dict[str, str]
    directory: str
    umask: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Claim(stored.Record):
    """The title of supervisor. The claim with the highest epoch holds it."""

    epoch: int
    incarnation: int
    node: str
    host: str
    port: int

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.spec_file = self.file("spec.json")
        self.script = self.file("script")
        self.shims = self.file("bin")
        self.membership = self.file("membership.json")
        self.progress = self.file("progress")
        self.log = self.file("nvl.log")  # what nvl's own processes and steps print

    @classmethod
    def of_job(cls, state_dir: str, user: str, cluster: str, job: int) -> RunFolder:
        root = state_dir.replace("{user}", user)
        if root == "~" or root.startswith("~/"):
            root = pwd.getpwnam(user).pw_dir + root[1:]
        return cls(os.path.join(root, cluster, str(job)))

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def context(self) -> Context:
        return stored.load(Context, self._read("context.json"), self.file("context.json"))

    def save_context(self, context: Context) -> None:
        write_atomically(self.file("context.json"), stored.dump(context, versioned=False), 0o600)

    def state(self) -> RunState:
        return RunState.from_json(self._read("state.json"))

    def state_if_any(self) -> RunState | None:
        self._refresh()
        return self.state() if os.path.exists(self.file("state.json")) else None

    def save_state(self, state: RunState) -> None:
        write_atomically(self.file("state.json"), state.to_json())

    def events(self) -> list[Event]:
        self._refresh()
        return event_log.read(self.file(LOG_NAME))

    def record(self, context: Context, kind: str, message: str, **details: Any) -> Event:
        """Add an event to the log, and say it in one line of the job's output."""
        message = " ".join(message.split())
        event = Event(time.time(), context.job, kind, message, details)
        # A full disk must not stop a recovery.
        with contextlib.suppress(OSError):
            event_log.append(self.file(LOG_NAME), event)
        with contextlib.suppress(OSError), open(context.stderr, "a", errors="replace") as output:
            output.write(f"nvl: {time.strftime('%F %T')} {message}\n")
        return event

    def newest_epoch(self) -> int:
        claims = (name.removeprefix(_CLAIM) for name in os.listdir(self.path) if name.startswith(_CLAIM))
        return max(map(int, claims), default=0)

    def newest_claim(self) -> Claim | None:
        epoch = self.newest_epoch()
        name = f"{_CLAIM}{epoch}"
        return stored.load(Claim, self._read(name), self.file(name)) if epoch else None

    def stake(self, claim: Claim) -> bool:
        """Take the title. Of several that try for one epoch, one wins: link() is atomic on NFS too."""
        draft = self.file(f".claim.{claim.node}.{os.getpid()}")
        write_atomically(draft, stored.dump(claim, versioned=False))
        try:
            os.link(draft, self.file(f"{_CLAIM}{claim.epoch}"))
        except FileExistsError:
            return False
        finally:
            os.unlink(draft)
        return True

    def note_one_world(self) -> None:
        """Say that the script runs steps whose tasks cannot be replaced one by one (MPI)."""
        write_atomically(self.file(_ONE_WORLD), "")

    def has_one_world(self) -> bool:
        return _ONE_WORLD in os.listdir(self.path)

    def _read(self, name: str) -> bytes:
        self._refresh()
        return read_bytes(self.file(name))

    def _refresh(self) -> None:
        # Opening a folder makes an NFS client check its cached names against the server.
        with contextlib.suppress(OSError):
            os.close(os.open(self.path, os.O_RDONLY | os.O_DIRECTORY))

    def ask_supervisor(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        from slurm_nvl.run.wire import ask  # most steps never ask, and the shim is timed

        claim = self.newest_claim()
        try:
            if claim is None:
                raise ConnectionRefusedError
            return ask(claim.address, self.context().key, request, timeout)
        except OSError:
            raise NvlError("the run's supervisor does not answer.\nTry again in a few seconds.") from None
