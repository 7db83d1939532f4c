"""Commands that find a run from outside it."""

import json
import os

from tests.cluster.runs import Run

SMALL = ("-N4", "--slice-size=2", "--spares=1")


def test_root_serves_a_users_run_and_follows_none_of_its_links(cluster, workdir):
    run = Run(cluster, workdir, *SMALL)
    slow = run.wait_until_running()[3].node

    def as_root(*argv, check=True):
        return cluster.run(["nvl", *argv], user="root", env=run.env, check=check)

    spare = json.loads(as_root("swap", run.job, slow, "--json").stdout)["spare"]
    run.wait_until_running(attempt=1, without=[slow])
    assert run.nvl("exec", run.job, spare, "--", "hostname").stdout == f"{spare}\n"
    assert f"{slow} (manual)" in as_root("status", run.job).stdout
    assert run.finish()[1] == "0:0"

    run.wait_until_nothing_is_left()
    os.rename(run.folder.file("state.json"), run.folder.file("elsewhere"))
    os.symlink("elsewhere", run.folder.file("state.json"))
    assert "not a plain file" in as_root("status", run.job, check=False).stderr


def test_a_job_with_an_old_runs_id_has_none_of_its_history(cluster, workdir):
    old = Run(cluster, workdir, *SMALL)
    old.wait_until_running()
    old.finish()
    assert "starts on" in old.nvl("status", old.job).stdout
    plain = cluster.run(["sbatch", "--parsable", "--hold", "--wrap=true"], cwd=workdir).stdout.strip()
    waiting = old.nvl("sbatch", "--parsable", "--hold", *SMALL, "job.sh").stdout.strip()
    for job in (plain, waiting):
        cluster.run(["cp", "-a", old.folder.path, os.path.join(os.path.dirname(old.folder.path), job)])

    assert "ordinary job" in old.nvl("status", plain, check=False).stderr
    shown = json.loads(old.nvl("status", waiting, "--json").stdout)
    assert (shown["phase"], shown["events"]) == ("pending", [])
