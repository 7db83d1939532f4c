"""What the warden raises, and `nvl health status` shows."""

from slurm_nvl.policy.drains.cluster_health import ClusterHealth


def find_alerts(health: ClusterHealth) -> list[str]:
    """What needs an admin."""
    found = []
    for node, reason in health.reasons.items():
        if reason.is_rack_fault and not reason.seen:
            found.append(reason.headline)
        elif reason.stays_out and not reason.seen:
            found.append(
                f"{node} keeps failing, and stays out until it is resumed by hand: {reason.headline}"
            )
    # Claims come and go within a second, and reach no limit.
    if not any(reason.is_claim for reason in health.reasons.values()):
        limits = [health.limit_on_node(node) for node, record in health.nodes.items() if not record.is_out]
        limits += [health.limit_on_rack(rack) for rack in health.racks]
        found += [
            f"STORM: health.{limit}, so no more are drained until `nvl health reset`"
            for limit in limits
            if limit
        ]
    return list(dict.fromkeys(found))
