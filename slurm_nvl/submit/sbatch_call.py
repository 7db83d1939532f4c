"""A call of sbatch, read from all its sources: the command line, the variables and the script."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from slurm_nvl.errors import UsageError
from slurm_nvl.files import read_text
from slurm_nvl.model import hostlist
from slurm_nvl.model.getopt import Option, documented_options
from slurm_nvl.submit.options import Options, UnreadableError, parse_words
from slurm_nvl.submit.script import Directives, UserScript, read_directives, read_script, wrapped


class CommandLine(NamedTuple):
    options: list[Option]  # of the first component, and nvl's own from any
    components: list[list[str]]  # each one's options as typed, less nvl's own
    operands: list[str]  # the script and its arguments


class SbatchCall(NamedTuple):
    command_line: CommandLine
    script: UserScript
    directives: Directives
    options: Options
    environ: Mapping[str, str]
    unreadable: str = ""  # the complaint about an #SBATCH line that nvl could not read


def parse_command_line(argv: Sequence[str], help_text: Callable[[], str]) -> CommandLine:
    """`help_text` is asked only about an unknown option, which a site's plugin may have added."""
    documented = functools.cache(lambda: documented_options(help_text()))

    def takes_word(name: str, word: str) -> bool:
        if word.startswith("-") or word == ":":
            return False
        return documented().get(name, not _is_script(word))

    first = parse_words(argv, takes_word)
    options, components, rest = first.options, [first.for_sbatch], first.rest
    while rest[:1] == [":"]:
        later = parse_words(rest[1:], takes_word)
        options += [option for option in later.options if option.name in _FROM_ANY_COMPONENT]
        components.append(later.for_sbatch)
        rest = later.rest
    return CommandLine(options, components, rest[1:] if rest[:1] == ["--"] else rest)


_FROM_ANY_COMPONENT = ("checkpoint-interval", "dry-run", "help", "json", "preemptible", "quiet", "wrap")


def _is_script(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def read_call(command_line: CommandLine, environ: Mapping[str, str]) -> SbatchCall:
    typed = Options(command_line.options)
    if "wrap" in typed and command_line.operands:
        raise UsageError(
            f"--wrap takes the place of a script, but {command_line.operands[0]!r:.60} follows it.\n"
            'Put the whole command in quotes: --wrap="python train.py".'
        )
    if "wrap" in typed or "external" in typed:
        script = wrapped(typed.get("wrap"))
    else:
        script = read_script(next(iter(command_line.operands), None), environ)
    try:
        directives, unreadable = read_directives(script), ""
    except UnreadableError as error:
        directives, unreadable = Directives([]), str(error)
    options = Options.merge(directives.options, environ, command_line.options)
    return SbatchCall(command_line, script, directives, options, environ, unreadable)


def hosts(options: Options, name: str) -> tuple[str, ...]:
    """The nodes of --nodelist, --nodefile or --exclude. A value with a slash names a file."""
    text = options.get(name)
    if text and (name == "nodefile" or "/" in text):
        lines = (line.partition("#")[0] for line in read_text(text).splitlines())
        text = ",".join(item.partition("*")[0] for line in lines for item in line.split())
    if "{" in text:
        raise UnreadableError(f"--{name}={text:.40} needs Slurm to work out its nodes.")
    return tuple(dict.fromkeys(hostlist.expand(text)))
