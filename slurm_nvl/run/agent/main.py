"""The agent: one on every node of a run.

It sends heartbeats and the node's health, clears away old attempts, runs the script when its node
is rank 0's, and starts a supervisor when there is none. Its tasks live on a lease: cut off from
the supervisor, it kills them before they can be started elsewhere.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import threading
import time
from dataclasses import replace
from typing import Any

from slurm_nvl.files import read_bytes
from slurm_nvl.health.verdict_file import ReportedFault, fresh_fault, read_fault
from slurm_nvl.model.run_messages import Orders, Report
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.run import processes
from slurm_nvl.run.agent.client import Uplink
from slurm_nvl.run.agent.election import Candidacy
from slurm_nvl.run.agent.script import Script
from slurm_nvl.run.folder import RunFolder

_TICK_SECONDS = 0.2
_BUSY_TICK_SECONDS = 0.02
_CHECK_SECONDS = 10.0
_DYING_SECONDS = 60.0  # a killed process can take long to give back its GPU memory
_REFENCE_SECONDS = 0.5  # slurmd may still launch tasks here
_STRAGGLER_SWEEPS = (1.0, 3.0, 10.0)  # for a step that was being launched when its srun was killed


class Agent:
    def __init__(self, folder: RunFolder, in_batch_step: bool = False) -> None:
        self._folder = folder
        self._in_batch_step = in_batch_step
        self._is_task = processes.AGENT_VARIABLE in os.environ
        self._is_known_follower = False
        self._spec = RunSpec.from_json(read_bytes(folder.spec_file))
        self._context = folder.context()
        self._node = os.environ["SLURMD_NODENAME"]
        settings = self._spec.settings
        self._uplink = Uplink(folder, self._context.key, self._context.incarnation, settings.patience_seconds)
        self._candidacy = Candidacy(folder, self._context, self._node, self._uplink, in_batch_step)
        self._report = Report(self._node)
        self._obeyed: Orders | None = None
        self._script: Script | None = None
        self._signals: list[int] = []
        self._dying_until = 0.0
        self._next_fence = 0.0
        self._sweeps: list[float] = []
        self._checker: threading.Thread | None = None
        self._checked: tuple[int, ReportedFault | None] = (0, None)

    def run(self) -> int:
        """Serve until the run is over, and return the script's wait status."""
        # Abstract, so it leaves no file and dies with us.
        only_one = socket.socket(socket.AF_UNIX)
        while not _bound(only_one, f"\0nvl-{self._spec.token}-{self._context.incarnation}-{self._node}"):
            if self._is_task:
                return 0
            time.sleep(_TICK_SECONDS)  # a batch script that returned would end its job
        wakeup = self._catch_signals()
        while (wait_status := self._turn()) is None:
            busy = self._dying_until or self._checker or (self._obeyed is None and self._in_batch_step)
            sources = [wakeup, *filter(None, [self._uplink.socket])]
            if wakeup in select.select(sources, [], [], _BUSY_TICK_SECONDS if busy else _TICK_SECONDS)[0]:
                wakeup.recv(256)
        return wait_status

    def _catch_signals(self) -> socket.socket:
        wakeup, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in processes.CATCHABLE_SIGNALS:
            signal.signal(number, lambda number, _: self._signals.append(number))
        return wakeup

    def _turn(self) -> int | None:
        self._uplink.clock.tick()
        self._uplink.receive()
        orders = self._uplink.orders
        if orders and orders.wait_status is not None:
            return orders.wait_status
        if orders and self._uplink.expired:
            self._fence()
        elif orders:
            self._obey(orders)
        self._watch_health(orders.check if orders else 0)
        self._watch_script()
        self._uplink.send(self._report)
        wait_status = self._candidacy.review(invited=bool(orders and orders.successor == self._node))
        if wait_status is not None:
            self._kill(spare_attempt=None)
            return wait_status
        if self._report.retired and not (self._sweeps or self._candidacy.supervising) and self._may_leave():
            return 0
        unwanted = self._uplink.expired or (self._report.retired and not self._in_batch_step)
        return self._candidacy.final_status(signal.SIGTERM) if self._report.terminated and unwanted else None

    def _may_leave(self) -> bool:
        """Nothing of the run stays on a node that has left it. But a batch script's end is its job's."""
        if self._is_task or self._in_batch_step or self._is_known_follower:
            return self._is_task
        # A supervisor that died between submitting a follower and noting it has left a stray.
        self._is_known_follower = int(os.environ["SLURM_JOB_ID"]) in self._folder.state().followers
        return not self._is_known_follower

    def _update(self, **changes: Any) -> None:
        self._report = replace(self._report, **changes)

    def _fence(self) -> None:
        now = self._uplink.clock.now
        if self._obeyed is None or now < self._next_fence:
            return
        self._next_fence = now + _REFENCE_SECONDS
        if self._kill(spare_attempt=None):
            self._update(fenced=self._obeyed.attempt)

    def _obey(self, orders: Orders) -> None:
        before, self._obeyed = self._obeyed, orders
        now = self._uplink.clock.now
        if before is None or (before.attempt, before.retired) != (orders.attempt, orders.retired):
            # A node that joins, or an agent that was started again, may find this attempt under way.
            if orders.retired or (before and before.attempt != orders.attempt):
                self._kill(spare_attempt=None)
            self._update(retired=orders.retired, clear_for=-1)
            self._dying_until = now + _DYING_SECONDS
            self._sweeps = [now + delay for delay in _STRAGGLER_SWEEPS]
        if self._dying_until or (self._sweeps and now >= self._sweeps[0]):
            self._sweeps = [moment for moment in self._sweeps if moment > now]
            dying = self._kill(spare_attempt=-1 if orders.retired else orders.attempt)
            if not dying or now > self._dying_until:
                self._dying_until = 0.0
                self._update(clear_for=orders.attempt)
        if self._report.generation != orders.generation:
            self._update(generation=orders.generation)
        if before is None or before.attempt != orders.attempt or orders.retired:
            return
        if orders.head == self._node and not before.head:
            self._start_script(orders.attempt)
        if self._script and self._report.script == orders.attempt:
            for number in orders.signals[len(before.signals) :]:
                self._script.pass_on(number)
        if self._spec.swap_signal and before.head and orders.generation > before.generation:
            self._tell_survivors(orders.generation)

    def _kill(self, spare_attempt: int | None) -> bool:
        """Kill until no new process turns up, and say whether there was any."""
        killed: set[int] = set()
        token = self._spec.token
        while new := processes.doomed(processes.scan(), os.getpid(), token, spare_attempt) - killed:
            # Stopped first, so that a shell cannot go on to its next command as its child dies.
            processes.send(new, signal.SIGSTOP)
            processes.send(new, signal.SIGKILL)
            killed |= new
        return bool(killed)

    def _start_script(self, attempt: int) -> None:
        if self._script:
            self._script.close()
        self._script = Script(self._folder, self._spec, self._context, self._in_batch_step)
        self._update(script=attempt, wait_status=None)

    def _tell_survivors(self, generation: int) -> None:
        tasks = processes.tasks(processes.scan(), os.getpid())
        older = (
            t.pid
            for t in tasks
            if int(t.variables.get(processes.GENERATION_VARIABLE, generation)) < generation
        )
        processes.send(older, processes.signal_number(self._spec.swap_signal))

    def _watch_script(self) -> None:
        running = self._script is not None and self._script.wait_status() is None
        while self._signals:
            number = self._signals.pop(0)
            if number == signal.SIGTERM:
                self._update(terminated=True)
            if self._in_batch_step and self._script and running:
                self._script.pass_on(number)
            elif self._in_batch_step:
                self._update(batch_signals=(*self._report.batch_signals, number))
        if self._script and self._report.wait_status is None and not running:
            self._update(wait_status=self._script.wait_status())

    def _watch_health(self, check: int) -> None:
        path = self._spec.settings.verdict_file
        if self._checker and not self._checker.is_alive():
            self._checker = None
        if self._checker is None and check != self._checked[0]:

            def look() -> None:
                self._checked = (check, fresh_fault(path, _CHECK_SECONDS))

            self._checker = threading.Thread(target=look, daemon=True)
            self._checker.start()
        checked, found = self._checked
        fault = read_fault(path) or found
        health = (fault.reason[:500], fault.rack_wide, checked) if fault else ("", False, checked)
        if health != (self._report.fault, self._report.rack_wide, self._report.checked):
            self._update(fault=health[0], rack_wide=health[1], checked=checked)


def _bound(sock: socket.socket, name: str) -> bool:
    try:
        sock.bind(name)
    except OSError:
        return False
    return True


def main(arguments: list[str]) -> int:
    """The agent as a task, or as a follower job's batch script: `agent FOLDER INCARNATION`."""
    folder = RunFolder(arguments[0])
    if folder.context().incarnation == int(arguments[1]):
        Agent(folder).run()
    return 0
