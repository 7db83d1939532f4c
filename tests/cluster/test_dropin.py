"""The differential test: every script and every task sees under nvl what it sees under `sbatch --segment`."""

import re

from tests.cluster import dropin


def test_scripts_cannot_tell_a_run_from_a_plain_job(cluster, workdir, release):
    ways = ["nvl", "swapped", *["hot"] * (release == "26.05")]
    seen = dropin.run(cluster, workdir, dropin.SCRIPTS, ways)

    assert len(seen) >= 25
    assert not (differences := dropin.differences(seen)), differences
    racks = re.findall(r"r\d", (workdir / "nvl-batch_variables" / "nodes").read_text())
    assert racks != sorted(racks), "rank order must differ from Slurm's order, or the test is too easy"


def test_steps_still_split_gpus_after_a_crash(cluster, workdir):
    (cluster.etc / "nvl.yaml").write_text("run: {patience_seconds: 3}")
    names = ["steps_split_gpus", "totals_on_the_step", "monitor_beside_training", "step_per_node"]

    seen = dropin.run(cluster, workdir, {name: dropin.SCRIPTS[name] for name in names}, ["crashed"])

    assert not (differences := dropin.differences(seen)), differences
