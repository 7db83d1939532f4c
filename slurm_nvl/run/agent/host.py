"""All that an agent touches outside itself. The simulation of runs stands in for this one class."""

from __future__ import annotations

import contextlib
import os
import random
import select
import signal
import socket
import subprocess
from collections.abc import Callable
from typing import TypeVar

from slurm_nvl import runtime
from slurm_nvl.clock import SYSTEM_CLOCK, Clock
from slurm_nvl.health.verdict_file import ReportedFault, fresh_fault, read_fault
from slurm_nvl.model.events import Event
from slurm_nvl.model.signals import signal_number
from slurm_nvl.run import processes, wire
from slurm_nvl.run.agent.fence import FenceLink
from slurm_nvl.run.agent.script import ScriptProcess
from slurm_nvl.run.background import Task
from slurm_nvl.run.environment import client_environment
from slurm_nvl.run.folder import RunFolder

T = TypeVar("T")

_CHECK_SECONDS = 10.0


class AgentHost:
    def __init__(self, folder: RunFolder, in_batch_step: bool) -> None:
        self.folder, self.spec, self.batch_step = folder, folder.spec(), folder.batch_step()
        self.in_batch_step = (
            in_batch_step  # of the run's own job; a follower's agent is neither this nor a task
        )
        self.is_task = processes.AGENT_VARIABLE in os.environ
        self.node, self.job = os.environ["SLURMD_NODENAME"], int(os.environ["SLURM_JOB_ID"])
        self.clock: Clock = SYSTEM_CLOCK
        self.chance = random.random
        self.dial = wire.dial
        self.name = f"nvl-{self.spec.token}-{self.batch_step.requeue_count}-{self.node}"
        self.tasks = processes.RunProcesses(self.spec.token)
        self.fence = FenceLink(self.name, self.spec.token)
        self.signals: list[int] = []  # caught, and not yet dealt with
        self._wakeup, self._waker = socket.socketpair()
        self._waker.setblocking(False)

    def catch_signals(self) -> None:
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in processes.CATCHABLE_SIGNALS:
            signal.signal(number, lambda number, _: self.signals.append(number))

    def wait(self, seconds: float, channel: wire.Channel | None) -> None:
        """Ends early at a signal, a message, or the end of a child or of work in the background."""
        if (
            self._wakeup
            in select.select([self._wakeup, *([channel.socket] if channel else [])], [], [], seconds)[0]
        ):
            self._wakeup.recv(256)

    def in_background(self, work: Callable[[], T]) -> Task[T]:
        return Task(work, self._wake)

    def note(self, message: str) -> None:
        self.folder.record(
            [Event(self.clock.time(), self.batch_step.job, "note", message)], self.batch_step.stderr
        )

    def fault(self) -> ReportedFault | None:
        return read_fault(self.spec.settings.verdict_file)

    def fresh_fault(self) -> ReportedFault | None:
        return fresh_fault(self.spec.settings.verdict_file, _CHECK_SECONDS)

    def signal_survivors(self, generation: int) -> None:
        """Send --swap-signal to the tasks that are older than a hot swap."""
        tasks = processes.tasks(processes.scan(), os.getpid())
        older = (
            t.pid
            for t in tasks
            if int(t.variables.get(processes.GENERATION_VARIABLE, generation)) < generation
        )
        processes.send(older, signal_number(self.spec.swap_signal))

    def start_script(self) -> ScriptProcess:
        return ScriptProcess(self.folder, self.spec, self.batch_step, self.in_batch_step, self.note)

    def start_supervisor(self, occasion: str, newest_epoch: int) -> subprocess.Popen[bytes]:
        arguments = [
            self.folder.path,
            str(self.batch_step.requeue_count),
            self.node,
            occasion,
            str(newest_epoch),
        ]
        with self.folder.open_log() as log, processes.signals_blocked():
            return subprocess.Popen(
                [*runtime.command(), "supervisor", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=os.sep,
                env=client_environment(self.batch_step.environment),
                start_new_session=True,
            )

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._waker.send(b"\0")
