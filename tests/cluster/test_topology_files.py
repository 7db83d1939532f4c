"""Generated and broken topology files, each given to a real slurmctld of its own on the head node."""

import contextlib
import subprocess
from pathlib import Path

import pytest
from lab import wait_for

from slurm_nvl.model import hostlist
from slurm_nvl.slurm.cluster_commands import parse_topology
from slurm_nvl.slurm.conf_file import read_slurm_conf
from slurm_nvl.slurm.releases import Release
from slurm_nvl.topology import installed
from slurm_nvl.topology.check import check
from slurm_nvl.topology.generate import generate
from slurm_nvl.topology.layout import TargetSlurm
from slurm_nvl.topology.readers import read

EXAMPLES = Path(__file__).parents[2] / "topology"
PORT = 7817
SLURM_CONF = """\
ClusterName=trial
SlurmctldHost=head
SlurmctldPort={port}
SlurmctldPidFile={folder}/pid
StateSaveLocation={folder}
MailProg=/bin/true
MessageTimeout=1
SelectType=select/cons_tres
TopologyPlugin=topology/block
NodeName={nodes} State=FUTURE
PartitionName=all Nodes=ALL
{extra}
"""
UUID = "5e797fc6-0f46-421a-8724-123456789012"

# inventory; racks and block sizes before 25.05; and from then on
SHAPES = {
    "short rack": ("node,rack\na[1-4],a\nb[1-3],b\n", (1, [4]), (2, [4])),
    "two sizes": ("node,rack\na[1-18],a\nb[1-9],b\nc[1-18],c\n", (2, [18]), (3, [18])),
    "padding": (
        "node,rack,group\n" + "".join(f"{r}[1-2],{r},{g}\n" for r, g in zip("abcdef", "xyxyxy", strict=True)),
        (6, [2]),
        (6, [2, 8]),
    ),
    "odd names": (
        f"node,rack,group\na[1-2],01,x\nb[1-2],no,x\nc[1-2],Rack #3 [é],y\nd[1-2],{'9' * 25},y\ncpu1,,\n",
        (4, [2, 4]),
        (4, [2, 4]),
    ),
    "domains": (f"a1: {UUID}.1\na2: {UUID}.1\nb1: {UUID}.32766\nb2: {UUID}.32766\n", (2, [2]), (2, [2])),
}

GOOD = "BlockName=a Nodes=a[1-2]\nBlockName=b Nodes=b[1-2]\n"
YAML = "- topology: t\n  cluster_default: true\n  block:\n    block_sizes: [2]\n    blocks:\n"
YAML += "      - {block: a, nodes: 'a[1-2]'}\n"
BROKEN_CONF = {
    "short block": "BlockName=a Nodes=a[1-2]\nBlockName=b Nodes=b1\nBlockSizes=2\n",
    "unknown host": "BlockName=a Nodes=a[1-2]\nBlockName=b Nodes=b1,typo\nBlockSizes=2\n",
    "empty block": GOOD + "BlockName=c\nBlockSizes=2\n",
    "repeated name": GOOD + "BlockName=a Nodes=c[1-2]\nBlockSizes=2\n",
    "node in two blocks": GOOD + "BlockName=c Nodes=c1,a1\nBlockSizes=2\n",
    "size not a power of two": GOOD + "BlockSizes=2,6\n",
    "space in a list": "BlockName=a Nodes=a1, a2\nBlockSizes=2\n",
    "key of 23.11": GOOD + "BlockLevels=0\n",
    "byte order mark": "\ufeff" + GOOD + "BlockSizes=2\n",
    "CRLF": (GOOD + "BlockSizes=2\n").replace("\n", "\r\n"),
}
BROKEN_YAML = {
    "bad size": YAML.replace("[2]", "[2, 6]"),
    "no name": YAML + "      - {nodes: 'b[1-2]'}\n",
    "list of nodes": YAML + "      - {block: b, nodes: [b1, b2]}\n",
    "misspelt key": YAML + "      - {block: b, node: 'b[1-2]'}\n",
    "two kinds": YAML + "  flat: true\n",
    "byte order mark": "\ufeff" + YAML,
    "empty list": "[]\n",
}


class Trial:
    """A slurm.conf in a folder of its own, whose nodes need not exist."""

    def __init__(self, lab, folder, nodes, extra=""):
        self.lab, self.folder = lab, lab.mkdir(folder)
        self.conf = self.folder / "slurm.conf"
        self.conf.write_text(SLURM_CONF.format(port=PORT, folder=self.folder, nodes=nodes, extra=extra))
        self.env = {"SLURM_CONF": str(self.conf)}

    def run(self, *argv):
        return self.lab.run(argv, user="root", env=self.env, cwd=self.folder, check=False)

    @contextlib.contextmanager
    def controller(self):
        """Gives `scontrol show topology`, or None if slurmctld died."""
        script = "slurmctld -D >slurmctld.log 2>&1 & p=$!; exec 3<&0; (read _ <&3; kill -9 $p) & wait $p"
        command = self.lab.command(["sh", "-c", script], user="root", env=self.env, cwd=self.folder)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemon:
            log = self.folder / "slurmctld.log"

            def has_settled():
                return daemon.poll() is not None or (log.exists() and "Running as primary" in log.read_text())

            wait_for(has_settled, "the trial slurmctld", every=0.02)
            yield None if daemon.poll() is not None else self.run("scontrol", "show", "topology").stdout


