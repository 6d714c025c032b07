"""Third-party suites, each laid out as its users would have it. Only `fetch` uses the network."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PYTEST = ["python", "-m", "pytest", "-q"]
PYTEST_COUNTS = r"(?P<count>\d+) (?P<word>passed|failed|skipped|error|xfailed|xpassed)"
GO_COUNTS = r"--- (?P<word>PASS|FAIL|SKIP)"


class Suite(NamedTuple):
    profile: str
    argv: list[str]
    # Each match adds its `count`, or else one, to its `word`.
    counts: str
    # Fills the folder `project` in the folder that it is given.
    fetch: Callable[[Path], None]
    # False if it writes into its own tree.
    direct: bool = True


def run(*argv, cwd=None):
    done = subprocess.run([str(word) for word in argv], cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, argv))} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def apt_install(*packages):
    if subprocess.run(["dpkg", "-s", *packages], capture_output=True).returncode:
        apt = [*(["sudo"] if os.geteuid() else []), "apt-get", "-o", "DPkg::Lock::Timeout=300", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "-y", "--no-install-recommends", *packages)


def unpack(archive, target):
    with tempfile.TemporaryDirectory(dir=archive.parent) as folder, tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(next(Path(folder).iterdir()), target)


def debian_files(base, package, pattern, target):
    """A library that Debian ships as source, in a binary package."""
    run("apt-get", "-qq", "download", package, cwd=base)
    run("dpkg", "-x", next(base.glob(f"{package}_*.deb")), base / package)
    shutil.copytree(next((base / package).glob(pattern)), target, symlinks=True)


def debian_source(base, package):
    """With package lists of its own, so the machine's stay as they are."""
    apt = base.parent / "apt"
    options = [f"Dir::Etc::SourceParts={apt}/parts", "Dir::Etc::SourceList=/dev/null"]
    options += [f"Dir::State::Lists={apt}/lists", f"Dir::Cache={apt}"]
    get = ["apt-get", "-qq", *(word for option in options for word in ("-o", option))]
    if not list(apt.glob("lists/*Sources*")):
        for name in ("parts", "lists/partial"):
            (apt / name).mkdir(parents=True, exist_ok=True)
        for file in Path("/etc/apt").glob("**/*"):
            if file.name in ("sources.list", "debian.sources", "ubuntu.sources"):
                (apt / "parts" / file.name).write_text(re.sub(r"(?m)^(Types: )?deb\b", r"\1deb-src", file.read_text()))
        run(*get, "update")
    run(*get, "source", "--download-only", package, cwd=base)
    unpack(next(base.glob("*.orig.tar.?z")), base / "project")


def pypi(requirement, *needs, environment="project/.venv"):
    def fetch(base):
        name, project = requirement.partition("==")[0], base / "project"
        pip = [sys.executable, "-m", "pip", "-q"]
        run(*pip, "download", "--no-deps", "--no-binary", name, requirement, cwd=base)
        unpack(next(base.glob("*.tar.gz")), project)
        run(sys.executable, "-m", "venv", "--without-pip", base / environment)
        run(*pip, "--python", base / environment / "bin/python", "install", "pytest==8.3.5", *needs, "-e", project)

    return fetch


def npm(base, package, target, name):
    run("npm", "pack", "-s", package, cwd=base)
    unpack(next(base.glob("*.tgz")), target)
    # What is published lists its authors' linters too, and those are not needed.
    run("npm", "pkg", "delete", "devDependencies", "scripts", cwd=target)
    run("npm", "pkg", "set", f"scripts.test={name}", cwd=target)


def qs(base):
    npm(base, "qs@6.13.0", base / "project", "tape 'test/**/*.js' | tail -n 9")
    needs = "tape@5.9.0 for-each has-override-mistake has-property-descriptors has-symbols iconv-lite@0.5 mock-property"
    needs += " object-inspect safer-buffer es-value-fixtures has-proto has-bigints"
    run("npm", "install", "-s", "-D", *needs.split(), cwd=base / "project")


def zod(base):
    """In an npm workspace, where its tests import it by name through the link in node_modules."""
    project = base / "project"
    npm(base, "zod@3.25.76", project / "packages/zod", "vitest run src/v3/tests/a src/v3/tests/b src/v3/tests/s")
    (project / "package.json").write_text('{"name": "monorepo", "private": true, "workspaces": ["packages/*"]}')
    run("npm", "install", "-s", "-D", "vitest@3.2.4", "vite@6", cwd=project)


def semver(base):
    """Its one dependency is vendored."""
    project = base / "project"
    debian_files(base, "librust-semver-dev", "usr/share/cargo/registry/semver-*", project)
    debian_files(base, "librust-serde-dev", "usr/share/cargo/registry/serde-*", project / "vendor/serde")
    (project / ".cargo").mkdir()
    config = '[source.crates-io]\nreplace-with = "vendored"\n[source.vendored]\ndirectory = "vendor"\n'
    (project / ".cargo/config.toml").write_text(config)
    run("cargo", "generate-lockfile", "--offline", cwd=project)


