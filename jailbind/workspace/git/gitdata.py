"""git's own files, read as data: jailbind never runs git outside a jail."""

import os
import re
from collections.abc import Iterator

from jailbind.errors import JailUnavailable
from jailbind.fs.files import read_small
from jailbind.fs.listing import Folder
from jailbind.fs.paths import beneath, real_path

CONFIG_NAMES = ("config", "config.worktree")
HOOKS = """
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg post-commit
    pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive post-update
    reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate post-index-change
""".split()
_MOST_SECRETS = 10_000

# Whatever is not listed could hold a credential: http, credential, url, sendemail, an include, a vendor's own.
_PLAIN_SECTIONS = frozenset(
    b"""
    advice apply blame branch checkout clean color column commit core diff extensions feature fetch gc grep
    gui index init log maintenance merge pack pull push rebase remote rerere sparse status submodule tag user
    worktree lfs filter
    """.split()
)
_SECTION = re.compile(rb'\s*\[([\w.-]+)(?:\s+"(?:[^"\\]|\\.)*")?\]')
_ENTRY = re.compile(rb"([A-Za-z][\w-]*)\s*(?:=\s*(.*))?", re.DOTALL)
_BEFORE_COMMENT = re.compile(rb'(?:[^"#;\\]|\\.|"(?:[^"\\]|\\.)*+")*+', re.DOTALL)
_STORE_FILE = re.compile(r"--file[= ]\s*(?:'([^']*)'|(\S+))")
_SSH_KEY = re.compile(r"""(?:\s-i\s*|IdentityFile[= ]\s*)(?:'([^']*)'|([^\s']+))""", re.IGNORECASE)
_SECRET_FILES = ((b"http", b"cookiefile"), (b"http", b"sslkey"), (b"http", b"sslcert"), (b"user", b"signingkey"))
_SENSITIVE_KEY = re.compile(rb"token|passw|secret|auth|header|proxy|command|askpass|key$", re.IGNORECASE)
_URL = re.compile(rb"(?<=://)\S*")
_QUERY = re.compile(rb'\?[^"]*')
_OWN_ENTRY = re.compile(
    r"[A-Z_]+|config(\.worktree)?|objects|refs|packed-refs|reftable|info|logs|shallow|index|sharedindex\.\w+"
    r"|worktrees|modules|lfs|hooks|description|rebase-(merge|apply)|sequencer"
).fullmatch


