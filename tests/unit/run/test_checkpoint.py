"""A checkpoint stamp and a report of failed nodes share the job's comment."""

from slurm_nvl.model.jobs import Job
from slurm_nvl.run.checkpoint import stamp
from slurm_nvl.slurm.comments import report_nodes


class OneJob:
    def __init__(self, comment):
        self.job = Job(7, "RUNNING", comment=comment)
        self.overwrites = []  # what other writers put over each write

    def jobs(self, refs, ended=False):
        return [self.job]

    def set_comment(self, job, comment):
        self.job = job._replace(comment=self.overwrites.pop() if self.overwrites else comment)


def test_a_second_save_within_a_second_changes_the_stamp():
    slurm = OneJob("my run [nvl:1 preemptible]")
    for expected in (1000, 1001, 1001):
        stamp(slurm, "7", 1000.5)
        assert slurm.job.comment == f"my run [nvl:1 preemptible checkpointed={expected}]"


def test_a_report_from_an_old_reading_keeps_a_newer_stamp_and_the_users_words():
    slurm = OneJob("new words [nvl:1 supervised checkpointed=1000]")
    report_nodes(slurm, Job(7, "RUNNING"), "old words [nvl:1 supervised silent=a2]")
    assert slurm.job.comment == "new words [nvl:1 supervised checkpointed=1000 silent=a2]"


def test_whichever_is_overwritten_is_written_again_beside_the_other():
    both = "[nvl:1 checkpointed=1000 silent=a2]"
    slurm = OneJob("[nvl:1]")
    slurm.overwrites = ["[nvl:1 silent=a2]"]
    stamp(slurm, "7", 1000)
    assert slurm.job.comment == both

    slurm = OneJob("[nvl:1]")
    slurm.overwrites = ["[nvl:1 checkpointed=1000]"]
    report_nodes(slurm, slurm.job, "[nvl:1 silent=a2]")
    assert slurm.job.comment == both
