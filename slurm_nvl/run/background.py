"""Work that may hang, such as a request to Slurm or a look at the shared folder, kept out of a loop's way."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Task(Generic[T]):
    """Unlike an executor's future, it does not hold up the exit of a process whose work is stuck."""

    def __init__(self, work: Callable[[], T], wake: Callable[[], object]) -> None:
        self.done = False
        self._error: Exception | None = None
        threading.Thread(target=self._run, args=(work, wake), daemon=True).start()

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._value

    def _run(self, work: Callable[[], T], wake: Callable[[], object]) -> None:
        try:
            self._value = work()
        except Exception as error:
            self._error = error
        self.done = True
        wake()
