"""The hooks and the warden on real Slurm, installed as a site would. Only the GPUs are simulated."""

import contextlib
import json
import re

import pytest
import yaml
from lab import gpus, wait_for
from lab.config import FRAGMENTS

from slurm_nvl.model import hostlist
from slurm_nvl.model.tag import JobTag
from tests.cluster.runs import Run, script, set_down

LOG = "/run/health.log"
QUICK = {
    "poll_seconds": 1,
    "warden_seconds": 0.3,
    "confirm_seconds": 1,
    "return_seconds": 0,
    "patience_seconds": 1,
    "max_returns": 1,
    "max_drains_per_rack": 3,
    "log_file": LOG,
}
SITE_PROLOG = "Prolog=/usr/bin/mktemp"
IMEX = (FRAGMENTS / "imex/30-imex.conf").read_text()

pytestmark = pytest.mark.lab(
    racks=2, hooks=True, nvl_yaml=yaml.safe_dump({"health": QUICK}), slurm_conf=[IMEX, SITE_PROLOG]
)


@pytest.fixture(autouse=True)
def _empty_logs(cluster):
    for node in ["head", *cluster.nodes]:
        cluster.path(LOG, node).write_text("")


def configure(cluster, **settings):
    draft = cluster.etc / "nvl.new"
    draft.write_text(yaml.safe_dump({"health": QUICK | settings}))
    draft.chmod(0o644)
    draft.replace(cluster.etc / "nvl.yaml")


def root(cluster, *argv, node=None, **options):
    return cluster.run(argv, node, user="root", **options)


def drain(cluster, node, reason):
    root(cluster, "scontrol", "update", f"nodename={node}", "state=drain", f"reason={reason}")


def reasons(cluster):
    rows = root(cluster, "sinfo", "-h", "-N", "-o", "%N %T %E").stdout.splitlines()
    fields = (row.split(" ", 2) for row in rows)
    return {node: reason for node, state, reason in fields if state.startswith(("drain", "down"))}


def drained(cluster, node):
    """Waits for nvl's drain, and returns its reason."""
    return wait_for(lambda: re.fullmatch("nvl: .*", reasons(cluster).get(node, "")), f"{node}'s drain")[0]


def is_down(cluster, node):
    return "DOWN" in re.search(r"State=\S+", root(cluster, "scontrol", "show", "node", node).stdout)[0]


def verdict(cluster, node):
    path = cluster.path(gpus.VERDICT, node)
    return json.loads(path.read_text()) if path.exists() else {}


def log(cluster, node):
    return cluster.path(LOG, node).read_text()


def periodic(cluster, node):
    root(cluster, "env", f"SLURMD_NODENAME={node}", "/etc/slurm/nvl-hook.sh", node=node)


def status(cluster):
    return json.loads(cluster.run(["nvl", "health", "status", "--json"], check=False).stdout)


def field(cluster, job, name):
    """Of each component."""
    return re.findall(rf"\b{name}=(\S+)", cluster.run(["scontrol", "show", "job", job]).stdout)


def nodes_of(cluster, job):
    return [node for nodes in field(cluster, job, "NodeList") for node in hostlist.expand(nodes)]


@contextlib.contextmanager
def without_watch(cluster, node):
    def watches():
        return [pid for pid, _, argv in cluster.processes(node) if argv[-1] == "watch"]

    root(cluster, "kill", *watches(), node=node)
    wait_for(lambda: not watches(), "the watch to end")
    try:
        yield
    finally:
        cluster.repair(node)
        cluster.spawn(["nvl-hook", "watch"], node)


def start_tagged_job(cluster, workdir, *components, options=()):
    """A job that has a run's shape and tag, but no supervisor: the test speaks for one."""
    tag = JobTag(supervised=True).attach("")
    shared = ["--exclusive", "--no-kill", f"--comment={tag}", *options]
    parts = [[":", "-w", nodes, *shared] for nodes in components]
    path = cluster.write(workdir / "job.sh", "#!/bin/sh\ntouch started\nexec sleep 600\n")
    argv = ["sbatch", "--parsable", *[word for part in parts for word in part][1:], path]
    job = cluster.run(argv, cwd=workdir).stdout.strip()
    wait_for((workdir / "started").exists, "the script")
    return job


