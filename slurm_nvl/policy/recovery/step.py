"""The supervisor's step: from its state, its observations and the time, to a new state and actions."""

from __future__ import annotations

from dataclasses import replace

from slurm_nvl.model import hostlist
from slurm_nvl.model.faults import Fault
from slurm_nvl.model.run_messages import UserRequest
from slurm_nvl.model.run_state import FAILED
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.policy.recovery import batch_signals, ending, ladder, launches, moves, release_nodes
from slurm_nvl.policy.recovery.actions import Action, Reply, TryStep
from slurm_nvl.policy.recovery.ending import carry_out
from slurm_nvl.policy.recovery.faults import all_clear, broken_attempt, find_faults, overdue, script_status
from slurm_nvl.policy.recovery.observations import Now, Observations
from slurm_nvl.policy.recovery.turn import SupervisorState, Turn

_RECONNECT_SECONDS = 3.0  # for agents to come back after trouble that may have been our own
_SWAP_ECHO_SECONDS = 60.0  # a script that fails this soon after a hot swap may have failed of it
_MANY = 3  # so many nodes seldom crash together, but a switch that restarts takes them all away for a while
_ANXIOUS_POLL_SECONDS = 1.0
_RESTART_ECHO_SECONDS = 120.0
_REGISTRATION_SECONDS = 60.0  # for the nodes to answer a new slurmctld


def step(
    spec: RunSpec, state: SupervisorState, seen: Observations, now: Now
) -> tuple[SupervisorState, list[Action]]:
    turn = Turn(spec, state, seen, now)
    moves.take_answers(turn)
    release_nodes.take_answer(turn)
    _admit_requests(turn)
    # Nodes that have just joined the run are not yet among the observations.
    if turn.run is state.run and not (turn.run.over or turn.state.end_stage):
        _supervise(turn)
    if turn.run.over or turn.state.end_stage:
        ending.advance(turn)
    return turn.result()


def _supervise(turn: Turn) -> None:
    state = turn.state
    if state.view.reachable and not turn.run.is_alive(state.view.jobs):
        ending.follow_slurm(turn)
        return
    _mind_file_limit(turn)
    _mind_folder(turn)
    away = overdue(turn.run, turn.agents, state.launches.starting, turn.timing)
    if len(away) >= _MANY:
        state.many_away = turn.now.running
    # Without slurmctld nothing can be started, so nothing is stopped.
    if state.view.reachable and not turn.run.over:
        state.launches, starts = launches.review(
            state.launches, turn.run, turn.agents, turn.seen.sruns, turn.now.running
        )
        turn.actions += starts
        if not (
            _serve_request(turn) or _mend(turn) or moves.advance(turn) or _settle(turn) or _conclude(turn)
        ):
            _keep_house(turn)
    if not turn.run.over:
        _consult_slurm(turn, is_calm=not away)


def _consult_slurm(turn: Turn, is_calm: bool) -> None:
    """At once when an agent hints that Slurm has ended or started something, and else now and then."""
    state, run = turn.state, turn.run
    if state.asking:
        return
    known = {*run.in_service, run.batch_host}
    hints = frozenset(
        (node, connected)
        for node, (report, connected, _) in turn.agents.items()
        if report and ((report.terminated or not connected) if node in known else connected and run.moving)
    )
    # Slurm may know what a silence means.
    pause = turn.spec.settings.poll_seconds if is_calm else _ANXIOUS_POLL_SECONDS
    if hints - state.hints and state.view.reachable:
        turn.ask(state.view.question(run, with_jobs=True))
    elif due := state.view.poll(run, bool(hints) or run.moving, pause, turn.now.running):
        turn.ask(due)
    if state.asking or hints < state.hints:
        state.hints = hints


def _mind_file_limit(turn: Turn) -> None:
    if not (limit := turn.seen.file_limit):
        return
    trouble = (
        f"the supervisor may open only {limit} files on {turn.state.node}, and needs one for each of "
        f"{len(turn.run.in_service)} nodes (raise LimitNOFILE in slurmd's unit)"
    )
    if not turn.run.members:
        ending.finish(turn, FAILED, trouble)
    elif turn.state.out_of_files < 0:
        turn.record("note", f"{trouble}; no node counts as crashed until it can")
    turn.state.out_of_files = turn.now.running


def _mind_folder(turn: Turn) -> None:
    trouble = turn.seen.folder_trouble
    if trouble and not turn.state.said_trouble:
        fate = "requeues" if turn.spec.requeue else "ends"
        turn.record("note", f"{trouble} The job goes on without spares: a fault {fate} it.")
    elif turn.state.said_trouble and not trouble:
        turn.record("note", "the run's state can be saved again, and its spares are back in use")
    turn.state.said_trouble = bool(trouble)
    if trouble and turn.run.members and not turn.run.settled and turn.state.view.reachable:
        carry_out(turn, ladder.give_up(turn.spec, turn.run, "a recovery cannot be completed"))


