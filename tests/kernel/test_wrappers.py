"""The wrappers' packing and parsing, against what the kernel says by other routes."""

import os
import socket
import subprocess

import psutil
import pytest
from jail.probing import ABI

from jailbind.kernel import landlock, procfs, rights, sockdiag


def test_landlock_offers_what_its_abi_number_says():
    filesystem, network, _ = landlock.probe()
    found = [filesystem & right for right in (rights.REFER, rights.TRUNCATE, rights.IOCTL_DEV, rights.RESOLVE_UNIX)]
    assert list(map(bool, [*found, network])) == [first <= ABI for first in (2, 3, 5, 9, 4)]


def test_listeners_are_found_by_port_with_their_cookies():
    with socket.create_server(("127.0.0.2", 0)) as server:
        port, expected = server.getsockname()[1], (bytes([127, 0, 0, 2]), sockdiag.cookie(server), 0)
        assert expected in sockdiag.listeners(port)
    assert expected not in sockdiag.listeners(port)


@pytest.mark.parametrize("children_files", [True, False])
def test_descendants_are_found_whatever_they_are_named(tmp_path, monkeypatch, children_files):
    monkeypatch.setattr(procfs, "_HAS_CHILDREN_FILES", children_files and procfs._HAS_CHILDREN_FILES)
    (tmp_path / ") 1 1 (").symlink_to("/bin/sh")
    command = [tmp_path / ") 1 1 (", "-c", "sh -c 'echo; read line'; true"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as shell:
        shell.stdout.readline()
        assert procfs.descendants(shell.pid) == [child.pid for child in psutil.Process(shell.pid).children()] != []
        assert (procfs.parent(shell.pid), procfs.group(shell.pid)) == (os.getpid(), shell.pid)
