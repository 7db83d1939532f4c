"""`nvl topology` beside a running cluster. Only nvidia-smi is simulated."""

import json
import shutil

import pytest
from lab import wait_for

FAKE_NVIDIA_SMI = """\
#!/bin/sh
node=$(hostname)
[ "$node" = r2n02 ] && { echo "NVIDIA-SMI has failed because it couldn't communicate"; exit 9; }
rack=$(echo "$node" | cut -c2)
[ "$node" = r1n06 ] && rack=2
[ "$node" = r2n06 ] && rack=1
echo "<nvidia_smi_log><gpu><fabric><state>Completed</state><status>Success</status><cliqueId>32766</cliqueId>"
echo "<clusterUuid>0000000$rack-0000-4000-8000-000000000000</clusterUuid></fabric></gpu></nvidia_smi_log>"
"""
GROUPED = "node,rack,group\nr1n[01-06],r1,a\nr2n[01-06],r2,b\nr3n[01-06],r3,a\nr4n[01-06],r4,b\n"


@pytest.fixture
def nvl(cluster, workdir):
    def run(*arguments, code=0, user="root", env=None):
        done = cluster.run(["nvl", "topology", *arguments], user=user, cwd=workdir, env=env, check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run


def start_job(cluster, workdir, *options):
    script = "touch started; while [ ! -e finish ]; do sleep 0.1; done; srun hostname"
    cluster.run(["sbatch", "--exclusive", "--output=job.out", *options, "--wrap", script], cwd=workdir)
    wait_for((workdir / "started").exists, "the job to start")


def finish_job(workdir, nodes):
    (workdir / "finish").touch()
    wait_for(lambda: sorted((workdir / "job.out").read_text().split()) == nodes, "the job's last step")


def test_a_change_is_found_applied_and_survived(cluster, workdir, nvl, release):
    (workdir / "grouped.csv").write_text(GROUPED)
    start_job(cluster, workdir, "--nodes=6", "--exclude=r[1-3]n[01-06]")
    assert nvl("check", "/etc/slurm/inventory.csv", "--quiet").stdout == ""
    assert "block sizes are 6,12 by the inventory, but 6 by" in nvl("check", "grouped.csv", code=1).stdout

    form = "conf" if release == "24.11" else "yaml"
    assert "r3n[01-06]" in nvl("apply", "grouped.csv", "--format", form).stdout
    assert "Nodes=r1n[01-06],r3n[01-06] BlockSize=12" in cluster.run(["scontrol", "show", "topology"]).stdout
    assert json.loads(nvl("apply", "grouped.csv", "--json").stdout)["needed"] is False
    racks = json.loads(nvl("show", "--json", user="ada").stdout)["racks"]
    assert [(rack["name"], set(rack["slots"])) for rack in racks][2:] == [("r2", {"idle"}), ("r4", {"busy"})]

    # Even a job whose rack is taken out of the topology runs to its end.
    (workdir / "cut.csv").write_text(GROUPED.replace("r4n[01-06],r4,b\n", ""))
    installed = cluster.etc / f"topology.{form}"
    before = installed.read_text()
    assert "6 of 24 nodes would leave their racks: r4n[01-06]" in nvl("apply", "cut.csv", code=1).stderr
    assert installed.read_text() == before
    nvl("apply", "cut.csv", "--force")
    finish_job(workdir, cluster.racks["r4"])

    # An edit that nobody has loaded.
    installed.write_text(before)
    assert (
        f"r4n[01-06]: in r4 by /etc/slurm/{installed.name}, but in no rack by slurmctld"
        in nvl("check", code=1).stdout
    )


def test_apply_rolls_back_when_the_controller_reads_another_copy(cluster, workdir, nvl):
    copy = shutil.copytree(cluster.etc, workdir / "copy")
    (copy / "nvl.yaml").write_text("topology: {reconfigure_seconds: 2}\n")
    (workdir / "grouped.csv").write_text(GROUPED)
    done = nvl("apply", "grouped.csv", code=1, env={"SLURM_CONF": str(copy / "slurm.conf")})
    assert "Does slurmctld read this copy of the file?" in done.stderr
    assert "back as it was, and slurmctld runs on the old topology" in done.stderr
    assert (copy / "topology.conf").read_text() == (cluster.etc / "topology.conf").read_text()


def test_discover_finds_swapped_trays_despite_busy_broken_and_dead_nodes(cluster, workdir, nvl):
    cluster.write(workdir / "bin" / "nvidia-smi", FAKE_NVIDIA_SMI)
    env = {"PATH": f"{workdir}/bin:/usr/local/bin:/usr/bin:/bin"}
    start_job(cluster, workdir, "--nodelist=r1n01")

    as_a_user = nvl("discover", "-w", "r1n[01-02]", "--json", user="ada", env=env)
    assert [(node["cluster_uuid"][:8], node["note"]) for node in json.loads(as_a_user.stdout)["nodes"]] == [
        ("", "Slurm shows it as allocated"),
        ("00000001", ""),
    ]

    cluster.cut("r2n03")
    found = nvl(
        "discover", "-w", "r[1-2]n[01-06]", "--no-allocate", "--timeout=3", "-o", "found.csv", env=env
    )
    cluster.heal("r2n03")
    assert [line.split(": ")[2] for line in found.stderr.splitlines()] == ["r2n02", "r2n03"]
    finish_job(workdir, ["r1n01"])
    made = nvl("generate", "found.csv").stdout
    assert "BlockName=r1 Nodes=r1n[01-05],r2n06\n" in made
    assert "BlockName=r2 Nodes=r1n06,r2n[01-05]\n" in made


def test_nodes_in_no_rack_run_jobs(cluster, workdir, nvl, release):
    (workdir / "three.csv").write_text("node,rack\nr1n[01-06],r1\nr2n[01-06],r2\nr3n[01-06],r3\n")
    form, flat = ("conf", "") if release == "24.11" else ("yaml", "Topology=flat")
    with (cluster.etc / "slurm.conf").open("a") as conf:
        conf.write(f"PartitionName=rest Nodes=r4n[01-06] {flat}\n")
    advice = nvl("apply", "three.csv", "--format", form, "--force").stderr
    assert ("r4n[01-06]: in no rack" in advice) == (form == "conf")
    done = cluster.run(["srun", "--partition=rest", "--nodes=2", "hostname"])
    assert [node[:2] for node in done.stdout.split()] == ["r4", "r4"]
