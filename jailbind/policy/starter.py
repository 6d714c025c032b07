"""The policy that `jailbind init` writes: the default one, with the commands that suit a kind of project.

The project's files only choose among the commands here. None of their text reaches the policy, which is trusted.
"""

import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jailbind.fs.files import read_small
from jailbind.policy import sources

INSTALL_ID = 11
Words = list[str | list[str]]

_PYTHON_INSTALL = """\
import glob, os, subprocess, sys, venv
try:
    import tomllib
except ImportError:
    from pip._vendor import tomli as tomllib
folder = sys.argv[1]
python = folder + "/bin/python"
if not os.path.exists(python):
    venv.create(folder, symlinks=True)
if not os.path.exists(folder + "/bin/pip3"):
    subprocess.check_call([python, "-m", "ensurepip"])
wanted = ["pytest"] + ["--requirement=" + name for name in sorted(glob.glob("requirements*.txt"))]
if os.path.exists("pyproject.toml"):
    written = tomllib.load(open("pyproject.toml", "rb"))
    project = written.get("project", dict())
    wanted += project.get("dependencies", [])
    for groups in (project.get("optional-dependencies", dict()), written.get("dependency-groups", dict())):
        wanted += [one for name in ("test", "tests", "dev") for one in groups.get(name, []) if isinstance(one, str)]
# Building the project itself would write in its tree, so a src folder is only put on the path.
for site in glob.glob(folder + "/lib/*/site-packages") if os.path.isdir("src") else ():
    print(os.path.abspath("src"), file=open(site + "/project-src.pth", "w"), flush=True)
sys.exit(subprocess.call([python, "-m", "pip", "install", *wanted]))
"""
# Maven takes a proxy only from its settings.
_MAVEN_INSTALL = """\
login=${https_proxy#*://}; address=${login#*@}; login=${login%@*}
echo "<settings><proxies><proxy><host>${address%:*}</host><port>${address##*:}</port>
<username>${login%:*}</username><password>${login#*:}</password></proxy></proxies></settings>" >"$TMPDIR/proxy.xml"
exec mvn -B -s "$TMPDIR/proxy.xml" dependency:go-offline
"""


class Starter(NamedTuple):
    kind: str
    # None leaves the default's command as it is.
    test: Words | None = None
    selector: str | None = None
    # The folder that holds the project's dependencies, and the command that fills it.
    folder: str | None = None
    install: Words | None = None
    caveat: str | None = None


class _Files:
    def __init__(self, root: str) -> None:
        self._root = root

    def has(self, *names: str) -> bool:
        return any(os.path.exists(os.path.join(self._root, name)) for name in names)

    def read(self, *names: str) -> bytes:
        return b"\n".join(read_small(os.path.join(self._root, name)) or b"" for name in names)


def _python(files: _Files) -> Starter:
    folder = next((name for name in (".venv", "venv", "env") if files.has(f"{name}/pyvenv.cfg")), ".venv")
    return Starter("python", folder=folder, install=["python", "-I", "-c", _PYTHON_INSTALL, folder])


def _node(files: _Files) -> Starter:
    install: Words = ["npm", "ci"] if files.has("package-lock.json") else ["npm", "install", "--no-save"]
    if files.has("pnpm-lock.yaml"):
        install = ["pnpm", "install", "--frozen-lockfile", "--store-dir", "{cache}/pnpm"]
    elif files.has("yarn.lock"):
        install = ["yarn", "install", "--frozen-lockfile"]
    selector = "A test file, or whatever else the test script takes."
    if files.has(".pnp.cjs"):
        # Plug'n'Play has no node_modules, and only yarn can run its scripts.
        return Starter("node", ["yarn", "test", "{selector}"], selector)
    return Starter("node", ["npm", "test", ["--", "{selector}"]], selector, "node_modules", install)


def _rust(files: _Files) -> Starter:
    test: Words = ["cargo", "test", "--workspace", "{selector}"]
    return Starter("rust", test, "Part of a test's name.", ".cargo-home", ["cargo", "fetch", "--locked"])


def _go(files: _Files) -> Starter:
    # `./...` stops at the edge of a module.
    packages = "./..." if files.has("go.mod") else "work"
    test: Words = ["go", "test", packages, "-run={selector}"]
    return Starter("go", test, "A regular expression for test names.", ".gomodcache", ["go", "mod", "download"])


