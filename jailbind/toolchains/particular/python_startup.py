"""The `sitecustomize` of a Python that runs in a copy: it points editable installs at the copy.

jailbind never imports this. The project's own Python does, in the jail, and it may be as old as 3.6.
"""

import os
import sys


def _moved(path: str) -> str:
    workspace, copy = os.environ["JAILBIND_WORKSPACE"], os.environ["JAILBIND_COPY"]
    real = os.path.realpath(path)
    if not (real + "/").startswith(workspace + "/") or (real + "/").startswith(copy + "/"):
        return path
    moved = copy + real[len(workspace) :]
    # An environment in the workspace is only linked from the copy, and stays where it is.
    return moved if (os.path.realpath(moved) + "/").startswith(copy + "/") else path


def _redirect() -> None:
    sys.path[:] = [_moved(path) if os.path.isabs(path) else path for path in sys.path]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools
            tables = [getattr(module, "MAPPING", {}), getattr(module, "NAMESPACES", {})]
        elif name == "editables.redirector":  # hatchling and pdm
            tables = [getattr(module.RedirectingFinder, "_redirections", {})]
        else:
            continue
        for table in tables:
            for key, value in table.items():
                table[key] = _moved(value) if isinstance(value, str) else [_moved(path) for path in value]


def _prefer_sources() -> None:
    """tox cannot install the project again here, and what it installed before may be out of date."""
    import glob

    project = _moved(sys.prefix.rpartition("/.tox/")[0])
    for origin in glob.glob(glob.escape(sys.prefix) + "/lib/*/site-packages/*.dist-info/direct_url.json"):
        with open(origin) as file, open(os.path.dirname(origin) + "/RECORD") as record:
            modules = [line.partition(",")[0] for line in record] if "/.tox/" in file.read() else []
        modules = [name for name in modules if name.endswith(".py") and not name.startswith("__editable__")]
        roots = [os.path.normpath(project + "/" + name) for name in ("src", ".", "lib", "python")]
        roots = [root for root in roots if any(os.path.exists(root + "/" + name) for name in modules)]
        if modules and not roots:
            sys.exit("tox installed this project earlier, and its sources were not found to take that copy's place")
        sys.path[:0] = roots[:1]


def _make_way() -> None:
    """Run the environment's own sitecustomize, which this one has shadowed."""
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if "JAILBIND_COPY" in os.environ:
        _redirect()
        if "/.tox/" in sys.prefix:
            _prefer_sources()
    _make_way()
