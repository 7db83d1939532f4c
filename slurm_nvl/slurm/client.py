"""All that nvl asks of Slurm. Features are handed a `SlurmClient`, and never make one.

Every method raises SlurmError, or SlurmDownError if it got no answer. A `ref` names a whole job
(see `Job.ref`), and a `Job` names that one record, without the job's other components.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Protocol

from slurm_nvl.model.jobs import Job, Reservation
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.racks import Rack
from slurm_nvl.slurm.releases import Release


class SlurmClient(Protocol):
    # The cluster

    def release(self) -> Release:
        """The release of the commands on this machine; slurmctld is not asked."""

    def config(self) -> dict[str, str]: ...

    def racks(self) -> list[Rack]:
        """The base blocks that slurmctld has loaded; none without block topology."""

    # Nodes

    def nodes(self, names: Collection[str] = ()) -> dict[str, Node]:
        """The named nodes, or all. For a single one slurmctld has a far cheaper call."""

    def update_nodes(self, names: Sequence[str], **fields: str) -> None:
        """Set `state`, `reason` or `comment`. The states drain and down need a reason."""

    # Jobs

    def jobs(self, refs: Collection[str] = (), ended: bool = False) -> list[Job]:
        """The named jobs, or all, in the order of their ids. `ended` adds those that have lately ended.

        For more than one ref, squeue fetches the whole queue.
        """

    def jobs_on_nodes(self) -> list[Job]:
        """The jobs that hold nodes. It is always a single request, which `jobs` is not."""

    def has_steps(self, job_ids: Collection[int]) -> bool:
        """Whether srun has a step running in any of these jobs or components."""

    def script(self, job_id: int) -> str: ...

    def submit(self, options: Sequence[str], script: str) -> int: ...

    def cancel(self, *refs: str) -> None:
        """A job that has already ended is no error."""

    def requeue(self, ref: str, even_if_ended: bool = False) -> None: ...

    def complete(self, job_id: int, wait_status: int) -> None:
        """End a job with an exit code, from outside its batch step."""

    def signal(self, ref: str, number: int, batch_only: bool) -> None:
        """As --signal does: to the batch shell alone, or to every step but that."""

    def notify(self, job_id: int, message: str) -> None:
        """Write a line into a running job's output. Takes root, SlurmUser or the job's owner."""

    def start_in(self, ref: str, seconds: float) -> None:
        """Set when a job becomes eligible. If it is still on its nodes by then, Slurm adds two minutes."""

    def set_time_limit(self, ref: str, limit: str) -> None: ...

    def set_end_time(self, ref: str, moment: int) -> None: ...

    def set_admin_comment(self, ref: str, comment: str) -> None: ...

    def set_comment(self, job: Job, comment: str) -> None: ...

    def allow_requeue(self, job: Job) -> None: ...

    def shrink(self, job: Job, keep: Sequence[str]) -> None: ...

    # Reservations

    def reservations(self) -> list[Reservation]: ...

    def reserve(self, name: str, nodes: Collection[str], user: str, delay: float, seconds: float) -> None:
        """Keep nodes, from `delay` seconds on, for those of a user's jobs that name the reservation.

        Jobs on the nodes run on. A job that names it is neither killed nor held when it ends.
        """

    def unreserve(self, name: str) -> None:
        """Slurm refuses while a job that has not ended names the reservation."""

    def bind(self, ref: str, reservation: str) -> None:
        """Make a job name a reservation; an empty name takes it out again."""
