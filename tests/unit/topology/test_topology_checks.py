"""The decisions of `check`, `apply` and `discover`, and reading slurm.conf."""

import signal
from types import SimpleNamespace

import pytest

from slurm_nvl.clock import SYSTEM_CLOCK
from slurm_nvl.errors import NvlError
from slurm_nvl.model.nodes import Node
from slurm_nvl.slurm.cluster_commands import parse_topology
from slurm_nvl.slurm.conf_file import SlurmConf, read_slurm_conf
from slurm_nvl.topology import apply, drift, slurm_file
from slurm_nvl.topology.apply import harm, prepare
from slurm_nvl.topology.discover import obstacle
from slurm_nvl.topology.layout import TargetSlurm
from slurm_nvl.topology.lint import lint
from tests.unit.topology.samples import FORMATS, NEW, OLD

TWO = "BlockName=r1 Nodes=a[1-3]\nBlockName=r2 Nodes=b[1-3]\n"
GOOD = TWO + "BlockSizes=3\n"
YAML = FORMATS["topology.yaml"]


def parse(text):
    return slurm_file.parse(text, "f", slurm_file.form_of(text) or "yaml")


def site(release=NEW, path="slurm.conf", **conf):
    nodes = {f"{rack}{tray}" for rack in "ab" for tray in "123"}
    return TargetSlurm(release, SlurmConf(path, nodes, **{"topology_plugin": "topology/block", **conf}))


@pytest.mark.parametrize(
    ("text", "where", "level", "message"),
    [
        (GOOD.replace("b[1-3]", "b[1-2]"), site(OLD), "fatal", "line 2: r2 has 2 nodes"),
        (GOOD.replace("b[1-3]", "b[1-2]"), site(), "note", "r2 has 2 nodes of 3"),
        (GOOD.replace("b[1-3]", "b[1-2],b9"), site(), "silent", "b9: not in slurm.conf"),
        (GOOD.replace("b[1-3]", "b[1-2],a1"), site(), "silent", "a1: in both r1 and r2"),
        (GOOD.replace("r2", "r1"), site(), "fatal", "already on line 1"),
        (GOOD.replace("r2", "r" + "1" * 19), site(), "fatal", "more than 18 digits"),
        (GOOD.replace("b[1-3]", "b[1-3"), site(), "fatal", "unmatched"),
        (GOOD.replace("r2", ""), site(), "silent", "taken for the block's name"),
        (TWO + "BlockSizes=3,9\n", site(), "fatal", "power of two"),
        (TWO + "BlockSizes=2\n", site(), "silent", "may be spread over racks"),
        (TWO, site(), "silent", "no block size"),
        ("BlockSizes=3\n", site(), "fatal", "there is no block"),
        (GOOD + "SwitchName=s Nodes=a1\n", site(), "fatal", "topology/tree"),
        (GOOD, site(topology_plugin=""), "silent", "lacks TopologyPlugin"),
        (GOOD, site(self_placed={"a1": "default:r9"}), "fatal", "Topology=default:r9"),
        (YAML, site(OLD), "silent", "does not read topology.yaml"),
        (YAML, site(partition_topologies={"cpu": "flat"}), "fatal", "partition cpu asks for"),
        (YAML.replace("block_sizes", "blocksizes"), site(), "silent", "line 3: Slurm has no key"),
        ("[]", site(), "fatal", "not empty"),
    ],
    ids=range(19),
)
def test_lint(text, where, level, message):
    worst = lint(parse(text), where)[0]
    assert worst.level == level
    assert message in worst.message


@pytest.mark.parametrize("text", [GOOD, YAML])
def test_a_good_file_has_no_findings(text):
    assert lint(parse(text), site()) == []


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        (GOOD, GOOD.replace("a[1-3]", "a[1-2]"), "a3: in r1 by A, but in no rack by B."),
        (GOOD, TWO + "BlockSizes=3,6\n", "the block sizes are 3 by A, but 3,6 by B."),
        (
            TWO + "BlockSizes=3,6\n",
            "BlockName=pad\n" + TWO + "BlockSizes=3,6\n",
            "order the racks differently",
        ),
        (TWO + "BlockSizes=3,6\n", TWO + "BlockSizes=3,6,12\n", None),
        (GOOD, "".join(reversed(GOOD.splitlines(keepends=True))), None),
    ],
    ids=range(5),
)
def test_drift_is_what_slurm_would_do_differently(one, other, message):
    found = drift.between(parse(one).main, "A", parse(other).main, "B")
    assert [message in finding.message for finding in found] == ([True] if message else [])


