"""What a survey of the host and the workspace found: all that a plan is made from, beside the profile."""

from collections.abc import Callable, Mapping, Set
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from jailbind.jail.places import Text

if TYPE_CHECKING:
    from jailbind.fs.listing import Folder
    from jailbind.protocol import Filter, Host


class Supply(NamedTuple):
    """What one source, such as a toolchain, adds to a jail. Paths are resolved."""

    # Folders for the front of PATH.
    bins: tuple[Text, ...] = ()
    # Granted read-only with no search for secrets: never a folder that holds credentials.
    read: tuple[str, ...] = ()
    # Folders whose names can be listed, at any depth. No file in them opens by this.
    listed: tuple[str, ...] = ()
    # The operator's settings that read as empty, for programs that give up at a file which they cannot read.
    blank: tuple[str, ...] = ()
    # What the tool reads in place of these files, where the warden sees every open. The text can name the workspace.
    stand_ins: Mapping[str, Text] = MappingProxyType({})
    # The same for hidden files: each text is the file less its secrets.
    redacted: Mapping[str, str] = MappingProxyType({})
    # Folders of jailbind's own making. They lie among its hidden files, and are granted all the same.
    support: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    # The profile's own variables replace these.
    env: Mapping[str, Text] = MappingProxyType({})
    # These are put in front of what the profile sets.
    leading: Mapping[str, Text] = MappingProxyType({})
    # What an argv[0] stands for, where that is not simply the first match on PATH.
    programs: Mapping[str, str] = MappingProxyType({})
    # When one of these files or folders changes, comes or goes, the survey is made again.
    consulted: tuple[str, ...] = ()
    # What it found and passed over, as clauses for the result's notes.
    notes: tuple[str, ...] = ()
    # Run before every call, to make or bring up to date what `support` and `write` name.
    provide: tuple[Callable[[], object], ...] = ()


class Facts(NamedTuple):
    """Paths are resolved."""

    host: "Host"
    filter: "Filter"
    user: str
    # The values of the profile's `pass_env`.
    passed: Mapping[str, str]
    cache: str | None
    supplies: tuple[Supply, ...]
    # Granted read-only as they are.
    system: tuple[str, ...]
    devices: tuple[str, ...]
    # Granted around what is hidden or protected.
    read: tuple[str, ...]
    write: tuple[str, ...]
    searched: tuple[str, ...]
    hidden: Set[str]
    protected: Set[str]
    # Protected too, but for a write grant that lies in the path given with each.
    guarded: Mapping[str, str]
    # The entries of each folder that leads to something which a grant must leave out.
    listings: "Mapping[str, Folder]"


class Site(NamedTuple):
    """Where a call runs: in the workspace itself, or in a copy of it."""

    root: str
    cwd: str
    program: str
    is_copy: bool = False
    # Of the cache and of a copy's working folder, which can be made anew under the same names.
    inodes: tuple[int, ...] = ()
