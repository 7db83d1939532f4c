"""`nvl health reset`: an admin lets the drains go on after a storm."""

from collections import defaultdict

from slurm_nvl.errors import UsageError
from slurm_nvl.model import hostlist
from slurm_nvl.policy.drains.cluster_health import ClusterHealth
from slurm_nvl.slurm.client import SlurmClient


def reset(slurm: SlurmClient, health: ClusterHealth, rack: str = "") -> list[str]:
    """Mark nvl's drains as seen, so that the limits count from zero. Returns the nodes, which stay out."""
    if rack and rack not in health.racks:
        raise UsageError(f"Slurm has no rack {rack!r}.\n`scontrol show topology` lists them.")
    groups = defaultdict(list)
    for node, reason in health.counted().items():
        if not reason.is_claim and rack in ("", health.rack_of.get(node)):
            groups[str(reason._replace(seen=True))].append(node)
    for text, nodes in groups.items():
        slurm.update_nodes(nodes, reason=text)
    return sorted((node for nodes in groups.values() for node in nodes), key=hostlist.natural_key)
