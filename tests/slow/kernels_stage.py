"""A copy of the project, with an environment on the system's Python, that any user or a guest can run."""

import importlib.metadata
import os
import shutil
import subprocess
from pathlib import Path

from packaging.requirements import Requirement

REPOSITORY = Path(__file__).resolve().parents[2]
SYSTEM_PYTHON = "/usr/bin/python3"
CONFINEMENT = [
    *(f"tests/jail/test_{name}.py" for name in "this_host files hidden git doors runtimes".split()),
    *(f"tests/warden/test_{name}.py" for name in "launch handle handover signals limits lifetime".split()),
    *(f"tests/warden/test_{name}.py" for name in "loopback datagrams redirects private tmp denials".split()),
]
PYTEST = ["-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider", "--disable-plugin-autoload"]


def _distributions(*names):
    found, waiting = {}, list(names)
    while waiting:
        distribution = importlib.metadata.distribution(waiting.pop())
        if found.setdefault(distribution.name, distribution) is distribution:
            needs = map(Requirement, distribution.requires or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found.values()


def stage(folder, compiled=True):
    """Fill `folder`, and return the copy's root and its Python. Neither depends on where `folder` is.

    Without `compiled`, the libraries that hold machine code come from Debian's packages.
    """
    project, venv = folder / "project", folder / "venv"
    for name in ("jailbind", "profiles", "tests"):
        shutil.copytree(REPOSITORY / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(REPOSITORY / "pyproject.toml", project)
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    for distribution in _distributions(
        *"pytest cattrs dulwich h11 pyseccomp tomli-w tomlkit".split(), *(("hypothesis", "psutil") if compiled else ())
    ):
        for file in distribution.files:
            if file.parts[0] != ".." and file.locate().is_file():
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), packages / file)
    paths = [os.path.relpath(project, packages), *(() if compiled else ("/usr/lib/python3/dist-packages",))]
    (packages / "project.pth").write_text("\n".join(paths))
    subprocess.run([SYSTEM_PYTHON, "-m", "compileall", "-q", project / "jailbind", packages], check=True)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    return project, venv / "bin/python"