def report(cluster, job, **nodes):
    comment = JobTag(supervised=True, **nodes).attach("")
    cluster.run(["scontrol", "update", f"jobid={job}", f"comment={comment}"])


def test_the_prolog_requeues_an_ordinary_job_and_does_not_hold_it(cluster, workdir):
    with without_watch(cluster, "r1n01"):
        cluster.gpu_fault("r1n01", "ecc")
        trap = f"$(touch {workdir}/ran);`touch {workdir}/ran`"
        argv = ["sbatch", "--parsable", "-w", "r1n01", "-J", trap, f"--comment={trap}", "--wrap=touch ran"]
        job = cluster.run(argv, cwd=workdir).stdout.strip()
        wait_for(lambda: field(cluster, job, "Restarts") == ["1"], "the requeue")
        wait_for(lambda: field(cluster, job, "JobState") == ["PENDING"], "the job to wait")

        assert field(cluster, job, "Priority") != ["0"]
        assert not (workdir / "ran").exists()
        assert reasons(cluster) == {
            "r1n01": "nvl: GPU 0008:01:00: uncorrectable ECC errors (ecc-uncorrectable); reset"
        }


def test_the_epilog_drains_a_node_before_the_next_job_lands(cluster, workdir):
    with without_watch(cluster, "r1n02"):
        earlier = len(list(cluster.path("/tmp", "r1n02").glob("tmp.*")))
        first = start_tagged_job(cluster, workdir, "r1n02")
        assert len(list(cluster.path("/tmp", "r1n02").glob("tmp.*"))) == earlier + 1  # the site's prolog ran
        second = cluster.run(["sbatch", "--parsable", "-w", "r1n02", "--wrap=true"], cwd=workdir).stdout
        cluster.gpu_fault("r1n02", "xid")
        cluster.run(["scancel", first])

        wait_for(lambda: cluster.node_states()["r1n02"] == "drained", "the epilog")
        assert "xid-119" in reasons(cluster)["r1n02"]
        assert field(cluster, second.strip(), "JobState") == ["PENDING"]
        assert field(cluster, second.strip(), "Restarts") == ["0"]


def test_a_repaired_node_returns_and_one_that_keeps_failing_stays_out(cluster):
    cluster.gpu_fault("r1n03")
    assert re.search("GPU 0008:01:00: .*fallen off the bus.*; reboot", drained(cluster, "r1n03"))
    cluster.repair("r1n03")
    wait_for(lambda: not reasons(cluster), "its return")

    cluster.gpu_fault("r1n03", "xid")
    drained(cluster, "r1n03")
    cluster.repair("r1n03")
    wait_for(lambda: reasons(cluster)["r1n03"].endswith("[stays out]"), "the last word")
    assert "r1n03 keeps failing" in status(cluster)["alerts"][0]


def test_old_log_lines_do_not_condemn_a_node_that_an_admin_resumed(cluster):
    cluster.gpu_fault("r1n04", "xid")
    drained(cluster, "r1n04")
    root(cluster, "scontrol", "update", "nodename=r1n04", "state=resume")

    assert cluster.run(["srun", "-w", "r1n04", "hostname"]).stdout == "r1n04\n"
    assert reasons(cluster) == {}
    cluster.gpu_fault("r1n04", "xid")
    assert "xid-119" in drained(cluster, "r1n04")


def test_a_resume_holds_though_it_comes_while_a_hook_is_reading(cluster):
    cluster.gpu_fault("r1n04", "xid")
    drained(cluster, "r1n04")
    meddler = cluster.path("/tmp/sinfo", "r1n04")
    meddler.write_text(
        '#!/bin/sh\nrm "$0"\n/usr/bin/sinfo "$@"\nscontrol update nodename=r1n04 state=resume\n'
    )
    meddler.chmod(0o755)
    configure(cluster, path=["/tmp"])

    periodic(cluster, "r1n04")
    periodic(cluster, "r1n04")

    assert not meddler.exists()
    assert (reasons(cluster), verdict(cluster, "r1n04")["verdict"]) == ({}, "healthy")


