"""Standard input and output for a step that is made of several sruns."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Sequence
from typing import IO

_CHUNK = 1 << 16
_LABEL = re.compile(rb" *(\d+): ")


class Broadcast:
    """Gives every reader the whole input, also one that starts late. It is kept on disk, not in memory."""

    def __init__(self, source: int) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self._size = 0
        self._complete = False
        self._grown = threading.Condition()
        threading.Thread(target=self._fill, args=(source,), daemon=True).start()

    def feed(self, sink: IO[bytes]) -> None:
        threading.Thread(target=self._feed, args=(sink,), daemon=True).start()

    def _fill(self, source: int) -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(source, _CHUNK):
                self._spool.write(chunk)
                self._spool.flush()
                with self._grown:
                    self._size += len(chunk)
                    self._grown.notify_all()
        with self._grown:
            self._complete = True
            self._grown.notify_all()

    def _feed(self, sink: IO[bytes]) -> None:
        sent = 0
        with contextlib.suppress(OSError), sink:
            while True:
                with self._grown:
                    while sent == self._size and not self._complete:
                        self._grown.wait()
                if not (chunk := os.pread(self._spool.fileno(), min(_CHUNK, self._size - sent), sent)):
                    return
                sink.write(chunk)
                sink.flush()
                sent += len(chunk)


def relabel(source: IO[bytes], target: int, ranks: Sequence[int], tasks: int) -> threading.Thread:
    """Copy `srun --label` output, with each task's number in its own srun replaced by its rank."""
    width = len(str(tasks - 1))

    def copy() -> None:
        with contextlib.suppress(OSError), source, open(target, "wb", closefd=False) as sink:
            for line in source:
                if (label := _LABEL.match(line)) and int(label[1]) < len(ranks):
                    line = b"%*d: %s" % (width, ranks[int(label[1])], line[label.end() :])
                sink.write(line)
                sink.flush()

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread
