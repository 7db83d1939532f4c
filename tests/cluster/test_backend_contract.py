"""What every back end must do. The calls run inside the lab, where Slurm is."""

import json
import time

import pytest
from lab import roots, wait_for

from slurm_nvl.policy.defrag.constraints import gpus_in

_PRELUDE = """
import json, sys
from slurm_nvl.slurm.command_client import CommandClient
from slurm_nvl.slurm.connect import connect
from slurm_nvl.slurm.errors import SlurmDownError
from slurm_nvl.slurm.errors import SlurmError

def attempt(action, *arguments):
    try:
        return action(*arguments)
    except SlurmError as error:
        return "down" if isinstance(error, SlurmDownError) else "refused"

def plain(records):
    return [each._asdict() | {"ref": getattr(each, "ref", "")} for each in records]

slurm = connect()
print(json.dumps(eval(sys.argv[1]), default=sorted))
"""
only_pyslurm = pytest.mark.parametrize("backend", ["pyslurm"], indirect=True)


class Slurm:
    def __init__(self, lab, folder, backend):
        self.lab, self.folder = lab, folder
        self.env = {"NVL_CONFIG": lab.write(folder / "nvl.yaml", f"slurm: {{backend: {backend}}}")}

    def call(self, expression, says=""):
        """A back end that fell back would say so."""
        done = self.lab.run(["python3", "-c", _PRELUDE, expression], user="root", env=self.env)
        assert says in done.stderr if says else not done.stderr
        return json.loads(done.stdout)

    def jobs(self, *arguments):
        return self.call(f"plain(slurm.jobs(*{arguments!r}))")

    def submit(self, *options):
        argv = ["sbatch", "--parsable", *options, "--wrap=sleep 600"]
        return self.lab.run(argv, cwd=self.folder).stdout.strip()

    def scontrol(self, *words):
        return self.lab.run(["scontrol", *words], user="root").stdout


@pytest.fixture(params=["commands", "pyslurm"])
def backend(request, release):
    (root,) = roots.layers(release)
    if request.param == "pyslurm" and not any(root.glob("usr/local/lib/python3*/dist-packages/pyslurm")):
        pytest.skip("the lab has no pyslurm")
    return request.param


@pytest.fixture
def slurm(backend, cluster, workdir):
    return Slurm(cluster, workdir, backend)


def test_records_hold_what_was_submitted(slurm, cluster, release):
    comment = 'two\nlines | "quoted" JobId=1'
    plain = slurm.submit("-H", "-N8", "--segment=4", "-t1-02", "-xr1n01", f"--comment={comment}")
    het = slurm.submit("-H", "-N2,3", "--no-requeue", ":", "-N2")
    array = slurm.submit("-H", "--array=4-9")
    slurm.scontrol("update", "nodename=r2n03", "state=drain", "reason=nvl: test")

    (first, leader, component, tasks), unknown, nodes = slurm.call(
        "plain(slurm.jobs()), slurm.jobs(['999999']),"
        "{name: [node.in_service, node.reason] for name, node in slurm.nodes().items()}"
    )

    assert (first["ref"], first["comment"], first["user"], first["priority"]) == (plain, comment, "ada", 0)
    assert (first["node_count"], first["excluded_nodes"], first["time_limit_seconds"]) == (8, "r1n01", 93600)
    assert first["segment"] == (None if release == "24.11" else 4)
    assert (leader["ref"], leader["max_nodes"], leader["requeue"]) == (het, 3, False)
    assert (component["ref"], component["het_offset"], tasks["ref"]) == (het, 1, f"{array}_4")
    assert unknown == []
    assert nodes == dict.fromkeys(cluster.nodes, [True, ""]) | {"r2n03": [False, "nvl: test"]}  # noqa: RUF024
    slurm.scontrol("update", "nodename=r2n03", "state=undrain")

    state = f"[job.state for job in slurm.jobs(ended=ENDED) if job.ref == '{plain}']"
    listed, lately = state.replace("ENDED", "False"), state.replace("ENDED", "True")
    steps = f"slurm.cancel('{plain}'), slurm.requeue('{plain}'), {listed}, {lately}"
    seen = slurm.call(f"{steps}, slurm.requeue('{plain}', even_if_ended=True), {listed}")
    assert seen == [None, None, [], ["CANCELLED"], None, ["PENDING"]]


