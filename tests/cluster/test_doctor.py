"""`nvl doctor` on a real cluster, broken in one way after another."""

import json
import re
import shutil

import pytest
from lab import wait_for

one_release = pytest.mark.slurm("26.05")


def doctor(lab, *options, user="ada", env=None, program=("nvl",)):
    done = lab.run([*program, "doctor", "--json", *options], user=user, env=env, check=False)
    assert done.stderr == ""
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report["findings"]


def said(findings, *levels):
    return "\n".join(f"{each['check']}: {each['message']}" for each in findings if each["level"] in levels)


def restart(lab, *more_lines):
    with (lab.etc / "slurm.conf").open("a") as file:
        file.writelines(f"{line}\n" for line in more_lines)
    lab.stop_controller("KILL")
    lab.start_controller()


def follow(lab, fix):
    """Edit the file just as the doctor says."""
    name, number = re.fullmatch(r"In /etc/slurm/(\S+), replace line (\d+) with", fix["where"]).groups()
    lines = (lab.etc / name).read_text().split("\n")
    (lines[int(number) - 1],) = fix["lines"]
    (lab.etc / name).write_text("\n".join(lines))


def test_the_fragments_satisfy_the_doctor(cluster, release):
    findings = doctor(cluster, "--probe")
    unhappy = {each["check"] for each in findings if each["level"] != "ok"}
    # This lab has no hooks and no IMEX, and 24.11 has a known crash.
    assert unhappy == {"hooks", "imex", *["release"] * (release == "24.11")}
    assert said(findings, "problem") == ""
    assert "topology: 4 racks of up to 6 nodes" in said(findings, "ok")
    assert "reach each other" in said(findings, "ok")
    assert not list(cluster.home.glob(".local/state/nvl/doctor-*"))
    assert cluster.run(["nvl", "doctor", "--strict"], check=False).returncode == 1


def test_the_lines_that_it_prints_cure_what_it_finds(cluster):
    restart(
        cluster,
        "SchedulerType=sched/builtin",
        "SchedulerParameters=max_rpc_cnt=99,disable_hetjob_steps,whole_hetjob,disable_job_shrink",
        "PrivateData=jobs,nodes,partitions",
    )
    ours = ("backfill", "het-jobs", "privacy")
    ill = [each for each in doctor(cluster) if each["check"] in ours]
    for word in ("backfill scheduler", "disable_hetjob_steps", "PrivateData=partitions"):
        assert word in said(ill, "problem")
    for word in ("bf_interval", "bf_hetjob_prio", "whole_hetjob", "disable_job_shrink", "PrivateData=nodes"):
        assert word in said(ill, "warning")
    assert (
        cluster.run(["nvl", "doctor"], check=False).stdout.count("SchedulerParameters=max_rpc_cnt=99,") == 1
    )

    for finding in ill:
        follow(cluster, finding["fix"])
    restart(cluster)
    assert [each["level"] for each in doctor(cluster) if each["check"] in ours] == ["ok"] * 3


def test_a_node_in_two_racks_and_no_racks_at_all(cluster):
    topology = cluster.etc / "topology.conf"
    topology.write_text("BlockName=a Nodes=r1n[01-06]\nBlockName=b Nodes=r1n06,r2n[01-05]\nBlockSizes=6\n")
    restart(cluster)
    assert "r1n06: in two racks" in said(doctor(cluster), "problem")

    topology.write_text("SwitchName=s Nodes=r[1-4]n[01-06]\n")
    restart(cluster, "TopologyPlugin=topology/tree")
    (finding,) = [each for each in doctor(cluster) if each["level"] == "problem"]
    assert finding["fix"]["lines"] == ["TopologyPlugin=topology/block"]


@one_release
def test_a_controller_that_is_down(cluster):
    with (cluster.etc / "slurm.conf").open("a") as file:
        file.write("MessageTimeout=1\n")
    cluster.stop_controller("KILL")
    assert said(doctor(cluster), "problem").startswith("slurm: Slurm is down")


