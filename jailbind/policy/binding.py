"""A tool and a call's arguments -> a JailSpec."""

import json
import os
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from jailbind.errors import Refusal
from jailbind.jail import places
from jailbind.jail.places import Template, Text
from jailbind.jail.spec import JailSpec, PathGrant
from jailbind.policy import paths, values
from jailbind.policy.model import Argument, Command, Tool
from jailbind.workspace.secrets import secrecy
from jailbind.workspace.workspace import Workspace

# A program can take these for an option or for a file of options, some even after `--`.
_OPTION_STARTS = ("-", "@")
# The kernel's limit on argv and the environment together is 2 MiB by default.
_LONGEST_COMMAND = 250_000


class Bound(NamedTuple):
    """A call whose arguments have passed. Its paths are resolved, and relative to the workspace."""

    tool: Tool
    values: Mapping[str, Any]
    spec: JailSpec


def _as_word(path: str, cwd: str) -> str:
    word = path if cwd == "." else os.path.relpath(f"/{path}", f"/{cwd}")
    # Also for awk, which takes a=b for an assignment, and for vi's and pagers' +command.
    return f"./{word}" if word.startswith((*_OPTION_STARTS, "+")) or "=" in word.partition("/")[0] else word


def _spelled(value: object, argument: Argument) -> list[str]:
    if argument.flag is not None:
        return [argument.flag] if value else []
    if argument.kind == "object":
        return [json.dumps(value, ensure_ascii=False)]
    return [str(value).lower() if isinstance(value, bool) else str(value)]


def _word(template: Template, words: Mapping[str, list[str]], index: int, free: Container[str]) -> Text:
    given = {name: words[name][index if len(words[name]) > 1 else 0] for name in template[1::2] if name in words}
    word = places.fill(template, given)
    if (start := word[0][:1] if word else "") in _OPTION_STARTS and not template[0]:
        at = next(at for at, part in enumerate(template) if (given.get(part) if at & 1 else part))
        # What the operator wrote may look like an option. What the model wrote may not.
        if at & 1 and template[at] in free:
            raise Refusal("invalid_arguments", f"{template[at]} must not start with {start!r}")
    return word


def _render(command: Command, words: Mapping[str, list[str]], free: Container[str]) -> list[Text]:
    argv: list[Text] = []
    for group, names in command:
        if not names:
            argv += [word[0] if len(word) == 1 else word for word in group]
            continue
        # A group names at most one list, and is repeated for each of its items.
        counts = [len(words.get(name, ())) for name in names]
        for index in range(max(counts) if all(counts) else 0):
            argv += [_word(template, words, index, free) for template in group]
    if sum(map(len, map(places.show, argv))) > _LONGEST_COMMAND:
        raise Refusal("invalid_arguments", f"the arguments are longer than {_LONGEST_COMMAND} characters in all")
    return argv


def bind(tool: Tool, args: object, workspace: Workspace) -> Bound:
    """Raises Refusal for any argument that does not pass."""
    given = values.validate(tool.parameters, args)
    confinement, command, root = tool.confinement, tool.argv, workspace.root
    bare = tool.bare
    settled: dict[str, Any] = {}
    words: dict[str, list[str]] = {}
    grants: list[PathGrant] = []
    free = []
    for name, argument in tool.parameters:
        if name in given:
            bare = bare if argument.required else None
            if argument.kind in ("string", "integer", "number"):
                free.append(name)
        if (value := given.get(name, argument.default)) is None:
            continue
        items = value if argument.type == "list" else (value,)
        words[name], settled[name] = [], ()
        for item in items:
            # What is deleted or moved may be a link, so those paths are resolved when the change is worked out.
            if argument.kind == "path" and not (tool.writes and argument.access == "name"):
                hiding = secrecy(confinement.profile.hide, confinement.profile.reveal)
                grant = paths.resolve(name, item, argument, workspace, hiding)
                grants += [] if grant.access == "name" else [grant]
                item = grant.path[len(root) + 1 :] or "."
                words[name].append(_as_word(item, confinement.cwd))
            else:
                words[name] += _spelled(item, argument)
            settled[name] = (*settled[name], item) if argument.type == "list" else item
    if bare:
        confinement, command = bare
    if "revision" in words and any("git_excludes" in word[1::2] for group in command for word in group.words):
        from jailbind.workspace.git.excludes import as_commits

        words["revision"] = list(map(as_commits, words["revision"]))
    stdin = b""
    if tool.function or tool.remote:
        # Paths as the function or the server must open them, from its working folder.
        spelled = {
            n: words[n] if a.type == "list" else words[n][0]
            for n, a in tool.parameters
            if a.kind == "path" and n in words
        }
        stdin = json.dumps(settled | spelled).encode()
    elif tool.stdin:
        text = {name: "\n".join(words.get(name, ())) for name in places.names(tool.stdin)}
        stdin = places.show(places.fill(tool.stdin, text)).encode(errors="surrogateescape")
    if tool.remote:
        # No program is started. A pin shows these words as the call's command.
        argv: list[places.Text] = [f"(service {tool.remote.service})", tool.remote.name]
        return Bound(tool, settled, JailSpec(confinement, argv, tuple(grants), stdin))
    return Bound(tool, settled, JailSpec(confinement, _render(command, words, free), tuple(grants), stdin))