def go_library(package, path):
    def fetch(base):
        if not shutil.which("go"):
            if shutil.which("micromamba"):
                run("micromamba", "create", "-y", "-q", "-p", base.parent / "go", "-c", "conda-forge", "go-nocgo")
            else:
                apt_install("golang-go")
        debian_files(base, package, f"usr/share/gocode/src/{path}", base / "project")

    return fetch


POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>commons-cli</groupId><artifactId>commons-cli</artifactId><version>1</version>
  <properties>
    <maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
  </dependencies>
  <build><plugins>{}</plugins></build>
</project>
"""


def commons_cli(base):
    """Its own POM needs plugins that Debian does not have, so it is given one with those that Debian does."""
    apt_install(
        "maven", "junit4", "libsurefire-java", "libmaven-compiler-plugin-java", "libmaven-resources-plugin-java"
    )
    debian_source(base, "libcommons-cli-java")
    repository = base / "home/.m2/repository"
    shutil.copytree("/usr/share/maven-repo", repository, ignore_dangling_symlinks=False, copy_function=_copy_if_there)
    plugins = ""
    for name in ("resources", "compiler", "surefire"):
        versions = os.listdir(repository / f"org/apache/maven/plugins/maven-{name}-plugin")
        newest = max(versions, key=lambda version: [int(part) for part in re.findall(r"\d+", version)])
        plugins += f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{newest}</version></plugin>"
    (base / "project/pom.xml").write_text(POM.format(plugins))


def _copy_if_there(source, target):
    if os.path.exists(source):
        shutil.copy2(source, target)


def cjson(base):
    apt_install("cmake")
    debian_source(base, "cjson")


CMAKE = "cmake -S . -B build -DENABLE_CUSTOM_COMPILER_FLAGS=Off >/dev/null && make -s -C build all test"
SUITES = {
    # Process pools under fork, spawn and forkserver, each running asyncio.
    "aiomultiprocess": Suite(
        "python",
        ["python", "-m", "unittest", "-v", "aiomultiprocess.tests"],
        r"(?m)(?:\.\.\. |^)(?P<word>ok$|FAIL$|ERROR$|skipped)",
        pypi("aiomultiprocess==0.9.1"),
    ),
    # asyncio, threads and a loopback server. It writes into its tests folder.
    "aiofiles": Suite("python", PYTEST, PYTEST_COUNTS, pypi("aiofiles==24.1.0", "pytest-asyncio==0.24.0"), False),
    # Subprocesses and .env files, by the `pytest` script, from a src layout.
    "dotenv": Suite(
        "python", ["pytest", "-q"], PYTEST_COUNTS, pypi("python-dotenv==1.1.1", "click==8.1.8", "sh==2.2.2"), False
    ),
    # Loopback servers, with an active environment outside the project.
    "httpserver": Suite(
        "python",
        [*PYTEST, "tests", "--ignore=tests/test_release.py"],
        PYTEST_COUNTS,
        pypi("pytest-httpserver==1.1.3", "requests", environment="active"),
    ),
    "qs": Suite("node", ["npm", "test"], r"# (?P<word>pass|fail) +(?P<count>\d+)", qs),
    "zod": Suite("node", ["npm", "test", "--workspaces"], r"(?:Tests|\|) +" + PYTEST_COUNTS, zod),
    "semver": Suite("rust", ["cargo", "test"], r"(?P<count>\d+) (?P<word>passed|failed|ignored);", semver),
    # Loopback servers, TLS and proxies.
    "websocket": Suite(
        "go",
        ["go", "test", "-v", "-count=1", "-vet=off", "."],
        GO_COUNTS,
        go_library("golang-github-gorilla-websocket-dev", "*/gorilla/websocket"),
    ),
    "go-cmp": Suite(
        "go",
        ["sh", "-c", "go test -v -count=1 -vet=off ./... | grep -oE -e '--- (PASS|FAIL|SKIP)'"],
        GO_COUNTS,
        go_library("golang-github-google-go-cmp-dev", "*/google/go-cmp"),
    ),
    "commons-cli": Suite(
        "jvm",
        ["mvn", "-B", "-o", "test"],
        r"(?P<word>Tests run|Failures|Errors|Skipped): (?P<count>\d+)(?![^\n]*Time elapsed)",
        commons_cli,
        False,
    ),
    "jsmn": Suite(
        "cc",
        ["make", "test"],
        r"(?P<word>PASSED|FAILED): (?P<count>\d+)",
        lambda base: debian_source(base, "jsmn"),
        False,
    ),
    "cjson": Suite("cc", ["sh", "-c", CMAKE], r"Test +#\d+: \S+ \.+[ *]*(?P<word>\w+)", cjson, False),
}
