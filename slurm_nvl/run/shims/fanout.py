"""A step that no single srun can carry, as several: one for each slice, or for each node.

In a hot run every node has its own, so that the loss of one touches no other, and its tasks can
start again on the spare. The shim stays, and does across the sruns what srun does across tasks.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import socket
import stat
import subprocess
import threading
import time
from dataclasses import dataclass, field, replace

from slurm_nvl.errors import NvlError
from slurm_nvl.model import hostlist
from slurm_nvl.model.run_state import Part
from slurm_nvl.run import processes
from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.shims import plumbing, streams
from slurm_nvl.run.shims.dispatch import real
from slurm_nvl.run.shims.layout import is_plain
from slurm_nvl.run.shims.srun_options import without_variables_for
from slurm_nvl.run.shims.step import SrunStep
from slurm_nvl.slurm import steps

_POLL_SECONDS = 0.2
_CHECK_SECONDS = 3600.0  # the answer waits for a slice to move
_PR_SET_PDEATHSIG = 1
_ENDS_A_STEP = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@dataclass
class _Srun:
    part: Part
    process: subprocess.Popen[bytes]
    copiers: list[threading.Thread] = field(default_factory=list)
    code: int | None = None  # set once its end is known to be the program's doing, not its node's


class Fanout:
    def __init__(self, folder: RunFolder, step: SrunStep) -> None:
        self._folder = folder
        self._step = step
        self._program = real("srun", folder, step.environment)
        self._prctl = ctypes.CDLL(None).prctl
        self._stdout = self._open("output", 1)
        self._stderr = self._open("error", self._stdout if self._stdout != 1 else 2)
        self._input = self._open_input()
        self._sruns: list[_Srun] = []
        self._signals: list[int] = []
        self._ending = False
        self._first_end: float | None = None
        self._inquiry: tuple[threading.Thread, list[_Srun]] | None = None

    def run(self) -> int:
        wakeup, waker = socket.socketpair()
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in processes.CATCHABLE_SIGNALS:
            signal.signal(number, lambda number, _: self._signals.append(number))
        self._sruns = [self._start(part, again=False) for part in self._parts()]
        while True:
            self._pass_on_signals()
            self._take_ends()
            if all(srun.code is not None for srun in self._sruns):
                break
            self._end_early()
            if select.select([wakeup], [], [], _POLL_SECONDS / (10 if self._inquiry else 1))[0]:
                wakeup.recv(4096)
        for srun in self._sruns:
            for copier in srun.copiers:
                copier.join()
        return max(srun.code or 0 for srun in self._sruns)

    def _parts(self) -> list[Part]:
        step = self._step
        if not step.state.hot and is_plain(step.layout, step.state.members):
            return step.parts
        return [self._part_on(node) for node in step.layout]

    def _part_on(self, node: str) -> Part:
        return self._step.state.step_parts({node: len(self._step.layout[node])})[0]

    def _start(self, part: Part, again: bool) -> _Srun:
        step = self._step
        ours = [option for option in streams.OPTIONS if streams.shared_file(step, option)]
        files = streams.options_for(step, part, self._folder)
        options = step.options_for(part, streams.OPTIONS)
        options += [word for word in files if word[2:].partition("=")[0] not in ours]
        options += ["--mpi=none"] * (len(step.layout) > 1) + ["--open-mode=append"] * again
        labelled = step.call.get("label") is not None
        process = subprocess.Popen(
            [self._program, *steps.srun_arguments([(part, options)], step.command(renumbered=part))],
            stdin=subprocess.PIPE if self._input else subprocess.DEVNULL,
            stdout=subprocess.PIPE if labelled else self._stdout,
            stderr=subprocess.PIPE if labelled else self._stderr,
            env=steps.srun_environment(
                without_variables_for(streams.OPTIONS, step.environment), step.state.het_size_of(part)
            ),
            preexec_fn=lambda: self._prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM)),
        )
        srun = _Srun(part, process)
        if self._input and process.stdin:
            self._input.feed(process.stdin)
        for source, target in ((process.stdout, self._stdout), (process.stderr, self._stderr)):
            if source:
                srun.copiers.append(plumbing.relabel(source, target, step.ranks_of(part), step.tasks))
        return srun

    def _take_ends(self) -> None:
        hot = self._step.state.hot and not self._ending
        cleared: list[_Srun] = []
        if self._inquiry and not self._inquiry[0].is_alive():
            cleared, self._inquiry = self._inquiry[1], None
        if hot and not self._follow_membership():
            return
        suspects = []
        for srun in self._sruns:
            code = srun.process.poll()
            if srun.code is not None or code is None:
                continue
            if code and hot and srun not in cleared:
                suspects.append(srun)
            else:
                srun.code = code if code >= 0 else 128 - code
                self._first_end = self._first_end or time.monotonic()
        if suspects and not self._inquiry:
            self._inquiry = (threading.Thread(target=self._ask_for_check, daemon=True), suspects)
            self._inquiry[0].start()

    def _ask_for_check(self) -> None:
        """A GPU fault kills the tasks before anything reports it. Returns when any swap is done."""
        while True:
            with contextlib.suppress(NvlError):
                self._folder.ask_supervisor({"check": True}, _CHECK_SECONDS)
                return
            time.sleep(1)  # another supervisor is taking over

    def _follow_membership(self) -> bool:
        """Start the tasks of lost nodes on their heirs. False in the middle of a swap."""
        old, state = self._step, self._folder.state()
        if not state.settled or state.attempt != old.state.attempt:
            return state.over
        if state.generation != old.state.generation:
            heirs = dict(zip(old.state.members, state.members, strict=True))
            layout = {heirs[node]: ranks for node, ranks in old.layout.items()}
            self._step = replace(old, state=state, layout=layout)
            for index, srun in enumerate(self._sruns):
                (node,) = srun.part.nodes
                if srun.code is None and heirs.get(node, node) != node:
                    if srun.process.poll() is None:  # it would wait for the dead node for minutes
                        processes.kill_with_children(srun.process.pid)
                        srun.process.wait()
                    self._sruns[index] = self._start(self._part_on(heirs[node]), again=True)
        return True

    def _pass_on_signals(self) -> None:
        while self._signals:
            number = self._signals.pop(0)
            self._ending |= number in _ENDS_A_STEP
            self._send(number)

    def _end_early(self) -> None:
        """--kill-on-bad-exit and --wait, across the sruns."""
        call, site = self._step.call, self._step.state.site
        kills = call.get("kill-on-bad-exit")
        kills_on_bad_exit = (site["KillOnBadExit"].lower() if kills is None else kills) not in ("0", "no")
        wait = (call.get("wait") or site["WaitTime"]).partition(" ")[0]
        waited = self._first_end and wait.isdigit() and 0 < int(wait) < time.monotonic() - self._first_end
        if not self._ending and (waited or (kills_on_bad_exit and any(srun.code for srun in self._sruns))):
            self._ending = True
            running = [n for srun in self._sruns if srun.code is None for n in srun.part.nodes]
            os.write(2, f"srun: Terminating the step on {hostlist.compress(running)}\n".encode())
            self._send(signal.SIGTERM)

    def _send(self, number: int) -> None:
        for srun in self._sruns:
            srun.process.send_signal(number)

    def _open(self, option: str, otherwise: int) -> int:
        path = streams.shared_file(self._step, option)
        if path is None:
            return otherwise
        fresh = 0 if streams.appends(self._step) else os.O_TRUNC
        access = os.O_RDONLY if option == "input" else os.O_WRONLY | os.O_CREAT | os.O_APPEND | fresh
        try:
            if option != "input":
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            return os.open(path, access, 0o666)
        except OSError as error:
            raise NvlError(f"srun: cannot open {path}: {error.strerror}.") from None

    def _open_input(self) -> plumbing.Broadcast | None:
        source = self._open("input", 0)
        with contextlib.suppress(OSError):
            if not stat.S_ISCHR(os.fstat(source).st_mode):
                return plumbing.Broadcast(source)
        return None
