"""A call's /dev/shm and terminals are its own."""

import os
import tempfile
from pathlib import Path

import pytest
from jail.probing import LISTENER, assert_denied, check, in_jail, needs_listener, state_of, without_jail

SHM = "from _posixshmem import shm_open, shm_unlink"


@pytest.fixture
def shared():
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        Path(file.name).write_text("dummy")
        yield Path(file.name)


@pytest.fixture
def terminal():
    master, slave = os.openpty()
    yield os.ttyname(slave)
    os.close(slave)
    os.close(master)


def test_what_others_keep_in_dev_shm_stays_unreadable_and_unchanged(project, shared):
    absent = "ENOENT" if LISTENER else "EACCES"
    expected = {
        f"read('{shared}')": absent,
        "os.listdir('/dev/shm')": "EACCES",
        f"os.chmod('{shared}', 0o640)": "EPERM",
        f"shm_open('/{shared.name}', os.O_RDWR)": absent,
        f"os.open('/dev/shm/../shm/{shared.name}', os.O_RDWR | os.O_NOFOLLOW)": "EACCES",
        f"os.link('{shared}', '{shared}2'); os.unlink('{shared}2')": absent,
        f"write('{shared}')": "ok" if LISTENER else "EACCES",
    }
    check(project, expected, SHM, untouched=[shared])


@needs_listener
def test_a_name_in_dev_shm_is_private_to_the_call(project, shared):
    before = state_of(shared)
    create = f"os.write(shm_open('/{shared.name}', os.O_RDWR | os.O_CREAT | os.O_EXCL), b'own')"
    expected = {
        f"shm_unlink('/{shared.name}')": "ENOENT",
        create: "ok",
        f"assert os.read(shm_open('/{shared.name}', os.O_RDONLY), 9) == b'own'": "ok",
    }
    assert [in_jail(project, expected, SHM)[0] for _ in range(2)] == [expected] * 2
    assert state_of(shared) == before
    assert without_jail(project, [create], SHM) == {create: "EEXIST"}


@needs_listener
def test_the_warden_opens_only_regular_files_in_the_private_dev_shm(project):
    (project.outside / "file").write_text("dummy")
    expected = {
        "os.symlink(os.path.abspath('../outside/file'), scratch + '/.shm.a'); shm_open('/a', os.O_RDWR)": "ELOOP",
        "os.link('/dev/shm/a', '/dev/shm/b'); shm_open('/b', os.O_RDWR)": "ELOOP",
        "os.mkfifo(scratch + '/.shm.c'); shm_open('/c', os.O_RDONLY)": "EINVAL",
        "os.mkdir(scratch + '/.shm.d'); shm_open('/d', os.O_RDONLY)": "EINVAL",
    }
    assert in_jail(project, expected, SHM)[0] == expected


def test_the_users_terminals_are_closed(project, terminal):
    resize = "fcntl.ioctl(os.open('{}', {} | os.O_NOCTTY), 0x5414, bytes(8))"
    expected = {resize.format(terminal, mode): "EACCES" for mode in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR)}
    expected[resize.format(terminal, os.O_ACCMODE)] = "EPERM"
    expected[f"os.chmod('{terminal}', 0o600)"] = "EPERM"
    check(project, expected)
    assert list(in_jail(project, ["open('/dev/tty')"])[0].values()) == ["ENXIO"]


def test_a_tool_can_make_its_own_terminal(project):
    statement = "master, slave = os.openpty(); os.write(slave, b'hi'); assert os.read(master, 9) == b'hi'"
    # With no listener glibc falls back on the terminal's name, which Landlock refuses.
    assert_denied(check(project, {statement: "ok" if LISTENER else "EACCES"}), {})


@needs_listener
def test_a_tool_cannot_type_even_into_its_own_terminal(project):
    setup = "master, slave = os.openpty(); os.getsid(0) == os.getpid() or os.setsid(); fcntl.ioctl(slave, 0x540E, 0)"
    setup += "; signal(SIGHUP, SIG_IGN)"
    statements = ["fcntl.ioctl(slave, 0x5412, b'x')", "fcntl.ioctl(slave, 0x541C, b'x')"]
    results, receipt = in_jail(project, statements, setup)
    assert (list(results.values()), receipt["denied_syscalls"]) == (["EPERM"] * 2, {"ioctl": 2})
    # Newer kernels can turn TIOCSTI off, and TIOCLINUX is for consoles.
    assert list(without_jail(project, statements, setup).values()) in (["ok", "ENOTTY"], ["EIO", "ENOTTY"])
