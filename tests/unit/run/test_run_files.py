"""The run's folder, its wire, and what programs read of it."""

import json
import socket
import threading
from dataclasses import replace

import pytest

from slurm_nvl import membership, notify
from slurm_nvl.errors import NvlError
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.runspec import RunSettings, RunSpec
from slurm_nvl.run.folder import Claim, Context, RunFolder
from slurm_nvl.run.processes import Process, doomed
from slurm_nvl.run.supervisor.server import Hub
from slurm_nvl.run.supervisor.state_store import membership_of
from slurm_nvl.run.supervisor.watchdog import Watchdog
from slurm_nvl.run.wire import ask
from tests.unit.run.states import SPEC, running


@pytest.fixture
def folder(tmp_path):
    return RunFolder(str(tmp_path))


@pytest.fixture
def context(tmp_path):
    return Context(7, 0, "a1", "key", {}, "/", 0o022, str(tmp_path / "out"), str(tmp_path / "out"))


def test_a_torn_line_costs_no_other_event(folder, context, tmp_path):
    folder.record(context, "start", "one")
    with open(tmp_path / "events.jsonl", "a") as log:
        log.write('{"version": 1, "ti')
    folder.record(context, "fault", "two\nlines", node="a1")
    assert [(e.message, e.details) for e in folder.events()] == [("one", {}), ("two lines", {"node": "a1"})]
    assert len((tmp_path / "out").read_text().splitlines()) == 2


def test_only_one_claim_wins_an_epoch(folder):
    assert [folder.stake(Claim(1, 0, node, node, 1)) for node in ("a1", "b1")] == [True, False]
    assert folder.newest_claim().node == "a1"


def test_a_newer_format_is_refused_with_advice():
    with pytest.raises(NvlError, match="Upgrade nvl"):
        RunState.from_json(running().to_json().replace('"version": 1', '"version": 2'))


def test_a_spec_survives_being_stored():
    spec = replace(SPEC, script=b"\xff\x00", arguments=("a b",), settings=RunSettings(notify_command=("x",)))
    assert RunSpec.from_json(spec.to_json()) == spec


def test_the_hub_answers_only_those_who_know_the_key():
    hub = Hub("key", patience=7)
    hub.start()
    address = ("127.0.0.1", hub.port)
    with pytest.raises(ConnectionError):
        ask(address, "guess", {"swap": "a1"}, 5)
    with socket.create_connection(address, 5) as stranger:
        stranger.sendall(b'nonce\n{"request": {"swap": "a1"}}\n')
        assert len(stranger.makefile("rb").readlines()) == 1  # its nonce, and then the end
    assert ask(address, "key", {"ping": True}, 5) == {}
    assert hub.take_requests() == []


def test_only_this_runs_old_attempts_are_doomed():
    def marked(pid, mark, parent=1):
        return Process(pid, parent, {"NVL_ATTEMPT": mark} if mark else {})

    table = [
        marked(10, "t.0"),
        marked(11, "", parent=10),
        marked(12, "t.1"),
        marked(13, "u.0"),
        marked(14, ""),
    ]
    assert doomed({process.pid: process for process in table}, 99, "t", spare_attempt=1) == {10, 11}


def test_output_is_progress_only_until_the_progress_file_is_used(folder, context, tmp_path):
    watchdog = Watchdog(folder, context, 10)

    def stalled_at(now):
        with open(context.stdout, "a") as output:
            output.write("still here\n")
        return watchdog.has_stalled(1, now)

    assert not any(stalled_at(now) for now in (1, 20))
    (tmp_path / "progress").touch()
    assert [stalled_at(now) for now in (21, 30, 32)] == [False, False, True]


def test_membership_is_read_from_the_file_that_the_variable_names(tmp_path, monkeypatch):
    path = tmp_path / "membership.json"
    monkeypatch.setenv("NVL_MEMBERSHIP", str(path))
    first = membership_of(running())
    path.write_text(json.dumps(first.to_dict()))
    assert membership.current() == first
    with pytest.raises(TimeoutError):
        membership.wait_for_change(first, timeout=0)
    path.write_text(json.dumps(replace(first, generation=2, nodes=(*first.nodes[:5], "b4")).to_dict()))
    assert membership.wait_for_change(first).replaced_since(first) == {5: "b4"}


def test_the_notification_hook_gets_the_event_and_its_failure_is_only_said(tmp_path, capfd):
    before = set(threading.enumerate())
    notify.send(["tee", str(tmp_path / "got")], "run", {"message": "$(reboot)"})
    notify.send([str(tmp_path / "missing")], "run", {})
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert json.loads((tmp_path / "got").read_text()) == {"source": "run", "message": "$(reboot)"}
    assert "notify_command failed" in capfd.readouterr().err
