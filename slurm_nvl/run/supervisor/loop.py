"""The supervisor's loop: observe, step, act. It decides nothing itself; see policy.recovery."""

from __future__ import annotations

from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.policy.recovery import actions
from slurm_nvl.policy.recovery.observations import Now, Observations, SlurmAnswer
from slurm_nvl.policy.recovery.step import step
from slurm_nvl.policy.recovery.turn import SupervisorState
from slurm_nvl.run.background import Task
from slurm_nvl.run.folder import BatchStep
from slurm_nvl.run.supervisor import election
from slurm_nvl.run.supervisor.host import SupervisorHost
from slurm_nvl.run.supervisor.listener import Listener
from slurm_nvl.run.supervisor.server import Server
from slurm_nvl.run.supervisor.slurm_requests import SlurmRequests
from slurm_nvl.run.supervisor.state_store import StateStore

_TURN_SECONDS = 0.25
_QUIET_TURN_SECONDS = 1.0  # the server wakes it sooner if anything is amiss


class Supervisor:
    def __init__(
        self,
        host: SupervisorHost,
        spec: RunSpec,
        batch_step: BatchStep,
        state: SupervisorState,
        store: StateStore,
        server: Server,
        listener: Listener,
    ) -> None:
        self.state = state
        self._host, self._spec, self._batch_step = host, spec, batch_step
        self._store, self._server, self._listener = store, server, listener
        self._requests = SlurmRequests(host.slurm, host.clock, host.folder, host.launcher)
        self._asking: Task[SlurmAnswer] | None = None

    def turn(self) -> float:
        """Returns the longest that the next turn may wait. Raises NotSupervisorError in the end."""
        before = self.state
        seen, now = self._observe(), Now(self._host.clock.time(), self._server.now)
        self.state, todo = step(self._spec, before, seen, now)
        for action in todo:
            self._act(action)
        if self.state.run != before.run:
            return 0.0
        return _QUIET_TURN_SECONDS if before.run.settled else _TURN_SECONDS

    def confirm_election(self) -> None:
        election.confirm(self._host.folder, self._server, self.state.epoch)

    def _observe(self) -> Observations:
        host, run, answer = self._host, self.state.run, None
        if self._asking and self._asking.done:
            answer, self._asking = self._asking.result(), None
        is_deciding = isinstance(asked := self.state.asking, actions.ReadSlurm) and asked.confirms and answer
        return Observations(
            agents=self._server.agents((*run.members, *run.in_service, run.batch_host)),
            requests=self._server.take_requests(),
            answer=answer,
            sruns=host.launcher.running(),
            progress=self._spec.watchdog_seconds and host.folder.signs_of_progress(self._batch_step),
            progress_stamp=host.folder.progress_stamp() if is_deciding else 0,
            one_world=bool(is_deciding) and host.folder.has_one_world(),
            file_limit=self._listener.file_limit,
            chance=host.chance(),
        )

    def _act(self, action: actions.Action) -> None:
        host, run = self._host, self.state.run
        match action:
            case actions.Save():
                self.confirm_election()
                self._store.save(action.run, action.events)
            case actions.Publish():
                self._server.publish(action.orders, action.in_service)
            case actions.Reply():
                self._server.reply(action.request, action.answer)
            case actions.StartAgents():
                host.launcher.start_agents(action.srun, run, action.nodes)
            case actions.StopSruns():
                host.launcher.stop_sruns()
            case actions.SlurmRequest():
                self._asking = host.in_background(lambda: self._requests.answer(action, run))
            case actions.Exit():
                raise election.NotSupervisorError(election.RUN_OVER)
