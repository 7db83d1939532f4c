import itertools
import math
import random

import pytest

from slurm_nvl.capacity import model


def usable(size, unavailability, clustering=0.0):
    return 128 * model.usable_per_rack(model.rack_odds(18, unavailability, clustering), size)


def test_slices_of_16_give_27_percent_more_than_whole_racks():
    assert (round(usable(16, 0.02)), round(usable(18, 0.02))) == (2037, 1602)
    assert round(100 * (usable(16, 0.02) / usable(18, 0.02) - 1)) == 27


def test_16_beats_9_by_4_percent():
    assert round(100 * (usable(16, 0.02) / usable(9, 0.02) - 1)) == 4


def test_16_stays_within_1_percent_of_8_until_between_3_2_and_3_4_percent():
    assert usable(16, 0.032) / usable(8, 0.032) >= 0.99 > usable(16, 0.034) / usable(8, 0.034)


def test_the_winner_changes_where_the_ranking_does():
    sizes = model.layout_sizes(18)
    changes = model.winners(18, sizes)
    assert [size for _, size in changes] == [18, 9, 16, 8]
    for (_, before), (share, after) in itertools.pairwise(changes):
        assert model.rank(model.rack_odds(18, share * 0.99), sizes)[0] == before
        assert model.rank(model.rack_odds(18, share * 1.01), sizes)[0] == after


@pytest.mark.parametrize(("rack", "sizes"), [(18, [8, 9, 16, 18]), (9, [4, 8, 9]), (6, [3, 6]), (1, [1])])
def test_layout_sizes_fit_the_rack(rack, sizes):
    assert model.layout_sizes(rack) == sizes


@pytest.mark.parametrize("clustering", [0, 0.01, 0.3, 1])
def test_clustering_is_the_correlation_and_leaves_the_mean_alone(clustering):
    odds = model.rack_odds(18, 0.05, clustering)
    variance = sum(p * (out - 0.9) ** 2 for out, p in enumerate(odds))
    assert sum(odds) == pytest.approx(1)
    assert sum(p * out for out, p in enumerate(odds)) == pytest.approx(0.9)
    assert variance == pytest.approx(18 * 0.05 * 0.95 * (1 + 17 * clustering))


def test_whole_racks_win_when_racks_fail_whole():
    assert usable(18, 0.02, 1) > usable(16, 0.02, 1)


@pytest.mark.parametrize(("slices", "size"), [(1, 5), (3, 4), (5, 2), (6, 2), (7, 2), (14, 1)])
def test_the_chance_to_start_is_that_of_counting_every_case(slices, size):
    odds = model.rack_odds(5, 0.2, 0.1)
    cases = itertools.product(range(6), repeat=3)
    fitting = (outs for outs in cases if sum((5 - out) // size for out in outs) >= slices)
    expected = sum(math.prod(odds[out] for out in outs) for outs in fitting)
    assert model.chance_to_start(odds, 3, slices, size) == pytest.approx(expected)


def test_the_chance_to_run_out_is_that_of_playing_it_through():
    rng = random.Random(1)

    def slice_runs_out():
        while (healthy := sum(rng.random() > 0.1 for _ in range(6))) < 4:
            pass
        return sum(rng.expovariate(1) > 0.2 for _ in range(healthy)) < 4

    played = sum(slice_runs_out() or slice_runs_out() for _ in range(4000)) / 4000
    given = model.spares_given(model.rack_odds(6, 0.1), 4, 2)
    assert model.chance_to_run_out(given, 2, 4, 0.2) == pytest.approx(played, abs=0.02)
