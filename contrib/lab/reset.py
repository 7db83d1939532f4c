"""Puts a used lab back to how it started, much faster than starting another."""

from __future__ import annotations

import contextlib
import json
import shutil
from pathlib import Path

from lab import config, gpus, provision
from lab.cluster import Cluster
from lab.settings import HEAD, USERS
from lab.support import in_parallel, wait_for

# Job ids never repeat in a lab, even when the controller's memory is wiped.
_JOB_IDS_PER_WIPE = 10_000


class Baseline:
    """A new lab's state."""

    def __init__(self, lab: Cluster) -> None:
        self._lab = lab
        self._wipes = 0
        self._etc = self._read_etc()
        self._partitions = self._read_partitions()

    def restore(self) -> None:
        if not self._lab.settings.stock:
            provision.link_package(self._lab.machines)
        reconfigured = self._restore_etc()
        if reconfigured or not self._restore_gently():
            self._restore_by_force()
        self._forget_returns()

    def _restore_gently(self) -> bool:
        """Undo what can be undone at once. False if that was not everything."""
        lab = self._lab
        if self._unplugged() or not lab.pids_of("slurmctld", HEAD):
            return False
        if jobs := self._jobs():
            lab.run(["scancel", *jobs], user="root", check=False)
            with contextlib.suppress(TimeoutError):
                wait_for(lambda: not self._jobs(), "jobs to end", timeout=0.5)
        self._repair_all()
        return (
            not self._jobs()
            and not self._with_leftovers()
            and lab.all_idle()
            and self._read_partitions() == self._partitions
            and "ReservationName" not in self._ask("scontrol", "show", "reservation")
        )

    def _restore_by_force(self) -> None:
        """Slurm waits minutes for a dead node's jobs, so give it a controller that never heard of them."""
        lab = self._lab
        self._wipes += 1
        provision.write_file(lab.etc / config.JOB_ID_FILE, f"FirstJobId={self._wipes * _JOB_IDS_PER_WIPE}\n")
        lab.stop_controller("KILL")
        broken = self._unplugged() | self._with_leftovers()
        in_parallel(lab.crash, broken)
        for entry in lab.path("/var/spool/slurmctld").iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        self._repair_all()
        if HEAD in broken:
            lab.boot(HEAD)
        else:
            lab.start_controller()
        # A new slurmd registers at once; an old one waits to be asked.
        in_parallel(lambda node: lab.boot(node) if node in broken else lab.restart_slurmd(node), lab.started)
        lab.wait_until_idle()

    def _restore_etc(self) -> bool:
        """Undo edits to /etc/slurm. True if Slurm's daemons may have read any of them."""
        now = self._read_etc()
        changed = {path for path in now.keys() | self._etc.keys() if now.get(path) != self._etc.get(path)}
        for path in changed:
            if path in self._etc:
                path.write_bytes(self._etc[path])
            else:
                path.unlink()
        return bool(changed - {self._lab.etc / "nvl.yaml"})

    def _repair_all(self) -> None:
        lab = self._lab
        for node in filter(lab.machines.is_on, lab.settings.gpu_node_names):
            gpus.repair(lab, node)

    def _forget_returns(self) -> None:
        """The hooks count a node's returns to service across boots, and keep it out after too many."""
        for history in self._lab.path("/var/lib/nvl").glob("*.json"):
            if history.stem in self._lab.started and json.loads(history.read_text())["returns"]:
                self._lab.run(["nvl", "health", "clear"], history.stem, user="root")

    def _unplugged(self) -> set[str]:
        return self._lab.machines.unplugged() & {HEAD, *self._lab.started}

    def _with_leftovers(self) -> set[str]:
        """Machines where something of a user or a job still runs, or slurmd no longer does."""

        def is_clean(node: str) -> bool:
            running = self._lab.processes(node)
            if any(user in USERS or "slurmstepd" in argv[0] for _, user, argv in running):
                return False
            return node == HEAD or any(argv[0].endswith("slurmd") for _, _, argv in running)

        return {node for node in [HEAD, *self._lab.started] if not is_clean(node)}

    def _read_etc(self) -> dict[Path, bytes]:
        paths = (path for path in self._lab.etc.rglob("*") if path.name != config.JOB_ID_FILE)
        return {path: path.read_bytes() for path in paths if path.is_file()}

    def _read_partitions(self) -> str:
        return self._ask("scontrol", "--all", "show", "partition")

    def _jobs(self) -> list[str]:
        return self._ask("squeue", "--all", "--noheader", "--format=%A").split()

    def _ask(self, *argv: str) -> str:
        return self._lab.run(argv, user="root").stdout
