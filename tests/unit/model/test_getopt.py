import pytest

from slurm_nvl.errors import UsageError
from slurm_nvl.model.getopt import OptionTable, documented_options

TABLE = OptionTable("hold/H no-kill/k? nodes/N= node= prefer=", "preemptible", synonyms={"node": "nodes"})


@pytest.mark.parametrize(
    ("line", "options", "rest"),
    [
        ("-HN 2 x -H", "--hold --nodes=2", "x -H"),
        ("-HkN2", "--hold --no-kill=N2", ""),
        ("-k x", "--no-kill", "x"),
        ("--no-k x", "--no-kill", "x"),
        ("--node -1 -- -H", "--nodes=-1", "-- -H"),
        ("--pre x --pree - x", "--prefer=x --preemptible", "- x"),
        ("--no x", "--no", "x"),
        ("--site x --other y", "--site=x --other", "y"),
        ("-HYz x -N", "--hold -Yz", "x -N"),
    ],
)
def test_leading_options(line, options, rest):
    arguments, left = TABLE.leading(line.split(), lambda name, word: name == "site")
    assert [str(option) for argument in arguments for option in argument.options] == options.split()
    assert left == rest.split()
    assert [word for argument in arguments for word in argument.words] + left == line.split()


@pytest.mark.parametrize("word", ["-HN", "--nodes"])
def test_a_missing_value_is_wrong_usage(word):
    with pytest.raises(UsageError, match="--nodes needs a value"):
        list(TABLE.scan(["x", word]))


def test_a_commands_help_tells_which_options_take_a_value():
    text = "Usage: --no\n  -A, --account=name  whose\n      --site-flag   see --account=x\n"
    assert documented_options(text) == {"account": True, "site-flag": False}
