"""Text is read the same however it was saved."""

import gzip

import pytest

from slurm_nvl.files import MEGABYTE, decode, open_log
from slurm_nvl.health.probes import kernel_log
from slurm_nvl.health.settings import HealthSettings
from slurm_nvl.nvidia_smi import GarbledError
from slurm_nvl.settings import load_section

MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"
XID = "[9.1] NVRM: Xid (PCI:0008:01:00): 79, GPU has fallen off the bus.\n"


@pytest.fixture(
    params=[
        *(("", encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be", "cp1252")),
        *((MARK, encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
    ],
    ids=lambda way: way[1] + "-bom" * bool(way[0]),
)
def save(request):
    mark, encoding = request.param
    return lambda text: (mark + text).encode(encoding)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_short_files_are_not_misread(save, line_end):
    for text in ("", "a", "n1\n", "# €\n", "node;rack\nn1;Salle é\n", "submit;nodes\n1\xa0000;16\n"):
        assert decode(save(text.replace("\n", line_end))) == text


def test_an_empty_file_draws_no_warning(caplog):
    assert (decode(b""), caplog.text) == ("", "")


def test_a_comment_in_another_encoding_does_not_spoil_the_rest():
    assert decode("# 機架、一覧\nn1,r1\n".encode("shift-jis")).endswith("\nn1,r1\n")


def test_the_settings(save, tmp_path):
    (tmp_path / "nvl.yaml").write_bytes(save("health:\r\n  log_file: /var/log/santé\r\n"))
    settings = load_section("health", HealthSettings, {"NVL_CONFIG": str(tmp_path / "nvl.yaml")})
    assert settings.log_file == "/var/log/santé"


def xids_in(data, tmp_path):
    (tmp_path / "log").write_bytes(data)
    with open(tmp_path / "log", "rb") as log:
        return [xid.code for xid in kernel_log.read_saved(log)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_kernel_log_that_is_cut_short(save, pack, tmp_path):
    assert xids_in(pack(save(f"[1.0] 40 °C\r{XID}[9.2] usb 1-1: new")[:-1]), tmp_path) == [79]


def test_a_kernel_log_that_starts_with_a_hole(tmp_path):
    assert xids_in(bytes(100_000) + XID.encode(), tmp_path) == [79]


def test_a_binary_file_is_no_kernel_log_though_it_starts_like_utf16(tmp_path):
    with pytest.raises(GarbledError, match="not text"):
        xids_in(bytes(range(256)) * 20, tmp_path)


def test_a_large_log_is_moved_aside_once(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(bytes(16 * MEGABYTE))
    for line in (b"one\n", b"two\n", b"three\n"):
        with open_log(str(log)) as file:
            file.write(line)
    assert log.read_bytes() == b"two\nthree\n"
    assert (tmp_path / "log.1").read_bytes().endswith(b"\0one\n")