def _jvm(files: _Files) -> Starter:
    if not files.has("pom.xml") and files.has(*_GRADLE_FILES):
        caveat = "Gradle needs UDP, which no jail has, so run_unit_tests will fail until it is given another command"
        return Starter("jvm", ["gradle", "--offline", "--no-daemon", "test"], caveat=caveat)
    # A module that lacks the chosen test is not a failure.
    test: Words = ["mvn", "-B", "-o", "test", ["-Dtest={selector}", "-Dsurefire.failIfNoSpecifiedTests=false"]]
    return Starter("jvm", test, "A test class, or Class#method.", ".m2/repository", ["sh", "-ec", _MAVEN_INSTALL])


def _cc(files: _Files) -> Starter:
    makefile = files.read(*_MAKEFILES)
    target = "test" if re.search(rb"^test[ \t]*:", makefile, re.MULTILINE) else "check"
    if re.search(rb"^(?:test|check)[ \t]*:", makefile, re.MULTILINE):
        return Starter("cc", ["make", target])
    if files.has("CMakeLists.txt"):
        script = "cmake -S . -B build; cmake --build build --parallel $(nproc); cd build; ctest --output-on-failure"
    elif files.has("meson.build"):
        script = "[ -d builddir ] || meson setup builddir; meson test -C builddir --print-errorlogs"
    elif files.has("configure", "configure.ac"):
        script = "[ -x configure ] || autoreconf -i; ./configure; make check"
    else:
        return Starter("cc", ["make", target], caveat="no `test` or `check` target was seen; check run_unit_tests")
    return Starter("cc", ["sh", "-ec", script])


_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile", "tox.ini", "pytest.ini")
# In order of precedence: projects of any kind keep a package.json for their tooling, or a Makefile for shortcuts.
KINDS: Mapping[str, tuple[tuple[str, ...], Callable[[_Files], Starter]]] = {
    "python": (_PYTHON_FILES, _python),
    "rust": (("Cargo.toml",), _rust),
    "go": (("go.mod", "go.work"), _go),
    "jvm": (("pom.xml", *_GRADLE_FILES), _jvm),
    "node": (("package.json",), _node),
    "cc": (("CMakeLists.txt", "meson.build", "configure", "configure.ac", *_MAKEFILES), _cc),
}


def kinds_of(root: str) -> list[str]:
    """Each kind that the project could be, likeliest first."""
    files = _Files(root)
    kinds = [kind for kind, (marks, _) in KINDS.items() if files.has(*marks)]
    # Other projects keep a pyproject.toml or a requirements.txt for their linters and documentation.
    is_package = re.search(rb"^\[(?:project|build-system|tool\.(?:poetry|pytest))", files.read("pyproject.toml"), re.M)
    if not (is_package or files.has("setup.py", "pytest.ini", "conftest.py", "tests/conftest.py", "manage.py")):
        kinds.sort(key=lambda kind: {"python": 1, "cc": 2}.get(kind, 0))
    return kinds


def starter_for(root: str, kind: str) -> Starter:
    return KINDS[kind][1](_Files(root))


def _spelled(words: Words) -> str:
    spelled = (f"'''\n{word}'''" if "\n" in word else json.dumps(word) for word in words)
    return f"[{', '.join(spelled)}]"


def _replace_table(text: str, name: str, change: Callable[[str], str]) -> str:
    """The text of one table runs from its header to the next blank line."""
    return re.sub(rf"(?m)^\[{re.escape(name)}\]\n(?:.+\n)*\n?", lambda found: change(found[0]), text, count=1)


def _with_key(table: str, key: str, value: str) -> str:
    return re.sub(rf"(?m)^{key} = .*\n(?:[ \]].*\n)*", lambda _: f"{key} = {value}\n", table, count=1)


def _install_tables(starter: Starter, install: Words) -> str:
    return f"""
[tools.install_dependencies]
id = {INSTALL_ID}
description = "Install the dependencies that the project declares. A person must approve each run."
profile = "install"
argv = {_spelled(install)}
timeout = 1800
mutating = true

[profiles.install]
extends = "{starter.kind}"
workspace = "direct"
write = ["{starter.folder}"]
# Your registry and the hosts that it serves files from, each as "name:port". Until then nothing can be fetched.
hosts = []
"""


def policy_text(starter: Starter) -> str:
    text = sources.read(sources.default_path())
    if test := starter.test:
        selector = tomllib.loads(text)["tools"]["run_unit_tests"]["args"]["selector"]["description"]

        def describe(table: str) -> str:
            return table.replace(selector, starter.selector) if starter.selector else ""

        text = _replace_table(text, "tools.run_unit_tests", lambda table: _with_key(table, "argv", _spelled(test)))
        text = _replace_table(text, "tools.run_unit_tests.args", describe)
        text = _replace_table(text, "profiles.tests", lambda table: _with_key(table, "extends", f'"{starter.kind}"'))
    return text + _install_tables(starter, starter.install) if starter.install else text
