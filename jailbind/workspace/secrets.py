"""What a file's name says about whether it is hidden. The workspace is not looked at."""

import enum
import functools
import itertools
import re
from collections.abc import Collection, Iterable

from jailbind.workspace import patterns
from jailbind.workspace.names import Names, shipped


class Reason(enum.Enum):
    """Why a file is hidden. People and models read the values."""

    PATTERN = "the policy's `hide` names it"
    NAME = "its name is that of a secret"
    DOUBTFUL = "its name is often that of a secret, and it is not exactly as committed"
    PRIVATE_KEY = "it is not committed, and starts with a private key"
    OWNER_ONLY = "it is not committed, and only its owner can read it"
    OTHER_NAME = "it is a hidden file under another name"
    GIT_CREDENTIAL = "git's configuration could keep a credential in it"
    GIT_DATA = "it is git's own data"
    SPECIAL = "it is a socket, a FIFO or a device"
    UNLISTABLE = "it is a folder that cannot be listed"
    TOO_DEEP = "its path is longer than the 4,096 bytes that Linux allows (PATH_MAX)"
    OWN = "it is one of jailbind's own files"


# Without regard to case, for file systems that have none.
is_protected_name = re.compile(r"\.git|jailbind\.toml", re.IGNORECASE).fullmatch
enters_git = re.compile(r"(?:\A|/)\.git(?:/|\Z)", re.IGNORECASE).search

_SEPARATORS, _MOST_ENDINGS = " ._-", 4
_SUFFIX_LIKE = frozenset(("env", "json", "yaml", "yml", "toml", "tfvars", "key", "pem", "md", "txt"))


@functools.cache
def _secret_names() -> Names[Reason | bool]:
    kinds: dict[str, Reason | bool] = {"ordinary": False, "clear": Reason.NAME, "doubtful": Reason.DOUBTFUL}
    return Names((entry, value) for kind, value in kinds.items() for entry in shipped("secrets")[kind])


@functools.cache
def dependencies() -> Names[bool]:
    return Names((entry, True) for entry in shipped("secrets")["dependencies"])


def is_template(name: str) -> bool:
    *words, last = name.lower().replace("_", ".").replace("-", ".").split(".")
    return (words[-1] if words and last in _SUFFIX_LIKE else last) in shipped("secrets")["templates"]


@functools.cache
def _words(kind: str) -> frozenset[str]:
    return frozenset(shipped("secrets")[kind])


def _less_one_addition(text: str) -> str:
    """Without the last thing that an editor, a file manager or a person added to a copy's name."""
    if text.endswith(("~", "#", " ")):
        return text[:-1]
    if text.endswith(")") and "(" in text:
        return text[: text.rindex("(")]
    if text[-1:].isdigit():
        # With the T of a time such as 20240101T1200.
        rest = text.rstrip("0123456789:")
        return rest[:-1] if rest.endswith("t") and rest[-2:-1].isdigit() else rest
    if ".sync-conflict-" in text:
        return text.partition(".sync-conflict-")[0]
    at = max(map(text.rfind, _SEPARATORS))
    # File managers add a word of the user's language after a space.
    return text[:at] if at > 0 and (text[at] == " " or text[at + 1 :] in _words("copies")) else text


def _shortened(text: str) -> list[str]:
    found = []
    while (shorter := _less_one_addition(text).rstrip(_SEPARATORS)) and shorter != text:
        found.append(text := shorter)
    return found


def _originals(name: str) -> list[str]:
    """The names that this one could be a copy of."""
    found = _shortened(name)
    for longer in (name, *found[:_MOST_ENDINGS]):
        stem, dot, suffix = longer.rpartition(".")
        found += [shorter + dot + suffix for shorter in _shortened(stem)]
    if found and name[0] in ".#":
        found += [shorter[1:] for shorter in found]
    if name.startswith("copy of "):
        found += [longer.removeprefix("copy of ") for longer in (name, *found)]
    return found


def _is_source(name: str) -> bool:
    return name.rpartition(".")[2] in _words("sources") and name[0] != "." and "." in name


@functools.lru_cache(1 << 14)
def _could_be_secret(name: str) -> bool:
    return any(map(_secret_names().could_name, (name := name.lower(), *_originals(name))))


def _by_default(folder: str, name: str) -> Reason | None:
    reason = None
    # A copy of a template is one too, but a template that has been made someone's own is not.
    if is_template(name.rstrip("~").removesuffix(".bak").removesuffix(".orig")):
        return None
    for candidate in (name, *_originals(name.lower())):
        found = _secret_names().of(folder + candidate)
        if found is False or (found and is_template(candidate)):
            break
        if found is Reason.NAME:
            return found
        if found:
            reason = Reason.DOUBTFUL
    return reason


class Secrecy:
    """The default secret names, with a profile's `hide` and `reveal`. Paths are relative."""

    def __init__(self, hide: tuple[str, ...], reveal: tuple[str, ...]) -> None:
        self.hide, self.reveal = hide, reveal
        self.is_named_by_pattern = patterns.matcher(hide)
        self.reveals = patterns.matcher(reveal)
        self._leads_to_hidden = patterns.leading_to(hide)
        self.by_name = functools.lru_cache(4096)(self._by_name)

    def among(self, folder: str, names: Collection[str]) -> dict[str, Reason]:
        """Those of a folder's files that their names hide, or make doubtful. `folder` is empty or ends with a slash."""
        suspects: Iterable[str] = names
        if not _secret_names().has_say_in(folder):
            suspects = filter(_could_be_secret, itertools.filterfalse(_is_source, names))
        found = {name: reason for name in suspects if (reason := _by_default(folder, name))}
        if self.hide:
            found.update((name, Reason.PATTERN) for name in names if self.is_named_by_pattern(folder + name))
        return {name: reason for name, reason in found.items() if not self.reveals(folder + name)}

    def _by_name(self, path: str) -> Reason | None:
        folder, slash, name = path.rpartition("/")
        return self.among(folder + slash, (name,)).get(name)

    def hides(self, path: str) -> bool:
        """Whether its name alone hides a file, existing or not."""
        return self.by_name(path) in (Reason.PATTERN, Reason.NAME)

    def could_hide_beneath(self, link: str) -> bool:
        """Whether a link here, to a folder, could give the files in that folder names that hide them."""
        return _secret_names().has_say_in(link) or self._leads_to_hidden(link)


secrecy = functools.lru_cache(64)(Secrecy)
