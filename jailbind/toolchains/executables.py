"""What the first bytes of a program say that it needs."""

import os
import re
import struct

# pip writes the second form where the interpreter's path is long or has a space.
_INTERPRETER = re.compile(rb"\A#!(?:/bin/sh\n'''exec' [\"']?(/[^\"'\n\0]+?)[\"']? \"\$0\"|[ \t]*(/[^\s\0]+))")
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 5, 15, 29


def _read(path: str, offset: int, size: int) -> bytes:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        return os.pread(fd, min(size, 1 << 16), offset)
    finally:
        os.close(fd)


def interpreter_of(script: str) -> str | None:
    try:
        found = _INTERPRETER.match(_read(script, 0, 4096))
    except OSError:
        return None
    return found and os.fsdecode(found[1] or found[2])


def _run_path(program: str) -> bytes:
    if not (header := _read(program, 0, 64)).startswith(_ELF_64_LITTLE_ENDIAN):
        return b""
    table, count = struct.unpack_from("<32xQ16xH", header)
    # Each segment's kind, offset in the file, address and size.
    segments = list(struct.iter_unpack("<I4xQQ8xQ16x", _read(program, table, count * 56)))
    dynamic = b"".join(_read(program, offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC)
    tags = dict(struct.iter_unpack("<qQ", dynamic))
    if (text := tags.get(_DT_RUNPATH, tags.get(_DT_RPATH))) is not None:
        address = tags.get(_DT_STRTAB, 0) + text
        for kind, offset, start, size in segments:
            if kind == _PT_LOAD and start <= address < start + size:
                return _read(program, offset + address - start, 4096).partition(b"\0")[0]
    return b""


def library_folders(program: str) -> list[str]:
    """Where an ELF program tells the loader to look."""
    try:
        entries = os.fsdecode(_run_path(program)).split(":")
    except (OSError, OverflowError, struct.error):
        return []
    origin = os.path.dirname(program)
    folders = (entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in entries)
    return [os.path.normpath(folder) for folder in folders if folder.startswith("/")]
