"""What the commands print: results on standard output, all else on standard error."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING

import click

from slurm_nvl.errors import NvlError

if TYPE_CHECKING:
    from rich.console import Console

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def warn(message: str) -> None:
    print(NvlError(message).report(), file=sys.stderr)


def console(stderr: bool = False) -> Console:
    """A console that never reads job or node names as markup. It honours NO_COLOR and pipes."""
    from rich.console import Console  # slow to import, and --json does without it

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)