def _faults(turn: Turn) -> list[Fault]:
    state, run, view = turn.state, turn.run, turn.state.view
    faults = {
        node: Fault(node, "down", "was taken from the job")
        for part in run.slices
        if part.job not in view.jobs or not view.jobs[part.job].alive
        for node in part.nodes
    }
    # When a network comes back, its last few nodes must not be taken for crashed.
    in_outage = turn.now.running - state.many_away < turn.timing.patience
    found = find_faults(
        turn.spec,
        run,
        turn.agents,
        view.nodes,
        state.launches.starting,
        state.launches.unstartable,
        in_outage,
    )
    deaf = turn.now.running - max(view.outage, state.out_of_files) < _RECONNECT_SECONDS
    return list((faults | {f.node: f for f in found if not (deaf and f.cause == "silent")}).values())


def _has_stalled(turn: Turn) -> bool:
    state, now, limit = turn.state, turn.now.running, turn.spec.watchdog_seconds
    if not limit or not turn.run.settled or turn.seen.folder_trouble:
        return False
    is_whole = all(turn.agents[node].is_in_touch(turn.timing) for node in turn.run.members)
    if (signs := (turn.run.generation, turn.seen.progress)) != state.progress or not is_whole:
        state.progress, state.progress_at = signs, now
    return now - state.progress_at > limit


def _mend(turn: Turn) -> bool:
    state, faults = turn.state, _faults(turn)
    stall = f"no progress for {turn.spec.watchdog_seconds} s" if _has_stalled(turn) else ""
    reason = broken_attempt(turn.run, turn.agents) or stall
    if not (faults or reason):
        if turn.run.settled:
            state.disturbed = None
        return False
    if state.disturbed is None:
        state.disturbed = turn.now.running
    # A cancelled job looks like one whose nodes all fail at once.
    if turn.confirmed():
        _credit_progress(turn, has_stalled=bool(stall))
        if faults:
            _recover(turn, faults)
        else:
            _restart(turn, reason)
    return True


def _credit_progress(turn: Turn, has_stalled: bool = False) -> None:
    turn.state.run = ladder.credit_progress(turn.run, turn.seen.progress_stamp, turn.now.wall, has_stalled)


def _recover(turn: Turn, faults: list[Fault]) -> None:
    run = turn.run
    others = set(run.in_service) - {turn.state.node}
    if not run.members and len(others) > 1 and others <= turn.state.launches.unstartable:
        advice = f"every node must see {turn.state.folder} (run.state_dir) and nvl's Python"
        ending.finish(turn, FAILED, f"no agent could start ({turn.state.folder}/nvl.log says why); {advice}")
        return
    context = ladder.Context(
        now=turn.now.wall,
        script_ended=script_status(run, turn.agents) is not None,
        one_world=turn.seen.one_world,
        can_mend=not turn.seen.folder_trouble,
        doubtful={node for node in run.in_service if not turn.agents[node].is_in_touch(turn.timing)},
    )
    carry_out(turn, ladder.recover(turn.spec, run, faults, context))


def _restart(turn: Turn, reason: str) -> None:
    if turn.seen.folder_trouble:
        carry_out(turn, ladder.give_up(turn.spec, turn.run, reason))
    else:
        carry_out(turn, ladder.restart(turn.spec, turn.run, reason, turn.now.wall))


def _settle(turn: Turn) -> bool:
    """Hand out the ranks, once no other copy of any is left."""
    state, before, now = turn.state, turn.run, turn.now
    if before.settled or not all_clear(before, turn.agents, turn.timing):
        return False
    if before.members and not _takes_steps(turn):
        return True
    run = state.run = ladder.settle(before, state.view.held, now.wall)
    seconds = 0.0 if state.disturbed is None else round(now.running - state.disturbed, 2)
    if before.phase == "running":
        state.hot_swapped_at = now.running
        arrived = hostlist.compress(
            new for old, new in zip(before.members, run.members, strict=True) if old != new
        )
        message = f"the lost tasks start again on {arrived}; the others never stopped"
    else:
        message = f"the script runs again on {hostlist.compress(run.members)} (restart {run.attempt})"
    if before.members:
        turn.record("resume", message, attempt=run.attempt, seconds=seconds)
    state.disturbed, state.settled_at = None, now.running
    return True


