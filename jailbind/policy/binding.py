"""A tool and a call's arguments -> a JailSpec."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from jailbind.errors import Refusal
from jailbind.jail.secrets import secrecy
from jailbind.jail.spec import JailSpec, PathGrant
from jailbind.jail.workspace import Workspace
from jailbind.policy import paths, templates, values
from jailbind.policy.model import Argument, Command, Template, Tool

# A program can take these for an option or for a file of options, some even after `--`.
_OPTION_STARTS = ("-", "@")
# The kernel's limit on argv and the environment together is 2 MiB by default.
_LONGEST_COMMAND = 250_000


class Bound(NamedTuple):
    """A call whose arguments have passed. Its paths are resolved, and relative to the workspace."""

    tool: Tool
    values: Mapping[str, Any]
    spec: JailSpec


def _as_word(path: str, cwd: str, root: str) -> str:
    word = (path[len(root) + 1 :] or ".") if cwd == "." else os.path.relpath(path, f"{root}/{cwd}")
    # Also for awk, which takes a=b for an assignment, and for vi's and pagers' +command.
    return f"./{word}" if word.startswith((*_OPTION_STARTS, "+")) or "=" in word.partition("/")[0] else word


def _spelled(value: object, argument: Argument) -> list[str]:
    if argument.flag is not None:
        return [argument.flag] if value else []
    return [str(value).lower() if isinstance(value, bool) else str(value)]


def _word(template: Template, chosen: Mapping[str, str], fixed: frozenset[str]) -> str:
    word = templates.fill(template, chosen)
    if word.startswith(_OPTION_STARTS) and not template[0]:
        # The first part that is not empty is the one that put it there.
        at = next(at for at, part in enumerate(template) if (chosen[part] if at & 1 else part))
        if at & 1 and template[at] not in fixed:
            raise Refusal("invalid_arguments", f"{template[at]} must not start with {word[0]!r}")
    return word


def _render(command: Command, words: Mapping[str, list[str]], fixed: frozenset[str]) -> list[str]:
    argv: list[str] = []
    for group in command:
        used = [name for template in group for name in templates.names(template)]
        if not used:
            argv += [template[0] for template in group]
            continue
        # A group names at most one list, and is repeated for each of its items.
        counts = [len(words.get(name, ())) for name in used]
        for index in range(max(counts) if all(counts) else 0):
            chosen = {name: words[name][min(index, len(words[name]) - 1)] for name in used}
            argv += [_word(template, chosen, fixed) for template in group]
    if sum(map(len, argv)) > _LONGEST_COMMAND:
        raise Refusal("invalid_arguments", f"the arguments are longer than {_LONGEST_COMMAND} characters in all")
    return argv


def bind(tool: Tool, args: object, workspace: Workspace) -> Bound:
    """Raises Refusal for any argument that does not pass."""
    given = values.validate(tool.parameters, args)
    confinement, command, root = tool.confinement, tool.argv, workspace.root
    bare = True
    settled: dict[str, Any] = {}
    words: dict[str, list[str]] = {}
    grants: list[PathGrant] = []
    for name, argument in tool.parameters:
        bare = bare and (argument.required or name not in given)
        if (value := given.get(name, argument.default)) is None:
            continue
        items = value if argument.type == "list" else (value,)
        if argument.kind == "path":
            hiding = secrecy(confinement.profile.hide, confinement.profile.reveal)
            found = [paths.resolve(name, item, argument, workspace, hiding) for item in items]
            grants += [grant for grant in found if grant.access != "name"]
            words[name] = [_as_word(grant.path, confinement.cwd, root) for grant in found]
            items = tuple([grant.path[len(root) + 1 :] or "." for grant in found])
        else:
            words[name] = [word for item in items for word in _spelled(item, argument)]
        settled[name] = items if argument.type == "list" else items[0]
    if bare and tool.bare:
        confinement, command = tool.bare
    stdin = b""
    if tool.stdin:
        text = {name: "\n".join(words.get(name, ())) for name in templates.names(tool.stdin)}
        stdin = os.fsencode(templates.fill(tool.stdin, text))
    # What the operator wrote may look like an option. What the model wrote may not.
    fixed = frozenset([name for name, a in tool.parameters if name not in given or a.kind in ("enum", "boolean")])
    return Bound(tool, settled, JailSpec(confinement, _render(command, words, fixed), tuple(grants), stdin))
