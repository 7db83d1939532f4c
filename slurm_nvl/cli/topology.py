"""`nvl topology`: from a site's inventory to the racks that Slurm schedules by."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import click

from slurm_nvl.cli import topology_view as view
from slurm_nvl.cli.output import json_option, save, warn
from slurm_nvl.clock import SYSTEM_CLOCK
from slurm_nvl.errors import NvlError, UsageError
from slurm_nvl.files import read_text
from slurm_nvl.model import hostlist
from slurm_nvl.model.words import counted
from slurm_nvl.slurm.command_client import CommandClient
from slurm_nvl.slurm.releases import FLEXIBLE_RELEASE, Release
from slurm_nvl.topology import generate as generating
from slurm_nvl.topology import installed, readers, settings
from slurm_nvl.topology.findings import Finding, faults
from slurm_nvl.topology.layout import Layout, TargetSlurm
from slurm_nvl.topology.picture import rack_rows
from slurm_nvl.topology.slurm_file import Form
from slurm_nvl.topology.sources import Source


def _release(_context: click.Context, _option: click.Parameter, text: str | None) -> Release | None:
    try:
        return None if text is None else Release.parse(text)
    except NvlError as error:
        raise UsageError(f"--slurm-version: {error}") from None


_PATH = click.Path(readable=False)  # for shell completion; the readers word the errors
_FORMS = click.Choice(["conf", "yaml"])
_file_option = functools.partial(click.option, type=_PATH, metavar="FILE")
_format = click.option("--format", "form", type=_FORMS, help="Which of Slurm's files.")
_version = click.option(
    "--slurm-version", "release", callback=_release, metavar="24.11", help="By default, this machine's."
)
_slurm_conf = _file_option("--slurm-conf", help="By default, this machine's, if it has one.")
_rack_size = click.option("--rack-size", type=click.IntRange(1, 4096), help="The nodes in a full rack.")
_strict = click.option("--strict", is_flag=True, help="Write nothing if any node or rack is bad.")
_output = _file_option("-o", "--output", help="Write here, not to standard output.")


def _read(paths: Sequence[str]) -> list[Source]:
    return readers.read_inventories(paths, lambda files: view.with_progress(files, len(files), "Reading"))


def _refuse_faults(findings: Sequence[Finding]) -> None:
    if bad := faults(findings):
        view.warn_of(bad)
        raise NvlError(f"{counted(len(bad), 'problem')} and --strict, so nothing was written.")


@click.group()
def topology() -> None:
    """Turn an inventory into Slurm's block topology, and keep the two alike."""


@topology.command()
@click.argument("inventories", type=_PATH, nargs=-1, required=True)
@_format
@_version
@_output
@_file_option("--previous", help="The file being replaced; by default, that of -o.")
@_slurm_conf
@_rack_size
@_strict
@json_option
def generate(
    inventories: tuple[str, ...],
    form: Form | None,
    release: Release | None,
    output: str | None,
    previous: str | None,
    slurm_conf: str | None,
    rack_size: int | None,
    strict: bool,
    as_json: bool,
) -> None:
    """Print topology.conf or topology.yaml.

    INVENTORIES are files or folders in any mix of formats; `-` is standard input.
    """
    form = form or installed.form_by_name(output or "") or "conf"
    target = installed.find_target(CommandClient(), release, slurm_conf, rack_size, form)
    sources = _read(inventories)
    if output:
        installed.refuse_overwriting(output, sources)
    former = installed.read(previous) if previous else installed.read_if_usable(output or "")
    made = generating.generate(sources, target, form, former)
    if strict:
        _refuse_faults(made.findings)
    if output:
        save(output, made.text)
    if as_json:
        racks = view.layout_json(made.layout, rack_rows(made.layout, made.trays, None))
        view.print_result(racks | {"text": made.text}, made.findings)
        return
    print("" if output else made.text, end="")
    view.warn_of(made.findings)


@topology.command()
@click.option("-w", "--nodelist", default="", metavar="NODES", help="Ask these nodes only.")
@click.option(
    "--no-allocate",
    is_flag=True,
    help="Reach busy and drained nodes too, outside any job. For root; it runs the site's Prolog there.",
)
@click.option("--timeout", type=click.IntRange(1), default=30, show_default=True, help="Seconds for a node.")
@_output
@json_option
def discover(nodelist: str, no_allocate: bool, timeout: int, output: str | None, as_json: bool) -> None:
    """Ask the live nodes for their NVLink domains, and print an inventory."""
    from slurm_nvl.topology import discover as discovering

    slurm = CommandClient()
    nodes = discovering.find_nodes(slurm, hostlist.expand(nodelist))
    asking = discovering.ask_all(slurm, nodes, not no_allocate, timeout)
    answers = list(view.with_progress(asking, len(nodes), "Asking"))
    silent = discovering.silent_nodes(answers)
    view.warn_of(silent)
    if not any(answer.cluster_uuid for answer in answers):
        raise NvlError(
            "no node reported an NVLink domain, so nothing was written.\n"
            "Busy nodes need --no-allocate; `generate` also reads `clush -a nvidia-smi -q`."
        )
    if output:
        save(output, discovering.as_csv(answers))
    if as_json:
        view.print_result({"nodes": [answer._asdict() for answer in answers]}, silent)
    elif not output:
        print(discovering.as_csv(answers), end="")


