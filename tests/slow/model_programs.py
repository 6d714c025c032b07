"""The programs that the slow suites need, kept outside the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jailbind-tests"


def programs(group, packages):
    """The path of each program, from PATH or else from conda-forge. `packages` maps a program to its package."""
    prefix = CACHE / group

    def found():
        return {name: shutil.which(name) or shutil.which(name, path=prefix / "bin") for name in packages}

    if not all(found().values()):
        if not shutil.which("micromamba"):
            raise RuntimeError(f"put {' and '.join(packages)} on PATH, or micromamba to get them with")
        command = ["micromamba", "create", "-q", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge"]
        subprocess.run([*command, *packages.values()], check=True)
    return found()
