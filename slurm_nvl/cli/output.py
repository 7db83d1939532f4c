"""What the commands print: results on standard output, all else on standard error."""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING

import click

from slurm_nvl.errors import NvlError
from slurm_nvl.files import write_atomically

if TYPE_CHECKING:
    from rich.console import Console

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def save(path: str, text: str) -> None:
    """For -o FILE. A link, a pipe or a device is written to, never replaced: root may name /dev/stdout."""
    if not os.path.islink(path) and (os.path.isfile(path) or not os.path.exists(path)):
        write_atomically(path, text)
        return
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise NvlError(f"cannot write {path}: {error.strerror}.") from None


def warn(message: str) -> None:
    print(NvlError(message).report(), file=sys.stderr)


def console(stderr: bool = False) -> Console:
    """A console that never reads job or node names as markup. It honours NO_COLOR and pipes."""
    from rich.console import Console  # slow to import, and --json does without it

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)
