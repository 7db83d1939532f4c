"""From evidence to racks, and from racks to the blocks of one Slurm release."""

import random

import pytest

from slurm_nvl.errors import NvlError
from slurm_nvl.model.hostlist import expand
from slurm_nvl.slurm.conf_file import SlurmConf
from slurm_nvl.slurm.releases import Release
from slurm_nvl.topology import slurm_file
from slurm_nvl.topology.layout import TargetSlurm
from slurm_nvl.topology.lint import lint
from tests.unit.topology.samples import FORMATS, NEW, OLD, RACKS, blocks, build, messages, uuid


def plain(**racks):
    return "node,rack\n" + "".join(f'"{nodes}",{rack}\n' for rack, nodes in racks.items())


def measured(**racks):
    return "".join(f"{node}: {uuid(rack)}\n" for rack, nodes in racks.items() for node in expand(nodes))


def grouped(groups):
    return "node,rack,group\n" + "".join(f"r{n}n[1-2],r{n},{group}\n" for n, group in enumerate(groups, 1))


def sizes(made):
    return made.layout.topology.sizes


def test_the_fabric_overrules_the_spreadsheet_and_both_are_named():
    made = build(plain(r1="a[1-3],b1", r2="b[2-3]"), FORMATS["host-uuid.txt"])
    assert blocks(made) == RACKS
    assert messages(made).startswith("b1: in r1 by in0, line 2, but in r2 by in1, line 5.")


def test_two_spreadsheets_that_disagree_lose_only_that_node():
    made = build(plain(r1="a[1-3]", r2="b[1-3]"), plain(r2="a3"))
    assert blocks(made) == {"r1": ["a1", "a2"], "r2": RACKS["r2"]}
    assert "a3: in r1 by in0, line 2, but in r2 by in1, line 2.\nIt is left out" in messages(made)


def test_two_cabinets_of_one_domain_are_one_block():
    made = build(plain(r1="a[1-9]", r2="b[1-9]"), measured(x="a[1-9],b[1-9]"))
    assert (list(blocks(made)), sizes(made), messages(made)) == (["r1"], [18], "")


def test_one_wrong_cable_does_not_fuse_two_racks():
    with pytest.raises(NvlError, match="a1 in two racks"):
        build(FORMATS["cabling.csv"] + "a1,2,r2-sw1\n")


def test_spellings_of_one_host_are_one_node():
    made = build(plain(r1="A1,a2.example.com,a3"), measured(r1="a[1-3]"), configured=RACKS["r1"])
    assert blocks(made) == {"r1": RACKS["r1"]}


@pytest.mark.parametrize(
    "leaves",
    [
        [("a1 c1", "f0"), ("b1 d1", "f0")],
        [("a1", "f0"), ("b1", "f1"), ("c1", "f0"), ("d1", "f1")],
    ],
)
def test_racks_on_one_leaf_or_else_one_spine_become_neighbours(leaves):
    lines = []
    for number, (hosts, spine) in enumerate(leaves):
        lines += [f'Switch\t65 "S-0{number}"\t# "leaf"', f'[9]\t"S-{spine}"[1]\t# "spine" lid 2']
        lines += [f'[1]\t"H-0a"[1](0a) \t# "{host} mlx5_0" lid 1 4xNDR' for host in hosts.split()]
    made = build(plain(r1="a1", r2="b1", r3="c1", r4="d1"), "\n".join(lines))
    assert (list(blocks(made)), sizes(made)) == (["r1", "r3", "r2", "r4"], [1, 2])


def test_a_short_rack_is_written_from_25_05_and_left_out_loudly_before():
    inventory = plain(r1="a[01-18]", r2="b[01-16]")
    assert len(blocks(build(inventory, release=Release(25, 5)))["r2"]) == 16
    made = build(inventory, release=OLD)
    assert (list(blocks(made)), sizes(made)) == (["r1"], [18])
    assert "RACK r2 IS LEFT OUT" in messages(made)
    assert "# LEFT OUT" in made.text


@pytest.mark.parametrize(
    ("inventory", "configured"),
    [
        (plain(r1="a[01-18]", r2="b[01-06,08-18]"), "a[01-18],b[01-18],login1"),
        (plain(r1="n[01-18]", r2="n[19-24,26-36]"), "n[01-40]"),
    ],
)
def test_before_25_05_slurm_conf_completes_a_short_rack(inventory, configured):
    made = build(inventory, release=OLD, configured=expand(configured))
    assert [len(nodes) for nodes in blocks(made).values()] == [18, 18]


def test_a_host_that_slurm_lacks_does_not_count_towards_its_rack():
    made = build(plain(r1="a[1-3]", r2="b[1-3]"), release=OLD, configured=expand("a[1-3],b[1-2]"))
    assert list(blocks(made)) == ["r1"]
    assert "b3: in r2, but not in slurm.conf" in messages(made)


@pytest.mark.parametrize(
    ("inventory", "base"),
    [
        (plain(r1="a[1-17]", r2="b[1-17]"), 18),
        (plain(r1="a[1-18]", r2="b[1-19]"), 18),
        (plain(r1="a[1-9]", r2="b[1-9]", r3="c[1-18]"), 18),
        (plain(r1="a[1-9]", r2="b[1-9]", r3="c[1-10]"), 9),
        (plain(r1="a[1-16]", r2="b[1-16]"), 16),
        (measured(r1="a[1-16]", r2="b[1-15]"), 18),
    ],
    ids=range(6),
)
def test_the_base_size_is_that_of_a_full_rack(inventory, base):
    assert sizes(build(inventory)) == [base]