def forms_of(release):
    return ["conf"] if release == "24.11" else ["conf", "yaml"]


def test_slurm_loads_every_generated_shape(cluster, workdir, release):
    site = TargetSlurm(Release.parse(release))
    for name, (inventory, before, after) in SHAPES.items():
        racks, sizes = before if release == "24.11" else after
        source = read(inventory, name)
        for form in forms_of(release):
            made = generate([source], site, form)
            extra = "PartitionName=cpu Nodes=ALL Topology=flat" if form == "yaml" else ""
            trial = Trial(
                cluster, workdir / f"{name}-{form}".replace(" ", "-"), ",".join(source.node_names()), extra
            )
            (trial.folder / f"topology.{form}").write_text(made.text)
            with trial.controller() as shown:
                assert shown, (name, form)
            loaded = parse_topology(shown).racks
            assert [(r.name, r.nodes) for r in loaded] == [
                (b.name, b.nodes) for b in made.layout.topology.blocks
            ]
            assert sum(bool(rack.nodes) for rack in loaded) == racks, (name, form)
            assert sorted({int(line.rpartition("=")[2]) for line in shown.splitlines()}) == sizes, (
                name,
                form,
            )
            if name == "padding" and len(sizes) > 1:
                groups = [line.split()[2] for line in shown.splitlines() if line.startswith("Aggregated")]
                assert groups == ["Nodes=a[1-2],c[1-2],e[1-2]", "Nodes=b[1-2],d[1-2],f[1-2]"]


def test_slurm_loads_the_examples(cluster, workdir, release):
    for path in sorted(EXAMPLES.glob(f"*/topology.{forms_of(release)[-1]}")):
        blocks = installed.read(str(path)).main.blocks
        trial = Trial(
            cluster, workdir / path.parent.name, hostlist.compress(n for b in blocks for n in b.nodes)
        )
        (trial.folder / path.name).write_text(path.read_text())
        with trial.controller() as shown:
            assert shown, path
        assert [(rack.name, rack.nodes) for rack in parse_topology(shown).racks] == [
            (b.name, b.nodes) for b in blocks
        ]


def test_check_says_fatal_exactly_where_slurmctld_dies(cluster, workdir, release):
    said, seen = {}, {}
    for form in forms_of(release):
        for name, text in {"conf": BROKEN_CONF, "yaml": BROKEN_YAML}[form].items():
            trial = Trial(cluster, workdir / f"{name}-{form}".replace(" ", "-"), "a[1-2],b[1-2],c[1-2]")
            path = trial.folder / f"topology.{form}"
            path.write_bytes(text.encode())
            site = TargetSlurm(Release.parse(release), read_slurm_conf(str(trial.conf)))
            said[name, form] = any(f.level == "fatal" for f in check(str(path), [], site, slurm=None))
            with trial.controller() as shown:
                seen[name, form] = shown is None
    assert said == seen
    assert set(seen.values()) == {True, False}


@pytest.mark.slurm("26.05")
def test_apply_puts_the_file_back_when_the_controller_dies(cluster, workdir):
    trial = Trial(cluster, workdir / "trial", "a[1-2],b[1-2],c[1-2]")
    (trial.folder / "topology.conf").write_text(GOOD + "BlockSizes=2\n")
    (trial.folder / "more.csv").write_text("node,rack\na[1-2],a\nb[1-2],b\nc[1-2],c\n")
    (trial.folder / "nvl.yaml").write_text("topology: {reconfigure_seconds: 1}\n")
    with trial.controller():
        # Someone's unfinished edit, which only the controller chokes on.
        trial.conf.write_text(trial.conf.read_text() + "SchedulerType=sched/typo\n")
        done = trial.run("nvl", "topology", "apply", "more.csv")
    assert done.returncode == 1
    assert "back as it was, but SLURMCTLD DOES NOT ANSWER" in done.stderr
    assert (trial.folder / "topology.conf").read_text() == GOOD + "BlockSizes=2\n"


def test_apply_with_a_controller_that_forks_as_under_systemd(cluster, workdir, release):
    trial = Trial(cluster, workdir / "trial", "a[1-2],b[1-2],c[1-2]")
    in_use, first = trial.folder / "topology.conf", GOOD + "BlockSizes=2\n"
    second = GOOD + "BlockName=c Nodes=c[1-2]\nBlockSizes=2,4\n"
    in_use.write_text(first)
    (trial.folder / "by-hand.conf").write_text(second)
    (trial.folder / "third.conf").write_text(second.replace("2,4", "2"))
    trial.run("slurmctld")
    try:
        wait_for(lambda: trial.run("scontrol", "ping").returncode == 0, "the trial slurmctld")
        done = trial.run("nvl", "topology", "apply", "by-hand.conf")
        assert done.returncode == 0, done.stderr
        assert (trial.folder / "topology.conf.previous").read_text() == first

        trial.conf.write_text(trial.conf.read_text() + "SchedulerType=sched/typo\n")
        done = trial.run("nvl", "topology", "apply", "third.conf")
        assert (done.returncode, in_use.read_text()) == (1, second), done.stderr
        assert trial.run("nvl", "topology", "check").returncode == 0
    finally:
        trial.run("scontrol", "shutdown", "slurmctld")
        wait_for(lambda: len(cluster.pids_of("slurmctld", "head")) == 1, "the trial slurmctld to end")
