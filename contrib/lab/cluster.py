"""The lab as its users see it: start it, run commands in it, break it, put it right."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import secrets
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lab import accounting, config, folders, gpus, provision, roots
from lab.machines import Machines, stat_fields
from lab.reset import Baseline
from lab.settings import HEAD, USERS, Settings
from lab.support import SEARCH_PATH, Argv, LabError, in_parallel, require_success, wait_for, words


class Process(NamedTuple):
    pid: int  # as the node sees it
    user: str
    argv: list[str]


class Lab:
    def __init__(self, settings: Settings, name: str | None = None, root: Path | None = None) -> None:
        """`root` is a file system with the software already in it; by default the lab builds its own."""
        self.settings = settings
        self.folder = folders.folder_of(name or secrets.token_hex(3))
        self.home = self.folder / "home" / "ada"  # the same path on the host and on every node
        self.logs = self.folder / "log"  # likewise
        self.etc = self.folder / "etc"  # /etc/slurm on every node
        self.racks = settings.rack_nodes
        self.nodes = settings.nodes
        self.started = self.nodes if settings.start_nodes else []
        self._root = root
        self.machines = Machines(self.folder, settings.addresses)
        self._hub: subprocess.Popen[str] | None = None
        self._baseline: Baseline | None = None

    @classmethod
    def attach(cls, name: str) -> Lab:
        """A lab that another process started."""
        saved = folders.folder_of(name) / "settings.json"
        if not (folders.in_use(saved.parent) and saved.exists()):
            raise LabError(f"No lab named {name} is up. Start one with `lab up`, and wait until it is ready.")
        fields: dict[str, Any] = json.loads(saved.read_text())
        fields.update(slurm_conf=tuple(fields["slurm_conf"]), software=tuple(fields["software"]))
        return cls(Settings(**fields), name)

    def __enter__(self) -> Lab:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if os.geteuid() != 0:
            raise LabError("The lab makes namespaces, which takes root. Use sudo, or `docker compose up`.")
        layers = [self._root] if self._root else roots.layers(self.settings.release, self.settings.extras)
        lock = folders.claim(self.folder)
        try:
            self._hub = self.machines.start_hub(layers, lock)
        finally:
            os.close(lock)
        try:
            self._bring_up()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """End every process of the lab, and remove its folder, homes included."""
        with contextlib.suppress(LabError):
            self.machines.kill_hub()
        if self._hub:
            self._hub.communicate(timeout=120)
        else:
            wait_for(lambda: not folders.in_use(self.folder), "the lab to end", timeout=120)
        self._hub = None

    def wait(self) -> None:
        """Block until another process takes the lab down."""
        if self._hub:
            self._hub.wait()

    def command(
        self,
        argv: Argv,
        node: str | None = None,
        user: str = "ada",
        env: Mapping[str, str] | None = None,
        cwd: Path | str | None = None,
    ) -> list[str]:
        """The host's command line that runs `argv` on a node (the head by default), for use with Popen."""
        home = self.home.with_name(user) if user in USERS else Path("/root")
        variables = {"PATH": SEARCH_PATH, "HOME": home, "USER": user, "LOGNAME": user, "SHELL": "/bin/bash"}
        variables |= {"LANG": "C.UTF-8", **(env or {})}
        become = ["/usr/bin/setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        clean = ["/usr/bin/env", "-i", f"--chdir={cwd or home}", *(f"{k}={v}" for k, v in variables.items())]
        return [*self.machines.enter(self._known(node or HEAD)), *become, *clean, *words(argv)]

    def run(
        self,
        argv: Argv,
        node: str | None = None,
        user: str = "ada",
        input: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | str | None = None,
        timeout: float = 60,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        pipe = subprocess.PIPE
        with subprocess.Popen(
            self.command(argv, node, user, env, cwd),
            stdin=subprocess.DEVNULL if input is None else pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                out, err = process.communicate(input, timeout)
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        done = subprocess.CompletedProcess(words(argv), process.returncode, out, err)
        if check:
            require_success(argv, done)
        return done

    def spawn(self, argv: Argv, node: str = HEAD) -> None:
        """Start a daemon as root. What it prints goes to the node's console log."""
        self.machines.spawn(self._known(node), argv, self.logs / f"console-{node}.log")

    def path(self, inside: Path | str, node: str | None = None) -> Path:
        """The host's way to a node's file. With no node: to the files that all nodes share."""
        root = self.machines.root(self._known(node)) if node else self.machines.root()
        return root / Path(inside).relative_to("/")

    def write(self, path: Path, text: str, mode: int = 0o755, user: str = "ada") -> Path:
        """Write a file that belongs to a user. A relative path starts from ada's home."""
        path = self.home / path
        self.mkdir(path.parent, user)
        provision.write_file(path, text, mode)
        os.chown(path, USERS[user], USERS[user])
        return path

    def mkdir(self, path: Path, user: str = "ada") -> Path:
        path = self.home / path
        if not path.exists():
            self.mkdir(path.parent, user)
            path.mkdir()
            os.chown(path, USERS[user], USERS[user])
        return path

    def processes(self, node: str) -> list[Process]:
        """What runs on a node, zombies aside. Nothing does on a crashed one."""
        if not self.machines.is_on(self._known(node)):
            return []
        passwd = [line.split(":") for line in self.path("/etc/passwd").read_text().splitlines()]
        users = {int(fields[2]): fields[0] for fields in passwd}
        found = []
        for entry in self.path("/proc", node).glob("[0-9]*"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if stat_fields((entry / "stat").read_text())[0] != "Z":
                    uid = entry.stat().st_uid
                    argv = os.fsdecode((entry / "cmdline").read_bytes()).rstrip("\0").split("\0")
                    found.append(Process(int(entry.name), users.get(uid, str(uid)), argv))
        return sorted(found)

    def pids_of(self, program: str, node: str) -> list[int]:
        return [pid for pid, _, argv in self.processes(node) if Path(argv[0]).name == program]

    def node_states(self) -> dict[str, str]:
        """Slurm's word for each node, such as `idle`, `allocated` or `down*`."""
        listing = self.run(["sinfo", "--all", "--noheader", "--Node", "--format=%N %T"], user="root").stdout
        return dict(line.split() for line in listing.splitlines())

    def all_idle(self) -> bool:
        return set(self.node_states().values()) == {"idle"}

    def wait_until_idle(self) -> None:
        try:
            wait_for(self.all_idle, "every node to be idle", timeout=60 + len(self.started))
        except TimeoutError:
            node, state = next(item for item in self.node_states().items() if item[1] != "idle")
            said = self.path("/run/slurmd.err", node).read_text()[-3000:]
            raise LabError(f"{node} is {state}, not idle. Its slurmd said:\n{said}") from None

    def crash(self, node: str) -> None:
        """Pull the plug: the node's processes are gone, and packets to it vanish."""
        self.machines.power_off(self._known(node))

    def cut(self, node: str) -> None:
        """Pull the network cable. The node runs on, and still sees the shared homes."""
        self.machines.pid(self._known(node))
        self.machines.unplug(node)

    def heal(self, node: str) -> None:
        self.machines.pid(self._known(node))
        self.machines.plug_in(node)

    def reboot(self, node: str) -> None:
        """Crash the node if it runs, and boot it with an empty /tmp and /run. Slurm is told of the boot."""
        self.crash(node)
        self.boot(node, "-b")

    def boot(self, node: str, *slurmd_options: str) -> None:
        """Switch on a node that is off."""
        self.machines.boot(self._known(node))
        if node == HEAD:
            self._start_head_daemons()
            return
        if node not in self.settings.cpu_node_names:
            gpus.boot(self, node)
            if self.settings.runs_hooks:
                self.spawn(["nvl-hook", "watch"], node)
        self.restart_slurmd(node, *slurmd_options)

    def restart_slurmd(self, node: str, *options: str) -> None:
        self._stop_daemon("slurmd", node, "KILL")
        self.spawn(["sh", "-c", 'exec /usr/sbin/slurmd -D "$@" 2>/run/slurmd.err', "sh", *options], node)

    def gpu_fault(self, node: str, *args: Any, **kwargs: Any) -> None:
        """Takes the further arguments of `lab.gpus.fault`."""
        gpus.fault(self, self._with_gpus(node), *args, **kwargs)

    def repair(self, node: str) -> None:
        """Make the GPUs healthy. A drained node stays drained."""
        gpus.repair(self, self._with_gpus(node))

    def stop_controller(self, signal_name: str = "TERM") -> None:
        self._stop_daemon("slurmctld", HEAD, signal_name)

    def start_controller(self) -> None:
        """Start slurmctld from its saved state. If it refuses its configuration, the error says why."""
        said = self.path("/run/slurmctld.err", HEAD)
        said.unlink(missing_ok=True)  # the last one's shell may not have had its last word yet
        said.touch()
        self.spawn(["sh", "-c", '{ slurmctld -D; echo "exit $?"; } >>/run/slurmctld.err 2>&1'])

        def answers() -> bool:
            if "\nexit " in f"\n{said.read_text()}":
                raise LabError(f"slurmctld did not start:\n{said.read_text()[-3000:]}")
            # A client that finds the port closed sleeps for a second or more.
            if not self.run(["ss", "-Hltn", "sport", "=", ":6817"]).stdout:
                return False
            return self.run(["scontrol", "ping"], check=False).returncode == 0

        wait_for(answers, "slurmctld", timeout=120, every=0.03)

    def reset(self) -> None:
        """Back to a new lab's state, but for the homes, the logs and the accounting database."""
        if not self._baseline:
            raise LabError("Only the process that started a lab can reset it.")
        self._baseline.restore()

    def _bring_up(self) -> None:
        for name, text in config.etc_slurm(self.settings, self.logs).items():
            (self.etc / name).parent.mkdir(parents=True, exist_ok=True)
            provision.write_file(self.etc / name, text, 0o755 if name.endswith(".sh") else 0o644)
        provision.write_file(self.etc / config.JOB_ID_FILE, "FirstJobId=1\n")
        provision.provision(self.machines, self.settings, self.home.parent)
        gpus.install(self)
        self.machines.boot(HEAD)
        if not self.settings.stock:
            self._generate_topology()
        self._start_head_daemons()
        in_parallel(self.boot, self.started)
        self.wait_until_idle()
        self._baseline = Baseline(self)
        draft = self.folder / "settings.new"
        draft.write_text(json.dumps(dataclasses.asdict(self.settings)))
        draft.replace(self.folder / "settings.json")

    def _generate_topology(self) -> None:
        generate = ["nvl", "topology", "generate", "inventory.csv", "--slurm-version", self.settings.release]
        self.run([*generate, "-o", "topology.conf"], user="root", cwd="/etc/slurm")

    def _start_head_daemons(self) -> None:
        if self.settings.accounting:
            accounting.start(self)
        self.start_controller()
        if self.settings.accounting:
            accounting.add_users(self)
        if self.settings.runs_hooks:
            self.spawn(["nvl", "health", "warden"])

    def _stop_daemon(self, program: str, node: str, signal_name: str) -> None:
        if pids := self.pids_of(program, node):
            self.run(["kill", f"-{signal_name}", *pids], node, "root", check=False)
            wait_for(lambda: not self.pids_of(program, node), f"{program} to stop", timeout=60, every=0.01)

    def _known(self, node: str) -> str:
        if node != HEAD and node not in self.nodes:
            raise LabError(f"This lab has no node {node}. It has {self.nodes[0]} to {self.nodes[-1]}.")
        return node

    def _with_gpus(self, node: str) -> str:
        if self._known(node) not in self.settings.gpu_node_names:
            raise LabError(f"{node} has no GPUs.")
        return node
