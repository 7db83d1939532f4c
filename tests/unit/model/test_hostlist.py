import random

import pytest

from slurm_nvl.model.hostlist import HostListError, compress, compress_sorted, expand


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", ""),
        ("b, a\nb", "b a b"),
        ("n[8-10,03]", "n8 n9 n10 n03"),
        ("n[098-100]", "n098 n099 n100"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
    ],
)
def test_expand(text, hosts):
    assert expand(text) == hosts.split()


@pytest.mark.parametrize("text", ["n[1", "n1]", "n[]", "n[a]", "n[3-1]", "n[1-2-3]", "n[[1]]", "n[1,]"])
def test_a_faulty_list_is_refused(text):
    with pytest.raises(HostListError):
        expand(text)


@pytest.mark.parametrize("text", ["n[0-999999999999999999]", "a[1-999]b[1-999]c[1-999]"])
def test_a_huge_list_is_refused_before_it_is_built(text):
    with pytest.raises(HostListError, match="more than 1,000,000"):
        expand(text)


def test_compress_keeps_the_order_and_compress_sorted_does_not():
    hosts = ["r10n1", "r2n09", "r2n10", "r2n03", "login"]
    assert compress(hosts) == "r10n1,r2n[09-10,03],login"
    assert compress_sorted(hosts * 2) == "login,r2n[03,09-10],r10n1"


def test_any_hosts_come_back_in_their_order():
    rng = random.Random(1)
    for _ in range(300):
        hosts = []
        for _ in range(rng.randint(0, 5)):
            prefix, width, start = rng.choice(["n", "r1n", "a-", ""]), rng.randint(1, 20), rng.randint(0, 101)
            hosts += [f"{prefix}{start + step:0{width}}" for step in range(rng.randint(1, 4))]
        assert expand(compress(hosts)) == hosts
