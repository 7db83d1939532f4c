"""The supervisor: the one process that decides for a run.

Each turn it compares the state with what the agents and slurmctld say, and takes one step. It
remembers nothing that matters outside the state file, so another can carry on from any point.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace

from slurm_nvl.model import hostlist
from slurm_nvl.model.run_messages import Presence
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.policy.recovery import decisions
from slurm_nvl.policy.recovery.decisions import Circumstances, Decision, News
from slurm_nvl.policy.recovery.faults import Fault, all_clear, broken_attempt, find_faults, is_overdue
from slurm_nvl.policy.recovery.ladder import Rung
from slurm_nvl.run.folder import Context, RunFolder
from slurm_nvl.run.supervisor import moves, relay
from slurm_nvl.run.supervisor.ending import FAILED, Ending
from slurm_nvl.run.supervisor.launcher import Launcher
from slurm_nvl.run.supervisor.release_nodes import Tidier
from slurm_nvl.run.supervisor.server import Hub, Request
from slurm_nvl.run.supervisor.state_store import Books
from slurm_nvl.run.supervisor.view import View, is_alive
from slurm_nvl.run.supervisor.watchdog import Watchdog

_TURN_SECONDS = 0.25
_QUIET_TURN_SECONDS = 1.0  # the hub wakes it sooner if anything is amiss
_RECONNECT_SECONDS = 3.0  # if slurmctld was out of reach, the fault may have been in our own link
_SWAP_ECHO_SECONDS = 60.0  # a script that fails this soon after a hot swap may have failed of it
_REGISTRATION_SECONDS = 60.0  # for the nodes to answer a new slurmctld
_TIDY_DELAY_SECONDS = 1.0  # the script's first step gets slurmctld to itself


class Supervisor:
    def __init__(
        self,
        spec: RunSpec,
        folder: RunFolder,
        context: Context,
        node: str,
        hub: Hub,
        books: Books,
        view: View,
    ) -> None:
        self.launcher = Launcher(folder)
        self.tidier = Tidier(view, spec.anchored, books.tell)
        self.ending = Ending(books, view, spec.settings)
        self._spec = spec
        self._folder = folder
        self._node = node
        self._hub = hub
        self._books = books
        self._view = view
        self._patience = spec.settings.patience_seconds
        self._watchdog = Watchdog(folder, context, spec.watchdog_seconds)
        self._omens: frozenset[tuple[str, bool]] = frozenset()
        self._askers: list[Request] = []  # waiting for the health check that is under way
        self._checked_end = -1  # the attempt whose end has been checked for
        self._disturbed: float | None = None  # when the fault that is being mended was noticed
        self._settled = self._hot_swapped = float("-inf")

    def run(self) -> None:
        while not self._books.state.over:
            self._hub.news.clear()
            before = self._books.state
            self._turn()
            if self._books.state == before:
                self._hub.news.wait(_QUIET_TURN_SECONDS if before.settled else _TURN_SECONDS)

    def _turn(self) -> None:
        books, view = self._books, self._view
        self._consult_slurm(books.presence())
        if not is_alive(view.components, books.state.job, books.state.incarnation):
            self.ending.follow_slurm()
            return
        presence = books.presence()
        self._take_requests()
        if books.state.over or not view.reachable:
            return  # without slurmctld nothing can be started, so nothing is stopped
        self.launcher.review(books.state, presence, self._hub.now)
        if self._mend(presence) or self._move() or self._settle(presence) or self._conclude(presence):
            return
        if (state := relay.with_signals(self._spec, books.state, presence, time.time())) != books.state:
            books.commit(state)
        leader = view.components[state.job]
        if leader.end_time != state.end_time:
            books.commit(replace(state, end_time=leader.end_time))
        books.order(successor=self._successor(presence))
        if self._hub.now - self._settled > _TIDY_DELAY_SECONDS and (state.settled or state.moving):
            self.tidier.review(books.state, self._busy(presence))

    def _consult_slurm(self, presence: Mapping[str, Presence]) -> None:
        """At once when an agent hints that Slurm has ended or started something, and else now and then."""
        state = self._books.state
        known = {*state.in_service, state.batch_host}
        omens = frozenset(
            (node, agent.connected)
            for node, agent in presence.items()
            if agent.report
            and (
                (agent.report.terminated or not agent.connected)
                if node in known
                else agent.connected and state.moving
            )
        )
        if omens - self._omens:
            self._view.look(state)
        else:
            self._view.poll(state, with_jobs=bool(omens) or state.moving)
        self._omens = omens

    def _faults(self, presence: Mapping[str, Presence]) -> list[Fault]:
        state, view, launcher = self._books.state, self._view, self.launcher
        ended = {node: Fault(node, "down", "was taken from the job") for node in moves.orphaned(state, view)}
        found = find_faults(
            state, presence, view.nodes, self._spec.settings, launcher.starting, launcher.unstartable
        )
        blind = view.since_outage < _RECONNECT_SECONDS
        return list((ended | {f.node: f for f in found if not (blind and f.cause == "silent")}).values())

    def _mend(self, presence: Mapping[str, Presence]) -> bool:
        state = self._books.state
        stalled = state.settled and self._watchdog.has_stalled(state.generation, self._hub.now)
        if not (self._faults(presence) or broken_attempt(state, presence) or stalled):
            return False
        noticed = self._hub.now
        if not self._confirm_alive():
            return True
        presence = self._books.presence()
        self._disturbed = noticed if self._disturbed is None else self._disturbed
        if faults := self._faults(presence):
            self._recover(faults, presence)
        elif reason := broken_attempt(state, presence):
            self._carry_out(decisions.restart(self._spec, state, reason))
        elif stalled:
            reason = f"no progress for {self._spec.watchdog_seconds} s"
            self._carry_out(decisions.restart(self._spec, state, reason))
        if self._books.state.settled:
            self._disturbed = None
        return True

    def _recover(self, faults: list[Fault], presence: Mapping[str, Presence]) -> None:
        state = self._books.state
        others = set(state.in_service) - {self._node}
        if not state.members and len(others) > 1 and others <= self.launcher.unstartable:
            advice = f"every node must see {self._folder.path} (run.state_dir) and nvl's Python"
            self.ending.finish(FAILED, f"no agent could start ({self._folder.log} says why); {advice}")
            return
        facts = Circumstances(
            now=time.time(),
            script_ended=self._script_status(presence) is not None,
            one_world=self._folder.has_one_world(),
            doubtful={
                n for n, agent in presence.items() if not agent.connected or is_overdue(agent, self._patience)
            },
        )
        self._carry_out(decisions.recover(self._spec, state, faults, facts))

    def _carry_out(self, decision: Decision) -> None:
        joined = set(decision.state.in_service) - set(self._books.state.in_service)
        self.launcher.welcome(joined)
        self._books.commit(decision.state, decision.news)
        if decision.give_up is None:
            return
        # Slurm waits for a dead node that a job still holds, so they are shed first.
        self.tidier.review(decision.state, frozenset({self._node}))
        if decision.give_up is Rung.REQUEUE:
            self.ending.requeue(decision.reason)
        else:
            self.ending.finish(FAILED, decision.reason)

    def _move(self) -> bool:
        state = self._books.state
        decision = moves.advance(self._spec, state, self._folder, self._view) if state.moving else None
        if decision:
            self._carry_out(decision)
        return decision is not None

    def _settle(self, presence: Mapping[str, Presence]) -> bool:
        before = self._books.state
        if before.settled or not all_clear(before, presence, self._patience):
            return False
        is_young = (
            before.members and time.time() - self._view.controller_start(before) < _REGISTRATION_SECONDS
        )
        if is_young and not self.launcher.takes_steps(before):
            return False
        state = decisions.settle(before, self._view.held, time.time())
        seconds = round(self._hub.now - (self._hub.now if self._disturbed is None else self._disturbed), 2)
        details = {"attempt": state.attempt, "seconds": seconds}
        if before.phase == "running":
            self._hot_swapped = self._hub.now
            arrived = hostlist.compress(node for node in state.members if node not in before.members)
            news = [
                News("resume", f"the lost tasks start again on {arrived}; the others never stopped", details)
            ]
        elif before.members:
            message = f"the script runs again on {hostlist.compress(state.members)} (restart {state.attempt})"
            news = [News("resume", message, details)]
        else:
            news = []
        self._disturbed, self._settled = None, self._hub.now
        self._books.commit(state, news)
        return True

    def _conclude(self, presence: Mapping[str, Presence]) -> bool:
        """Once every active node has passed a fresh check, answer those who asked, or end the run."""
        books = self._books
        state, wait_status = books.state, self._script_status(presence)
        if wait_status is not None and self._checked_end != state.attempt:
            self._checked_end = state.attempt
            books.ask_for_check()
        if wait_status is not None and not state.settled:
            self._carry_out(
                decisions.restart(self._spec, state, "the script ended in the middle of a hot swap")
            )
            return True
        if not state.settled or (wait_status is None and not self._askers):
            return False
        if not all(
            (report := presence[node].report) and report.checked == books.check for node in state.members
        ):
            return False
        if not self._confirm_alive() or self._faults(books.presence()):
            return True
        while self._askers:
            self._hub.answer(self._askers.pop(), {"generation": state.generation})
        if wait_status is None:
            return True
        if wait_status and self._view.had_outage(state):
            self._carry_out(
                decisions.restart(self._spec, state, "the script failed while slurmctld was away")
            )
        elif wait_status and state.successors and self._hub.now - self._hot_swapped < _SWAP_ECHO_SECONDS:
            self._carry_out(decisions.restart(self._spec, state, "the script failed just after a hot swap"))
        else:
            self.ending.finish(wait_status)
        return True

    def _take_requests(self) -> None:
        for request in self._hub.take_requests():
            body = request.body
            if "check" in body:
                self._askers.append(request)
                self._books.ask_for_check()
            elif "swap" in body:
                self._hub.answer(request, self._swap_by_hand(str(body["swap"])))
            elif "requeue" in body and not self._books.state.over:
                self._carry_out(decisions.give_up(self._spec, self._books.state, str(body["requeue"])))

    def _swap_by_hand(self, node: str) -> dict[str, str]:
        state = self._books.state
        if refusal := decisions.why_not_swap(self._spec, state, node):
            return {"error": refusal}
        if not self._confirm_alive():
            return {"error": "slurmctld does not answer, or the job is ending."}
        self._disturbed = self._hub.now
        self._recover([Fault(node, "manual", "is swapped out by hand")], self._books.presence())
        return {"spare": next(iter(set(self._books.state.active) - set(state.active)))}

    def _confirm_alive(self) -> bool:
        """A cancelled job looks like one whose nodes all fail at once."""
        state = self._books.state
        return self._view.look(state) and is_alive(self._view.components, state.job, state.incarnation)

    def _script_status(self, presence: Mapping[str, Presence]) -> int | None:
        state = self._books.state
        report = presence[state.members[0]].report if state.phase == "running" else None
        return report.wait_status if report and report.script == state.attempt else None

    def _successor(self, presence: Mapping[str, Presence]) -> str:
        """The supervisor lives with the script: the loss of any other node then harms neither."""
        state = self._books.state
        if state.settled:
            heirs = state.members[:1]
        else:
            stranded = state.moving and self._node not in (*state.in_service, state.batch_host)
            heirs = state.active if stranded else ()
        heir = next((node for node in heirs if presence[node].connected), "")
        return "" if heir == self._node else heir

    def _busy(self, presence: Mapping[str, Presence]) -> frozenset[str]:
        state = self._books.state

        def has_ranks(node: str) -> bool:
            report = presence[node].report
            idle = report is not None and report.retired and report.clear_for == state.attempt
            return not idle and state.failed.get(node) != "silent" and presence[node].connected

        return frozenset({self._node, *filter(has_ranks, set(state.members) - set(state.in_service))})
