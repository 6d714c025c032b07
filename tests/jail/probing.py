"""Statements tried in a jail and then without one, and what this host lets a jail do."""

import ctypes
import json
import os
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from jailbind.kernel import seccomp

PYTHON = 'extends = "python"\n'
_libc = ctypes.CDLL(None)


def _can_listen():
    _libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # PR_SET_NO_NEW_PRIVS, which binds only this thread.
    try:
        os.close(seccomp.load_with_listener(seccomp.ALLOW_ALL))
    except OSError:
        return False
    return True


with ThreadPoolExecutor(1) as _thread:
    LISTENER = _thread.submit(_can_listen).result()
ABI = _libc.syscall(444, None, ctypes.c_size_t(0), 1)
OUTER_FILTER = "Seccomp:\t2" in Path("/proc/self/status").read_text()

needs_listener = pytest.mark.skipif(not LISTENER, reason="an outer process holds the listener, so nothing is brokered")

_RUNNER = r"""
import ctypes, errno, fcntl, os, resource, struct, sys, time
from _signal import *
from _socket import *
libc = ctypes.CDLL(None, use_errno=True)
scratch = os.environ["TMPDIR"]
def call(name, *args):
    args = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    if (result := getattr(libc, name)(*args)) == -1:
        raise OSError(ctypes.get_errno(), name)
    return result
def raw(name, *args):
    return call("syscall", NUMBERS[name], *args)
def read(path):
    with open(path) as file:
        return file.read()
def write(path, text="x"):
    with open(path, "w") as file:
        file.write(text)
    return path
NUMBERS, setup, statements = eval(sys.argv[1])
exec(setup)
results = {}
for statement in statements:
    try:
        exec(statement)
        results[statement] = "ok"
    except OSError as error:
        results[statement] = errno.errorcode[error.errno].replace("ENOTSUP", "EOPNOTSUPP")
print(ascii(results))
"""


def brokered(result="ok"):
    """What a call comes to if the warden decides it. With no listener the filter refuses it."""
    return result if LISTENER else "EPERM"


def python(script, *words):
    return [sys.executable, "-I", "-S", "-c", textwrap.dedent(script), *map(str, words)]


def _command(statements, setup):
    import pyseccomp

    texts = "\n".join([setup, *statements]).split("raw('")[1:]
    names = [text.partition("'")[0] for text in texts]
    numbers = {name: pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) for name in names}
    return python(_RUNNER, ascii((numbers, textwrap.dedent(setup), list(statements))))


def in_jail(project, statements, setup="", profile=PYTHON, **options):
    """Each statement's result, which is "ok" or an errno's name, and the call's receipt."""
    result = project.jailed(_command(statements, setup), profile, **options)
    assert result.ok, result
    return eval(result.stdout), result.receipt


def without_jail(project, statements, setup="", **options):
    scratch = project.base / f"s{len(list(project.base.iterdir()))}"
    scratch.mkdir()
    done = project.unjailed(_command(statements, setup), env={"TMPDIR": str(scratch)}, **options)
    assert done.returncode == 0, done.stderr
    return eval(done.stdout)


def state_of(*roots):
    """Any change of content, mode, owner, time or attribute shows here."""
    paths = [path for root in roots for path in (root, *(root.rglob("*") if root.is_dir() else ()))]
    fields = ("st_ino", "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_nlink")
    return {path: [getattr(path.lstat(), field) for field in fields] for path in paths}


def _assert_same(where, found, expected):
    differing = {key: found.get(key) for key in (*found, *expected) if found.get(key) != expected.get(key)}
    assert not differing, f"unexpected {where}: {differing}"


def check(project, expected, setup="", profile=PYTHON, untouched=()):
    """The statements give these results in the jail, and all succeed without it. Returns the receipt."""
    before = state_of(project.outside, *untouched)
    results, receipt = in_jail(project, expected, setup, profile)
    _assert_same("in the jail", results, expected)
    _assert_same("on disk", state_of(project.outside, *untouched), before)
    _assert_same("without the jail", without_jail(project, expected, setup), dict.fromkeys(expected, "ok"))
    return receipt


def assert_denied(receipt, counts):
    assert receipt["denied_syscalls"] == (counts if LISTENER else None), receipt["denied_syscalls"]


def policy_for(argv, profile=PYTHON, timeout=120):
    """A policy whose one intent, `probe`, runs this command."""
    words = json.dumps([str(word) for word in argv])
    tool = f'[tools.probe]\nid = 20\ndescription = "A probe."\nprofile = "probe"\nargv = {words}\ntimeout = {timeout}'
    return f"{tool}\n[profiles.probe]\n{profile}"


def is_gone(process):
    """Where the test's process is not the reaper, an ended orphan can stay a zombie for a while."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def keeper_of(pools, agent=None):
    """The keeper whose scratch folders are in `pools`, among the agent's own children."""
    living = [child for child in psutil.Process(agent).children() if child.status() != psutil.STATUS_ZOMBIE]
    (keeper,) = [child for child in living if str(pools) in child.cmdline()]
    return keeper
