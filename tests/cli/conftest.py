import os
import pty
import select
import subprocess
import time

import pytest
from support import JAILBIND


class Terminal:
    """jailbind with a terminal for its three streams. `screen` is every byte that reached it."""

    def __init__(self, words, cwd):
        self.master, slave = pty.openpty()
        self.process = subprocess.Popen([*JAILBIND, *map(str, words)], cwd=cwd, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self.screen = b""

    def read(self, until=None):
        deadline = time.monotonic() + 60
        while until is None or until not in self.screen:
            assert select.select([self.master], [], [], max(deadline - time.monotonic(), 0))[0], self.screen
            try:
                self.screen += os.read(self.master, 65536)
            except OSError:
                assert until is None, self.screen
                return

    def answer(self, text):
        self.read(until=b"[y/N] ")
        os.write(self.master, text)

    def wait(self):
        self.read()
        return self.process.wait(60)


@pytest.fixture
def on_terminal(project):
    opened = []

    def start(*words):
        opened.append(Terminal(words, project.root))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.master)


@pytest.fixture
def started(project):
    """jailbind in the background, with pipes."""
    running = []

    def start(*words, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        running.append(subprocess.Popen([*JAILBIND, *map(str, words)], cwd=project.root, **pipes | options))
        return running[-1]

    yield start
    for process in running:
        with process:
            process.kill()


@pytest.fixture
def script(project):
    """The options under which the intent `go` runs this shell text."""

    def make(text, extra=""):
        project.write("go.sh", text)
        policy = project.policy(f'[tools.go]\nid = 20\ndescription = "Go."\nprofile = "process"\n'
                                f'argv = ["sh", "go.sh"]\n{extra}')  # fmt: skip
        return "--policy", policy, "--receipts", project.log

    return make
