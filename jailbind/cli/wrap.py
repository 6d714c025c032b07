"""`jailbind wrap`."""

import argparse
import dataclasses
import re
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from jailbind.binder import Binder
from jailbind.cli import options
from jailbind.cli.render import emit_json, say
from jailbind.errors import JailbindError, ProgramMissing, Refusal, ServiceUnavailable
from jailbind.fs.paths import beneath
from jailbind.jail import places
from jailbind.jail.spec import Confinement
from jailbind.policy.load import load_profile
from jailbind.policy.model import Service
from jailbind.services import launchers, wrapping
from jailbind.services.schemas import Listed

_START_SECONDS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NAME [--profile PROFILE] [OPTIONS] -- COMMAND [ARGUMENT ...]"
    parser.epilog = (
        "Example: jailbind wrap git --profile python -- mcp-server-git >> jailbind.toml. The server is only asked for "
        "its tools. Each is printed behind a gate, with ids that the policy does not have yet."
    )
    parser.add_argument("name", metavar="NAME", help="what the policy is to call the service")
    parser.add_argument(
        "--profile", help="a shipped profile, one of the policy's, or a .toml file (default: the server's language's)"
    )
    options.add_binder_options(parser)
    parser.add_argument("command", nargs="*", metavar="COMMAND", help="the server's program and its arguments")


def _written(word: str, root: str) -> str:
    """A server that writes runs in a copy, which is not at the workspace's path."""
    option, equals, value = word.rpartition("=")
    if beneath(value, root):
        return f"{places.escape(option)}{equals}{places.WORKSPACE}{places.escape(value[len(root) :])}"
    return word


def _service(binder: Binder, name: str, profile_name: str, argv: list[str]) -> Service:
    profile, files = load_profile(profile_name, binder.policy)
    binder.workspace.protect(files)
    if places.WORKSPACE in profile.read and profile.scratch and not profile.write:
        profile = dataclasses.replace(profile, workspace="copy")  # As it will run, while any of its tools is mutating.
    return Service(
        name=name,
        confinement=Confinement(name=f"service.{name}", profile=profile, program=argv[0], timeout=None),
        argv=tuple(places.parse(word, ("workspace", "scratch", "cache")) for word in argv),
        protocol="mcp",
        port=None,
        uses=(),
        start_timeout=_START_SECONDS,
        keep_running=False,
    )


def _listing(binder: Binder, name: str, profile: str, command: list[str]) -> tuple[list[str], Mapping[str, Listed]]:
    """The command as the policy is to have it, and the server's tools. Raises Refusal."""
    argv = [_written(word, binder.workspace.root) for word in command]
    binder.policy = dataclasses.replace(binder.policy, services=(_service(binder, name, profile, argv),))
    try:
        with binder.service(name) as running:
            return argv, running.listing
    finally:
        binder.close()


def _asked(
    binder: Binder, name: str, profile: str, command: list[str]
) -> tuple[list[str], Mapping[str, Listed]] | None:
    """None if the server does not start, once the operator has been told why."""
    try:
        return _listing(binder, name, profile, command)
    except Refusal as refusal:
        # With `hosts` a launcher can download, so its own words say what went wrong.
        wanted = None if binder.policy.services[0].profile.hosts else launchers.launched(command)
        if wanted and (plain := launchers.installed(wanted, binder.workspace.root)):
            say(f"{command[0]} cannot download in a jail, so the installed program is used: {shlex.join(plain)}")
            return _asked(binder, name, profile, plain)
        say(f"cannot wrap {command[0]} under the profile {profile}", "red")
        for line in refusal.explained() if isinstance(refusal, ServiceUnavailable) else [refusal.detail]:
            say(line)
        if wanted:
            say(f"{command[0]} cannot download in a jail. Install the server on your PATH, then repeat this command:")
            say(f"  {wanted.install_command}")
        elif isinstance(refusal, ProgramMissing):
            say(f"install {command[0]} so that it is on your PATH, or give its full path")
        return None


def run(args: argparse.Namespace) -> int:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", args.name):
        raise JailbindError(f"{args.name!r} cannot be a service's name; use letters, digits, _ and -")
    if not args.command or not args.command[0]:
        raise JailbindError(f"name the server, as in: jailbind wrap {args.name} -- mcp-server-git")
    if args.allow is not None and 0 not in args.allow:
        raise JailbindError("`wrap` runs as tool 0, which --allow leaves out")
    profile = args.profile or launchers.likely_profile(args.command)
    with options.open_binder(args) as binder:
        policy = binder.policy
        if not (found := _asked(binder, args.name, profile, args.command)):
            return options.JAIL_FAILED
    argv, listing = found
    # When a service is wrapped again, its text takes the place of the earlier one.
    others: list[Any] = [tool for tool in policy.tools if not (tool.remote and tool.remote.service == args.name)]
    taken = {tool.intent: tool.id for tool in (*others, *policy.reserved)}
    earlier = {tool.remote.name: (tool.intent, tool.id) for tool in policy.tools if tool.remote and tool not in others}
    table = {"argv": argv, "profile": profile, "protocol": "mcp"}
    text = wrapping.policy_text(args.name, table, listing, taken, earlier)
    if args.json:
        emit_json({"service": args.name, "tools": [*listing], "policy": text})
    else:
        sys.stdout.write(text)
        sys.stdout.flush()
        say(f"{args.name} has {len(listing)} tool(s), and a person must approve each call until you say otherwise")
        say("next: with this text in jailbind.toml, edit it as its comments say, and run `jailbind trust`")
    return 0
