import sys

import pytest

from jailbind.errors import PolicyError
from jailbind.policy.load import load_text


def load(profiles):
    return load_text("/policy.toml", f"version = 1\n{profiles}")


def problems(profiles):
    with pytest.raises(PolicyError) as caught:
        load(profiles)
    return [problem.removeprefix("/policy.toml: ") for problem in caught.value.problems]


def fetching(*hosts):
    return f'[profiles.fetch]\nextends = "process"\nnetwork = "loopback"\nhosts = {list(hosts)}\n'


def test_a_child_adds_to_its_parents_hosts():
    hosts = ("Example.org.:443", "*.example.org:80", "127.0.0.1:8080", "[::1]:8080")
    policy = load(fetching(*hosts) + '[profiles.more]\nextends = "fetch"\nhosts = ["git.example.org:443"]')
    found = {profile.name: profile.hosts for profile in policy.profiles}
    assert (found["fetch"], found["more"]) == (hosts, (*hosts, "git.example.org:443"))


@pytest.mark.parametrize(
    ("entry", "remedy"),
    [
        ("example.org", "has no port; add one"),
        ("example.org:0", "use 1 to 65535"),
        ("example.org:65536", "use 1 to 65535"),
        ("example.org:https", "write it like example.org:443"),
        ("https://example.org:443", "give only name:port"),
        ("user@example.org:443", "give only name:port"),
        ("10.0.0.0/8:443", "give only name:port"),
        ("*:443", "write it like *.example.org:443"),
        ("*example.org:443", "write it like *.example.org:443"),
        ("a.*.example.org:443", "write it like *.example.org:443"),
        ("example.org:*", "write it like *.example.org:443"),
        ("*.127.0.0.1:443", "list each address"),
        ("", "is not a host's name"),
        (".example.org:443", "is not a host's name"),
        ("bücher.example.org:443", "xn--"),
        ("2130706433:80", "four decimal numbers"),
        ("0177.0.0.1:80", "four decimal numbers"),
        ("0X7F000001:80", "four decimal numbers"),
        ("127.1:80", "four decimal numbers"),
        ("*.0.0.1:80", "four decimal numbers"),
        ("::1:80", "[2001:db8::1]:443"),
        ("[fe80::1%lo]:80", "[2001:db8::1]:443"),
        ("[127.0.0.1]:80", "has no IPv6 address in its brackets"),
        ("0.0.0.0:80", "give the server's own"),
        ("[::ffff:0.0.0.0]:80", "give the server's own"),
        ("[ff02::1]:80", "give the server's own"),
    ],
)
def test_a_bad_entry_gets_its_remedy(entry, remedy):
    [problem] = problems(fetching("example.org:443", entry))
    assert problem.startswith(f"profiles.fetch.hosts: {entry!r} ")
    assert remedy in problem


def test_every_bad_entry_is_reported():
    assert len(problems(fetching("a.example.org", "b.example.org"))) == 2


def test_hosts_need_loopback():
    remedy = 'hosts: are reached through a proxy on loopback; set network = "loopback"'
    assert load('[profiles.a]\nextends = "process"\nhosts = ["example.org:443"]').profiles[0].network == "loopback"
    child = '[profiles.b]\nextends = "fetch"\nnetwork = "none"'
    assert problems(fetching("example.org:443") + child) == [f"profiles.b.{remedy}"]


def test_only_hosts_need_h11(monkeypatch):
    monkeypatch.setitem(sys.modules, "h11", None)
    load('[profiles.a]\nextends = "process"\nnetwork = "none"')
    assert problems(fetching("no-h11.example.org:443")) == [
        "profiles.fetch.hosts: needs the h11 package; run `pip install h11`"
    ]
