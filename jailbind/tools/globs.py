"""Globs as models write them: `*.py`, `src/**/*.{ts,tsx}`, `!*_test.go`. No I/O."""

import re
import unicodedata
from collections.abc import Callable

from jailbind.errors import Refusal
from jailbind.result import few
from jailbind.workspace.spelling import shown

# Matching happens outside the jail and its timeout, so its cost is bounded here.
_MOST_CHOICES, _MOST_DOUBLE_STARS = 64, 3
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_TOKEN = re.compile(r"\\.|\*+|\[[!^]?[^\]/]+\]|.", re.DOTALL)


def _choices(glob: str) -> list[str]:
    glob = re.sub(r"@\(([^(){}]*)\)", lambda found: "{" + found[1].replace("|", ",") + "}", glob)
    # `*.{py}` is one choice, while `{{name}}/setup.py` is a template's folder.
    glob = re.sub(r"(?<=\*\.)\{(\w+)\}", r"\1", glob)
    # `*.py, *.md` is a list.
    waiting, done = re.split(r"(?:, ?| )(?=\*)(?![^{]*\})", glob) if glob.startswith("*") else [glob], []
    while waiting:
        if found := _BRACES.search(one := waiting.pop()):
            waiting += [one[: found.start()] + choice + one[found.end() :] for choice in found[1].split(",")]
        else:
            done.append(one)
        if len(waiting) + len(done) > _MOST_CHOICES:
            raise Refusal("invalid_arguments", f"the glob's braces give more than {_MOST_CHOICES} choices")
    return done


def _token(token: str) -> str:
    if token[0] != "[" or len(token) == 1:
        return "[^/]" if token == "?" else re.escape(token[-1])
    is_negated = token[1] in "!^" and len(token) > 3
    ranges = re.findall(r"(?s)(.)(?:-(.))?", token[1 + is_negated : -1])
    members = "".join(f"{re.escape(low)}-{re.escape(max(low, high))}" for low, high in ranges)
    # Some frameworks name files so: pages/[id].tsx.
    return f"(?:{re.escape(token)}|[{'^/' * is_negated}{members}])"


def _name(glob: str) -> str:
    fixed = [""]
    for token in _TOKEN.findall(glob):
        if token[0] == "*":
            fixed.append("")
        else:
            fixed[-1] += _token(token)
    first, *rest = fixed
    # The first place where a middle part fits is always right, so no other is tried.
    return first + "".join(f"(?>[^/]*?{part})" for part in rest[:-1]) + "".join(f"[^/]*{part}" for part in rest[-1:])


def _path(glob: str) -> str:
    glob = glob if "/" in glob.rstrip("/") else f"**/{glob}"
    glob = glob.removeprefix("./").lstrip("/") + "**" * glob.endswith("/")
    # `src/**.py` is meant as `src/**/*.py`, and `src/**` as all beneath.
    *folders, last = re.sub(r"(?<![^/])\*\*(?!/)", "**/*", glob).split("/")
    folders = [name for at, name in enumerate(folders) if not (name == "**" and folders[at - 1 : at] == ["**"])]
    if folders.count("**") > _MOST_DOUBLE_STARS:
        raise Refusal("invalid_arguments", f"the glob has ** more than {_MOST_DOUBLE_STARS} times")
    return "".join("(?:[^/]++/)*" if name == "**" else f"{_name(name)}/" for name in folders) + _name(last)


def matcher(glob: str, folder: str, ignore_case: bool = False) -> Callable[[str], bool]:
    """For paths from the workspace that lie in `folder`. The glob may start from either."""
    is_negated, is_ascii = glob.startswith("!"), glob.isascii()
    either = "|".join(map(_path, _choices(unicodedata.normalize("NFC", glob.removeprefix("!")))))
    start = "" if folder == "." else f"(?:{re.escape(folder)}/)?"
    # To leave out a folder is to leave out all that is in it.
    beneath = "(?:/.*)?" * is_negated
    match = re.compile(f"{start}(?:{either}){beneath}", re.DOTALL | re.IGNORECASE * ignore_case).fullmatch
    return lambda path: (match(path if is_ascii else unicodedata.normalize("NFC", path)) is None) is is_negated


def from_workspace(glob: str, root: str) -> str:
    """A glob that starts with the workspace's own path is anchored there."""
    return glob[len(root) :] if glob.startswith(f"{root}/") else glob


def hints(glob: str, folder: str, names: list[str]) -> list[str]:
    """What the model may have meant, for a glob that matches none of these names."""
    steps = (name.split("/") for name in names)
    folders = sorted({"/".join(parts[:end]) for parts in steps for end in range(1, len(parts))})
    if found := list(filter(matcher(glob, folder), folders)):
        return [f"folders match, and `NAME/**` gives their files: {few(map(shown, found))}"]
    if found := list(filter(matcher(glob, folder, ignore_case=True), names)):
        return [f"these match in another case: {few(map(shown, found))}"]
    if re.search(r"\\\.|[$^|]|[+!?*]\(", glob) or not re.search(r"[*?/]", glob):
        return ["a glob is no regular expression, and must match a whole name, as in *part* or *.{js,ts}"]
    return []
