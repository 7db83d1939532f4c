"""Seeded faults of every kind. A failure names its seed: python -m tests.simulation.scenario SEED [SLICES]"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from slurm_nvl.policy.recovery import mending
from tests.simulation import faults, scenario
from tests.simulation.machines import Tasks


@pytest.mark.parametrize("seed", range(300))
def test_a_small_run_keeps_its_promises(seed):
    scenario.play(scenario.draw_site(seed))


@pytest.mark.parametrize(("seed", "slices"), [(0, 8), (1, 8), (2, 8), (3, 16), (4, 32), (5, 128)])
def test_a_large_run_keeps_its_promises(seed, slices):
    scenario.play(scenario.draw_site(seed, slices), rounds=2)


def test_a_seed_replays_exactly_in_another_process():
    code = (
        "from tests.simulation.scenario import *\n"
        "for seed in range(12):\n"
        "    play(site := draw_site(seed))\n"
        "    print(site.world.steps, site.world.fingerprint)"
    )

    def replay(hash_seed):  # which decides the order of every set
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        argv, top = [sys.executable, "-c", code], Path(__file__).parents[2]
        return subprocess.check_output(argv, env=environment, cwd=top, text=True, timeout=120).splitlines()

    first = replay("1")
    assert first == replay("2")
    assert len(set(first)) == 12


def started():
    site = scenario.site_of(2, 3, 2)
    site.wait_until_whole()
    return site


def test_a_node_that_does_not_fence_is_caught(monkeypatch):
    site = started()
    faults.cut(site, "r2n02")
    monkeypatch.setattr(Tasks, "freeze", lambda self: [])
    with pytest.raises(AssertionError, match=r"runs twice|two attempts"):
        site.wait_until_whole()


def test_a_supervisor_that_blames_a_healthy_node_is_caught(monkeypatch):
    site = started()
    monkeypatch.setattr(mending, "find_faults", lambda *_: [mending.Fault("r1n02", "silent", "is silent")])
    with pytest.raises(AssertionError, match="healthy nodes are declared faulty"):
        site.world.play(2)
