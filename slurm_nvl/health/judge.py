"""The verdict on a live node, which also depends on how long it has been up, and each sign has lasted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from slurm_nvl.health.memory import Memory
from slurm_nvl.health.probes.live import DEVICES, command_source
from slurm_nvl.health.settings import HealthSettings
from slurm_nvl.health.xids import check_xids
from slurm_nvl.model.health_rules import Diagnosis, HealthReport, Rulebook, Symptom

KERNEL_LOG = "kernel log"


def judge(memory: Memory, settings: HealthSettings, now: float, uptime: float) -> HealthReport:
    """Also brings the memory's clocks up to date."""
    rulebook = Rulebook(settings.rules)
    signs = [*check_xids(memory.ledger, rulebook), *_standing_signs(memory, settings)]
    memory.first_seen = {_key(sign): memory.first_seen.get(_key(sign), now) for sign in signs}
    signs += _long_silences(signs, memory, settings, now)
    is_starting = not memory.is_up and uptime < settings.boot_grace_seconds

    def with_patience(finding: Diagnosis) -> Diagnosis:
        rule = rulebook[finding.rule]
        if finding.remedy and rule.slow_start and is_starting:
            return finding.in_doubt("the node is still starting")
        age = now - memory.first_seen.get(_key(finding), now)
        if finding.remedy and rule.may_clear and age < settings.patience_seconds:
            return finding.in_doubt("this may clear by itself")
        return finding

    report = HealthReport.of(map(with_patience, rulebook.weigh(signs)))
    if report.verdict != "healthy":
        memory.passing_since = None
    elif memory.passing_since is None:
        memory.is_up, memory.passing_since = True, now
    return report


def _standing_signs(memory: Memory, settings: HealthSettings) -> Iterator[Symptom]:
    for source in (KERNEL_LOG, DEVICES, *map(command_source, settings.commands)):
        reading = memory.readings.get(source)
        yield from reading.signs if reading else [Symptom("no-answer", f"no look at the {source} yet")]
    if memory.is_astray:
        yield Symptom("domain-differs", f"it is in {memory.domain}, and its rack in {memory.rack_domain}")


def _long_silences(
    signs: Sequence[Symptom], memory: Memory, settings: HealthSettings, now: float
) -> list[Symptom]:
    return [
        sign._replace(rule="no-answer-for-long")
        for sign in signs
        if sign.rule == "no-answer"
        and 0 < settings.drain_unknown_seconds <= now - memory.first_seen[_key(sign)]
    ]


def _key(sign: Symptom | Diagnosis) -> str:
    return f"{sign.rule} {sign.gpu}"
