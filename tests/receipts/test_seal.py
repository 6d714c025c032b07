import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from receipts.samples import digest, read, rechain

from jailbind import assert_receipts
from jailbind.receipts.keys import PublicKey
from jailbind.receipts.rules import Rules
from jailbind.receipts.verify import verify


@pytest.fixture
def public(run, path, receipts):
    """Seals a log of three lines, and gives the public key's path."""
    run.call()
    run.refuse()
    public = receipts("keygen")[1].strip()
    assert receipts("seal", path)[0] == 0
    assert_receipts(path, key=public)
    return public


def test_keygen_keeps_the_key_private_and_never_replaces_it(receipts, state):
    assert receipts("keygen")[:2] == (0, f"{state}/keys/seal.pub\n")
    private = state / "keys/seal.key"
    before = private.read_bytes()
    assert private.stat().st_mode & 0o777 == 0o600
    status, _, err = receipts("keygen")
    assert (status, private.read_bytes()) == (2, before)
    assert "exists" in err
    assert receipts("keygen", "--name", "../x")[0] == 2


def test_any_one_byte_change_fails(path, public):
    original, key = path.read_bytes(), PublicKey(public)

    @settings(max_examples=400, derandomize=True, database=None, deadline=None)
    @given(st.integers(0, len(original)), st.integers(0, 1), st.binary(max_size=1))
    def check(offset, removed, inserted):
        changed = original[:offset] + inserted + original[offset + removed :]
        path.write_bytes(changed)
        assert verify(path, Rules(), key=key).ok == (changed == original)

    check()


@pytest.mark.parametrize("suffix", ["", ".seal"])
def test_a_flipped_bit_fails_at_every_offset(path, public, suffix):
    target, key = Path(f"{path}{suffix}"), PublicKey(public)
    with target.open("r+b", buffering=0) as file:
        for offset, byte in enumerate(file.read()):
            file.seek(offset)
            file.write(bytes([byte ^ 1]))
            assert not verify(path, Rules(), key=key).ok, offset
            file.seek(offset)
            file.write(bytes([byte]))
    assert verify(path, Rules(), key=key).ok


@pytest.mark.parametrize(
    ("forge", "message"),
    [
        (lambda lines: lines[:2], "lines were removed"),
        (lambda lines: [*lines, lines[2]], "covers 3 of 4 lines"),
        (lambda lines: [lines[2], *lines[:2]], "changed after sealing"),
        (lambda lines: [lines[0] | {"argv": []}, *lines[1:]], "changed after sealing"),
    ],
)
def test_a_rewritten_chain_passes_alone_but_not_with_a_key_or_head(path, public, forge, message):
    head = digest(path.read_bytes().splitlines()[-1])
    assert_receipts(path, head=head)
    rechain(path, forge(read(path)))
    assert_receipts(path)
    with pytest.raises(AssertionError, match=message):
        assert_receipts(path, key=public)
    with pytest.raises(AssertionError, match=f"not {head}"):
        assert_receipts(path, head=head)


def test_a_missing_seal_or_a_strangers_fails(path, public, receipts):
    Path(f"{path}.seal").unlink()
    with pytest.raises(AssertionError, match="no seal"):
        assert_receipts(path, key=public)
    other = json.loads(receipts("keygen", "--name", "other", "--json")[1])
    receipts("seal", path, "--key", other["private"])
    assert_receipts(path, key=other["public"])
    with pytest.raises(AssertionError, match=f"names key {other['key']}"):
        assert_receipts(path, key=public)


def test_an_unchecked_seal_is_pointed_out(path, public, receipts):
    assert "seal not checked" in receipts("verify", path)[1]
    assert f"sealed by key {PublicKey(public).fingerprint}" in receipts("verify", path, "--key", public)[1]


def test_sealing_again_needs_the_sealed_lines_intact(run, path, public, receipts):
    assert receipts("seal", path)[0] == 0
    run.call()
    assert receipts("verify", path, "--key", public)[0] == 1
    assert receipts("seal", path)[0] == 0
    assert receipts("verify", path, "--key", public)[0] == 0
    rechain(path, read(path)[2:])
    status, _, err = receipts("seal", path)
    assert status == 2
    assert "no longer holds the lines" in err


def test_a_failing_run_can_be_sealed_but_a_broken_chain_cannot(run, path, public, receipts):
    run.refuse(error="unknown_intent")
    assert receipts("seal", path)[0] == 0
    path.write_bytes(path.read_bytes().replace(b"README", b"readme"))
    status, _, err = receipts("seal", path)
    assert status == 2
    assert "line 2: broken chain" in err


def test_the_wrong_half_of_a_pair_is_a_clear_error(path, public, receipts):
    assert "not an Ed25519 public key" in receipts("verify", path, "--key", public[:-3] + "key")[2]
    assert "not an unencrypted Ed25519 private key" in receipts("seal", path, "--key", public)[2]


def test_sealing_without_a_key_names_keygen(path, receipts):
    assert "receipts keygen" in receipts("seal", path)[2]


def test_without_cryptography_the_extra_is_named(path, public, receipts, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.serialization", None)
    assert receipts("verify", path)[0] == 0
    for argv in (["keygen"], ["seal", path], ["verify", path, "--key", public]):
        status, _, err = receipts(*argv)
        assert status == 2
        assert "pip install cryptography" in err
