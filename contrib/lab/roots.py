"""Debian root file systems for the lab, built once and kept outside the checkout.

A release has one base root. Each extra is an overlay layer on that base alone, so any set of them stacks.
"""

import contextlib
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from lab.software import BASE, EXTRAS, SUITES, Packages
from lab.support import SEARCH_PATH, LabError, call

CACHE = Path(os.environ.get("NVL_LAB_CACHE", "/var/cache/nvl-lab"))
INSTALL = Path(__file__).with_name("install.sh")
BUILD_TIMEOUT = 1800

# Runs in mount and PID namespaces of its own, so that neither a mount nor a daemon outlives the build.
_IN_ROOT = """
root=$1 overlay=$2; shift 2
[ -z "$overlay" ] || mount -t overlay overlay -o "$overlay" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs tmpfs "$root/run"
for file in /etc/hosts /etc/resolv.conf; do
    [ ! -e $file ] || cp --remove-destination $file "$root$file"
done
if [ -e /etc/ssl/certs/ca-certificates.crt ]; then
    cp /etc/ssl/certs/ca-certificates.crt "$root/run/host-ca.crt"
    export PIP_CERT=/run/host-ca.crt
fi
exec chroot "$root" sh -s -- "$@"
"""


def layers(release: str, extras: Iterable[str] = ()) -> list[Path]:
    """The folders that make up a root, topmost first; builds those that are missing."""
    suite = SUITES[release]
    base = _cached(suite, BASE, partial(_build_base, suite))
    added = [
        _cached(f"{base.name}-{name}", EXTRAS[name], partial(_build_layer, base, EXTRAS[name]))
        for name in sorted(extras)
    ]
    return [*added, base]


@contextlib.contextmanager
def building(wanted: Iterable[tuple[str, str]]) -> Iterator[None]:
    """Build the missing ones of these (release, extra) pairs in the background, until the block ends."""
    build = [sys.executable, str(Path(__file__).parent), "build"]
    commands = [
        shlex.join([*build, f"--release={release}", f"--software={extra}"])
        for release, extra in wanted
        if not _is_built(release, extra)
    ]
    # The builds end with their PID namespace, and that ends with this process, however it goes.
    mortal = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc"]
    argv = [*mortal, "nice", "-n", "19", "sh", "-c", ";".join(commands)] if commands else ["true"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(argv, stdin=quiet, stdout=quiet, stderr=quiet) as builder:
        try:
            yield
        finally:
            builder.kill()


def _is_built(release: str, extra: str) -> bool:
    base = _folder(SUITES[release], BASE)
    return (_folder(f"{base.name}-{extra}", EXTRAS[extra]) if extra else base).exists()


def _folder(name: str, packages: Packages) -> Path:
    return CACHE / f"{name}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"


def _cached(name: str, packages: Packages, build: Callable[[Path], None]) -> Path:
    done = _folder(name, packages)
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{done}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"lab: building {done} (once; a minute or two)", file=sys.stderr, flush=True)
            scratch = Path(f"{done}.partial")
            shutil.rmtree(scratch, ignore_errors=True)
            (scratch / "files").mkdir(parents=True)
            (scratch / "files").chmod(0o755)
            build(scratch / "files")
            (scratch / "files").rename(done)
            shutil.rmtree(scratch)
    return done


def _build_base(suite: str, root: Path) -> None:
    if not shutil.which("debootstrap"):
        raise LabError("debootstrap is not installed. Install that package, or use `docker compose up`.")
    # An empty mirror is debootstrap's default. Its `sid` script serves suites newer than itself.
    mirror = os.environ.get("NVL_LAB_MIRROR", "")
    _isolated(["debootstrap", "--variant=minbase", suite, str(root), mirror, "sid"])
    _install(root, "", BASE)


def _build_layer(base: Path, packages: Packages, layer: Path) -> None:
    work, merged = layer.with_name("work"), layer.with_name("merged")
    work.mkdir()
    merged.mkdir()
    _install(merged, f"lowerdir={base},upperdir={layer},workdir={work}", packages)


def _install(root: Path, overlay: str, packages: Packages) -> None:
    wanted = [" ".join(packages.apt), " ".join(packages.pip)]
    _isolated(["sh", "-ec", _IN_ROOT, "sh", str(root), overlay, *wanted], INSTALL.read_text())


def _isolated(argv: list[str], input: str = "") -> None:
    passed_on = ("http_proxy", "https_proxy", "no_proxy", "pip_index_url")
    env = {name: value for name, value in os.environ.items() if name.lower() in passed_on}
    unshare = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    call([*unshare, *argv], input, {**env, "PATH": SEARCH_PATH}, BUILD_TIMEOUT)
