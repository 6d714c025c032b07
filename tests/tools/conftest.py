import re

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The user's git has only the settings that a test gives it."""
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def call(project):
    """Calls a default tool. Every call of a test goes through one binder, so stale answers would show."""
    binders = {}

    def dispatch(intent, **args):
        if project.root not in binders:
            binders[project.root] = project.binder()
        return binders[project.root].dispatch(intent, args)

    return dispatch


@pytest.fixture
def commit(project):
    def make(files, message="change"):
        for name, content in files.items():
            project.write(name, content)
        if not (project.root / ".git").exists():
            project.git("init", "-q", "-b", "main")
        project.git("add", "-A")
        project.git("commit", "-qm", message, "--allow-empty")

    return make


@pytest.fixture
def pages(call):
    """Follows a tool's notes to the end, as a model would."""

    def follow(intent, **args):
        found = [call(intent, **args)]
        while onward := re.search(r"call again with offset=(\d+)", " ".join(found[-1].notes)):
            found.append(call(intent, **args, offset=int(onward[1])))
        assert all(result.ok and len(result.for_model().encode()) < 45_000 for result in found)
        return [result.stdout for result in found]

    return follow
