"""`jailbind table`."""

import argparse
import json
import shlex
import sys
from collections.abc import Collection, Iterator
from typing import Any, TextIO

from jailbind.cli import options
from jailbind.cli.reach import Reach
from jailbind.cli.render import aligned, emit_json, paint, say
from jailbind.jail import places
from jailbind.policy.load import load_policy
from jailbind.policy.model import Command, Policy, Service, Tool
from jailbind.workspace.workspace import resolve_root

_HEADER = ("ID", "INTENT", "MUTATING", "GATE", "PROFILE", "ARGUMENTS")
_UNGATED = "MUTATES WITHOUT APPROVAL"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "An argument in [brackets] is optional. Nothing runs, and no receipt is written."
    options.add_binder_options(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="add each tool's command and argument types")


def _words(command: Command) -> list[str]:
    return [places.show(word) for group in command for word in group.words]


def _entry(tool: Tool, allowed: bool, reach: Reach) -> dict[str, Any]:
    return {
        "id": tool.id,
        "intent": tool.intent,
        "description": tool.description,
        "mutating": tool.mutating,
        "gate": tool.gate,
        "allowed": allowed,
        "profile": tool.profile.name,
        "argv": _words(tool.argv),
        "bare_argv": tool.bare and _words(tool.bare[1]),
        "stdin": tool.stdin and places.show(tool.stdin),
        "function": tool.function,
        "writes": tool.writes and tool.writes.subject,
        "cwd": tool.confinement.cwd,
        "timeout": tool.confinement.timeout,
        "args": {
            name: {key: value for key, value in vars(argument).items() if value is not None and key != "kind"}
            | {"required": argument.required}
            for name, argument in tool.parameters
        },
        "service": tool.remote and tool.remote.service,
        "call": tool.remote and tool.remote.name,
        "fixed_args": tool.remote and json.loads(tool.remote.fixed),
        "uses": tool.uses,
        # A server's reach is shown once, for the service.
        "reach": [] if tool.remote else [*reach.of(tool.profile), *_connects(tool.uses)],
    }


def _connects(uses: tuple[str, ...]) -> list[str]:
    return [f"connects to the services: {', '.join(uses)}"] if uses else []


def _service(service: Service, reach: Reach) -> dict[str, Any]:
    return {
        "name": service.name,
        "argv": list(map(places.show, service.argv)),
        "profile": service.profile.name,
        "protocol": service.protocol,
        "port": service.port,
        "reach": [*reach.of(service.profile), *_connects(service.uses)],
    }


def describe(policy: Policy, root: str, allow: Collection[int] | None = None) -> dict[str, Any]:
    reach = Reach(policy, root)
    used = {*(tool.profile.name for tool in policy.tools), *(service.profile.name for service in policy.services)}
    return {
        "policy": policy.path,
        "files": policy.files if policy.path else (),
        "sha256": policy.sha256,
        "on_unknown": policy.on_unknown,
        "tools": [_entry(tool, allow is None or tool.id in allow, reach) for tool in policy.tools],
        "services": [_service(service, reach) for service in policy.services],
        "reserved": [reserved._asdict() for reserved in policy.reserved],
        # `exec` can name these.
        "other_profiles": {profile.name: reach.of(profile) for profile in policy.profiles if profile.name not in used},
    }


def _is_ungated(tool: dict[str, Any]) -> bool:
    return bool(tool["mutating"] and tool["gate"] == "open" and tool["allowed"])


def _rows(described: dict[str, Any]) -> Iterator[tuple[tuple[Any, ...], str | None]]:
    for tool in described["tools"]:
        names = " ".join(name if found["required"] else f"[{name}]" for name, found in tool["args"].items())
        gate, style = tool["gate"], "yellow" if tool["mutating"] else None
        if _is_ungated(tool):
            gate, style = "OPEN!", "red"
        elif not tool["allowed"]:
            gate, style = "not allowed", "dim"
        yield (tool["id"], tool["intent"], "yes" if tool["mutating"] else "no", gate, tool["profile"], names), style
    for held in described["reserved"]:
        yield (held["id"], held["intent"], "yes" if held["mutating"] else "no", "never", None, "(reserved)"), "dim"


