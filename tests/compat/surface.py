"""Prints what the installed slurm-nvl offers without a cluster, one fact a line.

released.txt is this program's output for the release. It asks in public ways, so it runs on any version:

    PYTHONPATH=/path/to/that/checkout python tests/compat/surface.py
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import os
import re
import runpy
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

import slurm_nvl
from slurm_nvl import api, membership
from slurm_nvl.cli.commands import nvl

PACKAGE = Path(slurm_nvl.__file__).parent
SAMPLES = Path(__file__).resolve().parent / "samples"
PROGRAMS = dict(
    re.findall(r'^([\w-]+) = "(slurm_nvl[\w.]*:\w+)"', (PACKAGE.parent / "pyproject.toml").read_text(), re.M)
)
FILES = {
    "nvl.yaml": "defrag: {min_run_seconds: 0}",
    "racks.csv": "node,rack\na1,r1\na2,r1\nb1,r2\nb2,r2\n",
    "topology.conf": "BlockName=r1 Nodes=a[1-2]\nBlockName=r2 Nodes=a2,b1\nBlockSizes=2\n",
    "kernel.log": "NVRM: Xid (PCI:0008:01:00): 79, GPU has fallen off the bus.\n",
    "quiet.log": "NVRM: Xid (PCI:0008:01:00): 31, pid=4242, name=python, MMU Fault\n",
    "job.sh": "#!/bin/sh\n",
}
# None of these changes a cluster, if there is one.
CALLS = """\
nvl --version
nvl -h
nvl no-such-command
nvl status 7 --watch
nvl checkpointed
nvl completion bash
nvl-hook --help
nvl-hook no-such-hook
nvl-sbatch --dry-run --json -N32 job.sh
nvl sbatch --dry-run --json -N32 job.sh
nvl sbatch --dry-run -N40 job.sh
nvl sbatch --dry-run -N32 --recovery=perhaps job.sh
nvl topology generate racks.csv --slurm-version 26.05 --json
nvl topology generate missing.csv --slurm-version 26.05
nvl topology show racks.csv --slurm-version 26.05 --json
nvl topology check --offline --file topology.conf --slurm-version 26.05 --json
nvl health check --kernel-log kernel.log --json
nvl health check --kernel-log quiet.log
nvl health rules --json
nvl defrag plan --snapshot samples/snapshot.yaml --json
nvl capacity --racks 8 --json
nvl simulate --racks 2 --days 2 --seeds 1 --json
nvl report --racks 4 --rack-size 6 --logs samples/ended-run --defrag-dir samples/defrag --json
nvl install-files site --bin-dir /usr/local/bin --slurm-dir /etc/slurm --json
"""
SBATCH_OPTIONS = """\
--slice-size=8
--segment=8
--spares=1
--min-spares=1
--recovery=restart
--recovery=hot
--recovery=off
--max-recoveries=3
--recovery=hot --swap-signal=USR1
--watchdog=30m
--preemptible
--checkpoint-interval=1h30m
"""


def key_paths(value, path=""):
    """Every key in a JSON value, as `.plans[].job`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from key_paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from key_paths(inner, f"{path}[]")


def call(line):
    """A program's exit code and output. It runs in this process, which saves a start for each call."""
    sys.argv = shlex.split(line)
    module, function = PROGRAMS[sys.argv[0]].split(":")
    output = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with contextlib.redirect_stdout(output):
        try:
            code = getattr(importlib.import_module(module), function)()
        except SystemExit as end:
            code = end.code
    return code or 0, output.buffer.getvalue().decode()


def answers():
    for line in CALLS.splitlines():
        code, output = call(line)
        yield f"{line}: exits {code}"
        if "--json" in line:
            name = re.match(r"[a-z-]+( [a-z][a-z-]*(?= ))*", line)[0]
            yield from (f"{name}: prints {path}" for path in key_paths(json.loads(output or "{}")))
    yield from (f"nvl-hook {word}" for word in re.findall(r"^  (\w+)  ", call("nvl-hook --help")[1], re.M))
    rules = json.loads(call("nvl health rules --json")[1])["rules"]
    yield from (f"health rule {rule['rule']}" for rule in rules)


