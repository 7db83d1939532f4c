"""`nvl doctor` and `nvl install-files`: setting a cluster up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from slurm_nvl.cli.output import console, json_option, print_json, warn
from slurm_nvl.model import hostlist
from slurm_nvl.model.words import counted

if TYPE_CHECKING:
    from slurm_nvl.site.results import CheckResult

_STYLES = {"ok": "green", "unknown": "cyan", "warning": "yellow", "problem": "bold red"}
_MARGIN = " " * 19


@click.command()
@click.option("--probe", is_flag=True, help="Also run a short job that tries nvl on two nodes.")
@click.option("-w", "--nodelist", metavar="HOSTS", help="Probe these nodes.")
@click.option("-p", "--partition", help="Probe in this partition.")
@click.option(
    "--daemon-user", metavar="USER", help="Who runs defrag. Default: the owner of its folder, else root."
)
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@json_option
def doctor(
    probe: bool,
    nodelist: str | None,
    partition: str | None,
    daemon_user: str | None,
    strict: bool,
    as_json: bool,
) -> None:
    """Check a site's set-up, and print the lines to change.

    Exits 1 on a problem: something that stops jobs or a feature. With a warning they work, less well.
    """
    from slurm_nvl.site.doctor import ProbeTarget, examine
    from slurm_nvl.slurm.command_client import CommandClient

    trial = ProbeTarget(hostlist.expand(nodelist or ""), partition)
    findings = examine(CommandClient(), trial if probe or nodelist or partition else None, daemon_user)
    levels = Counter(finding.level for finding in findings)
    failed = bool(levels["problem"] or (strict and levels["warning"]))
    if as_json:
        print_json({"ok": not failed, "findings": [finding.to_dict() for finding in findings]})
    else:
        _show(findings)
        counts = [counted(levels[level], level) for level in ("problem", "warning")]
        print(f"\n{', '.join(counts)}.")
    raise SystemExit(int(failed))


def _show(findings: Sequence[CheckResult]) -> None:
    """Findings that share a fix have it once, after the last of them. Lines to copy are never wrapped."""
    from rich.text import Text

    out = console()
    last_with = {finding.fix: finding for finding in findings}
    for finding in findings:
        level = (f"{finding.level:8}", _STYLES[finding.level])
        out.print(Text.assemble(level, f" {finding.check:9} {finding.message}"), soft_wrap=True)
        if finding.fix and last_with[finding.fix] is finding:
            out.print(f"{_MARGIN}{finding.fix.where}{':' if finding.fix.lines else '.'}", soft_wrap=True)
            for line in finding.fix.lines:
                out.print(Text.assemble(f"{_MARGIN}    ", (line, "bold")), soft_wrap=True)


@click.command("install-files")
@click.argument("folder", type=click.Path(file_okay=False))
@click.option("--bin-dir", metavar="DIR", help="Where nodes have nvl and nvl-hook. Default: as here.")
@click.option("--slurm-dir", metavar="DIR", help="Where nodes have slurm.conf. Default: as here.")
@click.option("--final-dir", metavar="DIR", help="Where FOLDER will be on the nodes, if you copy it there.")
@json_option
def install_files(
    folder: str, bin_dir: str | None, slurm_dir: str | None, final_dir: str | None, as_json: bool
) -> None:
    """Write the slurm.conf fragments, units and cron file into FOLDER.

    Nothing takes effect until you include or enable it. Run this again after an upgrade: a file that you
    have edited is never replaced.
    """
    from slurm_nvl.site import bundle, install

    files = bundle.for_site(install.site_paths(final_dir or folder, bin_dir, slurm_dir))
    outcomes = install.install(files, folder)
    if as_json:
        print_json({"files": [{"path": path, "outcome": outcome} for path, outcome in outcomes.items()]})
    else:
        print("\n".join(f"{outcome:10} {path}" for path, outcome in outcomes.items()))
    conflicts = [path for path, outcome in outcomes.items() if outcome == "conflict"]
    for path in conflicts:
        warn(f"{path} has your edits, and stays as it is.\nMerge {path}{install.NEW_SUFFIX} into it.")
    raise SystemExit(int(bool(conflicts)))
