"""`nvl topology apply`: install a file, see slurmctld load it, or put the old one back."""

from __future__ import annotations

import contextlib
import difflib
import fcntl
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass

from slurm_nvl.clock import Clock
from slurm_nvl.errors import NvlError
from slurm_nvl.files import decode, read_bytes
from slurm_nvl.model.words import counted
from slurm_nvl.slurm.client import SlurmClient
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError
from slurm_nvl.slurm.releases import require_support
from slurm_nvl.topology import drift, installed, slurm_file
from slurm_nvl.topology.findings import Finding, listed
from slurm_nvl.topology.layout import TargetSlurm
from slurm_nvl.topology.lint import lint
from slurm_nvl.topology.slurm_file import BlockTopology, Form, TopologyFile

BACKUP_SUFFIX = ".previous"

_NODES_ALWAYS_LET_GO = 2  # a percentage of a small cluster would be less than one node
_POLL_SECONDS = 0.2
_MOST_REASONS_SHOWN = 5


@dataclass(frozen=True)
class TopologyChange:
    target: TargetSlurm
    new: TopologyFile
    text: str
    old: TopologyFile | None  # the file in use, which may be of the other form
    old_bytes: bytes | None  # what is at the new file's path
    loaded: BlockTopology
    findings: list[Finding]

    @property
    def is_needed(self) -> bool:
        differences = drift.from_controller(self.new.main, self.new.path, self.loaded, self.target.conf)
        return self.old_bytes != self.text.encode() or bool(differences)

    def diff(self) -> str:
        before = decode(self.old_bytes or b"").splitlines()
        lines = difflib.unified_diff(before, self.text.splitlines(), self.new.path, "new", n=1, lineterm="")
        return "\n".join(lines)


def prepare(
    slurm: SlurmClient, text: str, form: Form, target: TargetSlurm, old: TopologyFile | None
) -> TopologyChange:
    """Nothing is written here. A file that slurmctld would die on or not read is refused, force or not."""
    require_support(target.release, form)
    path = installed.path_of(target, form)
    if not target.conf:
        raise NvlError(
            f"there is no slurm.conf beside {path}.\nRun this on the controller, or set SLURM_CONF."
        )
    if form == "conf" and installed.form_in_use(target) == "yaml":
        raise NvlError(f"topology.yaml would hide {path}.\nUse --format yaml, or move topology.yaml away.")
    if form == "conf" and not target.conf.uses_blocks:
        raise NvlError(f"{target.conf.path} lacks TopologyPlugin=topology/block.\nAdd that line first.")
    new = slurm_file.parse(text, path, form)
    findings = lint(new, target)
    if fatal := [finding.message for finding in findings if finding.level == "fatal"]:
        reasons = "\n".join(fatal[:_MOST_REASONS_SHOWN])
        raise NvlError(f"slurmctld would die on the new file, so nothing was changed.\n{reasons}")
    old_bytes = read_bytes(path) if os.path.exists(path) else None
    return TopologyChange(target, new, text, old, old_bytes, installed.loaded(slurm, old), findings)


def harm(before: BlockTopology, after: BlockTopology, max_lost_percent: float) -> str | None:
    """Why a change is more likely a truncated inventory than an intention."""
    had, has = before.block_of_node(), after.block_of_node()
    lost = had.keys() - has.keys()
    if len(lost) > max(_NODES_ALWAYS_LET_GO, len(had) * max_lost_percent / 100):
        return f"{len(lost):,} of {counted(len(had), 'node')} would leave their racks: {listed(lost)}."
    if gone := [block.name for block in before.blocks if block.nodes and lost.issuperset(block.nodes)]:
        return f"every node of {listed(gone)} would leave the topology."
    if before.sizes and after.base_size < before.base_size:
        return f"the rack size would shrink from {before.base_size} to {after.base_size}."
    return None


def refuse_harm(change: TopologyChange, max_lost_percent: float) -> None:
    before = change.loaded if change.loaded.blocks or not change.old else change.old.main
    if reason := harm(before, change.new.main, max_lost_percent):
        raise NvlError(f"{reason}\nNothing was changed. Is the inventory complete? If so, add --force.")


def install(slurm: SlurmClient, clock: Clock, change: TopologyChange, patience: float) -> None:
    path = change.new.path
    with _alone_in(os.path.dirname(path) or "."), _signals_as_interrupts():
        if (read_bytes(path) if os.path.exists(path) else None) != change.old_bytes:
            raise NvlError(f"{path} has changed since it was compared.\nRun the command again.")
        if change.old_bytes not in (None, change.text.encode()):
            installed.replace(path + BACKUP_SUFFIX, change.old_bytes or b"")
        try:
            installed.replace(path, change.text)
            _load(slurm, clock, change, patience, undo=False)
        except (SlurmError, KeyboardInterrupt) as error:
            cause = str(error).partition("\n")[0] or "interrupted."
            outcome = _roll_back(slurm, clock, change, patience)
            raise NvlError(f"the new topology was not taken up: {cause}\n{outcome}") from None


def _load(slurm: SlurmClient, clock: Clock, change: TopologyChange, patience: float, *, undo: bool) -> None:
    """Reconfigure, and wait until the controller shows the new topology or, with `undo`, the old one."""
    file, wanted = (change.old, change.loaded) if undo else (change.new, change.new.main)
    deadline = clock.monotonic() + patience
    with contextlib.suppress(SlurmDownError):  # the answer can be lost while the controller restarts
        slurm.with_timeout(patience).reconfigure()
    while True:
        try:
            loaded = installed.loaded(slurm.with_timeout(max(deadline - clock.monotonic(), 1)), file)
            if not (differences := drift.from_controller(wanted, "the file", loaded, change.target.conf)):
                return
            raise SlurmError(f"{differences[0].message} Does slurmctld read this copy of the file?")
        except SlurmError:
            if clock.monotonic() > deadline:
                raise
        clock.sleep(_POLL_SECONDS)


def _roll_back(slurm: SlurmClient, clock: Clock, change: TopologyChange, patience: float) -> str:
    path = change.new.path
    if change.old_bytes is None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    else:
        installed.replace(path, change.old_bytes)
    undone = f"{path} is {'removed again' if change.old_bytes is None else 'back as it was'}"
    try:
        _load(slurm, clock, change, patience, undo=True)
    except SlurmDownError:
        return f"{undone}, but SLURMCTLD DOES NOT ANSWER.\nRead its log, and start it. Running jobs go on."
    except SlurmError as error:
        return f"{undone}, but slurmctld did not reload it: {error}\nRun `nvl topology check`."
    return f"{undone}, and slurmctld runs on the old topology."


@contextlib.contextmanager
def _alone_in(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NvlError(f"another `nvl topology apply` is at work in {folder}.\nWait for it.") from None
        except OSError:
            pass  # NFS cannot lock a folder; the comparison before the write still guards the file
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """A lost terminal or a `timeout` must lead to the rollback too."""
    before = {s: signal.signal(s, signal.default_int_handler) for s in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