@topology.command()
@click.argument("inventories", type=_PATH, nargs=-1)
@_file_option("--file", "path", help="The topology file; by default, the installed one.")
@click.option("--offline", is_flag=True, help="Do not ask the controller.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing when all is well, as cron likes it.")
@_version
@_slurm_conf
@_rack_size
@json_option
def check(
    inventories: tuple[str, ...],
    path: str | None,
    offline: bool,
    quiet: bool,
    release: Release | None,
    slurm_conf: str | None,
    rack_size: int | None,
    as_json: bool,
) -> None:
    """Lint the topology file, and compare it with the inventory and the controller.

    A topology file among the arguments is the one to check. Exit 1 means that something is wrong.
    """
    from slurm_nvl.topology import check as checking

    slurm, site_settings = CommandClient(), settings.load()
    path = path or next(filter(installed.form_of_file, inventories), None)
    form = installed.form_of_file(path or "") or "conf"
    target = installed.find_target(slurm, release, slurm_conf, rack_size, form)
    sources = _read([other for other in inventories if other != path] or site_settings.inventory)
    if not path:
        form = installed.form_in_use(target)
        target = installed.find_target(slurm, release, slurm_conf, rack_size, form)
        path = installed.path_of(target, form)
    findings = checking.check(path, sources, target, None if offline else slurm)
    is_well = not faults(findings)
    if as_json:
        view.print_result({"file": path, "ok": is_well}, findings)
    elif not (quiet and is_well):
        view.print_findings(findings)
        print(f"{path}: {'all is well' if is_well else counted(len(faults(findings)), 'finding')}.")
    raise SystemExit(0 if is_well else 1)


@topology.command()
@click.argument("inventories", type=_PATH, nargs=-1)
@_format
@click.option("--dry-run", is_flag=True, help="Show the diff and any refusal, and change nothing.")
@click.option("--force", is_flag=True, help="Accept a large loss of nodes.")
@_rack_size
@_strict
@json_option
def apply(
    inventories: tuple[str, ...],
    form: Form | None,
    dry_run: bool,
    force: bool,
    rack_size: int | None,
    strict: bool,
    as_json: bool,
) -> None:
    """Install the topology, see slurmctld load it, or roll back.

    A topology file given alone is installed as it is.
    """
    from slurm_nvl.topology import apply as applying

    slurm, site_settings = CommandClient(), settings.load()
    paths = inventories or site_settings.inventory
    if not paths:
        raise UsageError("apply needs an inventory.\nName one, or set topology.inventory in nvl.yaml.")
    release = Release.parse(slurm.config().get("SLURM_VERSION", ""))
    target = installed.find_target(slurm, release, None, rack_size, "conf")
    old = installed.read_if_usable(installed.path_of(target, installed.form_in_use(target)))
    own_form = installed.form_of_file(paths[0]) if len(paths) == 1 else None
    if own_form and form in (None, own_form):
        change = applying.prepare(slurm, read_text(paths[0]), own_form, target, old)
        findings = change.findings
    else:
        form = form or installed.form_in_use(target)
        made = generating.generate(_read(paths), target, form, old)
        change, findings = applying.prepare(slurm, made.text, form, target, old), made.findings
    if strict:
        _refuse_faults(findings)
    view.warn_of(findings)
    if not as_json:
        view.print_diff(change.diff())
    if not force:
        applying.refuse_harm(change, site_settings.max_lost_percent)
    is_applied = change.is_needed and not dry_run
    if is_applied:
        applying.install(slurm, SYSTEM_CLOCK, change, site_settings.reconfigure_seconds)
    if as_json:
        result = {"file": change.new.path, "needed": change.is_needed, "applied": is_applied}
        view.print_result(result | {"diff": change.diff()}, findings)
    elif is_applied:
        warn(f"slurmctld has loaded {change.new.path}.")
    else:
        warn("a dry run: nothing was changed." if change.is_needed else f"{change.new.path} is up to date.")


@topology.command()
@click.argument("inventories", type=_PATH, nargs=-1)
@_version
@_rack_size
@json_option
def show(inventories: tuple[str, ...], release: Release | None, rack_size: int | None, as_json: bool) -> None:
    """Draw the racks of an inventory or, given none, those of the running controller."""
    if inventories:
        target = TargetSlurm(release or FLEXIBLE_RELEASE, None, rack_size or settings.load().rack_size)
        made = generating.generate(_read(inventories), target)
        layout, rows, findings = made.layout, rack_rows(made.layout, made.trays, None), faults(made.findings)
    else:
        slurm = CommandClient()
        states, loaded = slurm.nodes(), installed.loaded_racks(slurm)
        layout = Layout(loaded, rackless=states.keys() - loaded.block_of_node().keys())
        rows, findings = rack_rows(layout, {}, states), []
    if as_json:
        view.print_result(view.layout_json(layout, rows), findings)
    else:
        view.draw(layout, rows)
        view.warn_of(findings)
