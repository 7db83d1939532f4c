"""srun --multi-prog, as one program that picks each rank's command. So its tasks are like any step's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from slurm_nvl.errors import NvlError

_RANKS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def command(config: str, arguments: Sequence[str], tasks: int) -> list[str]:
    """`config` is the file's text. %t is a task's rank, and %o its place among the ranks of its line."""
    script, covered = ["t=$SLURM_PROCID"], set[int]()
    for line in config.replace("\\\n", "").splitlines():
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            ranks, program, *words = shlex.split(line)
        except ValueError:
            raise _unreadable(line) from None
        call = " ".join(map(_word, [program, *words]))
        offset = 0
        for piece in f"0-{tasks - 1}".split() if ranks == "*" else ranks.split(","):
            if not (match := _RANKS.fullmatch(piece)):
                raise _unreadable(line)
            low, high = int(match[1]), int(match[2] or match[1])
            script.append(f"[ $t -lt {low} ] || [ $t -gt {high} ] || o=$((t - {low} + {offset})) run=1")
            covered.update(range(low, min(high + 1, tasks)))
            offset += high - low + 1
        script.append(f'[ -z "$run" ] || exec {call} "$@"')
    if missing := sorted(set(range(tasks)) - covered):
        raise NvlError(f"srun: the --multi-prog file has no program for rank {missing[0]}.\nAdd a `*` line.")
    return ["/bin/sh", "-c", "\n".join(["run=", *script]), "sh", *arguments]


def _word(word: str) -> str:
    pieces = re.split("%([to])", word)
    return "".join(f"${{{piece}}}" if at % 2 else shlex.quote(piece) for at, piece in enumerate(pieces))


def _unreadable(line: str) -> NvlError:
    return NvlError(
        f"srun: cannot read {line!r:.60} in the --multi-prog file.\nWrite ranks, then a program: 0-3 ./a"
    )
