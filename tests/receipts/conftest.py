import pytest
from receipts.samples import Run

from jailbind.cli import main
from jailbind.receipts.rules import Rules
from jailbind.receipts.verify import verify


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state" / "jailbind"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.fixture
def run(path):
    return Run(path)


@pytest.fixture
def problems(path):
    """What `verify` finds in the log, as (line, message)."""
    return lambda **rules: [(p.line, p.message) for p in verify(path, Rules(**rules)).problems.first]


@pytest.fixture
def receipts(capsys):
    """Runs `jailbind receipts ...`, for its status, stdout and stderr."""

    def command(*argv):
        try:
            status = main(["receipts", *map(str, argv)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command
