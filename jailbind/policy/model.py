"""A loaded policy. Nothing in it can be changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from jailbind.jail.places import Template
from jailbind.jail.spec import Confinement, Profile


@dataclass(frozen=True, kw_only=True)
class Argument:
    type: Literal["string", "integer", "number", "boolean", "enum", "path", "object", "list"] = "string"
    description: str = ""
    optional: bool = False
    default: Any = None
    pattern: str | None = None
    max_length: int | None = None
    min: int | None = None
    max: int | None = None
    values: tuple[str, ...] | None = None
    flag: str | None = None
    access: Literal["read", "list", "write", "name"] | None = None
    exists: bool | None = None
    within: tuple[str, ...] | None = None
    items: Literal["string", "integer", "number", "enum", "path", "object"] | None = None
    max_items: int | None = None
    # Written as a table or as JSON text, and held as JSON text.
    schema: Any = None
    max_depth: int | None = None

    @cached_property
    def required(self) -> bool:
        return not self.optional and self.default is None

    @cached_property
    def kind(self) -> str:
        """The type of one value: for a list, of each item."""
        return (self.items or "string") if self.type == "list" else self.type


@dataclass(frozen=True, kw_only=True)
class Writes:
    """A change that jailbind makes itself, with no process. The other keys name the arguments that describe it."""

    action: Literal["write", "delete", "move", "patch"] = "write"
    path: str = "path"
    # The whole file, the text that replaces, or the patch.
    content: str = "content"
    # For an edit: the text to replace, and a boolean that lets it occur more than once.
    replace: str | None = None
    every: str | None = None
    to: str = "to"

    @property
    def subject(self) -> str:
        """The argument that says which files change."""
        return self.content if self.action == "patch" else self.path


class Group(NamedTuple):
    """Words that are left out together when an argument that they name is absent."""

    words: tuple[Template, ...]
    names: tuple[str, ...]


Command = tuple[Group, ...]


@dataclass(frozen=True, kw_only=True)
class Service:
    name: str
    confinement: Confinement
    argv: tuple[Template, ...]
    protocol: Literal["mcp"] | None
    port: int | None
    uses: tuple[str, ...]
    start_timeout: float
    # Whether it goes on when the files in its copy are brought up to date.
    keep_running: bool

    @property
    def profile(self) -> Profile:
        return self.confinement.profile


class Remote(NamedTuple):
    """A tool of an MCP server, under the server's own names."""

    service: str
    name: str
    schema_sha256: str | None
    # As JSON text: arguments that the policy gives, and no model.
    fixed: str
    renames: tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True)
class Tool:
    intent: str
    id: int
    description: str
    mutating: bool
    gate: Literal["open", "human"]
    confinement: Confinement
    argv: Command
    # Runs instead when the call gives no optional argument.
    bare: tuple[Confinement, Command] | None
    stdin: Template | None
    parameters: tuple[tuple[str, Argument], ...]
    function: str | None = None
    writes: Writes | None = None
    builtin: str | None = None
    remote: Remote | None = None
    # Whether a server's tool that `stages` needs a pin for the call, before the one for its changes.
    ask_first: bool = False
    uses: tuple[str, ...] = ()
    # The profiles of the services that it can connect to, and of those that they can.
    through: tuple[Profile, ...] = ()

    @property
    def leads_out(self) -> bool:
        return any(profile.leads_out for profile in (self.profile, *self.through))

    @property
    def stages(self) -> bool:
        """Whether it runs in a copy, and what it changes there is then made in the workspace."""
        return self.mutating and self.profile.workspace == "copy"

    @property
    def args(self) -> Mapping[str, Argument]:
        return MappingProxyType(dict(self.parameters))

    @property
    def profile(self) -> Profile:
        return self.confinement.profile


class Reserved(NamedTuple):
    """An id whose key is as unknown as any other string."""

    intent: str
    id: int
    mutating: bool


class Everywhere(NamedTuple):
    """The keys at the top of a policy. Each is a key of a profile too, which adds to it."""

    hide: tuple[str, ...] = ()
    reveal: tuple[str, ...] = ()

    def applied(self, profile: Profile) -> Profile:
        both: dict[str, Any] = {key: (*entries, *getattr(profile, key)) for key, entries in self._asdict().items()}
        return replace(profile, **both) if any(self) else profile


@dataclass(frozen=True, kw_only=True)
class Policy:
    # None for the embedded default.
    path: str | None
    # The policy file and the profile files that it names.
    files: tuple[str, ...]
    sha256: str
    on_unknown: Literal["halt", "refuse"]
    pin_seconds: float
    tools: tuple[Tool, ...]
    reserved: tuple[Reserved, ...]
    profiles: tuple[Profile, ...]
    # For every profile, the policy's own or not.
    everywhere: Everywhere
    # Patterns of files that run by themselves, and that a person may let a tool change all the same.
    unprotect: tuple[str, ...] = ()
    services: tuple[Service, ...] = ()
