"""The hook for a site's own notifications: a program that gets each event as JSON on standard input."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

TIMEOUT_SECONDS = 10.0


def send(command: Sequence[str], source: str, event: Mapping[str, object]) -> None:
    """Start the hook and go on. A process that exits waits for it, up to the timeout. Nothing is raised."""
    if command:
        payload = json.dumps({"source": source, **event}, default=str) + "\n"
        threading.Thread(target=_call, args=(list(command), payload), daemon=False).start()


def _call(command: list[str], payload: str) -> None:
    try:
        subprocess.run(
            command, input=payload.encode(), stdout=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS, check=True
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        print(f"nvl: notify_command failed: {error}", file=sys.stderr)
