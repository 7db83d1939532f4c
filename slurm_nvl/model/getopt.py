"""Reading a Slurm command's options as the command does, by the rules of getopt_long."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_nvl.errors import UsageError

# What an option takes. An optional value counts only as --name=value or -xvalue.
NOTHING, VALUE, OPTIONAL = "", "=", "?"

# Whether an option that is in no table (its name) takes the next word (the second argument) as its value.
TakesWord = Callable[[str, str], bool]


class Option(NamedTuple):
    name: str  # the full long name; as typed if it is unknown, and with its dash if that was a letter
    value: str | None = None

    def __str__(self) -> str:
        dashes = "" if self.name.startswith("-") else "--"
        return dashes + self.name + ("" if self.value is None else f"={self.value}")


class Argument(NamedTuple):
    """A word of a command line, and the next one too if that is its value."""

    words: Sequence[str]
    options: Sequence[Option]  # several for letters in one word; none for an operand, or for --


class OptionTable:
    """A command's options, each written as its name, `/` and its letter if any, and what it takes.

    An abbreviation is looked up in one group after the other, so a later group cannot change its meaning.

    >>> table = OptionTable("hold/H nodes/N= nice? prefer=", "preemptible")
    >>> [str(option) for argument in table.scan(["-HN", "2", "--pre=a"]) for option in argument.options]
    ['--hold', '--nodes=2', '--prefer=a']
    """

    def __init__(self, *groups: str, synonyms: Mapping[str, str] | None = None) -> None:
        self.takes: dict[str, str] = {}
        self._by_letter: dict[str, str] = {}
        self._groups: list[list[str]] = []
        self._synonyms = synonyms or {}
        for group in groups:
            self._groups.append([])
            for entry in group.split():
                name, _, letter = entry.rstrip(VALUE + OPTIONAL).partition("/")
                self.takes[name] = entry[-1] if entry[-1] in (VALUE, OPTIONAL) else NOTHING
                self._by_letter[letter] = name
                self._groups[-1].append(name)

    def scan(self, words: Sequence[str], takes_word: TakesWord = lambda *_: False) -> Iterator[Argument]:
        """The options and operands in turn. Raises UsageError if the last option lacks its value."""
        at = 0
        while at < len(words):
            word, following = words[at], words[at + 1] if at + 1 < len(words) else None
            if not word.startswith("-") or word in ("-", "--"):
                argument = Argument([word], [])
            elif word.startswith("--"):
                argument = self._long(word, following, takes_word)
            else:
                argument = self._letters(word, following)
            yield argument
            at += len(argument.words)

    def leading(self, words: Sequence[str], takes_word: TakesWord) -> tuple[list[Argument], list[str]]:
        """The options at the start, and the words from the first one that is no option."""
        found = []
        for argument in self.scan(words, takes_word):
            if not argument.options:
                break
            found.append(argument)
        return found, list(words[sum(len(argument.words) for argument in found) :])

    def _full_name(self, typed: str) -> str | None:
        """None if it is unknown or ambiguous."""
        if typed in self.takes:
            return typed
        for group in self._groups:
            if matches := [name for name in group if name.startswith(typed)]:
                return matches[0] if len(matches) == 1 else None
        return None

    def _long(self, word: str, following: str | None, takes_word: TakesWord) -> Argument:
        typed, equals, value = word[2:].partition("=")
        known = self._full_name(typed)
        name = self._synonyms.get(known, known) if known else typed
        if equals:
            return Argument([word], [Option(name, value)])
        if self.takes[known] == VALUE if known else following is not None and takes_word(typed, following):
            return _with_next_word(word, following, name, [])
        return Argument([word], [Option(name)])

    def _letters(self, word: str, following: str | None) -> Argument:
        flags: list[Option] = []
        for at, letter in enumerate(word[1:], start=2):
            name, attached = self._by_letter.get(letter), word[at:]
            if name is None:
                return Argument([word], [*flags, Option(f"-{letter}{attached}")])
            if self.takes[name] == NOTHING:
                flags.append(Option(name))
            elif attached or self.takes[name] == OPTIONAL:
                return Argument([word], [*flags, Option(name, attached or None)])
            else:
                return _with_next_word(word, following, name, flags)
        return Argument([word], flags)


def _with_next_word(word: str, following: str | None, name: str, flags: list[Option]) -> Argument:
    if following is None:
        raise UsageError(f"--{name} needs a value.\nWrite --{name}=VALUE.")
    return Argument([word, following], [*flags, Option(name, following)])


def documented_options(help_text: str) -> dict[str, bool]:
    """The long options in a command's help, and whether each takes a value."""
    listed = re.findall(r"(?m)^\s+(?:-\w, )?--([\w-]+)(=?)", help_text)
    return {name: bool(equals) for name, equals in listed}
