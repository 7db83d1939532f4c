"""A run of two slices, a1-a3 and b1-b3, each with two spares."""

from dataclasses import replace

from slurm_nvl.model.jobs import Job
from slurm_nvl.model.run_messages import AgentReport, AgentStatus
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.model.slices import SlicePlan
from slurm_nvl.policy.placement import place
from slurm_nvl.policy.recovery import ladder

SPEC = RunSpec(SlicePlan(2, 3, 2), b"#!/bin/sh\n", "token")
FIRST = Job(7, "RUNNING", het_leader=7, nodes=("a1", "a2", "a3", "a4", "a5"), batch_host="a1")
SECOND = Job(8, "RUNNING", het_leader=7, het_offset=1, nodes=("b1", "b2", "b3", "b4", "b5"), batch_host="b1")
RACK_OF = {node: node[0] for node in FIRST.nodes + SECOND.nodes}


def starting(spec=SPEC):
    return ladder.first_state(spec, FIRST, [place(spec, c, RACK_OF) for c in (FIRST, SECOND)], None)


def running(spec=SPEC, **changes):
    return replace(ladder.settle(starting(spec), (), 0), **changes)


def agents(state, **others):
    """Every agent connected and clear, but for the others."""
    return {node: agent(node, clear_for=state.attempt) for node in RACK_OF} | others


def agent(node, silent_for=0.0, connected=True, **report):
    return AgentStatus(AgentReport(node, **report), connected, silent_for)
