import random

import pytest

from slurm_nvl.capacity import estimate
from slurm_nvl.capacity.faults import FaultHistory, Outage, merge
from slurm_nvl.capacity.runs import SliceStay
from slurm_nvl.capacity.sim.outages import drawn
from slurm_nvl.capacity.site import SiteModel
from slurm_nvl.model.durations import DAY


def test_outages_that_touch_are_one_failure():
    outages = [Outage("a", 5, 9), Outage("b", 1, 2), Outage("a", 0, 5), Outage("a", 6, 7), Outage("a", 10)]
    assert merge(outages) == (Outage("a", 0, 9), Outage("b", 1, 2), Outage("a", 10))


def test_outages_that_cross_the_edges_add_time_but_no_event():
    outages = (Outage("a", -50, 10), Outage("b", 20, 40), Outage("c", 70))
    measured = estimate.from_history(FaultHistory("test", outages, 0, 100, fleet=10))
    assert measured.failures == 2
    assert measured.unavailability.value == pytest.approx(60 / 1000)
    assert measured.failure_interval.value == pytest.approx(940 / 2)
    assert measured.repair_time.value == pytest.approx(60 / 2)
    assert measured.clustering is None


@pytest.mark.parametrize("clustering", [0, 0.2])
def test_the_intervals_hold_the_truth_and_are_not_idly_wide(clustering):
    site = SiteModel(24, 6, 0.05, 100 * DAY, clustering)
    results = [estimate.from_history(drawn(site, 200 * DAY, random.Random(seed))) for seed in range(20)]
    for name in ("failure_interval", "repair_time", "unavailability", "clustering"):
        found = [getattr(measured, name) for measured in results]
        assert sum(low <= getattr(site, name) <= high for _, low, high in found) >= 17, name
    assert all(one.failure_interval.high < 2 * one.failure_interval.low for one in results)
    assert sum(one.clustering.low > 0 for one in results) == pytest.approx(20 * bool(clustering), abs=2)


def test_observed_odds_keep_real_racks_and_average_over_unknown_ones():
    outages = (Outage("a", 0, 50), Outage("b", 0, 50))
    rack_of = {"a": "r1", "b": "r1", "c": "r2", "d": "r2"}
    known = FaultHistory("test", outages, 0, 100, 4, {"r1": 2, "r2": 2}, rack_of)
    assert estimate.observed_odds(known, 2) == pytest.approx([0.75, 0, 0.25])
    unknown = FaultHistory("test", outages, 0, 100, 4)
    assert estimate.observed_odds(unknown, 2) == pytest.approx([7 / 12, 4 / 12, 1 / 12])


def test_logs_give_a_rate_and_clustering_but_no_repair_time():
    def measure(faults):
        return estimate.from_stays(
            [SliceStay(f"r{n}", 18, 1000, count) for n, count in enumerate(faults)], "logs"
        )

    even, bursts = measure([1] * 12), measure([6, 6] + [0] * 10)
    assert even.failure_interval.value == bursts.failure_interval.value == 1000
    assert even.failure_interval.high < bursts.failure_interval.high
    assert even.clustering.value == 0 < bursts.clustering.value
    assert even.repair_time is None


def test_no_failure_is_no_estimate():
    with pytest.raises(estimate.NoFailuresError, match="no failure to measure in last week"):
        estimate.from_history(FaultHistory("last week", (), 0, 100, 10))
