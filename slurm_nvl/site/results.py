"""What the doctor says, and the lines of slurm.conf that it asks for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# A problem stops jobs or a feature. With a warning they work, less well. Unknown: not to be seen from here.
Level = Literal["ok", "unknown", "warning", "problem"]


class Fix(NamedTuple):
    where: str  # an instruction, such as "In /etc/slurm/slurm.conf, replace line 12 with"
    lines: tuple[str, ...]


class CheckResult(NamedTuple):
    check: str
    level: Level
    message: str
    fix: Fix | None = None

    def to_dict(self) -> dict[str, object]:
        return {**self._asdict(), "fix": self.fix and self.fix._asdict()}


@dataclass(frozen=True)
class ControllerConfig:
    """The settings that slurmctld runs with, and where slurm.conf sets them."""

    values: Mapping[str, str]
    path: str = "slurm.conf"
    origins: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # by key in lower case

    def __getitem__(self, key: str) -> str:
        value = self.values.get(key, "")
        return "" if value in ("(null)", "none") else value

    def items_of(self, key: str) -> list[str]:
        return [item.strip() for item in self[key].split(",") if item.strip()]

    def set(self, key: str, value: str) -> Fix:
        """Slurm keeps a key's last line, so that is the one to change. No value removes it."""
        path, line = self.origins.get(key.lower(), (self.path, 0))
        if not value:
            return Fix(f"In {path}, remove {f'line {line}' if line else f'the {key} line'}", ())
        action = f"replace line {line} with" if line else "set"
        return Fix(f"In {path}, {action}", (f"{key}={value}",))


def run(*commands: str) -> Fix:
    return Fix("Run", commands)


def or_ok(findings: list[CheckResult], check: str, message: str) -> list[CheckResult]:
    return findings or [CheckResult(check, "ok", message)]
