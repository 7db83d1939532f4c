"""The ways in which a run leaves its allocation."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from slurm_nvl.model.runspec import RunSettings
from slurm_nvl.policy.recovery import decisions
from slurm_nvl.policy.recovery.decisions import News
from slurm_nvl.policy.recovery.faults import is_overdue
from slurm_nvl.run.processes import shell_code
from slurm_nvl.run.supervisor.state_store import Books
from slurm_nvl.run.supervisor.view import View, is_alive
from slurm_nvl.slurm import allocation
from slurm_nvl.slurm.command_client import CommandClient
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError

Result = TypeVar("Result")

FAILED = 1 << 8
_TERMINATED = int(signal.SIGTERM)
_BATCH_STEP_SECONDS = 5.0  # to hear that the run is over, and exit
_PAUSE_SECONDS = 0.05


class Ending:
    def __init__(self, books: Books, view: View, settings: RunSettings) -> None:
        self._books = books
        self._view = view
        self._patience = settings.patience_seconds
        self._requeue_delay = settings.requeue_delay_seconds

    def finish(self, wait_status: int, reason: str = "") -> None:
        """End the job with the script's status, or for a reason of nvl's."""
        books, code = self._books, shell_code(wait_status)
        message = f"{reason}; the job fails" if reason else f"the script ended with exit code {code}"
        news = [News("end", message, {"exit_code": code})]
        books.commit(replace(books.state, phase="ended", wait_status=wait_status), news)
        self.complete()

    def complete(self) -> None:
        """Have the batch step exit with the run's status. If it is gone, say so to Slurm in its place."""
        state = self._books.state
        wait_status = FAILED if state.wait_status is None else state.wait_status
        batch_step = self._books.presence()[state.batch_host]
        # A component that waits alone would outlast the batch step, so someone must stay to cancel it.
        is_whole = not any(part.waits_alone for part in self._view.components.values())
        if is_whole and batch_step.connected and not is_overdue(batch_step, self._patience):
            self._books.order(successor="", wait_status=wait_status)
            self._wait_until(
                lambda: not self._books.presence()[state.batch_host].connected, _BATCH_STEP_SECONDS
            )
            if not self._books.presence()[state.batch_host].connected:
                return
        try:
            _insist(lambda: self._complete_in_slurm(wait_status))
        except SlurmError as error:
            if self._still_runs():
                self._books.tell(
                    News("note", f"cannot set the job's exit code ({error}); cancelling the job")
                )
                _insist(lambda: allocation.cancel([state.job]))
        self._reunite()
        self._dismiss(wait_status)

    def requeue(self, reason: str) -> None:
        books = self._books
        news = [News("requeue", f"{reason}; the job goes back to the queue", {"reason": reason})]
        books.commit(replace(decisions.stop_script(books.state), phase="requeued"), news)
        self.return_to_queue()

    def return_to_queue(self) -> None:
        state = self._books.state

        def ask() -> None:
            if self._still_runs():
                clearing = allocation.CRASH_CLEARING_SECONDS * ("silent" in state.failed.values())
                allocation.requeue(state.job, self._requeue_delay + clearing)

        try:
            _insist(ask)
        except SlurmError as error:
            if self._still_runs():
                self.finish(FAILED, f"Slurm refuses the requeue ({error})")
                return
        self._dismiss(_TERMINATED)

    def follow_slurm(self) -> None:
        """Slurm has ended or requeued the job. The script keeps the grace time that Slurm gives it."""
        books = self._books
        state = books.state
        leader = self._view.components.get(state.job)

        def script_status() -> int | None:
            head = books.presence()[state.members[0]] if state.phase == "running" else None
            if head is None or head.report is None or not head.connected or is_overdue(head, self._patience):
                return _TERMINATED
            return head.report.wait_status

        if leader and (leader.restarts > state.incarnation or leader.state == "PENDING"):
            books.tell(News("requeue", "Slurm has requeued the job", {"reason": "asked of Slurm"}))
        else:
            books.tell(News("end", "Slurm has ended the job", {"exit_code": shell_code(_TERMINATED)}))
        self._reunite()
        with contextlib.suppress(SlurmError):
            allocation.cancel(state.followers)
        self._wait_until(lambda: script_status() is not None, float("inf"))  # Slurm's SIGKILL bounds it
        wait_status = script_status() or 0
        books.commit(replace(state, phase="ended", wait_status=wait_status))
        self._dismiss(wait_status)

    def _complete_in_slurm(self, wait_status: int) -> None:
        state = self._books.state
        if self._still_runs():
            CommandClient().complete(state.job, wait_status)

    def _reunite(self) -> None:
        job, incarnation = self._books.state.job, self._books.state.incarnation
        with contextlib.suppress(SlurmError):
            _insist(lambda: allocation.reunite(allocation.components([job]), job, incarnation))

    def _still_runs(self) -> bool:
        state = self._books.state
        return is_alive(_insist(lambda: allocation.components([state.job])), state.job, state.incarnation)

    def _dismiss(self, wait_status: int) -> None:
        self._books.order(wait_status=wait_status)

    @staticmethod
    def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)


def _insist(action: Callable[[], Result]) -> Result:
    while True:
        try:
            return action()
        except SlurmDownError:
            time.sleep(1)
