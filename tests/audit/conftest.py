import json
from types import SimpleNamespace

import pytest

from jailbind.audit.tracing import full_trace
from jailbind.cli import main
from jailbind.policy.load import load_profile


@pytest.fixture
def jb(project, capfd, monkeypatch):
    """Runs a command line in this process, from the workspace. Files that it writes go beside the workspace."""
    monkeypatch.chdir(project.root)

    def run(*words):
        capfd.readouterr()
        status = main([str(word) for word in words])
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture
def traced(project):
    """Runs a shell script, or an argv, under full tracing."""

    def run(command, profile='extends = "process"'):
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        with project.binder(f"[profiles.probe]\n{profile}") as binder:
            trace = full_trace(load_profile("probe", binder.policy)[0])
            return binder.execute("probe", argv, timeout=120, trace=trace)

    return run


@pytest.fixture
def job(project):
    """Makes a policy whose tool `job` runs job.sh, and returns the words that name it."""

    def make(script, profile='extends = "process"', keys=""):
        project.write("job.sh", script)
        tool = f'[tools.job]\nid = 20\ndescription = "A job."\nargv = ["sh", "job.sh"]\n{keys}\n'
        if profile.endswith(".toml"):
            return ["job", "--policy", project.policy(f'{tool}profile = "{profile}"')]
        return ["job", "--policy", project.policy(f'{tool}profile = "own"\n[profiles.own]\n{profile}')]

    return make
