"""Making Python import a project from the copy that it runs in, though it was installed from the real workspace."""

import os
import re

from jailbind.fs.files import read_small
from jailbind.fs.paths import beneath, real_path
from jailbind.jail import places
from jailbind.jail.facts import Supply
from jailbind.toolchains import support
from jailbind.toolchains.search import Search

# Where installers record an editable project's folder: path files, and the finders of setuptools and hatchling.
_RECORDS = ("*.pth", "__editable__*finder.py", "_editable_impl_*.py")
_LINE_OR_QUOTED_PATH = re.compile(r"""(^[/.][^\r\n]*|(?<=')/[^'\n]*(?=')|(?<=")/[^"\n]*(?="))""", re.MULTILINE)


def _moved(text: str, site: str, workspace: str) -> places.Text:
    """The text with each path in the workspace leading to where the call runs."""
    parts: list[places.Text] = [*(pieces := _LINE_OR_QUOTED_PATH.split(text))]
    for index in range(1, len(pieces), 2):
        if beneath(real := real_path(os.path.join(site, pieces[index].rstrip())), workspace):
            parts[index] = ("", "workspace", real[len(workspace) :])
    return places.join(*parts)


def _stand_ins(site: str, search: Search) -> dict[str, places.Text]:
    found: dict[str, places.Text] = {}
    for record in search.matching(site, *_RECORDS):
        # Its text goes to the tool, so it must not be a link to some other file.
        if not os.path.islink(record) and places.names(text := _moved(search.text(record), site, search.workspace)):
            found[record] = text
            # Python passes over empty bytecode, and reads the source.
            compiled = search.matching(f"{site}/__pycache__", "*.pyc") if record.endswith(".py") else []
            found |= {path: "" for path in compiled if os.path.basename(path).startswith(os.path.basename(record)[:-2])}
    return found


def startup(search: Search) -> Supply:
    """A `sitecustomize` does the same from within, for each Python that inherits the tool's PYTHONPATH."""
    source = read_small(os.path.join(os.path.dirname(__file__), "python_startup.py")) or b""
    folder = support.furnish(search, {"sitecustomize.py": source})
    env: dict[str, places.Text] = {"JAILBIND_WORKSPACE": search.workspace, "JAILBIND_COPY": places.parse("{workspace}")}
    return Supply(support=(folder,), env=env, leading={"PYTHONPATH": folder})


def supply(prefixes: list[str], search: Search) -> Supply:
    """For the environments at these prefixes, which are granted."""
    found: dict[str, places.Text] = {}
    for prefix in map(real_path, prefixes):
        for site in search.matching(prefix, "lib*/python*/site-packages"):
            found |= _stand_ins(site, search) if real_path(site) == site else {}
    return Supply(stand_ins=found) if search.has_stand_ins or not found else startup(search)
