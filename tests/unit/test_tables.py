import pytest

from slurm_nvl import tables
from slurm_nvl.errors import NvlError


def read(text, column="node"):
    header = next(header for header in tables.headers(text) if column in header.cells)
    return [dict(zip(header.cells, cells, strict=True)) for _, cells in tables.rows(text, header, "t.csv")]


@pytest.mark.parametrize(
    "text",
    [
        "node,rack\nn[1,3],r1\n",
        'sep=;\nHall B;\n\nnode;rack\n;\n"n[1,3]" ; r1\nnode;rack\nTotal;2\n',
        "# node,rack\nn[1,3],r1,,\n# n9,r9\n",
        "```csv\nnode,rack\nn[1,3],r1\n```\n",
        "node\track\nn[1,3]\tr1",
        "| node | rack |\n|---|:--|\n| n[1,3] | r1 |\n",
        "node     rack\n  n[1,3]\t r1 \n",
        "    node  rack\n-------- -----\n  n[1,3]    r1\n",
    ],
)
def test_dialects_read_alike(text):
    assert [(row["node"], row["rack"]) for row in read(text)] == [("n[1,3]", "r1")]


def test_slurm_leaves_bars_and_quotes_in_free_text():
    assert read('JobID|JobName|State\n7|"a|b|DONE\n', "JobID") == [
        {"JobID": "7", "JobName": '"a|b', "State": "DONE"}
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("n1,r1\nn2,n3,r1\n", "line 3: the row has 3 cells"),
        ('"n1,r1\nn2,r1\n', "line 2: a quotation mark is never closed"),
        ("n1;r1\n", "line 2: the row is not divided by ','"),
        ("\n" * tables.MAX_ROWS, "more than 5,000,000 rows"),
    ],
    ids=["extra cell", "open quote", "other delimiter", "too long"],
)
def test_an_ambiguous_table_is_refused_with_its_line(body, message):
    with pytest.raises(NvlError, match=message):
        read("node,rack\n" + body)
