import pytest

from slurm_nvl import yaml_text
from slurm_nvl.errors import NvlError

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def test_scalars_stay_text_and_keys_keep_their_lines():
    record = yaml_text.load("01: no\nb: 010\nc:\nd: 'null'\n", "f")
    assert record == {"01": "no", "b": "010", "c": None, "d": "null"}
    assert record.lines["b"] == 2
    assert yaml_text.load("# nothing\n", "f") is None


def test_a_merge_gives_defaults():
    assert yaml_text.load("a: &a {x: 1, y: 1}\nb: {y: 2, <<: *a}", "f")["b"] == {"x": "1", "y": "2"}


def test_dump_writes_scalars_bare():
    text = "- flat: true\n  size: 4\n"
    assert yaml_text.dump(yaml_text.load(text, "f")) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2\n", "line 2: 'a' is already on line 1"),
        ("a:\n\t- b\n", "spaces, not tabs"),
        ("a: {b: n[1-2]}\n", "in quotes"),
        ("a: &a [*a]\n", "no finished anchor"),
        ("a: 1\n---\nb: 2\n", "2 YAML documents"),
        ("[" * 1000, "nested more than 50"),
        (LAUGHS, "aliases stand for more than 1,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message):
    with pytest.raises(NvlError, match=message):
        yaml_text.load(text, "f")