def test_someone_elses_reason_is_never_touched(cluster):
    drain(cluster, "r2n01", "cable swap, ask Kim")
    cluster.gpu_fault("r2n01")
    cluster.gpu_fault("r2n02")
    amended = drained(cluster, "r2n02") + " - RMA 4711"
    drain(cluster, "r2n02", amended)
    wait_for(lambda: verdict(cluster, "r2n01").get("verdict") == "faulty", "the verdict")

    for node in ("r2n01", "r2n02"):
        cluster.repair(node)
        periodic(cluster, node)
        assert verdict(cluster, node)["verdict"] == "healthy"
    assert reasons(cluster) == {"r2n01": "cable swap, ask Kim", "r2n02": amended}


@pytest.mark.slurm("26.05")
def test_a_crashed_application_and_a_hung_tool_drain_nothing(cluster):
    configure(cluster, tool_timeout_seconds=0.5)
    for node in cluster.racks["r1"]:
        cluster.gpu_fault(node, "app")
    cluster.gpu_fault("r2n01", "hang")

    assert len(cluster.run(["srun", "-N12", "hostname"]).stdout.split()) == 12
    assert verdict(cluster, "r2n01")["verdict"] == "unknown"
    assert {"xid-31", "xid-45"} <= {finding["rule"] for finding in verdict(cluster, "r1n01")["findings"]}
    assert reasons(cluster) == {}


def test_a_rack_that_loses_its_fabric_is_one_fault(cluster, workdir):
    pager = cluster.write(workdir / "page", f"#!/bin/sh\ncat >>{workdir}/pages\n")
    (workdir / "pages").touch()
    configure(cluster, notify_command=[str(pager)])
    most = cluster.racks["r2"][:5]

    def pages(kind):
        events = map(json.loads, (workdir / "pages").read_text().splitlines())
        return [event["message"] for event in events if (event["source"], event["kind"]) == ("health", kind)]

    for node in most:
        cluster.gpu_fault(node, "fabric")

    headline = "rack r2: most nodes lost their fabric (rack-fabric); repair"
    wait_for(lambda: reasons(cluster) == dict.fromkeys(most, f"nvl: {headline}"), "the rack's drain")
    wait_for(lambda: all(verdict(cluster, node)["scope"] == "rack" for node in most), "the verdicts")
    wait_for(lambda: pages("alert"), "the alert")
    assert status(cluster)["faults"] == [{"nodes": most, "state": "out", "reason": headline, "seen": False}]
    assert pages("alert") == [headline]
    assert not any(f"drained {node}: GPU" in log(cluster, node) for node in most)


def test_a_storm_stops_at_the_limit_says_so_and_goes_on_after_a_reset(cluster):
    def nodes(state):
        return [
            node for fault in status(cluster)["faults"] if fault["state"] == state for node in fault["nodes"]
        ]

    for node in cluster.racks["r1"]:
        cluster.gpu_fault(node, "xid")
    held = wait_for(lambda: len(found := nodes("held")) == 3 and found, "the limit")
    wait_for(lambda: "ALERT STORM" in log(cluster, "head"), "the warden's alert")

    assert sorted(reasons(cluster)) == sorted(set(cluster.racks["r1"]) - set(held))
    assert f"ALERT STORM: {held[0]} is NOT drained" in log(cluster, held[0])
    assert verdict(cluster, held[0])["verdict"] == "unknown"
    assert cluster.run(["nvl", "health", "reset"], check=False).returncode == 1  # as a user

    root(cluster, "nvl", "health", "reset", "r1")
    for node in held:
        periodic(cluster, node)
    wait_for(lambda: len(nodes("out")) == 6, "the other drains")


@pytest.mark.slurm("26.05")
def test_a_node_in_another_domain_than_its_rack_is_drained(cluster):
    cluster.gpu_fault("r2n06", "app")  # so that the lab repairs it
    gpus.show(cluster.path(gpus.FOLDER, "r2n06"), gpus.Fault(), domain=1)

    assert "domain-differs" in drained(cluster, "r2n06")
    assert list(reasons(cluster)) == ["r2n06"]


