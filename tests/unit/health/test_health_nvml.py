"""NVIDIA's own binding, over a simulated libnvidia-ml."""

import ctypes
import json

import pytest

from slurm_nvl.health import gpu_checks
from slurm_nvl.health.probes import live, nvml

pynvml = pytest.importorskip("pynvml")


class Library:
    """Two healthy GB200s, of which the second has the given troubles."""

    def __init__(self, lost=False, errors=0, mask=0xAA, status=0, recovery=0, link_down=None, asleep=False):
        self.__dict__.update(locals())

    def function(self, name):
        def call(*arguments):
            values = [getattr(argument, "_obj", argument) for argument in arguments]
            answer = getattr(self, name.removeprefix("nvmlDeviceGet").partition("_")[0], None)
            if self.lost and values and getattr(values[0], "is_second", False) and answer != self.PciInfo:
                return pynvml.NVML_ERROR_GPU_IS_LOST
            return (answer(*values) or 0) if answer else pynvml.NVML_ERROR_NOT_SUPPORTED

        return call

    def Count(self, count):
        count.value = 2

    def HandleByIndex(self, index, handle):
        handle.is_second = index.value == 1

    def PciInfo(self, handle, info):
        info.domain, info.bus = 8 + handle.is_second, 1

    def Name(self, handle, name, size):
        name.value = b"NVIDIA GB200"

    def TotalEccErrors(self, handle, kind, counter, count):
        count.value = self.errors * handle.is_second

    def GpuFabricInfoV(self, handle, info):
        ctypes.memmove(ctypes.addressof(info) + type(info).clusterUuid.offset, bytes(range(16)), 16)
        info.state, info.cliqueId = 3, 7
        info.healthMask, info.status = (self.mask, self.status) if handle.is_second else (0xAA, 0)

    def NvLinkState(self, handle, link, state):
        state.value = not (handle.is_second and link == self.link_down)

    def FieldValues(self, handle, count, values):
        values[0].value.uiVal = {
            pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT: 18,
            pynvml.NVML_FI_DEV_NVLINK_GET_STATE: pynvml.NVML_NVLINK_STATE_SLEEP * self.asleep,
            pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: self.recovery * handle.is_second,
        }[values[0].fieldId]


@pytest.mark.parametrize(
    ("troubles", "rule"),
    [
        ({}, None),
        ({"lost": True}, "gpu-lost"),
        ({"errors": 3}, "ecc-uncorrectable"),
        ({"mask": 0xA9}, "fabric-degraded"),
        ({"mask": 0x9A}, "fabric-unhealthy"),
        ({"status": 2}, "fabric-failed"),
        ({"recovery": 2}, "recovery-reboot"),
        ({"link_down": 5}, "nvlink-down"),
        ({"link_down": 5, "asleep": True}, None),
    ],
)
def test_what_the_library_says(monkeypatch, troubles, rule):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", Library(**troubles).function)

    query, links = live.from_nvml(json.dumps(nvml.read(pynvml)))

    signs = [*gpu_checks.check_gpus(query, 2), *gpu_checks.check_links(links, query, None)]
    assert [(sign.rule, sign.gpu) for sign in signs] == ([(rule, "0009:01:00")] if rule else [])
    assert gpu_checks.domain_of(query) == "00010203-0405-0607-0809-0a0b0c0d0e0f.7"


def test_nvidia_smi_is_asked_when_the_binding_does_not_work(node, monkeypatch, tmp_path):
    (tmp_path / "pynvml.py").write_text(
        f"open({str(tmp_path / 'tried')!r}, 'w')\nraise OSError('no library')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(live.sys.modules, "pynvml")
    node.configure(source="auto")
    node.show("ecc")

    assert node.check() == ("faulty", {"ecc-uncorrectable"})
    assert (tmp_path / "tried").exists()
