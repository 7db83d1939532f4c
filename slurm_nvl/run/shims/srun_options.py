"""Reading srun's command line as srun does: where the options end, and what each is called."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

Arity = Literal["required", "optional", "none"]

# name/letter, from Slurm 24.05 to 26.05, and pyxis.
_TABLE: dict[Arity, str] = {
    "required": """
        accel-bind account/A acctg-freq autocomplete bb bbf bcast-exclude begin/b chdir/D cluster
        cluster-constraint clusters/M comment constraint/C container container-id container-type context
        core-spec/S cores-per-socket cpu-bind cpu-freq cpu_bind cpus-per-gpu cpus-per-task/c deadline
        delay-boot dependency/d distribution/m epilog error/e exclude/x export extra extra-node-info/B
        gpu-bind gpu-freq gpus/G gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group hint
        ignore-signals input/i job-name/J jobid licenses/L mail-type mail-user mcs-label mem mem-bind
        mem-per-cpu mem-per-gpu mem-update mincpus mpi msg-timeout network nodefile/F nodelist/w nodes/N
        ntasks/n ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode
        output/o pack-group partition/p prefer priority profile prolog qos/q relative/r reservation resources
        segment signal slurmd-debug sockets-per-node switches task-epilog task-prolog tasks-per-node
        thread-spec threads/T threads-per-core time/t time-min tmp treewidth tres-bind tres-per-task wait/W
        wckey
        container-env container-image container-mounts container-name container-save container-workdir
    """,
    "optional": """
        bcast compress exclusive external-launcher immediate/I kill-on-bad-exit/K nice no-kill/k oom-kill-step
        overlap propagate pty resv-ports send-libs x11
    """,
    "none": """
        async consolidate-segments contiguous debugger-test disable-status/X exact help/h hold/H interactive
        label/l multi-prog no-allocate/Z overcommit/O oversubscribe/s parsable preserve-env/E quiet/Q
        quit-on-interrupt reboot spread-job spread-segments stepmgr test-only unbuffered/u usage use-min-nodes
        verbose/v version/V wait-for-children whole
        container-entrypoint container-entrypoint-log container-mount-home container-readonly
        container-remap-root container-writable no-container-entrypoint no-container-mount-home
        no-container-remap-root
    """,
}
_ENTRIES = [(*word.partition("/")[::2], arity) for arity, words in _TABLE.items() for word in words.split()]
_ARITY: dict[str, Arity] = {name: arity for name, _, arity in _ENTRIES}
_BY_LETTER = {letter: name for name, letter, _ in _ENTRIES if letter}
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "pack-group": "het-group"}

# The variables that stand for the options that the shim acts on. A later one wins.
_VARIABLES = {
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_JOB_NUM_NODES": "nodes",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_NPROCS": "ntasks",
    "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_OPEN_MODE": "open-mode",
    "SLURM_STDERRMODE": "error",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_TRES_PER_TASK": "tres-per-task",
    "SLURM_WAIT": "wait",
    "SRUN_ERROR": "error",
    "SRUN_INPUT": "input",
    "SRUN_OUTPUT": "output",
}


class Option(NamedTuple):
    name: str
    value: str | None

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


class Call(NamedTuple):
    options: list[Option]
    command: list[str]
    typed: dict[str, str]  # the last value of each option; empty for a flag
    inherited: dict[str, str]  # likewise, from the environment

    def get(self, name: str) -> str | None:
        return self.typed.get(name, self.inherited.get(name))

    def having(self, options: list[Option]) -> Call:
        return self._replace(options=options, typed={name: value or "" for name, value in options})

    def after(self, shell_line: str) -> Call:
        """The same call, with a line of shell that each task runs before its program."""
        named = [] if "job-name" in self.typed else [Option("job-name", os.path.basename(self.command[0]))]
        command = ["/bin/sh", "-c", f'{shell_line}; exec "$@"', "sh", *self.command]
        return self.having([*self.options, *named])._replace(command=command)

    def words_without(self, names: Iterable[str]) -> list[str]:
        dropped = set(names)
        return [str(option) for option in self.options if option.name not in dropped]


class UnreadableError(Exception):
    """srun will refuse this command line, and says why better than the shim could."""


def parse(words: Sequence[str], environment: Mapping[str, str], help_text: Callable[[], str]) -> Call:
    """`help_text` is asked only about an unknown option, which a site's plugin may have added."""
    rest = list(words)
    options: list[Option] = []
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        options += [_long(word, rest, help_text)] if word.startswith("--") else _short(word, rest)
    inherited = {
        name: environment[variable] for variable, name in _VARIABLES.items() if variable in environment
    }
    return Call([], rest, {}, inherited).having(options)


def without_variables_for(names: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    dropped = set(names)
    return {name: value for name, value in environment.items() if _VARIABLES.get(name) not in dropped}


def _long(word: str, rest: list[str], help_text: Callable[[], str]) -> Option:
    typed, equals, value = word[2:].partition("=")
    matches = [typed] if typed in _ARITY else [name for name in _ARITY if name.startswith(typed)]
    name = matches[0] if len(matches) == 1 else typed
    if equals:
        return Option(_SYNONYMS.get(name, name), value)
    if name in _ARITY:
        takes_value = _ARITY[name] == "required"
    elif listed := re.search(rf"^\s+--{re.escape(typed)}[\w-]*(=?)", help_text(), re.MULTILINE):
        takes_value = bool(listed[1])
    else:
        raise UnreadableError
    return Option(_SYNONYMS.get(name, name), _next(rest) if takes_value else None)


def _short(word: str, rest: list[str]) -> list[Option]:
    options: list[Option] = []
    for position, letter in enumerate(word[1:], start=2):
        if letter not in _BY_LETTER:
            raise UnreadableError
        name, attached = _BY_LETTER[letter], word[position:]
        if _ARITY[name] != "none":
            return [*options, Option(name, attached or (_next(rest) if _ARITY[name] == "required" else None))]
        options.append(Option(name, None))
    return options


def _next(rest: list[str]) -> str:
    if not rest:
        raise UnreadableError
    return rest.pop(0)