def _lines(config: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each logical line, as its section's name, the header on it if any, and the rest."""
    section = b""
    for line in re.sub(rb"\\\r?\n", b"", config.removeprefix(b"\xef\xbb\xbf")).splitlines():
        header = _SECTION.match(line)
        rest = line[header.end() if header else 0 :]
        if rest.lstrip().startswith(b"["):
            section = b""
        elif header:
            section = header[1].lower().partition(b".")[0]
        yield section, header[0] if header else b"", rest


def _uncommented(rest: bytes) -> bytes:
    found = _BEFORE_COMMENT.match(rest)
    return found[0] if found else b""


def _bare_url(url: re.Match[bytes]) -> bytes:
    # Up to the last @, since a password may hold a slash or another @.
    user, _, place = url[0].rpartition(b"@")
    return (b"git@" if user == b"git" else b"") + (b"" if b"?" in user else _QUERY.sub(b"", place))


def without_credentials(config: bytes) -> bytes | None:
    """The configuration less whatever could be a credential, or None if that is all of it."""
    kept, changed = [], False
    for section, header, rest in _lines(config):
        setting = _uncommented(rest)
        entry = _ENTRY.fullmatch(setting.strip())
        harmless = entry and not _SENSITIVE_KEY.search(entry[1])
        line = (header + setting if harmless else header) if section in _PLAIN_SECTIONS else b""
        line = _URL.sub(_bare_url, line)
        changed |= line.strip() != (header + rest).strip()
        kept.append(line)
    return b"\n".join(filter(None, kept)) + b"\n" if changed else None


def settings(config: bytes) -> Iterator[tuple[bytes, str]]:
    """Each setting as `section.key`, in lower case and without its subsection, with its value."""
    for section, _, rest in _lines(config):
        if entry := _ENTRY.fullmatch(_uncommented(rest).strip()):
            value = (entry[2] or b"").replace(b'\\"', b"'").replace(b'"', b"")
            yield b"%s.%s" % (section, entry[1].lower()), os.fsdecode(value)


def values(config: bytes, sections: tuple[bytes, ...], key: bytes) -> list[str]:
    wanted = [b"%s.%s" % (section, key) for section in sections]
    return [value for name, value in settings(config) if name in wanted]


def joined(base: str, path: str) -> str:
    return os.path.join(base, os.path.expanduser(path.replace("\0", "")))


def _secret_names(config: bytes) -> list[str]:
    names = [name for section, key in _SECRET_FILES for name in values(config, (section,), key)]
    for section, key, option in ((b"credential", b"helper", _STORE_FILE), (b"core", b"sshcommand", _SSH_KEY)):
        names += [quoted or bare for line in values(config, (section,), key) for quoted, bare in option.findall(line)]
    return [name for name in names if not name.endswith(".pub")]


def _named_tree(folder: str, config: bytes) -> str | None:
    """core.worktree, of which git takes the last."""
    trees = values(config, (b"core",), b"worktree")
    return joined(folder, trees[-1]) if trees else None


def _work_trees(folder: str, config: bytes) -> list[str]:
    """Each folder where git runs with this configuration, and so where a relative name in it can lie."""
    linked = [f"{folder}/worktrees/{name}" for name in Folder(f"{folder}/worktrees").folders]
    dot_gits = filter(None, (_named_in(f"{data}/gitdir") for data in (folder, *linked)))
    return [os.path.dirname(folder), *map(os.path.dirname, dot_gits), *filter(None, [_named_tree(folder, config)])]


def named_files(folder: str, config: bytes) -> dict[str, bool]:
    """The files that a git folder's configuration leads to, each with whether it could hold a credential.

    They are unresolved, so that the links on the way to them can be protected too.
    """
    found: dict[str, bool] = {}
    # By the including folder too, since that is where the file's own includes are looked for.
    read: dict[tuple[str, str], bool] = {}
    secrets, waiting = [], [(folder, config)]
    while waiting:
        base, text = waiting.pop()
        secrets += _secret_names(text)
        for include in values(text, (b"include", b"includeif"), b"path"):
            file = joined(base, include)
            if (place := (real_path(os.path.dirname(file)), real_path(file))) not in read:
                content = read_small(file)
                read[place] = content is None or without_credentials(content) is not None
                waiting.append((place[0], content or b""))
            found[file] = read[place]
    trees = _work_trees(folder, config) if secrets else []
    # A checkout can supply both factors.
    if len(trees) * len(secrets) > _MOST_SECRETS:
        raise JailUnavailable(f"a git configuration names more than {_MOST_SECRETS} secret files in its work trees")
    found.update((joined(tree, name), True) for tree in trees for name in secrets)
    return {file: secret for file, secret in found.items() if not os.path.isdir(file)}


def _named_in(path: str, prefix: bytes = b"") -> str | None:
    content = read_small(path, 4096)
    if not content or not content.startswith(prefix):
        return None
    return joined(os.path.dirname(path), os.fsdecode(content[len(prefix) :].strip()))


def _pointer(path: str, prefix: bytes = b"") -> str | None:
    named = _named_in(path, prefix)
    return named and real_path(named)


def linked_folder(dot_git: str) -> str | None:
    """Where a `.git` file says that its data is."""
    return _pointer(dot_git, b"gitdir:")


def data_folders(dot_git: str) -> list[str]:
    """The git folders that a `.git` file leads to, unresolved: its own, and the one that worktrees share."""
    own = _named_in(dot_git, b"gitdir:")
    folders = (own, own and _named_in(f"{own}/commondir"))
    return [folder for folder in folders if folder and os.path.isfile(f"{folder}/HEAD")]


def outside_data(workspace: str) -> str | None:
    """The git folder of a linked worktree or a submodule, if that folder points back at this workspace."""
    dot_git = os.path.join(workspace, ".git")
    folder = None if os.path.islink(dot_git) else linked_folder(dot_git)
    # A folder in the workspace is granted with it, and could have been made to point anywhere.
    if not folder or beneath(folder, workspace) or not os.path.isfile(f"{folder}/HEAD"):
        return None
    if _pointer(f"{folder}/gitdir") == dot_git:
        # Taken from the layout as well as from the file, so that no file alone can choose it.
        common = os.path.dirname(os.path.dirname(folder))
        is_git = os.path.dirname(folder) == f"{common}/worktrees" and os.path.isdir(f"{common}/objects")
        return common if is_git and _pointer(f"{folder}/commondir") == common else None
    tree = _named_tree(folder, read_small(f"{folder}/config") or b"")
    return folder if tree and real_path(tree) == workspace else None


def own_entries(folder: str) -> list[str]:
    """What is git's own in one of its folders. People keep whole worktrees inside a bare repository."""
    listing = Folder(folder)
    entries = (f"{folder}/{name}" for name in (*listing.files, *listing.folders, *listing.links) if _OWN_ENTRY(name))
    return [entry for entry in entries if not os.path.lexists(f"{entry}/.git")]
