"""Options from the command line, the variables and the script."""

import pytest

from slurm_nvl.errors import UsageError
from slurm_nvl.model.durations import parse_duration, parse_slurm_time
from slurm_nvl.submit.sbatch_call import hosts, parse_command_line, read_call


def read(*argv, **environ):
    environ = {"PATH": "/nowhere", **environ}
    return read_call(parse_command_line(argv, lambda: ""), environ)


def options(*argv, **environ):
    return dict(iter(read(*argv, **environ).options))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("#SBATCH --nodes=32", {"nodes": "32"}),
        ("#SBATCH --nodes 32", {"nodes": "32"}),
        ("#SBATCH\t-N\t32", {"nodes": "32"}),
        ("#SBATCH -N32 -t 5 -HO", {"nodes": "32", "time": "5", "hold": None, "overcommit": None}),
        ("#SBATCH -HN32", {"hold": None, "nodes": "32"}),
        ("#SBATCH --nodes=32  # don't go higher", {"nodes": "32"}),
        ("#SBATCH --nodes=32# tight", {"nodes": "32"}),
        ("#SBATCH --job=big --part gpu", {"job-name": "big", "partition": "gpu"}),
        ("#SBATCH --tasks-per-node=4", {"ntasks-per-node": "4"}),
        ("#SBATCH --comment='a # b' -J \"c d\"", {"comment": "a # b", "job-name": "c d"}),
        (r"#SBATCH --comment=a\#b", {"comment": "a#b"}),
        ("#SBATCH --exclusive --mem=0", {"exclusive": None, "mem": "0"}),
        ("#SBATCH --site-thing value --other", {"site-thing": "value", "other": None}),
        ("#NVL --spares 1 --recovery=hot", {"spares": "1", "recovery": "hot"}),
        ("##SBATCH --nodes=32", {}),
        (" #SBATCH --nodes=32", {}),
        ("# SBATCH --nodes=32", {}),
        ("#NVL72 racks are large", {}),
        ("#NVL is on", {}),
        ("set -e\n#SBATCH --nodes=32", {}),
        ("\n  # a remark\n\n#SBATCH --nodes=32", {"nodes": "32"}),
    ],
)
def test_a_directive_in_each_spelling(script, line, expected):
    script(line)
    assert options("job.sh") == expected


def test_the_command_line_outranks_variables_and_they_outrank_the_script(script):
    script("#SBATCH -t 1 -p script -A script")
    found = options("-t3", "job.sh", SBATCH_TIMELIMIT="2", SBATCH_PARTITION="variable")
    assert found == {"time": "3", "partition": "variable", "account": "script"}


def test_a_variable_gives_way_to_a_rival_option(script):
    assert options("--mem=1G", "job.sh", SBATCH_MEM_PER_CPU="1G") == {"mem": "1G"}


@pytest.mark.parametrize(("value", "on"), [("", True), ("yes", True), ("1", True), ("0", False)])
def test_a_variable_switches_a_flag(script, value, on):
    assert ("wait" in options("job.sh", SBATCH_WAIT=value)) is on


def test_what_follows_the_script_is_the_scripts(script):
    call = read("-N32", "job.sh", "-N1", "--spares=9", ":", "--help")
    assert call.command_line.operands == ["job.sh", "-N1", "--spares=9", ":", "--help"]
    assert call.options.words() == ["--nodes=32"]


def test_a_site_option_takes_the_next_word_unless_that_is_the_script(script):
    assert options("--site", "x", "job.sh") == {"site": "x"}
    assert options("--site", "job.sh", "x") == {"site": None}


def test_nvl_does_not_change_what_an_abbreviation_means(script):
    assert options("--pre=fast", "--wa=1", "job.sh") == {"prefer": "fast", "wa": "1"}


def test_hetjob_counts_only_as_a_word_of_its_own(script):
    script("#SBATCH --output=/runs/hetjob/%j.out")
    assert not read("job.sh").directives.heterogeneous
    script("#SBATCH -N1", "#SBATCH hetjob", "#SBATCH -N2")
    assert read("job.sh").directives.heterogeneous


def test_a_script_is_also_found_on_the_path(script, tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    assert read("job.sh", PATH=str(tmp_path)).script.path == str(tmp_path / "job.sh")


def test_a_node_file_may_have_remarks_counts_and_windows_line_ends(script, tmp_path):
    (tmp_path / "bad").write_bytes(b"\xef\xbb\xbfr1n01*4 # slow\r\n\r\nr2n[01-02],r1n01\r\n")
    assert hosts(read("-x", "./bad", "job.sh").options, "exclude") == ("r1n01", "r2n01", "r2n02")


@pytest.mark.parametrize("line", ["#NVL --sparse=1", "#NVL --nodes=32", "#NVL --spares", "#NVL --spares='1"])
def test_a_faulty_nvl_line_is_refused(script, line):
    script(line)
    with pytest.raises(UsageError):
        read("job.sh")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("5", 300), ("5:30", 330), ("1:00:00", 3600), ("2-0", 172800), ("1-1:1", 90060), ("1-0:0:1", 86401)],
)
def test_slurm_times(text, seconds):
    assert parse_slurm_time(text) == parse_duration(text) == seconds


def test_times_with_units():
    assert [parse_duration(text) for text in ("90s", "1h30m", "1H 30min", "2d")] == [90, 5400, 5400, 172800]
    assert [parse_duration(text) for text in ("", "soon", "-5", "1.5h", "UNLIMITED")] == [None] * 5
