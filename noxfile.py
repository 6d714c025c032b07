"""`nox` runs the checks and the tests. The slower suites are named: see `nox --list`."""

import os
import shutil
import sys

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
def schemas(session):
    """Write docs/schemas again, from the classes that define the formats."""
    _prepare(session)
    session.run("python", "tests/schemas.py")


@nox.session
def audit(session):
    """Learned profiles against strace, exports against their consumers, and the report in Chromium."""
    _prepare(session)
    # As users have it. An editable install would put this checkout's path among the report's denials.
    session.install("--no-deps", "--force-reinstall", ".")
    session.run("python", "tests/slow/audit.py", *session.posargs)


@nox.session
def model(session):
    """A real small model is asked for a shell, in many wordings."""
    _prepare(session, "huggingface_hub", "gguf", "safetensors", "numpy")
    session.run("pytest", "-s", "tests/slow/model.py", *session.posargs)


@nox.session
def differential(session):
    """Status, diff and search against the user's own git, in many more generated repositories."""
    _prepare(session)
    session.run("pytest", "-q", "tests/tools/test_differential.py", *session.posargs, env={"JAILBIND_SEEDS": "40"})


@nox.session
def frameworks(session):
    """The recipes in docs/frameworks.md, through the real libraries."""
    _prepare(session, "langchain", "langchain-openai", "pydantic-ai-slim[openai]", "openai-agents")
    session.run("pytest", "-q", "tests/slow/frameworks.py", *session.posargs)


@nox.session
def clients(session):
    """Claude Code, Codex, Gemini CLI and opencode, from npm, through `launch`, against a scripted model."""
    _prepare(session)
    packages = "@anthropic-ai/claude-code", "@openai/codex", "@google/gemini-cli", "opencode-ai"
    session.run(
        "npm", "install", "--silent", "--global", "--prefix", session.virtualenv.location, *packages, external=True
    )
    alone = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    loopback = ["sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "sh"]
    session.run(*alone, *loopback, "pytest", "-q", "tests/slow/clients.py", *session.posargs, external=True)


@nox.session
def action(session):
    """The GitHub Action, under actionlint and from a fresh install."""
    _prepare(session)
    session.run("pytest", "-q", "tests/slow/action.py", *session.posargs)


@nox.session
def toolchains(session):
    """Real projects pass through `init` and `call` as they do unjailed. Needs root and micromamba, on Debian."""
    session.install("uv")
    session.run("python", "tests/slow/toolchains", *session.posargs)


@nox.session
def services(session):
    """Real MCP servers, PostgreSQL and Redis as services and as host ports, and clients with an injected token."""
    _prepare(session)
    session.run("python", "tests/slow/services.py", *session.posargs)


@nox.session
def kernels(session):
    """The confinement tests on Debian's 6.1 and 6.12 kernels, under qemu. Needs root, on Debian 12."""
    _prepare(session)
    session.run("python", "tests/slow/kernels.py", *session.posargs)


@nox.session
def hosts(session):
    """The confinement tests as an ordinary user, under Docker's filter and under an outer listener. Needs root."""
    _prepare(session)
    session.run("pytest", "-q", "tests/slow/kernels_hosts.py", "tests/slow/kernels_runtimes.py", *session.posargs)


@nox.session(venv_backend="none")
def pythons(session):
    """The tests on Python 3.11 to 3.14, conda's build and a free-threaded one; or `-- BUILD -- PYTEST ARGUMENTS`."""
    session.run(sys.executable, "tests/slow/pythons.py", "suite", *session.posargs)


@nox.session(venv_backend="none")
def conda(session):
    """The main job in a git repository, from a wheel on conda's Python. Without micromamba it says so, and passes."""
    session.run(sys.executable, "tests/slow/pythons.py", "main-job")


@nox.session
def replays(session):
    """Real upstream changes are replayed through MCP in a draft, and the drafts' property test runs on more seeds."""
    _prepare(session)
    session.run("pytest", "-q", "-s", "tests/slow/replays.py", *session.posargs)
    session.run("pytest", "-q", "tests/approvals/test_review.py", "-k", "random", env={"DRAFT_SEEDS": "200"})


@nox.session
def soak(session):
    """10,000 calls from 16 threads, with wardens and the agent killed at random."""
    _prepare(session)
    session.run("python", "tests/slow/soak.py", *session.posargs)


@nox.session
def bench(session):
    """Every benchmark, or one, as in `nox -s bench -- calls warm`. Installs the peers with apt and npm."""
    # Not editable: a cold call is timed as users install it, with its bytecode compiled.
    session.install(".[test]", "nono-py", "sandlock")
    session.install("--force-reinstall", "--no-deps", ".")
    programs = {
        "bwrap": "bubblewrap",
        "strace": "strace",
        "socat": "socat",
        "rg": "ripgrep",
        "npm": "npm",
        "g++": "g++",
    }
    if missing := [package for program, package in programs.items() if not shutil.which(program)]:
        apt = [*(["sudo"] if os.geteuid() else []), "apt-get", "-qq", "-y"]
        session.run(*apt, "update", external=True)
        session.run(*apt, "install", *missing, external=True)
    home = session.virtualenv.location
    session.run(
        "npm", "install", "--silent", "--global", "--prefix", home, "@anthropic-ai/sandbox-runtime", external=True
    )
    sections = "replay pace calls mcp views changes services proxy doors scale index tools receipts audit".split()
    for name in session.posargs[:1] or sections:
        session.run("python", f"tests/benchmarks/bench_{name}.py", *session.posargs[1:])
