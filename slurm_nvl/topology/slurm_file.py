"""topology.conf, topology.yaml and `scontrol show topology` as values.

Reading is forgiving and keeps a list of what Slurm would not forgive, so that one reader serves
both the inventory and the lint.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from slurm_nvl.model import hostlist
from slurm_nvl.slurm.conf_file import Statement, statements
from slurm_nvl.topology.findings import Finding, Level, place

Form = Literal["conf", "yaml", "scontrol"]

MAX_NODES = 250_000  # from the host ranges of one file

_SCONTROL = re.compile(r"^(?:BlockName=\S+ BlockIndex=|SwitchName=\S+ Level=)", re.MULTILINE)
_CONF = re.compile(r"^[ \t]*(?:(?:BlockName|BlockSizes|SwitchName)[ \t]*=|include[ \t]+\S+$)", re.I | re.M)
_YAML = re.compile(r"""^[ \t]*[-\[][ \t{]*["']?topology["']?[ \t]*:|^[ \t]+topology:[ \t]*\S""", re.I | re.M)
_TOPOLOGY_TYPES = ("block", "flat", "tree", "ring", "torus3d")
_TRUE = ("true", "yes", "y", "t", "on")


@dataclass(frozen=True)
class Block:
    name: str
    nodes: tuple[str, ...]  # none in a block that only pads a group
    line: int = field(default=0, compare=False)
    remark: str = field(default="", compare=False)


@dataclass
class BlockTopology:
    blocks: list[Block] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    name: str = "racks"
    is_default: bool = True

    def block_of_node(self) -> dict[str, str]:
        return {node: block.name for block in self.blocks for node in block.nodes}

    @property
    def base_size(self) -> int:
        """Without BlockSizes, Slurm takes the first block's size."""
        return self.sizes[0] if self.sizes else next((len(b.nodes) for b in self.blocks if b.nodes), 0)


@dataclass
class TopologyFile:
    path: str
    form: Form
    topologies: list[BlockTopology] = field(default_factory=list)
    entries: dict[str, Any] = field(default_factory=dict)  # topology.yaml's, of every type, by name
    uplinks: list[tuple[str, str]] = field(default_factory=list)  # from a tree: node, leaf switch
    findings: list[Finding] = field(default_factory=list)
    _expanded: int = 0

    @property
    def main(self) -> BlockTopology:
        """The block topology that holds the racks: the cluster's default, else the first."""
        return min(self.topologies, key=lambda topology: not topology.is_default, default=BlockTopology())

    def flag(self, level: Level, line: int, message: str) -> None:
        self.findings.append(Finding(level, f"{place(self.path, line)}: {message}"))

    def expand(self, text: str, line: int) -> tuple[str, ...]:
        if self._expanded > MAX_NODES:
            return ()
        try:
            nodes = () if text == "(null)" else tuple(hostlist.expand(text, MAX_NODES))
        except hostlist.HostListError as error:
            self.flag("fatal", line, str(error))
            return ()
        self._expanded += len(nodes)
        if self._expanded > MAX_NODES:
            self.flag("fatal", line, f"the file's host lists name more than {MAX_NODES:,} hosts.")
        return nodes


def form_of(text: str) -> Form | None:
    if _SCONTROL.search(text):
        return "scontrol"
    return "conf" if _CONF.search(text) else "yaml" if _YAML.search(text) else None


def parse(text: str, path: str, form: Form) -> TopologyFile:
    file = TopologyFile(path, form)
    if form == "yaml":
        _read_yaml(text, file)
    else:
        file.topologies.append(BlockTopology())
        for statement in statements(text, path):
            (_read_conf_line if form == "conf" else _read_scontrol_line)(statement, file)
    return file


def _sizes(words: list[Any], line: int, file: TopologyFile) -> list[int]:
    if all(isinstance(word, str) and re.fullmatch(r"0*[1-9][0-9]{0,8}", word) for word in words):
        return [int(word) for word in words]
    file.flag("fatal", line, f"block sizes must be whole numbers above 0, not {words!r:.60}.")
    return []


def _read_conf_line(statement: Statement, file: TopologyFile) -> None:
    line, values = statement.line, dict(statement.pairs)
    first = statement.pairs[0][0] if statement.pairs else ""
    if first == "switchname":
        file.uplinks += [(node, values[first]) for node in file.expand(values.get("nodes", ""), line)]
        file.flag("fatal", line, "SwitchName belongs to topology/tree, not to topology/block.")
        return
    known = ("blockname", "nodes", "blocksizes") if first == "blockname" else ("blocksizes",)
    strays = [f"{key}={value}" for key, value in statement.pairs if key not in known]
    if strays or statement.leftover:
        file.flag(
            "fatal",
            line,
            f"Slurm cannot read {' '.join([*strays, statement.leftover]).strip()!r:.60}.\n"
            "A line is `BlockName=NAME Nodes=LIST` or `BlockSizes=18,72`, with no space inside a list.",
        )
    elif len(values) < len(statement.pairs):
        file.flag("silent", line, "a key is repeated, and only one of its values counts.")
    if first == "blockname":
        if "=" in values[first]:
            file.flag("silent", line, f"all of {values[first]!r:.60} is taken for the block's name.")
        file.main.blocks.append(Block(values[first], file.expand(values.get("nodes", ""), line), line))
    if "blocksizes" in values:
        if file.main.sizes:
            file.flag("silent", line, "BlockSizes is given twice, and only the last counts.")
        file.main.sizes = _sizes(values["blocksizes"].rstrip(",").split(","), line, file)


def _read_scontrol_line(statement: Statement, file: TopologyFile) -> None:
    line, values = statement.line, dict(statement.pairs)
    if "blockname" in values:
        file.main.blocks.append(Block(values["blockname"], file.expand(values.get("nodes", ""), line), line))
    elif "switchname" in values and values.get("level") == "0":
        file.uplinks += [(node, values["switchname"]) for node in file.expand(values.get("nodes", ""), line)]
    if "blocksize" in values:
        file.main.sizes = sorted({*file.main.sizes, *_sizes([values["blocksize"]], line, file)})


def _read_yaml(text: str, file: TopologyFile) -> None:
    from slurm_nvl.yaml_text import load_all  # only YAML pays for the import

    documents = load_all(text, file.path)
    if len(documents) != 1 or not isinstance(documents[0], list) or not documents[0]:
        file.flag("fatal", 0, "topology.yaml must be one list of `- topology: NAME` entries, and not empty.")
        return
    for entry in documents[0]:
        fields = _fields(entry, ("topology", "cluster_default", *_TOPOLOGY_TYPES), file)
        name, line = fields.get("topology"), getattr(entry, "line", 0)
        if not name or not isinstance(name, str):
            file.flag("fatal", line, "an entry has no `topology: NAME`.")
            continue
        if name in file.entries:
            file.flag("silent", line, f"a second topology is called {name!r:.40}, and is never used.")
            continue
        file.entries[name] = entry
        if sum(fields.get(kind, "false") != "false" for kind in _TOPOLOGY_TYPES) != 1:
            file.flag("fatal", line, f"topology {name!r:.40} needs one of {', '.join(_TOPOLOGY_TYPES)}.")
        if "block" in fields:
            topology = BlockTopology(name=name, is_default=is_default(fields))
            _read_yaml_blocks(fields["block"], topology, file)
            file.topologies.append(topology)
        elif isinstance(fields.get("tree"), dict):
            for switch in _items(fields["tree"].get("switches")):
                if isinstance(switch, dict) and isinstance(switch.get("nodes"), str):
                    leaf = str(switch.get("switch"))
                    file.uplinks += [(node, leaf) for node in file.expand(switch["nodes"], line)]
    if sum(map(is_default, file.entries.values())) > 1:
        file.flag("silent", 0, "several topologies are the cluster_default, and only the first counts.")


def is_default(entry: dict[str, Any]) -> bool:
    return str(entry.get("cluster_default")).lower() in _TRUE


def _read_yaml_blocks(value: Any, topology: BlockTopology, file: TopologyFile) -> None:
    fields = _fields(value, ("block_sizes", "blocks"), file)
    topology.sizes = _sizes(_items(fields.get("block_sizes")), getattr(value, "line", 0), file)
    for item in _items(fields.get("blocks")):
        block, line = _fields(item, ("block", "nodes"), file), getattr(item, "line", 0)
        name, nodes = block.get("block", ""), block.get("nodes") or ""
        if not isinstance(nodes, str):
            file.flag("fatal", line, 'nodes must be one host list, such as "n[01-18]".')
            nodes = ",".join(node for node in _items(nodes) if isinstance(node, str))
        topology.blocks.append(Block(name if isinstance(name, str) else "", file.expand(nodes, line), line))


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _fields(value: Any, known: tuple[str, ...], file: TopologyFile) -> dict[str, Any]:
    if not isinstance(value, dict):
        file.flag("fatal", 0, f"expected the keys {', '.join(known)}, not {value!r:.40}.")
        return {}
    for key in value:
        if key not in known:
            line = getattr(value, "lines", {}).get(key, 0)
            file.flag("silent", line, f"Slurm has no key {key!r:.40} here; it knows {', '.join(known)}.")
    return {key.lower(): item for key, item in value.items()}
