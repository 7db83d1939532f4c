"""The user's script: finding it, checking it, and reading its #SBATCH and #NVL lines."""

from __future__ import annotations

import codecs
import itertools
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_nvl.errors import NvlError, UsageError
from slurm_nvl.files import MEGABYTE, read_bytes
from slurm_nvl.model.getopt import Option
from slurm_nvl.submit import grammar
from slurm_nvl.submit.options import UnreadableError, parse_words

MAX_BYTES = 64 * MEGABYTE

_SPACE = " \t\r\v\f"
_DIRECTIVE = re.compile(r"#(SBATCH|SLURM|NVL(?=\s+-))(.*)", re.DOTALL)
_SEPARATOR = re.compile(r"\s*(hetjob|packjob)(\s|$)", re.IGNORECASE | re.ASCII)
_HEADER = re.compile(rb"(?:[ \t\r\v\f]*(?:#[^\n]*)?(?:\n|\Z))*")  # ends at the first command
_FOREIGN = re.compile(rb"^#(?:PBS|BSUB)[ \t]*-", re.MULTILINE)
_UTF16_STARTS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"#\0", b"\0#")


class UserScript(NamedTuple):
    body: bytes
    job_name: str  # what sbatch calls the job when nobody else does
    path: str = ""  # absolute; empty for --wrap and standard input
    consumed: bool = False  # it came through a pipe, and cannot be read a second time

    @property
    def label(self) -> str:
        return self.path or "the script"


class Directives(NamedTuple):
    options: list[Option]  # of the first component
    heterogeneous: bool = False
    foreign: bool = False  # it has #PBS or #BSUB lines, which sbatch translates
    misplaced: str = ""  # an option of nvl's on an #SBATCH line, where sbatch would refuse it


def wrapped(command: str) -> UserScript:
    # As many lines as sbatch puts first, so that the shell's messages name the same line.
    return UserScript(b"#!/bin/sh\n# The command of --wrap.\n\n" + os.fsencode(command) + b"\n", "wrap")


def read_script(name: str | None, environ: Mapping[str, str]) -> UserScript:
    """The named script, or else the one on standard input."""
    if name is None:
        body = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
        if len(body) > MAX_BYTES:
            raise NvlError(f"the script is larger than the limit of {MAX_BYTES // MEGABYTE} MB.")
        script = UserScript(body, "sbatch", consumed=True)
    else:
        path = _find(name, environ)
        script = UserScript(
            read_bytes(path, MAX_BYTES), os.path.basename(name), path, not os.path.isfile(path)
        )
    check(script)
    return script


def _find(name: str, environ: Mapping[str, str]) -> str:
    folders = [] if name.startswith((".", "/")) else environ.get("PATH", "").split(os.pathsep)
    for folder in ["", *folders]:
        path = os.path.join(os.getcwd(), folder, name.removeprefix("./"))
        if name and os.path.exists(path):
            return path
    raise NvlError(f"there is no script {name!r}.\nCheck the path; options go before the script's name.")


def check(script: UserScript) -> None:
    """Refuse what sbatch refuses, and say how to mend it."""
    body, file = script.body, shlex.quote(script.path) if script.path else "FILE"
    if not body.strip():
        fault, cure = "is empty", "Name a script, pipe one in, or use --wrap=COMMAND."
    elif body.startswith(_UTF16_STARTS):
        fault, cure = "was saved as UTF-16", f"Save it as UTF-8 with Unix line ends: dos2unix {file}"
    elif body.startswith(codecs.BOM_UTF8):
        fault = "starts with a byte order mark (BOM), which hides its #! line"
        cure = rf"Remove it: sed -i '1s/^\xEF\xBB\xBF//; s/\r$//' {file}"
    elif not body.startswith(b"#!"):
        fault, cure = "does not start with #!", "Make #!/bin/bash its first line, or use --wrap=COMMAND."
    elif b"\0" in body:
        fault, cure = "holds a NUL byte, which Slurm refuses", "Keep binary data in a file of its own."
    elif b"\r\n" in body:
        fault, cure = "has DOS line breaks (CRLF)", rf"Convert them: sed -i 's/\r$//' {file}"
    elif b"\r" in body and b"\n" not in body:
        fault, cure = "has old Mac line breaks (CR)", rf"Convert them: sed -i 's/\r/\n/g' {file}"
    else:
        return
    raise NvlError(f"{script.label} {fault}.\n{cure}")


def read_directives(script: UserScript) -> Directives:
    """The options in the comments that come before the script's first command."""
    words: dict[bool, list[str]] = {True: [], False: []}
    heterogeneous = False
    for number, line in enumerate(_header(script.body), start=1):
        if match := _DIRECTIVE.match(line):
            ours = match[1] == "NVL"
            heterogeneous = heterogeneous or bool(_SEPARATOR.match(match[2]))
            try:
                words[ours] += _split(match[2]) if ours or not heterogeneous else []
            except ValueError as error:
                kind = UsageError if ours else UnreadableError
                raise kind(f"line {number} of {script.label} {error}.") from None

    theirs, own = (parse_words(words[ours], _takes_word) for ours in (False, True))
    if stray := [word for word in theirs.rest if word != "--"]:
        raise UnreadableError(f"{stray[0]!r:.60} in the #SBATCH lines of {script.label} is no option.")
    if stray := [str(option) for option in own.options if option.name not in grammar.NVL] + own.rest:
        raise UsageError(
            f"{stray[0]!r:.60} in the #NVL lines of {script.label} is no option of nvl's.\n"
            "`nvl sbatch --help` lists them; sbatch's own go on #SBATCH lines."
        )
    misplaced = next((str(option) for option in theirs.options if option.name in grammar.NVL), "")
    foreign = bool(_FOREIGN.search(script.body))
    return Directives(theirs.options + own.options, heterogeneous, foreign, misplaced)


def directive(script: str, name: str) -> str:
    """The last value that a queued job's #SBATCH lines give an option which Slurm obeys but does not show."""
    lines = filter(None, map(_DIRECTIVE.match, _header(script.encode(errors="replace"))))
    try:
        words = [word for line in lines if line[1] != "NVL" for word in _split(line[2])]
        arguments = list(grammar.TABLE.scan(words, _takes_word))
    except (ValueError, UsageError):
        return ""
    return dict(option for argument in arguments for option in argument.options).get(name) or ""


def _header(body: bytes) -> list[str]:
    header = _HEADER.match(body)
    return os.fsdecode(header[0] if header else b"").split("\n")


def _takes_word(name: str, word: str) -> bool:
    return not word.startswith("-")  # directives hold nothing but options and their values


def _split(line: str) -> list[str]:
    """A directive's words. Unlike a shell, sbatch stops at any bare #, and at an empty word."""
    return list(itertools.takewhile(bool, _words(iter(line))))


def _words(characters: Iterator[str]) -> Iterator[str]:
    word, quote, started = "", "", False
    for character in characters:
        if character == "\\":
            escaped = next(characters, "")
            if escaped and escaped in _SPACE[1:] and not quote:
                yield word
                word, started = "", False
                continue
            word += escaped
        elif quote:
            quote, word = ("", word) if character == quote else (quote, word + character)
        elif character in _SPACE:
            if started:
                yield word
            word, started = "", False
            continue
        elif character in "'\"":
            quote = character
        elif character == "#":
            break
        else:
            word += character
        started = True
    if quote:
        raise ValueError(f"has an unmatched {quote}")
    yield word
