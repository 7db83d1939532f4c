"""Imports point one way, and what runs on every node stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import slurm_nvl

PACKAGE = Path(slurm_nvl.__file__).parent
FEATURES = {"capacity", "defrag", "health", "run", "site", "submit", "topology"}
LAYERS = {"model": 0, "slurm": 1, **dict.fromkeys(FEATURES, 2), "api": 3, "cli": 4}
# Where one feature may use another.
BRIDGES = {
    "run": ("health.verdict_file",),
    "capacity": ("defrag", "run.ladder"),
    "site": tuple(FEATURES),  # the doctor examines them all
}
ON_THE_NODES = ["run.batch", "run.accession", "run.shims.fanout", "membership"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports_of(path):
            target = name.removeprefix("slurm_nvl.")
            other = target.partition(".")[0]
            downhill = LAYERS.get(other, -1) < LAYERS.get(own, 0.5)
            if (
                target != name
                and other != own
                and not downhill
                and not target.startswith(BRIDGES.get(own, ()))
            ):
                wrong.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert wrong == []


def test_a_runs_own_processes_need_only_the_standard_library():
    shims = [f"run.shims.{path.stem}" for path in (PACKAGE / "run/shims").glob("[a-z]*.py")]
    code = f"import sys; sys.path.append({str(PACKAGE.parent)!r})\n"
    code += "\n".join(f"import slurm_nvl.{module}" for module in ON_THE_NODES + shims)
    subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True, timeout=60)


@pytest.mark.parametrize("module", ["health.hook", "cli.sbatch"])
def test_what_is_in_a_hurry_imports_no_heavy_library(module):
    code = f"import sys, slurm_nvl.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=60
    )
    assert not {"click", "rich", "networkx"} & set(loaded.stdout.split())
