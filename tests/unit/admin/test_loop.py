import threading
from dataclasses import replace

import pytest

from slurm_nvl.admin import journal
from slurm_nvl.admin.cluster_reader import JobScope
from slurm_nvl.errors import NvlError
from slurm_nvl.slurm.errors import SlurmDownError
from tests.unit.defrag.pretend import NOW


class OtherDuty:
    scope = JobScope.ON_NODES

    def __init__(self, work, pause=5):
        self.work, self.pause, self.errors = work, pause, []

    def round(self, reader):
        self.work()
        return self.pause

    def recover(self, error):
        self.errors.append(str(error))
        return self.pause


def fail(error):
    def work(*arguments, **options):
        raise error

    return work


def test_one_pass_does_both_duties_on_one_reading(controller):
    controller.defrag_settings = replace(controller.defrag_settings, observe_only=True)
    controller.loop(controller.warden(once=True), controller.defrag(once=True), once=True).run()
    assert [event.kind for event in controller.events] == ["observe"]
    assert sorted(controller.slurm.reads) == [("jobs", NOW), ("nodes", NOW)]


def test_on_a_quiet_cluster_defrag_rides_on_the_wardens_readings(controller):
    del controller.slurm.records["9"]
    controller.defrag_settings = replace(controller.defrag_settings, interval_seconds=59)
    controller.run_for(controller.loop(controller.warden(), controller.defrag()), 300)
    assert controller.times_of("jobs") == list(range(NOW, NOW + 300, 2))
    assert controller.times_of("nodes") == list(range(NOW, NOW + 300, 30))


def test_defrag_alone_keeps_its_interval(controller):
    del controller.slurm.records["9"]
    controller.run_for(controller.loop(controller.defrag()), 180)
    assert controller.times_of("jobs") == [NOW, NOW + 60, NOW + 120]


def test_the_warden_acts_while_defrag_waits_for_a_victim(controller):
    loop = controller.loop(controller.warden(), controller.defrag())
    controller.run_for(loop, 10)
    controller.crash("r2n2")
    controller.run_for(loop, 2)
    assert [controller.called(name) for name in ("signal", "down", "requeue")] == [["1"], ["r2n2"], []]
    controller.run_for(loop, 60)
    assert controller.called("requeue") == ["1"] and controller.slurm.records["9"].state == "RUNNING"


def test_a_round_that_hangs_holds_up_no_other_duty_and_is_not_started_again(controller):
    release, started = threading.Event(), []
    hanging = OtherDuty(lambda: (started.append(True), release.wait(60)))
    loop = controller.loop(controller.warden(), hanging)
    try:
        for _ in range(5):
            loop.turn()
            controller.clock.sleep(2)
        assert controller.times_of("jobs") == list(range(NOW, NOW + 10, 2)) and len(started) == 1
    finally:
        release.set()


@pytest.mark.parametrize(("error", "said"), [(NvlError("no."), "no."), (KeyError(7), "KeyError: 7")])
def test_a_duty_that_fails_is_tried_again_and_stops_no_other(controller, error, said):
    failing = OtherDuty(fail(error))
    controller.run_for(controller.loop(controller.warden(), failing), 10)
    assert failing.errors == [said] * 2 and len(controller.times_of("jobs")) == 5


def test_a_bug_in_the_only_duty_ends_the_program(controller):
    with pytest.raises(KeyError):
        controller.run_for(controller.loop(OtherDuty(fail(KeyError(7)))), 10)


def test_a_single_pass_raises_its_errors_after_the_other_duties_have_finished(controller):
    failing = [OtherDuty(fail(NvlError(text))) for text in ("first", "second")]
    with pytest.raises(NvlError) as raised:
        controller.loop(*failing, controller.defrag(once=True), once=True).run()
    assert sorted(str(raised.value).split()) == ["first", "second"]
    assert controller.slurm.records["9"].state == "RUNNING"


def test_both_duties_outlive_a_controller_that_is_down(controller):
    loop, slurm = controller.loop(controller.warden(), controller.defrag()), controller.slurm
    controller.crash("r2n2")
    slurm.jobs = slurm.jobs_on_nodes = fail(SlurmDownError("down"))
    controller.run_for(loop, 100)
    assert controller.complaints == ["down"] * 2 and controller.log.read_text().count("try again") == 1
    del slurm.jobs, slurm.jobs_on_nodes
    controller.run_for(loop, 100)
    assert (controller.called("down"), controller.called("requeue")) == (["r2n2"], ["1"])


def test_a_folder_that_defrag_cannot_use_does_not_stop_the_warden(controller):
    controller.defrag_settings = replace(controller.defrag_settings, state_dir=f"{controller.log}/defrag")
    controller.crash("r2n2")
    controller.run_for(controller.loop(controller.warden(), controller.defrag()), 10)
    assert controller.called("down") == ["r2n2"] and "cannot write to" in controller.complaints[0]


def test_defrag_waits_for_another_defrag_and_then_takes_over(controller):
    loop = controller.loop(controller.warden(), controller.defrag())
    controller.crash("r2n2")
    with journal.locked(controller.defrag_settings.state_dir, wait=False):
        for _ in range(3):
            loop.turn()
            controller.clock.sleep(2)
        assert (controller.called("down"), controller.events) == (["r2n2"], [])
    controller.run_for(loop, 70)
    assert controller.called("requeue") == ["1"]
