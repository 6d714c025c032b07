"""The files that git would run, by its configuration and its hooks. They are read as text, and nothing is run."""

import os
import re
from collections.abc import Callable, Iterable, Iterator

from jailbind.fs.files import read_small
from jailbind.fs.listing import Folder
from jailbind.fs.paths import real_path
from jailbind.workspace.git import gitdata

# From git-config(1), without subsections.
_RUNS = re.compile(
    rb"""(?: core\.(?:fsmonitor|editor|pager|askpass|sshcommand|gitproxy|alternaterefscommand) | sequence\.editor
    | filter\.(?:clean|smudge|process) | diff\.(?:external|command|textconv) | merge\.driver | credential\.helper
    | (?:difftool|mergetool|browser|man|guitool)\.(?:cmd|path) | gpg\.(?:program|defaultkeycommand)
    | (?:alias|pager)\..* | interactive\.difffilter | (?:hook|trailer|tar)\.(?:command|cmd) | submodule\.update
    | remote\.(?:uploadpack|receivepack) | uploadpack\.packobjectshook | gc\.recentobjectshook | imap\.tunnel
    | sendemail\.(?:\w+cmd|smtpserver) | lfs\.(?:path|clean|smudge) )""",
    re.VERBOSE,
).fullmatch
# Words after which the next word is what runs.
_RUNNER = re.compile(
    r"exec|source|\.|command|env|time|nice|nohup|if|then|else|elif|do|while|until|!|\{|run|-.*|\w+=.*"
    r"|(?:.*/)?(?:(?:ba|da|z|k)?sh|python[\d.]*|node|deno|bunx?|npx|tsx|ts-node|ruby|perl|php|uv|poetry|pipenv|bundle)"
).fullmatch
_TOP = re.compile(r"\$\(git rev-parse --show-toplevel\)|`git rev-parse --show-toplevel`|\$\(pwd\)")
_BESIDE = re.compile(r"""\$\(dirname (?:-- )?["']?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?["']?\)|\$\{0%/\*\}""")
_VARIABLE = re.compile(r"^\$\{?\w+\}?(?=/)")
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\\.|[^\s;&|()`<>"'\\])+|[;&|()`\n]""")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")
_IS_SHELL = re.compile(rb"(?!#!)|#!.*sh\b").match
_CD = re.compile(r"""\b(?:cd|pushd)[ \t]+(?:-- )?((?:"[^"\n]*"|'[^'\n]*'|[^\s;&|()"'])+)""")
_MOST_SCRIPTS, _LONGEST_SCRIPT, _MOST_ENTERED = 500, 1 << 16, 16


def _programs(script: str) -> Iterator[str]:
    """The words of a shell script that are in a position to be run. The files that they are given are not."""
    runs, previous = True, ""
    for word in _WORD.findall(re.sub(r"(?m)(?:^|\s)#.*", "", script.replace("\\\n", ""))):
        if word in ";&|()`\n":
            runs = True
        elif runs:
            word = re.sub(r"""["']|\\(.)""", r"\1", word)
            if previous == "-c":
                yield from _programs(word)
            elif word != "." and not word.startswith("-") and "=" not in word:
                yield word
            runs = bool(_RUNNER(word))
        previous = word


def _entered(script: str) -> list[str]:
    return [re.sub(r"""["']""", "", found) for found in _CD.findall(script)[:_MOST_ENTERED]]


def _paths(script: str, top: str, beside: str) -> Iterator[str]:
    # Stand-ins without spaces, so that a folder's name is not split into words.
    script = _BESIDE.sub("$JAILBIND_BESIDE", _TOP.sub("$JAILBIND_TOP", script.replace("\0", "")))
    entered = [_VARIABLE.sub(".", f"{found}/".replace("$JAILBIND_BESIDE", beside)) for found in _entered(script)]
    for word in _programs(script):
        if variable := _VARIABLE.match(word):
            # Another variable most often holds one of these two folders.
            known = {"$JAILBIND_TOP": [top], "$JAILBIND_BESIDE": [beside]}.get(variable[0])
            paths = [base + word[variable.end() :] for base in known or (top, beside)]
            yield from paths if known else filter(os.path.isfile, paths)
        elif "$" not in word:
            path = os.path.join(top, os.path.expanduser(word))
            if "/" in word or word.endswith(_SCRIPT_SUFFIXES) or os.path.isfile(path):
                yield path
            # Which `cd` is in force is not worked out, so each counts.
            yield from filter(os.path.isfile, (os.path.join(top, folder, word) for folder in entered))


def user_configs() -> list[str]:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    named = (os.environ.get(name) for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"))
    return ["/etc/gitconfig", f"{home}/git/config", os.path.expanduser("~/.gitconfig"), *filter(None, named)]


def _settings(files: Iterable[str], consult: Callable[[str], str]) -> Iterator[tuple[bytes, str]]:
    """With every include, whatever its condition."""
    waiting, seen = list(files), set[str]()
    while waiting and len(seen) < _MOST_SCRIPTS:
        if (real := real_path(file := waiting.pop())) not in seen:
            seen.add(real)
            for key, value in gitdata.settings(read_small(consult(file)) or b""):
                if key in (b"include.path", b"includeif.path"):
                    waiting.append(gitdata.joined(os.path.dirname(file), value))
                yield key, value


def run_by_git(top: str, folders: list[str], consult: Callable[[str], str]) -> set[str]:
    """What git runs in the work tree `top`, existing or not, and unresolved. `folders` hold its data.

    Each file or folder that the answer depends on is passed through `consult` before it is read.
    """
    own = (f"{folder}/{name}" for folder in folders for name in gitdata.CONFIG_NAMES)
    found, hook_folders = set[str](), [f"{folders[-1]}/hooks"]
    for key, value in _settings((*user_configs(), *own), consult):
        if key == b"core.hookspath" and value:
            hook_folders.append(gitdata.joined(top, value))
        elif _RUNS(key) and (key[:6] != b"alias." or value[:1] == "!"):
            found.update(_paths(value.removeprefix("!"), top, top))
    # husky's own hooks, in .husky/_, run their namesakes one folder up.
    hook_folders += [os.path.dirname(folder) for folder in hook_folders if folder.endswith("/_")]
    for folder in hook_folders:
        listing = Folder(real_path(consult(folder)))
        names = [*listing.files, *listing.links]
        if real_path(folder) == top:
            found.update(f"{folder}/{name}" for name in gitdata.HOOKS)
        else:
            found.update((folder, *(f"{folder}/{name}" for name in names if not name.endswith(".sample"))))
    waiting = sorted(found)
    while waiting and len(found) < _MOST_SCRIPTS:
        script = read_small(consult(path := waiting.pop()), _LONGEST_SCRIPT)
        if script and _IS_SHELL(script) and b"\0" not in script:
            besides = {os.path.dirname(path), os.path.dirname(real_path(path))}
            called = {file for beside in besides for file in _paths(os.fsdecode(script), top, beside)}
            waiting += (new := {os.path.normpath(file) for file in called if not os.path.isdir(file)} - found)
            found |= new
    return found