def test_a_job_is_reserved_for_requeued_and_released(slurm):
    job = slurm.submit("-N2", "-t5")
    wait_for(lambda: slurm.jobs()[0]["state"] == "RUNNING", "the job")
    reserve = "attempt(slurm.reserve, 'kept', ['r1n01', 'r1n02'], 'ada', 0, 90)"
    *answers, ((name, nodes, start, end),) = slurm.call(f"{reserve}, {reserve}, slurm.reservations()")
    assert (answers, name, nodes, end - start) == ([None, "refused"], "kept", "r1n[01-02]", 120)
    shown = slurm.scontrol("show", "reservation").split()
    assert {"Flags=FLEX,IGNORE_JOBS,SPEC_NODES,NO_HOLD_JOBS_AFTER_END", "Users=ada"} <= set(shown)

    slurm.call(f"slurm.bind('{job}', 'kept'), slurm.requeue('{job}')")
    wait_for(lambda: slurm.jobs()[0]["eligible_time"] > time.time() + 60, "Slurm's delay")
    refusal, *_, (record,), reservations = slurm.call(
        f"attempt(slurm.unreserve, 'kept'), slurm.start_in('{job}', 1), slurm.bind('{job}', ''),"
        f"slurm.unreserve('kept'), plain(slurm.jobs(['{job}'])), slurm.reservations()"
    )

    assert (refusal, record["restarts"], record["reservation"], reservations) == ("refused", 1, "", [])
    assert record["eligible_time"] < time.time() + 2


@pytest.mark.parametrize("backend", ["commands"], indirect=True)
def test_a_task_keeps_its_name_when_the_next_leaves_the_array_between_two_queries(slurm):
    array = slurm.submit("-H", "--array=1-9")
    slurm.scontrol("update", f"jobid={array}_1", "comment=first")  # which gives it a record of its own
    meddler = f'#!/bin/sh\n/usr/bin/squeue "$@"\ncase "$*" in *--array*) scontrol release {array}_2; esac\n'
    slurm.lab.write(slurm.folder / "squeue", meddler)
    slurm.env["PATH"] = f"{slurm.folder}:/usr/bin"

    records = sorted((job["ref"], job["comment"]) for job in slurm.jobs())

    assert records[:2] == [(f"{array}_1", "first"), (f"{array}_2", "")]


def meaning(record):
    """pyslurm gives memory in megabytes, and a count with each GRES."""
    if "gres" in record:
        return record | {"gres": gpus_in(record["gres"])}
    tres = {item for item in record["tres"].split(",") if not item.startswith("mem=")}
    return record | {"tres": tres, "tres_per_node": gpus_in(record["tres_per_node"])}


@only_pyslurm
def test_both_back_ends_read_the_same(slurm):
    slurm.scontrol("update", "nodename=r1n[01-06]", "availablefeatures=a,b", "activefeatures=a,b")
    slurm.scontrol("update", "nodename=r4n06", "state=down", "reason=no cable")
    slurm.scontrol("create", "reservation=later", "nodes=r4n01", "users=bob", "start=now+9999", "duration=5")
    running = slurm.submit("-N2", "--gres=gpu:2", "-Ca&b", "-t5", "--job-name=größe")
    slurm.submit("-N1", "--exclusive", "--gres=gpu", "-t5", ":", "-N2", "--gpus-per-node=4")
    slurm.submit("--array=0-9%2", "--nice=5", "-t5")
    slurm.submit(f"--dependency=afterok:{running}", "-wr2n01", "-N2-4")
    slurm.submit("--dependency=singleton", "--job-name=größe")
    slurm.lab.run(["scancel", slurm.submit("-H")])
    wait_for(lambda: [job["state"] for job in slurm.jobs()].count("RUNNING") == 5, "five records to run")

    reading = "plain(it.jobs(ended=True)) + plain(sorted(it.nodes().values())), it.reservations()"
    readings = f"[({reading}) for it in (CommandClient(), slurm, CommandClient())]"
    undisturbed = wait_for(lambda: (seen := slurm.call(readings))[0] == seen[2] and seen, "a still moment")

    (records, reservations), (own_records, own_reservations), _ = undisturbed
    assert list(map(meaning, own_records)) == list(map(meaning, records))
    assert own_reservations == reservations != []
    slurm.scontrol("update", "nodename=r1n[01-06]", "activefeatures=", "availablefeatures=")


@only_pyslurm
def test_a_name_that_is_not_utf8_is_read_by_the_commands(slurm):
    slurm.submit("-H", "--job-name=caf\udce9")

    assert slurm.call("slurm.jobs()[0].name", says="UnicodeDecodeError") == "caf\ufffd"


@only_pyslurm
def test_a_controller_that_is_down_is_no_refusal(slurm, cluster):
    cluster.stop_controller()

    assert slurm.call("attempt(slurm.unreserve, 'kept')") == "down"