def commands(command=nvl, name="nvl"):
    yield name
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield f"{name}: needs {sum(each.required for each in command.params)} of its arguments and options"
    for each in command.params:
        names = [f"argument {arguments.index(each) + 1}"] if each in arguments else each.opts
        for spelling in [*names, *each.secondary_opts]:
            shape = "" if getattr(each, "is_flag", True) else " VALUE"
            yield f"{name} {spelling}{shape}"
            if each.multiple or each.nargs < 0:
                yield f"{name} {spelling}: may be repeated"
            yield from (f"{name} {spelling} {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            yield from commands(command.get_command(context, inner), f"{name} {inner}")


def sbatch_options():
    """An option that nvl did not know would be passed on to sbatch."""
    usual = {"slices=2", "size=16", "spares=2", "supervised"}
    for options in SBATCH_OPTIONS.splitlines():
        Path("marked.sh").write_text(f"#!/bin/sh\n#NVL {options}\n")
        for name, words in (("nvl sbatch", f"{options} job.sh"), ("#NVL", "marked.sh")):
            code, output = call(f"nvl sbatch --dry-run --json -N32 {words}")
            argv = [] if code else json.loads(output)["argv"]
            if argv and not set(options.split()) & set(argv):
                yield f"{name} {options}"
            for tag in re.findall(r"\[nvl:1 (.*?)\]", " ".join(argv))[:1]:
                yield from (f"{name} {options}: tags {word}" for word in set(tag.split()) - usual)


def installed_files():
    for path in sorted(Path("site").rglob("[!.]*")):
        if path.is_file():
            yield f"{path}"
            yield from (f"{path}: sets {key}" for key in re.findall(r"^([A-Z]\w+)=", path.read_text(), re.M))


def names_in_the_source():
    """tests/cluster/test_upgrade.py looks for these in a real job, and in real metrics."""
    paths = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.sh"), *Path("site").rglob("*.sh")]
    text = "".join(path.read_text() for path in paths)
    yield from (f"variable {name}" for name in re.findall(r'["$]\{?(NVL_[A-Z_]+)', text))
    yield from (f"metric {name}" for name in re.findall(r'"(nvl_[a-z_]+)"', text))


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{name}: needs {[each.name for each in parameters if each.default is each.empty]}"
    for index, each in enumerate(parameters):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else f"parameter {index + 1}"
        yield f"{name}: {place} is {each.replace(annotation=each.empty)}"


def python_api():
    exported = {f"api.{name}": getattr(api, name) for name in api.__all__}
    for name, value in vars(membership).items():
        if name[0] != "_" and getattr(value, "__module__", "") == membership.__name__:
            exported[f"membership.{name}"] = value
    for name, value in exported.items():
        yield name
        if inspect.isclass(value):
            yield f"{name}: is {value.__module__}.{value.__name__}"
            for member in (member for member in vars(value) if member[0] != "_"):
                yield f"{name}.{member}"
                if inspect.isfunction(getattr(value, member)):
                    yield from signature(f"{name}.{member}", getattr(value, member))
        if inspect.isfunction(value) or dataclasses.is_dataclass(value):
            yield from signature(name, value)


def roles():
    for role, module in runpy.run_path(str(PACKAGE / "runtime.py"))["_ROLES"].items():
        if callable(importlib.import_module(module).main):
            yield f"runtime.py {role}"


def make_recent(log):
    """A report looks back from today."""
    events = [json.loads(line) for line in log.read_text().splitlines()]
    shift = time.time() - 3600 - events[0]["time"]
    log.write_text("".join(json.dumps(event | {"time": event["time"] + shift}) + "\n" for event in events))


def main():
    os.environ.clear()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(HOME=folder, PATH=folder, NVL_CONFIG="nvl.yaml", SLURM_CONF=f"{folder}/slurm.conf")
        shutil.copytree(SAMPLES, "samples")
        for log in Path("samples").rglob("*.jsonl"):
            make_recent(log)
        for name, text in FILES.items():
            Path(name).write_text(text)
        facts = {f"program {name}" for name in PROGRAMS}
        for part in (
            commands,
            answers,
            sbatch_options,
            installed_files,
            names_in_the_source,
            python_api,
            roles,
        ):
            facts.update(part())
    print(*sorted(facts), sep="\n")


if __name__ == "__main__":
    main()
