import re

import pytest

from slurm_nvl.errors import NvlError
from slurm_nvl.model.slices import plan_slices


@pytest.mark.parametrize(
    ("rack", "spares", "least", "sizes"),
    [(18, 2, 0, [16, 17, 18]), (17, 2, 0, [16, 17]), (18, 0, 0, [16]), (18, 2, 2, [18]), (18, 0, 1, [17])],
)
def test_spares_are_as_many_as_the_rack_holds(rack, spares, least, sizes):
    assert list(plan_slices(32, rack, 16, spares, least).component_sizes) == sizes


def test_slurm_allows_128_components():
    assert plan_slices(2048, 18).count == 128
    with pytest.raises(NvlError, match="128 components"):
        plan_slices(2064, 18)


def test_every_choice_that_a_refusal_offers_is_accepted():
    for nodes in (count for count in range(19, 200) if count % 16):
        with pytest.raises(NvlError) as refusal:
            plan_slices(nodes, 18)
        counts = [int(count) for count in re.findall(r"--nodes=(\d+)", str(refusal.value))]
        assert [plan_slices(count, 18).count for count in counts] == [nodes // 16, nodes // 16 + 1]
        for size, slices in re.findall(r"(\d+) \((\d+) slice", str(refusal.value)):
            assert plan_slices(nodes, 18, int(size)).count == int(slices)
