"""`nox` runs the checks and the tests. The slower suites are named: see `nox --list`."""

import nox

nox.options.sessions = ["check"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "venv"


@nox.session
def check(session):
    """ruff, mypy, import-linter and the tests."""
    session.install("-e", ".[test]", "ruff", "mypy", "types-psutil", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-logo")
    session.run("pytest", "-q", "-n", "auto", *session.posargs)
