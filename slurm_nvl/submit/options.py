"""Reading options as sbatch does: from words and from variables, the later over the earlier."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_nvl.errors import UsageError
from slurm_nvl.submit import grammar
from slurm_nvl.submit.grammar import Takes

# Whether a site's option (its name) takes the next word (the second argument) as its value.
TakesWord = Callable[[str, str], bool]


class UnreadableError(UsageError):
    """An sbatch option that nvl cannot read. sbatch has the last word on it."""


class Option(NamedTuple):
    name: str  # the full long name; as typed if nvl does not know it
    value: str | None = None

    def __str__(self) -> str:
        dashes = "" if self.name.startswith("-") else "--"
        return dashes + self.name + ("" if self.value is None else f"={self.value}")


class Words(NamedTuple):
    """A command line, or the words of a script's directives."""

    options: list[Option]
    for_sbatch: list[str]  # the options as typed, less nvl's own
    rest: list[str]  # from the first word that is no option


def parse_words(words: Sequence[str], takes_word: TakesWord) -> Words:
    """Split off the leading options, by the rules of getopt_long."""
    options: list[Option] = []
    for_sbatch: list[str] = []
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-", "--"):
        following = words[at + 1] if at + 1 < len(words) else None
        if words[at].startswith("--"):
            found, used = _long(words[at], following, takes_word)
        else:
            found, used = _letters(words[at], following)
        options += found
        if found[0].name not in grammar.NVL:
            for_sbatch += words[at : at + used]
        at += used
    return Words(options, for_sbatch, list(words[at:]))


def _long(word: str, following: str | None, takes_word: TakesWord) -> tuple[list[Option], int]:
    typed, equals, value = word[2:].partition("=")
    name = grammar.full_name(typed)
    if name is None:
        if not equals and following is not None and takes_word(typed, following):
            return [Option(typed, following)], 2
        return [Option(typed, value if equals else None)], 1
    takes, name = grammar.KNOWN[name], grammar.SYNONYMS.get(name, name)
    if equals and takes is Takes.NOTHING:
        raise UsageError(f"--{name} takes no value.\nWrite --{name} alone.")
    if not equals and takes is Takes.VALUE:
        return [Option(name, _required(name, following))], 2
    return [Option(name, value if equals else None)], 1


def _letters(word: str, following: str | None) -> tuple[list[Option], int]:
    found: list[Option] = []
    for at, letter in enumerate(word[1:], start=2):
        name, attached = grammar.LETTERS.get(letter), word[at:]
        if name is None:
            return [*found, Option(f"-{letter}{attached}")], 1
        if grammar.KNOWN[name] is Takes.NOTHING:
            found.append(Option(name))
        elif attached or grammar.KNOWN[name] is Takes.OPTIONAL:
            return [*found, Option(name, attached or None)], 1
        else:
            return [*found, Option(name, _required(name, following))], 2
    return found, 1


def _required(name: str, value: str | None) -> str:
    if value is None:
        raise UsageError(f"--{name} needs a value.\nWrite --{name}=VALUE.")
    return value


class Options:
    """The options in force for a job, in the order of their last use."""

    def __init__(self, options: Iterable[Option] = ()) -> None:
        kept: dict[object, Option] = {}
        for place, option in enumerate(options):
            replaces = option.name in grammar.KNOWN and option.name not in grammar.CUMULATIVE
            key = option.name if replaces else place
            kept.pop(key, None)
            kept[key] = option
        self._options = tuple(kept.values())
        self._values = dict(self._options)

    @classmethod
    def merge(
        cls, directives: Sequence[Option], environ: Mapping[str, str], command_line: Sequence[Option]
    ) -> Options:
        """sbatch's precedence: the command line, then SBATCH_* variables, then the script."""
        options = [option for option in directives if option.name not in grammar.COMMAND_LINE_ONLY]
        written = {option.name for option in (*directives, *command_line)}
        for variable, name in grammar.VARIABLES.items():
            value = environ.get(variable)
            if value is None or any(name in group and written & (group - {name}) for group in grammar.RIVALS):
                continue
            takes = grammar.KNOWN[name]
            if takes is Takes.VALUE:
                options.append(Option(name, value))
            elif takes is Takes.OPTIONAL and (name not in _ONCE_FLAGS or value.lower() == "expedite"):
                options.append(Option(name, value or None))
            elif _SWITCHED_ON.fullmatch(value):
                options.append(Option(name))
            else:
                options = [option for option in options if option.name != name]
        return cls([*options, *command_line])

    def __iter__(self) -> Iterator[Option]:
        return iter(self._options)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str) -> str:
        """The option's value; empty if it has none or was not given."""
        return self._values.get(name) or ""

    def last_of(self, *names: str) -> Option | None:
        return next((option for option in reversed(self._options) if option.name in names), None)

    def without(self, names: Iterable[str]) -> Options:
        dropped = frozenset(names)
        return Options(option for option in self if option.name not in dropped)

    def only(self, names: Iterable[str]) -> Options:
        return self.without(self._values.keys() - set(names))

    def plus(self, *options: Option) -> Options:
        return Options([*self, *options])

    def words(self) -> list[str]:
        return [str(option) for option in self]


_SWITCHED_ON = re.compile(r"|yes|\s*[+-]?0*[1-9][0-9]*", re.IGNORECASE)
_ONCE_FLAGS = ("requeue", "get-user-env")  # these take no value in some releases
