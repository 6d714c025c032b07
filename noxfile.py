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


def _prepare(session, *packages):
    session.install("-e", ".[test]", *packages)


@nox.session
def audit(session):
    """Learned profiles against strace, exports against their consumers, and the report in Chromium."""
    _prepare(session)
    session.run("python", "tests/slow/audit.py", *session.posargs)


@nox.session
def model(session):
    """A real small model is asked for a shell, in many wordings."""
    _prepare(session, "huggingface_hub", "gguf", "safetensors", "numpy")
    session.run("pytest", "-s", "tests/slow/model.py", *session.posargs)


@nox.session
def frameworks(session):
    """The recipes in docs/frameworks.md, through the real libraries."""
    _prepare(session, "langchain", "langchain-openai", "pydantic-ai-slim[openai]", "openai-agents")
    session.run("pytest", "-q", "tests/slow/frameworks.py", *session.posargs)


@nox.session
def action(session):
    """The GitHub Action, under actionlint and from a fresh install."""
    _prepare(session)
    session.run("pytest", "-q", "tests/slow/action.py", *session.posargs)


@nox.session
def toolchains(session):
    """Third-party suites give the same counts jailed and unjailed. Needs root, on Debian."""
    _prepare(session)
    session.run("python", "tests/slow/toolchains.py", *session.posargs)
