"""The admin's side: takes failed nodes out of their jobs, clears abandoned runs, and raises the alerts."""

from __future__ import annotations

import asyncio
import errno
import os
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NoReturn

from slurm_nvl.admin import abandoned_runs
from slurm_nvl.errors import NvlError
from slurm_nvl.health import log
from slurm_nvl.health.probes import tools
from slurm_nvl.health.settings import HealthSettings, load_settings
from slurm_nvl.model import hostlist
from slurm_nvl.model.nodes import Node
from slurm_nvl.policy.drains import takedowns
from slurm_nvl.policy.drains.cluster_health import ClusterHealth
from slurm_nvl.policy.drains.takedowns import Hint
from slurm_nvl.slurm import node_admin
from slurm_nvl.slurm.node_admin import Allocation
from slurm_nvl.status import health

_WITNESSES = 5
_MOST_KNOCKS = 256  # at a time
_NO_WAY = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ETIMEDOUT)


class Warden:
    def __init__(self) -> None:
        self._settings = load_settings()
        self._said: dict[str, str] = {}
        self._alerts: set[str] = set()
        self._surveyed: float | None = None
        self._handled: set[Hint] = set()

    def run(self) -> NoReturn:
        while True:
            try:
                self._settings = load_settings()
                self.round()
                log.say_if_new(self._settings, self._said, "error", "")
            except NvlError as error:
                log.say_if_new(self._settings, self._said, "error", f"the warden will try again: {error}")
            time.sleep(self._settings.warden_seconds)

    def round(self) -> None:
        settings = self._settings
        if settings.mode == "paused":
            return
        os.environ["PATH"] = tools.environment(settings.path)["PATH"]
        jobs = node_admin.allocations()
        ours = set(hostlist.expand(settings.nodes))
        hints = [hint for hint in takedowns.hints(jobs) if not ours or hint.node in ours]
        # A tag stays for as long as its job runs, so old hints are only looked at again now and then.
        is_due = self._surveyed is None or time.monotonic() - self._surveyed >= settings.poll_seconds
        ending = {job.leader for job in jobs if job.state == "completing"}
        pressing = [hint for hint in hints if is_due or hint not in self._handled or hint.job in ending]
        if not (pressing or is_due):
            return
        board = health.read_board(settings)
        if is_due:
            self._surveyed = time.monotonic()
        self._raise(health.alerts(board))
        holders = takedowns.Jobs(jobs)
        if open_hints := [hint for hint in pressing if takedowns.is_open(hint, holders, board)]:
            self._follow(open_hints, {hint.node for hint in hints if hint.is_silent}, board)
        # A node is released a moment before its drain is confirmed.
        claims = {node for node, reason in board.reasons.items() if reason.is_claim}
        self._handled = {hint for hint in hints if hint.node not in claims}
        if is_due:
            for job in abandoned_runs.find(jobs):
                if not ours or job.batch_host in ours:
                    self._clear(job)

    def _clear(self, job: Allocation) -> None:
        settings = self._settings
        what = f"job {job.job}: it lost its batch host {job.batch_host}, and nothing runs in it"
        if settings.mode == "observe":
            log.say_if_new(settings, self._said, f"job {job.job}", f"observing: would requeue {what}")
        else:
            log.say(
                settings, f"{abandoned_runs.clear(job.job)} {what}", kind="abandoned", node=job.batch_host
            )

    def _follow(self, hints: Sequence[Hint], silent: Collection[str], board: ClusterHealth) -> None:
        settings = self._settings
        dead = self._confirm([hint.node for hint in hints if hint.is_silent], silent, board)
        # Knocking takes seconds, in which anything may have changed.
        jobs, board = takedowns.Jobs(node_admin.allocations()), health.read_board(settings)
        for node, reason, limit in takedowns.takedowns(hints, dead, jobs, board):
            if limit:
                message = f"STORM: {node} has crashed but is NOT set DOWN, since health.{limit}"
                log.say_if_new(settings, self._said, node, message, loud=True, kind="storm", node=node)
            elif settings.mode == "observe":
                log.say_if_new(settings, self._said, node, f"observing: would set {node} DOWN: {reason}")
            else:
                node_admin.update([node], state="down", reason=reason)
                self._said.pop(node, None)
                log.say(settings, f"set {node} DOWN: {reason}", kind="down", node=node)

    def _confirm(self, suspects: Sequence[str], silent: Collection[str], board: ClusterHealth) -> set[str]:
        """The suspects that are dead. None is, unless some other node answers: the fault may be ours."""
        if not suspects:
            return set()
        # The rest of a silent rack is asked too, though some of it cannot be set DOWN, to tell a rack fault.
        racks = {board.rack_of.get(node) for node in suspects}
        fellows = [node for node in silent if node in board.nodes and board.rack_of.get(node) in racks]
        asked = {node: board.nodes[node] for node in [*suspects, *fellows]}
        others = [n for n in board.nodes.values() if not (n.is_out or n.is_in_transit or n.name in asked)]
        doors = [*others[:: len(others) // _WITNESSES + 1], *asked.values()]
        alive: set[str] = set()
        for start in range(0, len(doors), _MOST_KNOCKS):
            alive |= answering(doors[start : start + _MOST_KNOCKS], asked, self._settings)
        if not alive:
            message = "no node answers the warden, so it sets none DOWN; can it reach slurmd's port?"
            log.say_if_new(self._settings, self._said, "network", message, loud=True)
        return set(asked) - alive if alive else set()

    def _raise(self, alerts: Iterable[str]) -> None:
        before, self._alerts = self._alerts, set(alerts)
        for alert in sorted(self._alerts - before):
            log.say(self._settings, alert, loud=True, kind="alert", node=None)


def answering(nodes: Sequence[Node], suspects: Collection[str], settings: HealthSettings) -> set[str]:
    """The nodes at whose slurmd port there is life, even if only a refusal."""

    async def answers(node: Node) -> bool:
        while True:
            try:
                (await asyncio.open_connection(node.address, node.port))[1].close()
            except ConnectionRefusedError:
                pass
            except OSError as error:
                if error.errno not in _NO_WAY:
                    return node.name in suspects  # we cannot tell: not dead, and no witness either
                await asyncio.sleep(0.2)
                continue
            return True

    async def knock_all() -> set[str]:
        knocks = {asyncio.ensure_future(answers(node)): node.name for node in nodes}
        done, _ = await asyncio.wait(knocks, timeout=settings.confirm_seconds)
        return {knocks[knock] for knock in done if knock.result()}

    return asyncio.run(knock_all())
