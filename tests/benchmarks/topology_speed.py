"""How long `nvl topology generate` takes, from its start to its exit, and its peak memory.

python -m tests.benchmarks.topology_speed
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RACK_SIZE = 18
RUNS = 5
XML_BYTES = 120_000
GPUS = 4


def nodes(racks):
    return [
        (f"r{rack:04}n{tray:02}", rack, tray) for rack in range(racks) for tray in range(1, RACK_SIZE + 1)
    ]


def write_csv(path, racks):
    rows = (f"{node},rack{rack:04},{tray},pod{rack // 16}\n" for node, rack, tray in nodes(racks))
    path.write_text("node,rack,tray,group\n" + "".join(rows))


def write_xml_folder(path, racks):
    """Shaped and sized like `nvidia-smi -q -x`, most of which is a list of clock rates."""
    clock = "\t\t\t\t<supported_graphics_clock>2062 MHz</supported_graphics_clock>\n"
    clocks = clock * (XML_BYTES // GPUS // len(clock))
    path.mkdir()
    for node, rack, tray in nodes(racks):
        gpu = (
            f"\t<gpu>\n<platformInfo><tray_index>{tray}</tray_index></platformInfo>\n"
            "<fabric><state>Completed</state><status>Success</status><cliqueId>32766</cliqueId>"
            f"<clusterUuid>{rack:08x}-1c2d-4e5f-8a9b-0c1d2e3f4a5b</clusterUuid></fabric>\n{clocks}\t</gpu>\n"
        )
        (path / f"{node}.xml").write_text(f"<nvidia_smi_log>\n{gpu * GPUS}</nvidia_smi_log>\n")


def measure(path, racks):
    argv = [Path(sys.executable).with_name("nvl"), "topology", "generate", path, "--slurm-version", "26.05"]
    # An installed package has its byte code; a checkout gets it from the first run.
    environ = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(path.with_name("pyc"))}
    began = time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=environ) as process:
        blocks = process.stdout.read().count(f"n[01-{RACK_SIZE}]\n")
        _, status, usage = os.wait4(process.pid, 0)
    assert (status, blocks) == (0, racks)
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main():
    cases = [("CSV", write_csv, 128, "0.5 s"), ("CSV", write_csv, 1280, "3 s")]
    cases.append(("nvidia-smi XML", write_xml_folder, 128, "10 s, 300 MB"))
    print("| input | nodes | median | slowest | peak memory | target |\n|---|---|---|---|---|---|")
    for name, write, racks, target in cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "inventory")
            write(path, racks)
            measure(path, racks)
            seconds, megabytes = zip(*(measure(path, racks) for _ in range(RUNS)), strict=True)
        figures = f"{statistics.median(seconds):.2f} s | {max(seconds):.2f} s | {max(megabytes):.0f} MB"
        print(f"| {name} | {racks * RACK_SIZE:,} | {figures} | {target} |")


if __name__ == "__main__":
    main()
