"""All that a supervisor touches outside itself. The simulation of runs stands in for this one class."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from typing import TypeVar

from slurm_nvl.clock import SYSTEM_CLOCK, Clock
from slurm_nvl.run import wire
from slurm_nvl.run.background import Task
from slurm_nvl.run.folder import Claim, RunFolder
from slurm_nvl.run.supervisor.launcher import Launcher
from slurm_nvl.run.supervisor.listener import Listener
from slurm_nvl.run.supervisor.server import Server
from slurm_nvl.slurm.client import SlurmClient

T = TypeVar("T")


class SupervisorHost:
    def __init__(self, node: str, folder: RunFolder, slurm: SlurmClient) -> None:
        self.node, self.folder, self.slurm = node, folder, slurm
        self.clock: Clock = SYSTEM_CLOCK
        self.chance = random.random
        self.launcher = Launcher(folder)
        self._woken = threading.Event()

    def listen(self, server: Server, key: str) -> Listener:
        return Listener(server, key)

    def answers(self, claim: Claim, key: str, timeout: float) -> bool:
        try:
            wire.ask(claim.address, key, {"ping": True}, timeout)
        except OSError:
            return False
        return True

    def in_background(self, work: Callable[[], T]) -> Task[T]:
        return Task(work, self.wake)

    def wake(self) -> None:
        self._woken.set()

    def wait(self, seconds: float) -> None:
        self._woken.wait(seconds)
        self._woken.clear()
