"""ibnetdiscover: the leaf switch of each host, and the spines above. It knows nothing of NVLink."""

from __future__ import annotations

import re

from slurm_nvl.topology.names import is_safe
from slurm_nvl.topology.sources import Source

_DEVICE = re.compile(r'^(Switch|Ca|Rt)\s+\d+\s+"([SHR]-[0-9a-f]+)"', re.IGNORECASE | re.MULTILINE)
# An adapter that knows its host calls itself "host mlx5_0" or "host HCA-1".
_PORT_TO_HOST = re.compile(r'\s*\[\d+\]\S*\s+"H-[^#]*#\s*"([^\s"]+)(?: [^\s"]+)?"')
_PORT_TO_SWITCH = re.compile(r'\s*\[\d+\]\S*\s+"(S-[0-9a-fA-F]+)"')


def is_output(head: str) -> bool:
    return bool(_DEVICE.search(head))


def read(text: str, source: Source) -> None:
    switch = None
    for line in text.split("\n"):
        if device := _DEVICE.match(line):
            switch = device[2] if device[1].lower() == "switch" else None
        elif switch and (port := _PORT_TO_HOST.match(line)) and is_safe(port[1]):
            source.uplinks.append((port[1], switch))
        elif switch and (port := _PORT_TO_SWITCH.match(line)):
            source.trunks.append((switch, port[1]))