def test_nothing_is_written_when_no_rack_would_load():
    with pytest.raises(NvlError, match=r"no rack is left for Slurm 24\.11"):
        build(plain(r1="a[1-3]"), release=OLD, rack_size=18)


@pytest.mark.parametrize("release", [OLD, NEW])
def test_a_node_that_is_down_keeps_its_place(release):
    before = build(measured(r1="a[1-3]", r2="b[1-3]")).text
    assert build(measured(r1="a[1-2]", r2="b[2-3]"), previous=before, release=release).text == before
    assert blocks(build(measured(r1="a[1-2]", r2="b[1-3]"), plain(r1="a[1-3]", r2="b[1-3]"))) == RACKS


def test_a_replaced_or_struck_node_goes():
    before = build(plain(r1="a[1-3]", r2="b[1-3]")).text
    assert blocks(build(measured(r1="a[1-2],a9", r2="b[1-3]"), previous=before))["r1"] == ["a1", "a2", "a9"]
    assert blocks(build(plain(r1="a[1-2]", r2="b[1-3]"), previous=before))["r1"] == ["a1", "a2"]


def test_block_names_outlive_changes_to_nodes_and_racks():
    def name_of(node, inventory, **options):
        return build(inventory, **options).layout.topology.block_of_node()[node]

    before = measured(r1="a[1-3]", r2="b[1-3]")
    assert name_of("b2", before) == name_of("b2", measured(r0="z[1-3]", r2="b[2-4]"))
    # A fabric manager's restart can bring a new UUID.
    assert name_of("b2", before) == name_of(
        "b2", measured(r7="a[1-3]", r8="b[1-3]"), previous=build(before).text
    )


def test_a_previous_file_of_other_nodes_lends_nothing():
    assert sizes(build(plain(r1="a[1-3]"), previous="BlockName=x Nodes=z[1-18]\nBlockSizes=18\n")) == [3]


@pytest.mark.parametrize(
    ("groups", "release", "order", "block_sizes"),
    [
        ("xyxy", OLD, "r1 r3 r2 r4", [2, 4]),
        ("xyxyx", NEW, "r1 r3 r5 x-pad1 r2 r4", [2, 8]),
        ("xyxyx", OLD, "r1 r3 r5 r2 r4", [2]),
        ("xyy", OLD, "r2 r3 r1", [2, 4]),
    ],
)
def test_groups_start_aligned_runs(groups, release, order, block_sizes):
    made = build(grouped(groups), release=release)
    assert (" ".join(blocks(made)), sizes(made)) == (order, block_sizes)


def test_an_existing_file_keeps_its_order_and_sizes_when_a_rack_goes():
    before = build(grouped("xyxy")).text
    made = build(plain(r1="r1n[1-2]", r2="r2n[1-2]", r4="r4n[1-2]"), previous=before)
    assert [(name, len(nodes)) for name, nodes in blocks(made).items()] == [
        ("r1", 2),
        ("r3", 0),
        ("r2", 2),
        ("r4", 2),
    ]


def test_yaml_has_topologies_for_small_racks_and_for_no_rack_and_keeps_the_sites_own():
    own = "- topology: ib\n  tree:\n    switches:\n    - switch: s1\n      nodes: a[1-4]\n"
    inventory = plain(r1="a[1-4]", r2="b[1-2]") + "cpu1,\ncpu2,\na1,r1\n"
    made = build(inventory, form="yaml", previous=own)
    file = slurm_file.parse(made.text, "t", "yaml")
    assert list(file.entries) == ["racks", "small-racks", "flat", "ib"]
    assert [topology.sizes for topology in file.topologies] == [[4], [2]]
    assert "Topology=flat: cpu[1-2]" in made.text
    assert build(inventory, form="yaml", previous=made.text).text == made.text


@pytest.mark.parametrize(("release", "form"), [(Release(23, 11), "conf"), (OLD, "yaml")])
def test_a_release_that_cannot_read_the_file_is_refused(release, form):
    with pytest.raises(NvlError, match=str(release)):
        build(plain(r1="a1"), release=release, form=form)


@pytest.mark.parametrize("seed", range(20))
def test_any_site_gives_a_loadable_file_in_any_order_and_again_the_same(seed):
    rng = random.Random(seed)
    rows, lines = [], []
    for rack in range(1, rng.randint(3, 9)):
        group = rng.choice(["x", "y", "z", ""])
        for tray in range(4 if rack == 1 else rng.choice([4, 4, 4, 3, 2])):
            rows.append(f"r{rack}n{tray},r{rack},{group}\n")
            if rng.random() < 0.8:
                lines.append(f"r{rack}n{tray}: {uuid(str(rack))}\n")
    nodes = {row.partition(",")[0] for row in rows}
    for release, form in ((Release(24, 5), "conf"), (NEW, "conf"), (NEW, "yaml")):
        texts = set()
        for previous in (None, None, "own"):
            inputs = [
                "node,rack,group\n" + "".join(rng.sample(rows, len(rows))),
                "".join(rng.sample(lines, len(lines))),
            ]
            made = build(*rng.sample(inputs, 2), release=release, form=form, previous=previous and min(texts))
            texts.add(made.text)
        assert len(texts) == 1
        site = TargetSlurm(release, SlurmConf("slurm.conf", nodes, topology_plugin="topology/block"))
        assert {finding.level for finding in lint(slurm_file.parse(made.text, "t", form), site)} <= {"note"}
        left_out = {node for block in made.layout.left_out for node in block.nodes}
        assert made.layout.topology.block_of_node().keys() | left_out == nodes
