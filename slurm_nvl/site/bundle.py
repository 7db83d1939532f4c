"""The slurm.conf fragments, systemd units and cron file that come with nvl, with a site's paths in them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from slurm_nvl.errors import UsageError

FRAGMENTS = "slurm.conf.d"
FOLDERS = (FRAGMENTS, "systemd", "cron.d")

# slurm.conf, systemd, cron and the shell each quote in their own way, so no path may need quoting.
_PLAIN_PATH = re.compile(r"/[A-Za-z0-9_./+@-]*")
_STOCK_PATH = re.compile(r"/usr/local/bin(?=/nvl\b)|/etc/slurm(?:/nvl-hook\.sh)?(?![\w.-])")
_HOOK_SCRIPT = f"{FRAGMENTS}/health/nvl-hook.sh"
USUAL_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")


class InstallPaths(NamedTuple):
    """Where things are on the site's machines."""

    bundle: str  # these files
    programs: str  # nvl and nvl-hook
    slurm_conf: str  # the folder of slurm.conf
    slurm_programs: str = "/usr/bin"


def shipped() -> dict[str, str]:
    """Each file's text, by its path in the bundle. A wheel has them inside; a checkout has contrib/."""
    here = Path(__file__).resolve().parent
    top = here / "files" if (here / "files").is_dir() else here.parents[1] / "contrib"
    paths = sorted(path for folder in FOLDERS for path in (top / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(top)): path.read_text(encoding="utf-8") for path in paths}


def for_site(paths: InstallPaths) -> dict[str, str]:
    for path in paths:
        if not _PLAIN_PATH.fullmatch(path):
            raise UsageError(
                f"{path!r} cannot go into slurm.conf, a unit and a cron file.\n"
                "Use an absolute path of letters, digits and _ . / + @ -"
            )
    return {name: _tell_of_slurm(name, relocate(text, paths), paths) for name, text in shipped().items()}


def relocate(text: str, paths: InstallPaths) -> str:
    """
    >>> relocate("/usr/local/bin/nvl-hook watch", InstallPaths("/etc/nvl", "/opt/nvl/bin", "/etc/slurm"))
    '/opt/nvl/bin/nvl-hook watch'
    """
    moved = {
        "/usr/local/bin": paths.programs,
        "/etc/slurm": paths.slurm_conf,
        "/etc/slurm/nvl-hook.sh": f"{paths.bundle}/{_HOOK_SCRIPT}",
    }
    return _STOCK_PATH.sub(lambda match: moved[match[0]], text)


def _tell_of_slurm(name: str, text: str, paths: InstallPaths) -> str:
    """systemd and cron load no module, so a Slurm outside the usual places has to be named."""
    variables = {}
    if paths.slurm_programs not in USUAL_FOLDERS:
        variables["PATH"] = ":".join([paths.slurm_programs, *USUAL_FOLDERS])
    if paths.slurm_conf != "/etc/slurm":
        variables["SLURM_CONF"] = f"{paths.slurm_conf}/slurm.conf"
    lines = [f"{variable}={value}\n" for variable, value in variables.items()]
    if name.endswith(".service"):
        return text.replace("[Service]\n", "[Service]\n" + "".join(f"Environment={line}" for line in lines))
    if name.startswith("cron.d/"):
        stock = re.compile(r"^PATH=.*\n", re.MULTILINE)
        return stock.sub(lambda path: ("" if "PATH" in variables else path[0]) + "".join(lines), text)
    return text
