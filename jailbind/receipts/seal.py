"""A signature over a log's length and head, kept in a file beside it."""

import json
import os
import re
from dataclasses import asdict, dataclass

from jailbind.errors import JailbindError
from jailbind.fs.files import replace_file
from jailbind.receipts.keys import PrivateKey, PublicKey, read_small
from jailbind.receipts.reader import Progress, Reader

_HEX_FIELDS = {"head": 64, "key": 16, "signature": 128}


@dataclass(frozen=True, slots=True, kw_only=True)
class Seal:
    v: int = 1
    lines: int
    head: str
    key: str
    signature: str


def seal_path(log: str) -> str:
    return f"{log}.seal"


def _message(lines: int, head: str) -> bytes:
    # The label keeps a signature made for another purpose from passing as a seal.
    return f"jailbind seal v1\n{lines}\n{head}\n".encode()


def _load(path: str) -> Seal:
    """Raises OSError, or ValueError if the file is not a version 1 seal."""
    try:
        raw = json.loads(read_small(path))
    except (ValueError, RecursionError):
        raw = None
    if not (
        isinstance(raw, dict)
        and raw.keys() == {"v", "lines", *_HEX_FIELDS}
        and type(raw["v"]) is type(raw["lines"]) is int
        and raw["v"] == 1
        and all(type(raw[k]) is str and re.fullmatch(f"[0-9a-f]{{{n}}}", raw[k]) for k, n in _HEX_FIELDS.items())
    ):
        raise ValueError(f"{path} is not a version 1 seal")
    return Seal(**raw)


def fault(read: Reader, key: PublicKey) -> str | None:
    """Why the log that was just read is not the one that `key` sealed, or None if it is."""
    path = seal_path(read.path)
    try:
        seal = _load(path)
    except OSError as error:
        return f"no seal: {path}: {error.strerror}"
    except ValueError as error:
        return str(error)
    if seal.key != key.fingerprint:
        return f"the seal names key {seal.key}, not the given key {key.fingerprint}"
    if not key.signed(_message(seal.lines, seal.head), bytes.fromhex(seal.signature)):
        return "the seal's signature is not valid"
    # Anyone who can write to the log can extend its chain, so lines past the seal prove nothing.
    if read.lines > seal.lines:
        return f"the seal covers {seal.lines} of {read.lines} lines: lines were added after sealing"
    if read.lines < seal.lines:
        return f"the seal covers {seal.lines} lines but the log has {read.lines}: lines were removed"
    if read.head != seal.head:
        return "the head is not the sealed one: the log was changed after sealing"
    return None


def write_seal(log: str, key: PrivateKey, progress: Progress | None = None) -> Seal:
    """Sign an intact log, whatever its calls did. An earlier seal is replaced only if the log extends it."""
    path = seal_path(log)
    try:
        earlier = _load(path)
    except FileNotFoundError:
        earlier = None
    except ValueError as error:
        raise JailbindError(f"{error}; remove it to seal the log anew") from None
    reader = Reader(log, progress)
    links = {receipt["prev"] for number, receipt in reader if earlier and number == earlier.lines + 1}
    if reader.problems:
        refusal = "not sealed: a signature covers only a whole, unbroken chain"
        raise JailbindError("\n".join([*reader.problems.describe(), refusal]))
    if earlier and earlier.head not in {*links, reader.head}:
        raise JailbindError(f"{log} no longer holds the lines that {path} covers; remove that file to seal it anew")
    signature = key.sign(_message(reader.lines, reader.head))
    seal = Seal(lines=reader.lines, head=reader.head, key=key.fingerprint, signature=signature.hex())
    replace_file(path, json.dumps(asdict(seal)).encode() + b"\n")
    # Whoever may read the log must be able to check it.
    os.chmod(path, os.stat(log).st_mode & 0o666)
    return seal
