"""A simulation's results, in words, tables and plots."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from slurm_nvl.capacity import model
from slurm_nvl.capacity.page import html, plots, svg
from slurm_nvl.capacity.page.document import Figure, Footnote, Part, Section, Table, compact
from slurm_nvl.capacity.sim.policies import Policy
from slurm_nvl.capacity.sim.study import Result, Study
from slurm_nvl.model.durations import HOUR, spoken
from slurm_nvl.model.words import counted

_MOST_VICTIMS = 10
_ROWS = {
    "usable_gpus": "usable GPUs",
    "goodput": "goodput, %",
    "large_wait_hours": "large jobs' wait, h",
    "large_wait_hours_p95": "the same, 95th pct.",
    "small_wait_hours": "small jobs' wait, h",
    "recovery_minutes": "recovery, min",
    "lost_gpu_hours": "lost GPU-hours",
    "lost_price": "their price",
    "spare_gpu_hours": "spares' GPU-hours",
    "spare_price": "their price",
    "swaps": "swaps",
    "moves": "moves",
    "requeues": "requeues",
    "evictions": "evictions",
}


def sections(study: Study) -> list[Section]:
    findings = list(_findings(study))
    return [_inputs(study), _results(study), *([Section("What changes", findings)] if findings else [])]


def page(study: Study) -> str:
    site, rules = study.scenario.site, study.scenario.rules
    days = svg.Axis.times(0, study.scenario.seconds, dated=False)
    policy = list(study.results)[-1]
    best = model.rank(site.odds(), model.layout_sizes(site.rack_size))[0]
    return html.render(
        "Simulated capacity",
        _shape(study),
        [
            *sections(study),
            Section("Where the GPU-hours went", [_uses(study), _nodes_over_time(study, policy, days)]),
            Section("Usable nodes", [plots.usable_nodes(site, best)]),
            Section("Racks over time", [plots.racks_over_time(study.faults, rules.slice_size, days)]),
            Section("Recoveries", _recoveries(study, policy, days)),
            Section("Defrag's bill", _bill(study, days)),
        ],
    )


def _shape(study: Study) -> str:
    rules = study.scenario.rules
    return (
        f"{counted(rules.racks, 'rack')} of {rules.rack_size} for {spoken(study.scenario.seconds)}, "
        f"slices of {rules.slice_size} with up to {counted(rules.spares, 'spare')}, "
        f"{counted(len(study.seeds), 'seed')}"
    )


def _inputs(study: Study) -> Section:
    costs, inputs = study.scenario.rules.costs, study.scenario.describe_inputs()
    saves = f"every {spoken(costs.checkpoint_seconds)}" if costs.checkpoint_seconds else "never"
    stock = spoken(costs.stock_notice_seconds + costs.stock_requeue_seconds)
    assumed = (
        f"Assumed: jobs checkpoint {saves} and restart in {spoken(costs.restart_seconds)}; a swap takes "
        f"{spoken(costs.swap_seconds)} and a stock requeue {stock}; a slice that spans racks runs "
        f"{costs.split_slowdown:g} times as long; a GPU-hour costs {costs.price_per_gpu_hour:g}."
    )
    lines = [f"Jobs are {inputs['jobs']}.", f"Faults are {inputs['faults']}."]
    return Section("Inputs", [f"{_shape(study)}.", *lines, Footnote(assumed)])


def _results(study: Study) -> Section:
    results = study.results.values()
    rows = [[label, *(_cell(result, key) for result in results)] for key, label in _ROWS.items()]
    note = "Goodput is the share of all GPU-hours that did lasting work; the jobs' demand caps it."
    if len(study.seeds) > 1:
        note += " ± is half the range between the seeds."
    parts: list[Part] = [Table(["", *(policy.title for policy in study.results)], rows), Footnote(note)]
    for policy, result in study.results.items():
        if too_large := round(result.spread("jobs_too_large").mean):
            jobs = counted(too_large, "job")
            parts.append(f"Left out under {policy.title}: {jobs} too large for the cluster.")
    return Section("Results", parts)


def _cell(result: Result, key: str) -> str:
    spread, scale = result.spread(key), 100 if key == "goodput" else 1
    half = (spread.highest - spread.lowest) / 2 * scale
    return compact(round(spread.mean * scale, 2)) + (f" ±{_roughly(half)}" if half >= 0.005 else "")


def _roughly(amount: float) -> str:
    one_figure = float(f"{max(amount, 0.01):.1g}")
    return f"{one_figure / 1000:g}k" if 1000 <= one_figure < 1e6 else compact(one_figure)


def _findings(study: Study) -> Iterator[str]:
    """Each policy against the one before it, whichever way it comes out."""
    steps = {
        "Slices against whole racks": (Policy.SEGMENTS, Policy.RACKS),
        "Spares against stock segments": (Policy.SPARES, Policy.SEGMENTS),
        "Defrag against none": (Policy.DEFRAG, Policy.SPARES),
    }
    for title, (policy, baseline) in steps.items():
        if policy in study.results and baseline in study.results:
            yield f"{title}: {'; '.join(_changes(study, policy, baseline))}."


def _changes(study: Study, policy: Policy, baseline: Policy) -> Iterator[str]:
    def change(key: str, show: Callable[[float], str]) -> str:
        spread = study.change(key, policy, baseline)
        return show(spread.mean) + " (seeds disagree)" * (spread.lowest < 0 < spread.highest)

    def hours(more: float) -> str:
        return f"{'+' if more >= 0 else '-'}{spoken(abs(more) * HOUR)}"

    if baseline is Policy.RACKS and (before := study.results[baseline].spread("usable_gpus").mean):
        yield "usable GPUs " + change("usable_gpus", lambda more: f"{more / before:+.1%}")
    yield "goodput " + change("goodput", lambda more: f"{100 * more:+.2f} points")
    yield "lost GPU-hours " + change("lost_gpu_hours", lambda more: "+" * (more >= 0) + compact(more))
    yield "large jobs' wait " + change("large_wait_hours", hours)
    yield "small jobs' wait " + change("small_wait_hours", hours)
    if policy is Policy.SPARES:
        held = compact(study.results[policy].spread("spare_gpu_hours").mean)
        yield f"spares held {held} GPU-hours that small jobs could have used"


def _uses(study: Study) -> Figure:
    hours = {
        policy.title: {use: result.spread(f"{use}_gpu_hours").mean for use in plots.USE_COLOURS}
        for policy, result in study.results.items()
    }
    return Figure(
        plots.uses(hours).svg,
        "The mean over the seeds. Lost: work done twice, restarts and standing still. "
        "Slowed: the price of slices that span racks.",
    )


def _nodes_over_time(study: Study, policy: Policy, days: svg.Axis) -> Figure:
    chart = plots.nodes_over_time(study.results[policy].samples, days)
    return Figure(chart.svg, f"Under {policy.title}. This plot and those of time below show the first seed.")


def _recoveries(study: Study, policy: Policy, days: svg.Axis) -> list[Part]:
    found = [(one.time, one.kind, 1.0) for one in study.results[policy].incidents if one.kind != "eviction"]
    if not found:
        return ["No fault struck a working node."]
    return [f"Under {policy.title}.", plots.bars_over_time("recoveries", found, plots.RUNG_COLOURS, days)]


def _bill(study: Study, days: svg.Axis) -> list[Part]:
    if Policy.DEFRAG not in study.results:
        return ["Defrag was not simulated."]
    costs, jobs = study.scenario.rules.costs, study.jobs
    evictions = [one for one in study.results[Policy.DEFRAG].incidents if one.kind == "eviction"]
    if not evictions:
        return ["Defrag requeued no job."]
    gpu_hours = costs.gpus_per_node / HOUR
    amounts = [(one.time, "victims' lost work", one.node_seconds * gpu_hours) for one in evictions]
    total = sum(amount for *_, amount in amounts)
    rows = []
    for one in sorted(evictions, key=lambda one: -one.node_seconds)[:_MOST_VICTIMS]:
        job, cost = jobs[one.job], compact(one.node_seconds * gpu_hours)
        rows.append([job.name or f"job {one.job + 1}", spoken(one.time), str(job.nodes), cost])
    return [
        f"{counted(len(evictions), 'eviction')} cost {compact(total)} GPU-hours, "
        f"at a price of {compact(total * costs.price_per_gpu_hour)}.",
        plots.bars_over_time("GPU-hours", amounts, {"victims' lost work": svg.PINK}, days),
        Table(["costliest victims", "after", "nodes", "GPU-hours"], rows),
    ]