@pytest.mark.parametrize(("mode", "withheld"), [("observe", "observing"), ("paused", "paused")])
@pytest.mark.slurm("24.11")
def test_observing_or_paused_hooks_change_nothing(cluster, mode, withheld):
    configure(cluster, mode=mode, max_returns=5)
    with without_watch(cluster, "r2n03"):
        cluster.gpu_fault("r2n03", "remap")

        assert cluster.run(["srun", "-w", "r2n03", "hostname"]).stdout == "r2n03\n"
        assert reasons(cluster) == {}
        assert (verdict(cluster, "r2n03")["verdict"], verdict(cluster, "r2n03")["withheld"]) == (
            "unknown",
            withheld,
        )
        assert ("would drain r2n03" in log(cluster, "r2n03")) == (mode == "observe")


def test_the_warden_takes_out_what_it_can_confirm_and_harms_no_job(cluster, workdir):
    job = start_tagged_job(cluster, workdir, "r1n[01-06]", "r2n[01-06]")
    faulty = ("r1n01", "r1n02", "r2n01")  # the batch host, one of its component, and another's first node
    for node in faulty:
        cluster.gpu_fault(node)
    before = {node: drained(cluster, node) for node in faulty}
    cluster.crash("r2n04")
    report(cluster, job, released=(*faulty, "r1n03"), silent=("r1n04", "r2n04"))

    gone = {"r1n02", "r2n01", "r2n04"}
    wait_for(lambda: set(nodes_of(cluster, job)) == set(cluster.nodes) - gone, "three nodes to leave")
    root(cluster, "nvl", "health", "warden", "--once")
    assert {node for node in cluster.nodes if is_down(cluster, node)} == gone
    assert reasons(cluster) == before | {"r2n04": "nvl: stopped answering (crashed); reboot"}

    cluster.repair("r1n02")
    cluster.reboot("r2n04")
    wait_for(lambda: set(reasons(cluster)) == {"r1n01", "r2n01"}, "the repaired nodes' return")
    for node in ("r1n02", "r2n04"):
        assert cluster.run(["srun", "-w", node, "hostname"], timeout=20).stdout == f"{node}\n"
    across = ["srun", f"--jobid={job}", "--overlap", "--het-group=1", "-N2", "-w", "r2n[02-03]", "hostname"]
    assert sorted(cluster.run(across, timeout=20).stdout.split()) == ["r2n02", "r2n03"]
    assert field(cluster, job, "JobState") == ["RUNNING", "RUNNING"]
    assert field(cluster, job, "Restarts") == ["0", "0"]
    assert cluster.pids_of("sleep", "r1n01")[1:]  # the script, besides the node's PID 1's


def test_a_crashed_batch_host_is_set_down_once_its_job_is_requeued(cluster, workdir):
    job = start_tagged_job(cluster, workdir, "r1n[05-06]", "r2n[05-06]")
    cluster.crash("r1n05")
    report(cluster, job, silent=("r1n05",))
    root(cluster, "nvl", "health", "warden", "--once")
    assert not is_down(cluster, "r1n05")

    cluster.run(["scontrol", "requeue", job])
    wait_for(lambda: is_down(cluster, "r1n05"), "the warden")
    wait_for(lambda: field(cluster, job, "JobState")[0] == "PENDING", "the requeue to finish")


@pytest.mark.parametrize(("option", "outcome"), [("--requeue", "requeued"), ("--no-requeue", "cancelled")])
def test_a_run_that_lost_its_batch_host_before_any_agent_started_does_not_sit_there(
    cluster, workdir, option, outcome
):
    job = start_tagged_job(cluster, workdir, "r1n[01-03]", "r2n[01-03]", options=[option])
    configure(cluster, mode="observe")
    cluster.crash("r1n01")
    set_down(cluster, "r1n01")
    wait_for(lambda: f"would requeue job {job}" in log(cluster, "head"), "the warden's notice")
    assert field(cluster, job, "JobState") == ["RUNNING", "RUNNING"]

    configure(cluster)
    wait_for(lambda: f"{outcome} job {job}" in log(cluster, "head"), "the warden")
    assert "RUNNING" not in field(cluster, job, "JobState")
    assert field(cluster, job, "Restarts") == [str(int(outcome == "requeued"))] * 2


