"""A node, as Slurm holds it."""

from __future__ import annotations

from typing import NamedTuple

_BUSY = frozenset({"allocated", "mixed", "completing", "blocked"})
_IN_SERVICE = _BUSY | {"idle", "planned", "reserved", "cloud", "dynamic_norm", "powered_down", "powering_up"}


class Node(NamedTuple):
    name: str
    state: frozenset[str] = frozenset({"idle"})  # the base state and its flags, in lower case
    reason: str = ""  # why it is drained or down
    since: int = 0  # when the reason was written, by slurmctld's clock
    comment: str = ""
    address: str = ""  # how Slurm itself reaches it; its name need not resolve
    port: int = 0  # slurmd's
    features: frozenset[str] = frozenset()  # the active ones
    gres: str = ""  # "gpu:gb200:4(S:0-1)"

    @property
    def in_service(self) -> bool:
        """Whether Slurm would give it a job, now or when its present ones end."""
        return self.state <= _IN_SERVICE

    @property
    def is_unheard(self) -> bool:
        """slurmctld has started afresh, and the node has yet to register with it."""
        return "unknown" in self.state and self.state - {"unknown"} <= _IN_SERVICE

    @property
    def busy(self) -> bool:
        return not self.state.isdisjoint(_BUSY)

    @property
    def has_gpus(self) -> bool:
        return any(gres.startswith("gpu:") for gres in self.gres.split(","))

    @property
    def is_out(self) -> bool:
        """Whether it was taken out of service, which always comes with a reason."""
        return bool(self.state & {"drain", "down", "fail"})

    @property
    def is_in_transit(self) -> bool:
        """Slurm is rebooting it, has it switched off, or does not accept it yet."""
        return any(flag.startswith(("reboot", "power", "future", "invalid")) for flag in self.state)
