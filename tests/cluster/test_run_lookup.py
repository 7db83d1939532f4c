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