def test_the_warden_leaves_alone_a_run_that_has_outlived_its_batch_host(cluster, workdir):
    run = Run(cluster, workdir)
    batch_host = run.wait_until_running()[0].node
    cluster.crash(batch_host)
    ranks = run.wait_until_running(attempt=1)
    set_down(cluster, batch_host)
    assert batch_host not in run.held()

    root(cluster, "nvl", "health", "warden", "--once")
    assert run.slurm("State", "RestartCnt") == [("RUNNING", "0")] * 2
    assert run.ranks() == ranks


@pytest.mark.slurm("24.11")
def test_a_warden_that_is_cut_off_believes_no_node_dead(cluster, workdir):
    job = start_tagged_job(cluster, workdir, "r1n[01-03]")
    cluster.cut("head")
    report(cluster, job, silent=("r1n02",))

    wait_for(lambda: "no node answers the warden" in log(cluster, "head"), "the warden's doubt")
    assert reasons(cluster) == {}


def test_a_run_starts_without_its_faulty_nodes_and_swaps_for_an_xid_but_not_for_maintenance(cluster, workdir):
    with without_watch(cluster, "r1n06"), without_watch(cluster, "r2n02"):
        cluster.gpu_fault("r1n06", "ecc")  # a spare
        cluster.gpu_fault("r2n02", "nvlink")
        run = Run(cluster, workdir)
        nodes = [rank.node for rank in run.wait_until_running()]
        assert sorted(nodes) == hostlist.expand("r1n[01-04],r2n[01,03-05]")
        wait_for(lambda: not {"r1n06", "r2n02"} & run.held(), "the faulty nodes to leave the job")

    drain(cluster, nodes[6], "maintenance")
    cluster.gpu_fault(nodes[2])  # in the first slice
    ranks = run.wait_until_running(attempt=1, without=[nodes[2]])
    wait_for(lambda: nodes[2] not in run.held(), "the node to leave the job")

    assert run.ranks() == ranks
    assert nodes[6] in [rank.node for rank in ranks]
    assert [attempt for attempt, _, _ in run.starts()] == [0, 1]
    assert run.slurm("State", "RestartCnt") == [("RUNNING", "0")] * 2
    assert run.finish()[1] == "0:0"


@pytest.mark.slurm("24.11")
def test_a_fault_that_kills_the_script_in_silence_is_found_when_it_ends(cluster, workdir):
    configure(cluster, poll_seconds=1e9)
    run = Run(cluster, workdir, "-N4", "--slice-size=4", text=script(after='[ "$SLURM_RESTART_COUNT" = 1 ]'))
    victim = run.wait_until_running()[1].node
    cluster.gpu_fault(victim, "ecc")

    assert run.finish()[1] == "0:0"
    assert [attempt for attempt, _, _ in run.starts()] == [0, 1]
    assert "ecc-uncorrectable" in reasons(cluster)[victim]


@pytest.mark.slurm("26.05")
def test_a_run_leaves_a_failed_rack_without_trying_its_spares(cluster, workdir):
    run = Run(cluster, workdir, "-N4", "--slice-size=4")
    active = [rank.node for rank in run.wait_until_running()]
    for node in active:
        cluster.gpu_fault(node, "fabric")

    run.wait_for_event("requeue")
    assert run.events("swap") == []
    assert "rack-fabric" in run.events("fault")[0].message


def test_each_rack_gets_an_imex_list_with_its_drained_nodes_in_it(cluster, workdir):
    drain(cluster, "r2n02", "maintenance")
    addresses = cluster.settings.addresses
    expected = {rack: "".join(f"{addresses[n]}\n" for n in nodes) for rack, nodes in cluster.racks.items()}

    assert "restart it only" in cluster.run(["nvl", "health", "imex", "--all", workdir]).stderr
    assert {rack: (workdir / rack / "nodes_config.cfg").read_text() for rack in expected} == expected
    assert cluster.run(["nvl", "health", "imex"], "r2n05").stdout == expected["r2"]
    assert cluster.run(["nvl", "health", "imex", "r1n01", "-o", workdir / "r1/nodes_config.cfg"]).stderr == ""
    assert "switch/nvidia_imex" in cluster.run(["scontrol", "show", "config"]).stdout
