import doctest
import importlib
from pathlib import Path

import pytest

import slurm_nvl
from slurm_nvl import api

TOP = Path(__file__).parents[2]
PACKAGE = Path(slurm_nvl.__file__).parent
WITH_EXAMPLES = [path for path in PACKAGE.rglob("*.py") if ">>> " in path.read_text()]


def test_the_references_example_is_true(monkeypatch):
    monkeypatch.chdir(TOP)
    failed, tried = doctest.testfile("docs/reference.md", module_relative=False)
    assert (failed, tried) == (0, 5)


def test_a_refusal_is_an_nvl_error_that_names_the_cause(tmp_path):
    with pytest.raises(api.NvlError, match=r"missing\.csv"):
        api.generate_topology(tmp_path / "missing.csv", slurm_version="24.11")


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_in_docstrings_are_true(path):
    name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    failed, tried = doctest.testmod(importlib.import_module(name))
    assert (failed, tried > 0) == (0, True)