def test_nodes_that_place_themselves_are_no_drift():
    loaded = parse(FORMATS["scontrol.txt"].replace("a[1-3]", "a[1-2],dynamic1")).main
    assert drift.from_controller(parse(GOOD).main, "f", loaded, site().conf)
    assert not drift.from_controller(parse(GOOD).main, "f", loaded, site(self_placed={"a3": "t"}).conf)


@pytest.mark.parametrize(
    ("racks", "first", "base", "reason"),
    [
        (40, "[1-10]", 18, None),
        (39, "[1-18]", 18, "every node of r39"),
        (30, "[1-18]", 18, "180 of 720 nodes"),
        (40, "[1-18]", 9, "shrink from 18 to 9"),
    ],
)
def test_a_large_loss_is_harm(racks, first, base, reason):
    def topology(racks, first, base):
        lines = (f"BlockName=r{n} Nodes=r{n}n{'[1-18]' if n else first}\n" for n in range(racks))
        return parse("".join(lines) + f"BlockSizes={base}\n").main

    found = harm(topology(40, "[1-18]", 18), topology(racks, first, base), max_lost_percent=5)
    assert reason in found if reason else found is None


def test_apply_refuses_a_file_that_slurm_would_die_on_or_not_read(tmp_path):
    path = str(tmp_path / "slurm.conf")
    with pytest.raises(NvlError, match="would die on the new file"):
        prepare(None, TWO + "BlockSizes=3,9\n", "conf", site(path=path), None)
    with pytest.raises(NvlError, match="lacks TopologyPlugin"):
        prepare(None, GOOD, "conf", site(path=path, topology_plugin="topology/tree"), None)
    (tmp_path / "topology.yaml").write_text(YAML)
    with pytest.raises(NvlError, match="would hide"):
        prepare(None, GOOD, "conf", site(path=path), None)


def test_an_apply_that_is_terminated_rolls_back(tmp_path):
    path, seen = tmp_path / "topology.conf", []

    def reconfigure():
        seen.append(path.read_text())
        if len(seen) == 1:
            signal.raise_signal(signal.SIGTERM)

    slurm = SimpleNamespace(
        reconfigure=reconfigure,
        with_timeout=lambda _: slurm,
        topology=lambda _: parse_topology(FORMATS["scontrol.txt"]),
    )
    (tmp_path / "real").write_text(GOOD)
    (tmp_path / "real").chmod(0o640)
    path.symlink_to("real")
    new = TWO + "BlockSizes=3,6\n"
    change = prepare(slurm, new, "conf", site(path=str(tmp_path / "slurm.conf")), parse(GOOD))
    with pytest.raises(NvlError, match=r"interrupted.\n.* is back as it was, and slurmctld runs"):
        apply.install(slurm, SYSTEM_CLOCK, change, patience=1)
    assert seen == [new, GOOD]
    assert (path.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)


@pytest.mark.parametrize(
    ("state", "with_a_job", "without"),
    [
        ("idle", True, True),
        ("idle+cloud", True, True),
        ("mixed", False, True),
        ("idle+drain", False, True),
        ("idle+cloud+powered_down", False, False),
        ("down+not_responding", False, False),
    ],
)
def test_discover_neither_preempts_a_job_nor_wakes_a_node(state, with_a_job, without):
    node = Node("a1", frozenset(state.split("+")))
    assert (obstacle(node, True) is None, obstacle(node, False) is None) == (with_a_job, without)


def test_slurm_conf_is_read_with_its_includes(tmp_path):
    (tmp_path / "nodes.conf").write_text(
        "NodeName=DEFAULT CPUs=4\nnodename=a[1-2] \\\n NodeHostname=h[1-2] # x\n"
    )
    (tmp_path / "slurm.conf").write_text("TopologyPlugin=topology/block\nInclude nodes.conf\n")
    conf = read_slurm_conf(str(tmp_path / "slurm.conf"))
    assert (conf.nodes, conf.aliases, conf.uses_blocks) == ({"a1", "a2"}, {"h1": "a1", "h2": "a2"}, True)
    (tmp_path / "nodes.conf").write_text("Include slurm.conf\n")
    with pytest.raises(NvlError, match="never end"):
        read_slurm_conf(str(tmp_path / "slurm.conf"))
