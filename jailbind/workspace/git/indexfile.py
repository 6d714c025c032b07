"""git's index, as far as names and flags go. No I/O."""

import hashlib
import struct
from collections.abc import Iterable, Iterator

# Times, device, inode, mode, owner and size come before an entry's object id.
_STAT_BYTES = 40
_ASSUME_UNCHANGED, _EXTENDED = 0x80, 0x40
_LONGEST_LENGTH = 0xFFF


def varint(content: bytes, at: int) -> tuple[int, int]:
    """A number in git's offset encoding, and where it ends."""
    value = content[at] & 0x7F
    while content[at] & 0x80:
        at += 1
        value = (value + 1) << 7 | content[at] & 0x7F
    return value, at + 1


def entries(index: bytes, oid_bytes: int) -> Iterator[tuple[bytes, int]]:
    """Each entry's name, and the offset of its flags. It stops at damage, which git itself will report."""
    try:
        magic, version, count = struct.unpack_from(">4sII", index)
        at, name = 12, b""
        for _ in range(count if magic == b"DIRC" else 0):
            flags = at + _STAT_BYTES + oid_bytes
            start = flags + (4 if index[flags] & _EXTENDED else 2)
            dropped, start = varint(index, start) if version == 4 else (len(name), start)
            end = index.index(b"\0", start)
            name = name[: len(name) - dropped] + index[start:end]
            at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
            yield name, flags
    except (struct.error, IndexError, ValueError):
        return


def staged(index: bytes, wanted: bytes, oid_bytes: int) -> tuple[int, str] | None:
    """One entry's mode and object id."""
    if not (end := next((flags for name, flags in entries(index, oid_bytes) if name == wanted), None)):
        return None
    (mode,) = struct.unpack_from(">24xI", index, end - oid_bytes - _STAT_BYTES)
    return mode, index[end - oid_bytes : end].hex()


def _digest(content: bytes, oid_bytes: int) -> bytes:
    return hashlib.new("sha1" if oid_bytes == 20 else "sha256", content, usedforsecurity=False).digest()


def object_id(kind: bytes, content: bytes, oid_bytes: int) -> str:
    return _digest(b"%s %d\0%s" % (kind, len(content), content), oid_bytes).hex()


def _sealed(body: bytes, oid_bytes: int) -> bytes:
    return body + _digest(body, oid_bytes)


def confined_to(index: bytes, prefix: bytes, oid_bytes: int) -> bytes:
    """The index with every file outside `prefix` taken to be unchanged, since a tool cannot read those."""
    changed = bytearray(index[:-oid_bytes])
    for name, flags in entries(index, oid_bytes):
        # A split index leaves out the names of the entries that it replaces.
        if name and not name.startswith(prefix):
            changed[flags] |= _ASSUME_UNCHANGED
    return _sealed(bytes(changed), oid_bytes)


def of_names(names: Iterable[bytes], oid_bytes: int) -> bytes:
    """An index of these files alone. It records no content, so git reads each from the work tree."""
    start = struct.pack(">24xI12x", 0o100644) + b"\1" * oid_bytes
    fixed = len(start) + 2
    listed = [
        start + min(len(name), _LONGEST_LENGTH).to_bytes(2) + name + bytes(8 - (fixed + len(name)) % 8)
        for name in sorted(names)
    ]
    return _sealed(struct.pack(">4sII", b"DIRC", 2, len(listed)) + b"".join(listed), oid_bytes)
