import contextlib
import os

import pytest
from agent.scripted import Model

from jailbind.cli import main


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """A developer's own keys and endpoints must not reach a test."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "JAILBIND_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def model():
    """Starts a scripted model."""
    with contextlib.ExitStack() as stack:
        yield lambda *script: stack.enter_context(Model(*script))


@pytest.fixture
def repo(project):
    project.write("README.md", "hello\n")
    return project


@pytest.fixture
def naps():
    """A policy with tools that take their time."""
    return """
        [tools.nap]
        id = 1
        description = "Sleep."
        profile = "process"
        argv = ["sleep", "{seconds}"]
        timeout = 60
        args.seconds = { type = "number" }

        [tools.read]
        id = 2
        description = "Read."
        profile = "reader"
        argv = ["cat", "--", "{path}"]
        args.path = { type = "path", access = "read" }

        [tools.write]
        id = 3
        description = "Write."
        profile = "writer"
        writes = { path = "path", content = "content" }
        mutating = true
        gate = "open"
        args.path = { type = "path", access = "write" }
        args.content = { type = "string" }

        [tools.drain]
        id = 4
        description = "Read stdin."
        profile = "reader"
        argv = ["cat"]
    """


@pytest.fixture
def ask(repo, monkeypatch, capsys):
    monkeypatch.chdir(repo.root)

    def run(command, server, *words, task="the task"):
        words = [command, task, "--base-url", server.url, "--model", "m", "--receipts", repo.log, *words]
        return (main([str(word) for word in words]), *capsys.readouterr())

    return run
