"""What every back end must do. The calls run inside the lab, where Slurm is."""

import json
import time

from lab import wait_for

_PRELUDE = """
import json, sys
from slurm_nvl.slurm.backend import connect
from slurm_nvl.slurm.command import SlurmError
try:
    print(json.dumps(eval(sys.argv[1], {"slurm": connect()}), default=sorted))
except SlurmError:
    print('"refused"')
"""


def call(cluster, expression):
    return json.loads(cluster.run(["python3", "-c", _PRELUDE, expression], user="root").stdout)


def jobs(cluster, *arguments):
    return call(cluster, f"[job._asdict() | {{'ref': job.ref}} for job in slurm.jobs(*{arguments!r})]")


def submit(cluster, workdir, *options):
    return cluster.run(["sbatch", "--parsable", *options, "--wrap=sleep 600"], cwd=workdir).stdout.strip()


def test_records_hold_what_was_submitted(cluster, workdir, release):
    comment = 'two\nlines | "quoted" JobId=1'
    plain = submit(cluster, workdir, "-H", "-N8", "--segment=4", "-t1-02", "-xr1n01", f"--comment={comment}")
    het = submit(cluster, workdir, "-H", "-N2,3", "--no-requeue", ":", "-N2")
    array = submit(cluster, workdir, "-H", "--array=4-9")
    cluster.run(["scontrol", "update", "nodename=r2n03", "state=drain", "reason=nvl: test"], user="root")

    first, leader, component, tasks = jobs(cluster)

    assert (first["ref"], first["comment"], first["user"], first["priority"]) == (plain, comment, "ada", 0)
    assert (first["node_count"], first["excluded_nodes"], first["time_limit_seconds"]) == (8, "r1n01", 93600)
    assert first["segment"] == (None if release == "24.11" else 4)
    assert (leader["ref"], leader["max_nodes"], leader["requeue"]) == (het, 3, False)
    assert (component["ref"], component["het_offset"], tasks["ref"]) == (het, 1, f"{array}_4")
    assert jobs(cluster, ["999999"]) == []
    nodes = call(cluster, "{name: [node.in_service, node.reason] for name, node in slurm.nodes().items()}")
    assert nodes == dict.fromkeys(cluster.nodes, [True, ""]) | {"r2n03": [False, "nvl: test"]}  # noqa: RUF024


def test_a_job_is_reserved_for_requeued_and_released(cluster, workdir):
    job = submit(cluster, workdir, "-N2", "-t5")
    wait_for(lambda: jobs(cluster)[0]["state"] == "RUNNING", "the job")
    reserve = "slurm.reserve('kept', ['r1n01', 'r1n02'], 'ada', 0, 90)"
    assert [call(cluster, reserve), call(cluster, reserve)] == [None, "refused"]
    ((name, nodes, start, end),) = call(cluster, "slurm.reservations()")
    assert (name, nodes, end - start) == ("kept", "r1n[01-02]", 120)

    call(cluster, f"slurm.bind('{job}', 'kept'), slurm.requeue('{job}')")
    wait_for(lambda: jobs(cluster)[0]["eligible_time"] > time.time() + 60, "Slurm's delay")
    assert call(cluster, "slurm.unreserve('kept')") == "refused"
    call(cluster, f"slurm.make_eligible('{job}'), slurm.bind('{job}', ''), slurm.unreserve('kept')")

    (record,) = jobs(cluster, [job])
    assert (record["restarts"], record["reservation"]) == (1, "")
    assert record["eligible_time"] < time.time() + 2
    assert call(cluster, "slurm.reservations()") == []
