"""From a slice plan to the components of a heterogeneous job."""

from __future__ import annotations

from slurm_nvl.model import hostlist
from slurm_nvl.model.getopt import Option
from slurm_nvl.model.slices import SlicePlan
from slurm_nvl.submit import grammar
from slurm_nvl.submit.grammar import names
from slurm_nvl.submit.options import Options
from slurm_nvl.submit.shape import SlicedJob

# What a slice's own options replace, or what would cost it its spares.
_REPLACED = grammar.NVL | names("nodefile nodelist oversubscribe segment use-min-nodes wrap")

# Said once: to sbatch itself, or of things that Slurm grants only to the first component.
_FIRST_ONLY = names("bb bbf licenses mail-type mail-user parsable quiet test-only verbose wait")

# What describes the job as a whole, not its nodes. A follower job brings its own.
_OF_THE_JOB = names("""
    begin chdir clusters comment deadline dependency error export export-file get-user-env hold input job-name
    kill-on-invalid-dep no-requeue open-mode output requeue signal time time-min
""")

# Whose job it is. An anchor needs these too.
_OF_THE_OWNER = names("account extra gid mcs-label nice priority propagate qos uid wckey")

# Two nodes, because Slurm requeues a component of one node when any node of its job goes DOWN.
_ANCHOR = (Option("nodes", "2"), Option("ntasks-per-node", "1"), Option("no-kill"))


def common_options(per_node: Options, sliced: SlicedJob) -> Options:
    """The options that all slices share: whole nodes, and a job that outlives one of them."""
    added = [Option("exclusive", "topo" if per_node.get("exclusive") == "topo" else None), Option("no-kill")]
    if sliced.off_limits:
        barred = [*hostlist.expand(per_node.get("exclude")), *sliced.off_limits]
        added.append(Option("exclude", hostlist.compress_sorted(barred)))
    return per_node.without(_REPLACED).plus(*added)


def slice_options(common: Options) -> tuple[str, ...]:
    """What a job of one such slice would say about its nodes and its owner."""
    return tuple(common.without(_FIRST_ONLY | _OF_THE_JOB).words())


def command_line(common: Options, sliced: SlicedJob, anchor_partition: str, waiting_limit: int) -> list[str]:
    """sbatch forgets most options at each colon, so every component gets them all."""
    repeated = common.without(_FIRST_ONLY)
    parts = [Options([nodes_option(sliced.plan), *repeated]) for _ in range(sliced.plan.count)]
    for index, nodes in enumerate(sliced.required):
        parts[index] = parts[index].plus(Option("nodelist", hostlist.compress(nodes)))
    if waiting_limit:
        parts[:-1] = [part.plus(Option("time", str(waiting_limit))) for part in parts[:-1]]
    if anchor_partition:
        own = [*_ANCHOR, Option("partition", anchor_partition)]
        parts.insert(0, Options([*own, *repeated.only(_OF_THE_JOB | _OF_THE_OWNER)]))
    parts[0] = parts[0].plus(*common.only(_FIRST_ONLY))
    return ["sbatch", *[word for part in parts for word in (":", *part.words())][1:]]


def nodes_option(plan: SlicePlan) -> Option:
    # A list gets the largest size that fits; the range 16-18 would always get 16.
    return Option("nodes", ",".join(map(str, plan.component_sizes)))
