"""Decisions only: no address here is contacted, and no name is looked up."""

import asyncio
import base64
from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jailbind.proxy.masking import Mask, MaskAcrossLines, spellings
from jailbind.proxy.routes import Refused, Router
from jailbind.proxy.rules import Rules, is_public, parse_target
from jailbind.proxy.upstream import bypasses, parse_upstream
from jailbind.warden.broker.ledger import Ledger

PUBLIC = "1.2.3.4 100.63.255.255 100.128.0.0 172.32.0.0 223.255.255.255 2a00::1 ::ffff:1.2.3.4 64:ff9b::1.2.3.4".split()
NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.1.2.3 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.1 168.63.129.16 169.254.1.1 172.16.0.1
    172.31.255.255 192.0.0.8 192.0.2.1 192.88.99.1 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1
    255.255.255.255 :: ::1 ::127.0.0.1 ::1.2.3.4 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1.2.3.4
    100::1 2001::1 2001:db8::1 2002:7f00:1:: 2002:102:304:: 3fff::1 fc00::1 fd00::1 fe80::1 fec0::1 ff02::1 ff0e::1
""".split()


def route(hosts, target, answers=(), owns=lambda *_: False):
    """The addresses chosen (None if refused), and the names that were looked up. The proxy is on port 999."""
    asked = []

    async def resolve(name):
        asked.append(name)
        return [ip_address(answer) for answer in answers]

    try:
        router = Router(Rules(hosts), lambda address, port: port * owns(address.packed, port), 999, resolve, 5)
        return [str(found) for found in asyncio.run(router.route(parse_target(target)))[0]], asked
    except Refused:
        return None, asked


def test_public_addresses():
    assert [text for text in PUBLIC + NOT_PUBLIC if is_public(ip_address(text))] == PUBLIC


@given(st.ip_addresses(v=4))
def test_wrapping_an_address_does_not_change_its_verdict(address):
    assert is_public(IPv6Address(f"::ffff:{address}")) == is_public(address)
    assert is_public(IPv6Address(f"64:ff9b::{address}")) == is_public(address)
    assert address.is_global or not is_public(address)


@given(st.text("aZ019x.:[]*-_%@/ \n\u212a\u0661", max_size=12), st.sampled_from(["", ":80"]))
def test_a_target_is_rejected_or_has_one_spelling(host, port):
    try:
        target = parse_target(host + port)
    except ValueError:
        return
    assert str(target).isascii()
    assert parse_target(str(target)) == target


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("one.example.org:443", "one.example.org"),
        ("ONE.Example.ORG.:443", "one.example.org"),
        ("a.many.example.org:443", "a.many.example.org"),
        ("a.b.many.example.org.:443", "a.b.many.example.org"),
        ("one.example.org:80", None),
        ("a.one.example.org:443", None),
        ("someone.example.org:443", None),
        ("one.example.org.example.net:443", None),
        ("many.example.org:443", None),
        ("toomany.example.org:443", None),
        ("a.many.example.org:80", None),
        ("1.2.3.4:443", None),
    ],
)
def test_names_match_by_whole_labels_and_only_a_match_is_looked_up(target, name):
    found = route(["One.example.org.:443", "*.many.example.org:443"], target, ["1.2.3.4"])
    assert found == ((["1.2.3.4"], [name]) if name else (None, []))


def test_a_name_leads_only_to_its_public_addresses():
    hosts = ["example.org:443"]
    assert route(hosts, "example.org:443", NOT_PUBLIC)[0] is None
    assert route(hosts, "example.org:443", [*NOT_PUBLIC, "2a00::1", "1.2.3.4"])[0] == ["2a00::1", "1.2.3.4"]


def test_a_private_address_must_be_listed_with_its_port():
    assert route(["10.0.0.5:443"], "10.0.0.5:443") == (["10.0.0.5"], [])
    assert route(["10.0.0.5:443"], "[::ffff:a00:5]:443") == (["10.0.0.5"], [])
    assert route(["10.0.0.5:443"], "example.org:443", ["10.0.0.5"]) == (None, [])
    assert route(["example.org:443", "10.0.0.5:443"], "example.org:443", ["10.0.0.4", "10.0.0.5"])[0] == ["10.0.0.5"]
    assert route(["example.org:443", "10.0.0.5:80"], "example.org:443", ["10.0.0.5"])[0] is None


@pytest.mark.parametrize("host", ["2130706433", "0177.0.0.1", "0x7f.0.0.1", "0x7f000001", "127.1", "0", "localhost"])
def test_other_spellings_of_an_address_are_refused_unresolved(host):
    assert route(["127.0.0.1:80"], f"{host}:80", ["127.0.0.1"]) == (None, [])


def test_the_calls_own_servers_need_no_entry_but_no_outside_name_leads_to_them():
    def owns(address, port):
        return (address, port) == (ip_address("::1").packed, 80)

    assert route([], "[::1]:80", owns=owns) == (["::1"], [])
    assert route([], "localhost:80", owns=owns) == (["::1"], [])
    assert route([], "app.localhost:80", owns=owns) == (["::1"], [])
    assert route([], "localhost:81", owns=owns) == (None, [])
    assert route(["example.org:80"], "example.org:80", ["::1"], owns)[0] is None


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0", "[::ffff:127.0.0.1]", "example.org"])
def test_the_proxy_never_routes_to_itself(host):
    assert route(["127.0.0.1:999", "example.org:999"], f"{host}:999", ["127.0.0.1"], lambda *_: True)[0] is None


def test_refusals_are_bounded_and_crowd_out_no_allowed_host():
    ledger = Ledger()
    for port in range(1, 301):
        ledger.add(f"example.org:{port}", False)
    ledger.add("example.net:443", True, 1, 1, 2)
    ledger.add("example.net:443", True, 1, 10, 20)
    entries = ledger.entries()
    assert len(entries) == 258
    assert entries[:2] == [
        {"address": "example.net:443", "allowed": True, "count": 2, "sent": 11, "received": 22},
        {"address": "(others)", "allowed": False, "count": 44, "sent": None, "received": None},
    ]


@given(st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=3), st.lists(st.text("abc", max_size=5)))
def test_a_stream_is_masked_alike_however_it_is_cut(secrets, pieces):
    mask = Mask({secret.encode(): b"#" for secret in secrets})
    streamed = b"".join(mask.feed(piece.encode()) for piece in pieces) + mask.flush()
    assert streamed == mask.whole("".join(pieces).encode())
    assert not any(secret.encode() in streamed for secret in secrets)


def test_a_stream_is_held_back_only_where_a_secret_may_have_begun():
    mask = Mask({b"secret": b"#"})
    assert [mask.feed(piece) for piece in (b"a line\n", b"a sec", b"ond", b"secret")] == [
        b"a line\n",
        b"a ",
        b"second",
        b"#",
    ]


@given(
    st.binary(max_size=60),
    st.binary(min_size=12, max_size=90),
    st.sampled_from([b"\n", b"\r\n", b"\\n", b"\\r\\n"]),
    st.integers(1, 40),
)
def test_a_secret_is_masked_in_lines_of_base64_however_they_are_cut(before, secret, line_end, size):
    mask = MaskAcrossLines(dict.fromkeys(spellings(secret), b"#"))
    data = base64.encodebytes(before + secret + b"end").replace(b"\n", line_end)
    streamed = b"".join(mask.feed(data[at : at + size]) for at in range(0, len(data), size)) + mask.flush()
    assert b"#" in streamed and streamed == mask.whole(data)


@given(st.binary(max_size=5), st.binary(min_size=12, max_size=20), st.binary(max_size=5))
def test_a_secret_is_found_wherever_it_lies_in_base64(before, secret, after):
    assert any(spelling in base64.b64encode(before + secret + after) for spelling in spellings(secret))


@pytest.mark.parametrize(
    ("no_proxy", "target", "direct"),
    [
        ("", "example.org:443", False),
        ("*", "example.org:443", True),
        ("localhost, .Example.org", "a.example.org:443", True),
        ("*.example.org", "example.org:443", True),
        ("example.org", "myexample.org:443", False),
        ("example.org:80", "example.org:443", False),
        ("example.org,10.0.0.0/8", "10.1.2.3:443", True),
        ("10.0.0.1,[fd00::1]", "[fd00::1]:443", True),
    ],
)
def test_no_proxy(no_proxy, target, direct):
    assert bypasses(no_proxy, parse_target(target)) == direct


@pytest.mark.parametrize("url", ["socks5://me:hunter2@example.org:1080", "http://me:hunter2@example.org:port"])
def test_an_upstream_proxy_that_cannot_be_used_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match=r"^is not") as raised:
        parse_upstream(url)
    assert "hunter2" not in str(raised.value)
