import pytest

from tests.cluster.chaos import Chaos


@pytest.mark.lab(cpu_nodes=2)
def test_a_short_storm_leaves_each_rank_one_owner_and_nothing_behind(cluster, workdir):
    # This seed deals every kind of fault in its first six.
    chaos = Chaos(cluster, workdir, seed=65, runs=2, slice_size=2, spares=1)

    for _ in range(3):
        chaos.round()
    chaos.finish()

    assert sum(chaos.faults.values()) >= 5
