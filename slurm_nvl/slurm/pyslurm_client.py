"""The back end for sites that have pyslurm. Slurm's commands serve whatever it cannot do.

pyslurm runs in a process of its own: its calls have no timeout and hold the interpreter's lock, and
libslurm exits on what it dislikes.
"""

from __future__ import annotations

import importlib.metadata
import multiprocessing
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any, TypeVar, cast

from slurm_nvl.model import hostlist
from slurm_nvl.model.jobs import Job, Reservation
from slurm_nvl.model.nodes import Node
from slurm_nvl.slurm.command import TIMEOUT_SECONDS, no_answer
from slurm_nvl.slurm.command_client import CommandClient
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError
from slurm_nvl.slurm.pyslurm_worker import Refused, Unable
from slurm_nvl.slurm.releases import Release

T = TypeVar("T")

_OLDEST = Release(25, 11)  # the first whose jobs tell their segment size
_READS = ("nodes", "jobs", "reservations")
_NO_ANSWER = (1800, 1801, 1802, 1803, 5004, 5005)  # slurm_errno.h: no contact, timed out, zero bytes
# With our own search path: `python -m` would let the current folder supply modules to root.
_WORKER = (
    "import sys; sys.path[:] = sys.argv[2:]\n"
    "from slurm_nvl.slurm.pyslurm_worker import serve; serve(int(sys.argv[1]))"
)


class PyslurmClient(CommandClient):
    def __init__(self, timeout: float = TIMEOUT_SECONDS) -> None:
        super().__init__(timeout)
        self._lock = threading.Lock()
        self._worker: _Worker | None = None
        self._given_up = False
        self._warned = False

    def nodes(self, names: Collection[str] = ()) -> dict[str, Node]:
        by_command = partial(super().nodes, names)
        return by_command() if names else self._call("nodes", otherwise=by_command)

    def jobs(self, refs: Collection[str] = (), ended: bool = False) -> list[Job]:
        by_command = partial(super().jobs, refs, ended)
        # Asked for one job, pyslurm drops all its components and tasks but the first.
        return by_command() if refs else self._call("jobs", ended, otherwise=by_command)

    def reservations(self) -> list[Reservation]:
        return self._call("reservations", otherwise=super().reservations)

    def reserve(self, name: str, nodes: Collection[str], user: str, delay: float, seconds: float) -> None:
        by_command = partial(super().reserve, name, nodes, user, delay, seconds)
        self._call("reserve", name, hostlist.compress(nodes), user, delay, seconds, otherwise=by_command)

    def unreserve(self, name: str) -> None:
        self._call("unreserve", name, otherwise=partial(super().unreserve, name))

    def requeue(self, ref: str, even_if_ended: bool = False) -> None:
        """pyslurm cannot name an array's task, nor ask Slurm to spare a job that has just finished."""
        by_command = partial(super().requeue, ref, even_if_ended)
        if even_if_ended and ref.isdecimal():
            self._call("requeue", int(ref), otherwise=by_command)
        else:
            by_command()

    def _call(self, name: str, *arguments: object, otherwise: Callable[[], T]) -> T:
        with self._lock:
            answer = self._ask(name, arguments)
            if isinstance(answer, Unable) and not self._warned:
                self._warned = True
                print(f"nvl: {' '.join(answer.message.split())}; using Slurm's commands.", file=sys.stderr)
        return otherwise() if isinstance(answer, Unable) else cast(T, answer)

    def _ask(self, name: str, arguments: tuple[object, ...]) -> object:
        if self._given_up:
            return Unable("pyslurm has stopped")
        if not self._worker and (obstacle := self._start()):
            self._given_up = True
            return Unable(obstacle)
        assert self._worker
        try:
            answer = self._worker.ask(name, arguments)
        except TimeoutError:
            raise self._down(f"pyslurm gave no answer in {self._timeout:g} s") from None
        except _EndedError as error:
            self._given_up = True
            if name in _READS:
                return Unable(f"pyslurm has stopped ({error})")
            raise self._down(f"pyslurm stopped in the middle of a call ({error})") from None  # never twice
        if isinstance(answer, Unable):
            return Unable(f"pyslurm failed on {name} ({answer.message})")
        if not isinstance(answer, Refused):
            return answer
        if answer.errno in _NO_ANSWER:
            raise self._down("pyslurm cannot reach slurmctld")
        raise SlurmError(f"{name} failed: {answer.message}")

    def _start(self) -> str:
        """What stands in the way, if anything. The wrong pyslurm is not even imported: it may crash."""
        try:
            version = importlib.metadata.version("pyslurm")
        except importlib.metadata.PackageNotFoundError:
            return "pyslurm is not installed"
        if (built_for := Release.parse(version)) != (release := self.release()):
            return f"pyslurm {version} does not match Slurm {release}"
        if built_for < _OLDEST:
            return f"pyslurm {version} is older than {_OLDEST}"
        try:
            self._worker = _Worker(self._timeout)
        except (_EndedError, OSError) as error:
            return f"pyslurm does not start ({error})"
        return ""

    def _down(self, symptom: str) -> SlurmDownError:
        """The next call gets a new worker: this one may answer late, or hold an old slurm.conf."""
        if self._worker:
            self._worker.stop()
        self._worker = None
        return no_answer(symptom)


@cache
def shared_client() -> PyslurmClient:
    """One worker and one warning for a process, though `--watch` connects at every refresh."""
    return PyslurmClient()


class _EndedError(Exception):
    """The worker is gone; the message is its last words."""


class _Worker:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, far_end = multiprocessing.Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _WORKER, str(far_end.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[far_end.fileno()],
            )
        self.stop = weakref.finalize(self, _end, self._process, self._pipe, self._log)
        self._receive()

    def ask(self, name: str, arguments: tuple[object, ...]) -> object:
        try:
            self._pipe.send((name, arguments))
        except OSError:
            raise self._ended() from None
        return self._receive()

    def _receive(self) -> object:
        if not self._pipe.poll(self._timeout):
            self.stop()
            raise TimeoutError(f"no answer in {self._timeout:g} s")
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            raise self._ended() from None

    def _ended(self) -> _EndedError:
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().splitlines()
        self.stop()
        return _EndedError(said[-1][:200] if said else f"exit code {self._process.returncode}")


def _end(process: subprocess.Popen[bytes], *files: Any) -> None:
    process.kill()
    process.wait()
    for file in files:
        file.close()