def _command(words: list[str]) -> str:
    return " ".join(word if word.strip("{}").isidentifier() else shlex.quote(word) for word in words)


def _details(tool: dict[str, Any]) -> Iterator[str]:
    if tool["writes"]:
        yield f"changes the files of {{{tool['writes']}}}"
    elif tool["service"]:
        fixed = f", always with {json.dumps(tool['fixed_args'])}" if tool["fixed_args"] else ""
        yield f"calls {tool['call']} of the service {tool['service']}{fixed}"
    elif not (tool["argv"] or tool["function"]):
        yield "runs commands that are built into jailbind"
    elif tool["function"]:
        yield f"calls {tool['function']}"
    else:
        yield f"runs {_command(tool['argv'])}" + ("" if tool["cwd"] == "." else f" in {tool['cwd']}")
    if tool["bare_argv"]:
        yield f"or, with no optional argument, {_command(tool['bare_argv'])}"
    if tool["stdin"]:
        yield f"stdin: {json.dumps(tool['stdin'])}"
    for name, found in tool["args"].items():
        plain = ("type", "description", "optional", "required")
        rules = [f"{key} {json.dumps(value)}" for key, value in found.items() if key not in plain]
        yield f"{name}: {', '.join([found['type'], *rules])}"


def _warnings(described: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for tool in described["tools"]:
        if _is_ungated(tool):
            yield f'{tool["intent"]} {_UNGATED} (gate = "open")', "red"
        if tool["allowed"]:
            yield from ((f"{tool['intent']} {line}", "yellow") for line in tool["reach"])
    for service in described["services"]:
        reached = f"on port {service['port']}" if service["port"] else "as an MCP server"
        runs = f"runs {_command(service['argv'])}, under {service['profile']}, {reached}"
        yield from ((f"the service {service['name']} {line}", "yellow") for line in (runs, *service["reach"]))
    for name, lines in described["other_profiles"].items():
        yield from ((f"the profile {name} {line}", "yellow") for line in lines)


def show(described: dict[str, Any], verbose: bool, stream: TextIO) -> None:
    rows = sorted(_rows(described), key=lambda row: row[0][0])
    texts = aligned(_HEADER, [cells for cells, _ in rows])
    lines = list(zip(texts, ["bold", *(style for _, style in rows)], strict=True))
    for tool in described["tools"] if verbose else ():
        lines += [("", None), (": ".join(filter(None, (tool["intent"], tool["description"]))), "bold")]
        lines += [(f"  {line}", None) for line in _details(tool)]
    unknown = "ends the run" if described["on_unknown"] == "halt" else "is refused, and the run goes on"
    lines += [
        ("", None),
        (f"policy  {', '.join(described['files']) or 'the embedded default'}", None),
        (f"sha256  {described['sha256']}", None),
        (f"An unknown intent {unknown}.", None),
    ]
    # Last, so that a long table cannot scroll them away.
    if warnings := [(f"! {text}", style) for text, style in _warnings(described)]:
        lines += [("", None), *warnings]
    for text, style in lines:
        print(paint(text, style, stream), file=stream)
    stream.flush()


def run(args: argparse.Namespace) -> int:
    root = resolve_root(args.workspace)
    policy = load_policy(root, args.policy)
    described = describe(policy, root, args.allow)
    if args.json:
        emit_json(described)
    else:
        show(described, args.verbose, sys.stdout)
    if idle := sorted(set(args.allow or ()) - {0, *(tool.id for tool in policy.tools)}):
        say(f"--allow names ids that run nothing: {', '.join(map(str, idle))}", "yellow")
    return 0
