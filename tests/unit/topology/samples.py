"""One small site, two racks of three nodes, written in every format. All of it is made up."""

import json

from slurm_nvl.slurm.conf_file import SlurmConf
from slurm_nvl.slurm.releases import Release
from slurm_nvl.topology import slurm_file
from slurm_nvl.topology.generate import generate
from slurm_nvl.topology.layout import TargetSlurm
from slurm_nvl.topology.readers import read

OLD, NEW = Release(24, 11), Release(26, 5)
RACKS = {"r1": ["a1", "a2", "a3"], "r2": ["b1", "b2", "b3"]}
NODES = [(node, rack) for rack, nodes in RACKS.items() for node in nodes]
NO_DOMAIN = "00000000-0000-0000-0000-000000000000"


def uuid(rack):
    return f"{rack.encode().hex():0>8}-1c2d-4e5f-8a9b-0c1d2e3f4a5b"


def build(*texts, release=NEW, form="conf", previous=None, configured=None, rack_size=None):
    """The topology from inventories called in0, in1..."""
    conf = None if configured is None else SlurmConf("slurm.conf", set(configured))
    former = previous and slurm_file.parse(previous, "previous", slurm_file.form_of(previous))
    sources = [read(text, f"in{number}") for number, text in enumerate(texts)]
    return generate(sources, TargetSlurm(release, conf, rack_size), form, former)


def blocks(made):
    return {block.name: list(block.nodes) for block in made.layout.topology.blocks}


def messages(made, level="problem"):
    return "\n".join(finding.message for finding in made.findings if finding.level == level)


def smi_xml(domain, clique="32766", state="Completed", status="Success"):
    gpu = (
        f'\t<gpu id="0">\n\t\t<uuid>GPU-{uuid("zz")}</uuid>\n\t\t<fabric>\n\t\t\t<state>{state}</state>\n'
        f"\t\t\t<status>{status}</status>\n\t\t\t<cliqueId>{clique}</cliqueId>\n"
        f"\t\t\t<clusterUuid>{domain}</clusterUuid>\n\t\t</fabric>\n\t</gpu>\n"
    )
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>\n{gpu * 2}</nvidia_smi_log>\n'


def smi_text(domain):
    gpu = (
        f"GPU 00000008:01:00.0\n    GPU UUID : GPU-{uuid('zz')}\n    Fabric\n        State    : Completed\n"
        f"        Status   : Success\n        CliqueId : 32766\n        ClusterUUID : {domain}\n"
        "    Processes : None\n"
    )
    return f"\n==============NVSMI LOG==============\n\nAttached GPUs : 2\n{gpu * 2}"


def smi_csv(domain):
    return "name, fabric.clusterUuid, fabric.cliqueId\n" + f"NVIDIA GB200, {domain}, 32766\n" * 2


def pdsh(output):
    """Nodes answer at once, so their lines are interleaved."""
    answers = [[f"{node}: {line}\n" for line in output(uuid(rack)).splitlines()] for node, rack in NODES]
    return "".join(line for lines in zip(*answers, strict=True) for line in lines)


def clush(output):
    rule = "-" * 15
    return "".join(f"{rule}\n{nodes[0][0]}[1-3] (3)\n{rule}\n{output(uuid(r))}" for r, nodes in RACKS.items())


def table(header, row):
    return (
        header
        + "\n"
        + "".join(row.format(node=node, rack=rack, uuid=uuid(rack)) + "\n" for node, rack in NODES)
    )


def records(record, key=None):
    items = [record(node, rack) for node, rack in NODES]
    return json.dumps({key: items} if key else items, indent=1)


def kubernetes(node, rack):
    return {"metadata": {"name": node, "labels": {"nvidia.com/gpu.clique": f"{uuid(rack)}.32766"}}}


def google(node, rack):
    place = {"block": "pod", "subblock" if rack == "r1" else "subBlock": rack}
    return {"name": node, "resourceStatus": {"physicalHostTopology": place}}


FORMATS = {
    "plain.csv": table("node,rack", "{node},{rack}"),
    "plain.yaml": "racks:\n  - name: r1\n    nodes: a[1-3]\n  - name: r2\n    nodes: [b1, b2, b3]\n",
    "mapping.yaml": "racks:\n  r1: a[1-3]\n  r2: {nodes: 'b[1-3]'}\n",
    "plain.json": json.dumps({"racks": [{"name": rack, "nodes": nodes} for rack, nodes in RACKS.items()]}),
    "pdsh-xml.txt": pdsh(smi_xml),
    "pdsh-q.txt": pdsh(smi_text),
    "pdsh-csv.txt": pdsh(smi_csv),
    "pdsh-grep.txt": pdsh(lambda domain: f"        ClusterUUID    : {domain}\n        CliqueId : 7"),
    "pdsh-noheader.txt": pdsh(lambda domain: f"{domain}, 32766\n" * 2),
    "clush-q.txt": clush(smi_text),
    "clush-csv.txt": clush(smi_csv),
    "host-uuid.txt": table("", "{node}: {uuid}"),
    "host-uuid.csv": table("node,cluster_uuid,clique_id", "{node},{uuid},32766"),
    "nmx.json": records(lambda node, rack: {"Name": node, "DomainUUID": uuid(rack), "LocationInfo": {}}),
    "cabling.csv": table("node,gpu,switch", "{node},0,{rack}-sw1\n{node},1,{rack}-sw2"),
    "kubernetes.json": records(kubernetes, "items"),
    "aws.json": records(
        lambda node, rack: {"InstanceId": node, "CapacityBlockId": f"cb-{rack}", "NetworkNodes": ["x", rack]},
        "Instances",
    ),
    "google.json": records(google),
    "netbox.json": records(
        lambda node, rack: {"name": node, "rack": {"name": rack}, "position": 1}, "results"
    ),
    "netbox.csv": table("Name,Status,Role,Rack,Position (U)", "{node},Active,Compute,{rack},4.0")
    + "sw1,Active,NVLink Switch,r1,20.0\n",
    "topology.conf": "BlockName=r1 Nodes=a[1-3]\nblockname=r2 \\\n nodes=b[1-3] # new\nBlockSizes=3\n",
    "topology.yaml": "- topology: t\n  block:\n    block_sizes: [3]\n    blocks:\n"
    "      - block: r1\n        nodes: a[1-3]\n      - block: r2\n        nodes: b[1-3]\n",
    "scontrol.txt": "BlockName=r1 BlockIndex=0 Nodes=a[1-3] BlockSize=3\n"
    "BlockName=r2 BlockIndex=1 Nodes=b[1-3] BlockSize=3\n",
}
