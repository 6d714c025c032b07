"""Installs real servers and suites, and runs services_suite.py in a network namespace that has only loopback.

Needs Debian's postgresql, redis-server, maven, iproute2 and npm. Gradle is tried if it is on PATH.
"""

import os
import pwd
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

HOME = Path(os.environ.get("JAILBIND_SERVICES", "/var/tmp/jailbind-services"))
PROGRAMS = "redis-server", "psql", "pg_config", "mvn", "npm", "ip", "unshare"
SUITES = "redis==5.2.1", "psycopg2==2.9.10"


def run(*argv):
    subprocess.run(list(map(str, argv)), check=True)


def install():
    run(sys.executable, "-m", "venv", HOME / "python")
    pip = HOME / "python/bin/python", "-m", "pip", "-q", "--disable-pip-version-check"
    run(*pip, "install", "mcp-server-git", "pytest<9", "packaging", "redis==5.2.1", "psycopg2-binary==2.9.10")
    run(*pip, "download", "--no-deps", "--no-binary", "redis,psycopg2", "-d", HOME / "suites", *SUITES)
    for archive in (HOME / "suites").glob("*.tar.gz"):
        with tarfile.open(archive) as tar:
            tar.extractall(HOME / "suites", filter="data")
    servers = (f"@modelcontextprotocol/server-{name}" for name in ("filesystem", "memory"))
    run("npm", "install", "--silent", "--prefix", HOME / "node", *servers)
    (HOME / "installed").touch()


def main():
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"install these first: {', '.join(missing)}")
    if not (HOME / "installed").exists():
        install()
    nobody = pwd.getpwnam("nobody")
    # PostgreSQL refuses to run as root, so the suite takes another name for the same user.
    script = f'ip link set lo up && exec unshare --map-user={nobody.pw_uid} --map-group={nobody.pw_gid} "$@"'
    pytest = [sys.executable, "-m", "pytest", "-q", "-s", str(Path(__file__).with_name("services_suite.py"))]
    pytest.append(f"--basetemp={HOME}/runs")
    os.environ["JAILBIND_SERVICES"] = str(HOME)
    os.execvp("unshare", ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", *pytest, *sys.argv[1:]])


if __name__ == "__main__":
    main()
