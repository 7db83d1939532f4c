"""The start of a supervisor: `supervisor FOLDER INCARNATION NODE first|takeover|handover EPOCH`."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import traceback
from dataclasses import replace

from slurm_nvl.files import read_bytes
from slurm_nvl.model import hostlist
from slurm_nvl.model.racks import rack_of_node
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.policy.recovery import decisions
from slurm_nvl.policy.recovery.decisions import News
from slurm_nvl.run.agent.election import RUN_OVER, STOOD_DOWN
from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.processes import CATCHABLE_SIGNALS
from slurm_nvl.run.supervisor.election import Title, incumbent_answers
from slurm_nvl.run.supervisor.loop import Supervisor
from slurm_nvl.run.supervisor.server import Hub
from slurm_nvl.run.supervisor.state_store import Books
from slurm_nvl.run.supervisor.view import View, is_alive
from slurm_nvl.slurm import allocation, cluster
from slurm_nvl.slurm.allocation import Component
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError


def main(arguments: list[str]) -> int:
    path, incarnation, node, occasion, epoch = arguments
    # They are meant for the script or its tasks. Slurm's commands inherit the mask, and so survive them too.
    signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE_SIGNALS)
    threading.excepthook = _crash
    try:
        return _stand(RunFolder(path), int(incarnation), node, occasion, int(epoch) + 1)
    except SlurmDownError:
        return STOOD_DOWN  # a node that cannot reach slurmctld may be the one that is cut off


def _crash(failure: threading.ExceptHookArgs) -> None:
    """Without its hub a supervisor is deaf. As a crash that is counted, and ends the job if it recurs."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def _stand(folder: RunFolder, incarnation: int, node: str, occasion: str, epoch: int) -> int:
    context, spec = folder.context(), RunSpec.from_json(read_bytes(folder.spec_file))
    if context.incarnation != incarnation:
        return RUN_OVER
    os.environ["PATH"] = os.pathsep.join(
        filter(None, [spec.slurm_folder, os.environ.get("PATH", os.defpath)])
    )
    patience = spec.settings.patience_seconds
    saved = folder.state_if_any()
    current = saved if saved and saved.incarnation == incarnation else None
    if current and node in current.failed:
        return RUN_OVER if current.phase == "ended" else STOOD_DOWN
    if occasion == "takeover" and incumbent_answers(folder, context, patience):
        return STOOD_DOWN
    components = allocation.components([context.job])
    if not is_alive(components, context.job, incarnation):
        allocation.cancel(current.followers if current else ())
        with contextlib.suppress(SlurmError):
            allocation.reunite(components, context.job, incarnation)
        return RUN_OVER
    if components[context.job].state == "SUSPENDED":  # a follower is not suspended with it
        return STOOD_DOWN

    hub = Hub(context.key, patience)
    title = Title(folder, hub, epoch)
    if not title.take(incarnation, node):
        return STOOD_DOWN
    saved = folder.state_if_any()  # the last supervisor can no longer change it
    inherited = saved if saved and saved.incarnation == incarnation else None
    state = inherited or _open(spec, components, context.job, saved)
    view = View(allocation.components([state.job, *state.followers]), spec.settings.poll_seconds)
    books = Books(folder, context, hub, title, state, spec.settings.notify_command)
    supervisor = Supervisor(spec, folder, context, node, hub, books, view)
    if not inherited:
        books.commit(state, [_start_news(state)])
        supervisor.tidier.forget_reports()
    elif occasion == "takeover":
        books.tell(News("takeover", f"{node} takes over as supervisor", {"node": node}))
    if not state.members:
        supervisor.launcher.welcome(state.in_service)
    books.publish()
    hub.start()
    title.guard(patience, supervisor.launcher.abandon)
    _supervise(supervisor, books)
    with contextlib.suppress(SlurmError):
        allocation.cancel(books.state.followers)
    supervisor.launcher.close()
    return RUN_OVER


def _supervise(supervisor: Supervisor, books: Books) -> None:
    if books.state.phase == "ended":
        supervisor.ending.complete()
    elif books.state.phase == "requeued":
        supervisor.ending.return_to_queue()
    try:
        supervisor.run()
    except Exception:
        traceback.print_exc()
        supervisor.launcher.abandon()
        raise SystemExit(1) from None  # the agent starts another, and ends the job if that keeps happening


def _open(spec: RunSpec, components: dict[int, Component], job: int, earlier: RunState | None) -> RunState:
    if earlier:
        allocation.cancel(earlier.followers)
    if spec.time_limit:
        allocation.set_time_limit(job, spec.time_limit)
        components = allocation.components([job])
    rack_of = rack_of_node(cluster.racks())
    in_order = sorted(components.values(), key=lambda component: component.het_group or 0)
    slices = [decisions.place(spec, component, rack_of) for component in in_order[spec.anchored :]]
    state = decisions.first_state(spec, components[job], slices, earlier)
    return replace(state, het_size=len(in_order) * (len(in_order) > 1), site=allocation.site_settings())


def _start_news(state: RunState) -> News:
    slices = [part.summary() for part in state.slices]
    spares = [node for part in state.slices for node in part.spares]
    message = f"job {state.job} starts on {hostlist.compress(state.active)}; "
    return News(
        "start",
        message + (f"spares {hostlist.compress(spares)}" if spares else "no spares"),
        {"slices": slices},
    )