@one_release
def test_a_state_folder_that_is_closed_or_not_shared(cluster):
    (cluster.etc / "nvl.yaml").write_text("run: {state_dir: /etc/runs}\n")
    assert "cannot write runs' state to /etc/runs" in said(doctor(cluster), "problem")
    (cluster.etc / "nvl.yaml").write_text("run: {state_dir: /tmp/runs}\n")
    assert "/tmp/runs is on this machine's own tmpfs" in said(doctor(cluster), "unknown")
    assert "On r1n[01-02], /tmp/runs is not the same folder" in said(
        doctor(cluster, "-wr1n0[1-2]"), "problem"
    )


@one_release
def test_an_nvl_that_only_the_login_node_has(cluster):
    shutil.copytree(cluster.path("/opt/slurm-nvl/slurm_nvl"), cluster.path("/tmp/own/slurm_nvl", "head"))
    shutil.copytree(cluster.path("/opt/slurm-nvl/contrib"), cluster.path("/tmp/own/contrib", "head"))
    findings = doctor(cluster, "-wr1n01", env={"PYTHONPATH": "/tmp/own"})
    assert "On r1n01, nvl does not start" in said(findings, "problem")


@one_release
def test_nodes_that_cannot_reach_each_other(cluster):
    barred = ["prohibit", cluster.settings.addresses["r1n02"]]
    cluster.run(["ip", "route", "add", *barred], "r1n01", "root")
    try:
        findings = doctor(cluster, "-wr1n0[1-2]")
    finally:
        cluster.run(["ip", "route", "delete", *barred], "r1n01", "root")
    assert "On r1n01, no TCP connection opens to r1n02" in said(findings, "problem")
    assert "The trial job did not run" in said(doctor(cluster, "--partition=none"), "problem")


@one_release
def test_an_imex_list_without_the_spares(cluster):
    peers = cluster.path("/etc/nvidia-imex/nodes_config.cfg")
    peers.parent.mkdir(exist_ok=True)
    peers.write_text("".join(f"{cluster.settings.addresses[node]}\n" for node in cluster.racks["r1"][:4]))
    try:
        assert "lists fewer than the 6 nodes of r1" in said(doctor(cluster, "-wr1n01"), "problem")
    finally:
        peers.unlink()


@one_release
def test_a_hook_that_a_user_could_change(cluster, workdir):
    prolog = cluster.write(workdir / "prolog", "#!/bin/sh\nexec /usr/local/bin/nvl-hook prolog\n")
    restart(cluster, "Prolog=/bin/true", f"Prolog={prolog}")
    findings = doctor(cluster)
    assert f"root runs {prolog}, and others can change" in said(findings, "problem")
    assert "Epilog does not call nvl" in said(findings, "warning")
    assert "Prolog does not call nvl" not in said(findings, "warning")


@one_release
@pytest.mark.lab(racks=1, rack_size=2, cpu_nodes=1, accounting=True)
def test_the_commands_that_it_prints_give_the_daemon_its_rights(cluster):
    (cluster.etc / "nvl.yaml").write_text("defrag: {state_dir: /tmp/defrag}\n")
    reserve = ["scontrol", "create", "reservation", "nodes=r1n01", "users=ada", "starttime=now", "duration=1"]
    assert cluster.run(reserve, user="bob", check=False).returncode != 0
    rights = [each for each in doctor(cluster, "--daemon-user=bob") if each["check"] == "rights"]
    assert [each["level"] for each in rights] == ["problem", "problem"]
    try:
        for command in (line for each in rights for line in each["fix"]["lines"]):
            cluster.run(["sh", "-c", command], user="root", input="y\n")
        wait_for(lambda: "defrag runs as bob, a Slurm operator" in said(doctor(cluster), "ok"), "the rights")
        cluster.run(reserve, user="bob")
    finally:
        cluster.run(
            ["sacctmgr", "-i", "modify", "user", "bob", "set", "adminlevel=none"], user="root", check=False
        )