def _takes_steps(turn: Turn) -> bool:
    """A new slurmctld refuses steps on the nodes that have not yet answered it."""
    if answered := turn.answer_to(TryStep):
        if not answered[1].value:
            turn.pause_requests()
        return bool(answered[1].value)
    if not turn.confirmed():
        return False
    if turn.now.wall - turn.state.view.controller_start >= _REGISTRATION_SECONDS:
        return True
    turn.ask(TryStep())
    return False


def _conclude(turn: Turn) -> bool:
    """Once every active node has passed a fresh check, answer those who asked for one, or end the run."""
    state, run = turn.state, turn.run
    wait_status = script_status(run, turn.agents)
    askers = [request for request in state.requests if "check" in request.body]
    if wait_status is not None and state.checked_end != run.attempt:
        state.checked_end = run.attempt
        turn.ask_for_check()
    if wait_status is not None and not run.settled:
        _restart(turn, "the script ended in the middle of a hot swap")
        return True
    if not run.settled or (wait_status is None and not askers):
        return False
    reports = [turn.agents[node].report for node in run.members]
    if not all(report and report.checked == state.check for report in reports):
        return False
    if not turn.confirmed():
        return True
    for request in askers:
        _reply(turn, request, generation=run.generation)
    if wait_status and not turn.seen.folder_trouble:
        _credit_progress(turn)
    may_run_again = wait_status and not turn.seen.folder_trouble and ladder.may_restart(turn.spec, turn.run)
    # Only a start of nvl's choosing is excused. Otherwise plain sbatch would have met the same outage.
    just_restarted = turn.now.wall - run.restarted_at < _RESTART_ECHO_SECONDS
    if may_run_again and just_restarted and state.view.had_outage(turn.now):
        state.view = state.view.excused()
        _restart(turn, "the script failed while slurmctld was away")
    elif may_run_again and any(report and report.froze == run.attempt for report in reports):
        _restart(turn, "the script failed just after its tasks had long been frozen")
    elif may_run_again and run.successors and turn.now.running - state.hot_swapped_at < _SWAP_ECHO_SECONDS:
        _restart(turn, "the script failed just after a hot swap")
    elif wait_status is not None:
        ending.finish(turn, wait_status)
    return True


def _keep_house(turn: Turn) -> None:
    state = turn.state
    state.run = batch_signals.with_signals(turn.spec, turn.run, turn.agents, turn.now.wall)
    if (end_time := state.view.jobs[turn.run.job].end_time) != turn.run.end_time:
        state.run = replace(turn.run, end_time=end_time)
    state.successor = "" if turn.seen.folder_trouble else _successor(turn)
    release_nodes.review(turn)


def _successor(turn: Turn) -> str:
    """The supervisor lives with the script: the loss of any other node then harms neither."""
    run, own = turn.run, turn.state.node
    if run.settled:
        heirs = run.members[:1]
    else:
        heirs = run.active if run.moving and own not in (*run.in_service, run.batch_host) else ()
    heir = next((node for node in heirs if turn.agents[node].connected), "")
    return "" if heir == own else heir


def _admit_requests(turn: Turn) -> None:
    state = turn.state
    state.requests += tuple(turn.seen.requests)
    if any("check" in request.body for request in turn.seen.requests):
        turn.ask_for_check()
    for request in state.requests:
        if not request.body.keys() & {"check", "swap", "requeue"}:
            _reply(turn, request, error="this run's supervisor is of an older nvl, which cannot do that.")
        elif "swap" in request.body and turn.seen.folder_trouble:
            _reply(turn, request, error=turn.seen.folder_trouble)
        elif "swap" in request.body and (state.view.failures or turn.run.over or state.end_stage):
            _reply(turn, request, error="slurmctld does not answer, or the job is ending.")


def _serve_request(turn: Turn) -> bool:
    """The first request that changes the run. One for a requeue gets no answer: it ends the asker."""
    request = next((each for each in turn.state.requests if "check" not in each.body), None)
    if request is None:
        return False
    before, node = turn.run, str(request.body.get("swap"))
    if "requeue" in request.body:
        carry_out(turn, ladder.give_up(turn.spec, before, str(request.body["requeue"])))
    elif turn.confirmed():
        _credit_progress(turn)
        if refusal := ladder.why_not_swap(turn.spec, turn.run, node):
            _reply(turn, request, error=refusal)
            return True
        turn.state.disturbed = turn.now.running
        _recover(turn, [Fault(node, "manual", "is swapped out by hand")])
        _reply(turn, request, spare=next(iter(set(turn.run.active) - set(before.active))))
    return True


def _reply(turn: Turn, request: UserRequest, **answer: object) -> None:
    turn.state.requests = tuple(each for each in turn.state.requests if each is not request)
    turn.actions.append(Reply(request.number, answer))
