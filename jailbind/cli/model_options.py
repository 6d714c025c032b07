"""What `plan` and `agent` share: a task, and the endpoint that is asked about it."""

import argparse
import math
import sys
from typing import TYPE_CHECKING, Any

from jailbind.agent.dialects import DIALECTS
from jailbind.agent.extras import require
from jailbind.agent.keys import take_key, vendor_at
from jailbind.errors import JailbindError
from jailbind.strict_json import load_json

if TYPE_CHECKING:
    from jailbind.agent.endpoint import Endpoint

# With `tools`, a provider would run tools of its own, outside the table.
_OWN_FIELDS = ("tools", "mcp_servers", "messages", "input", "instructions", "system", "stream")
_LONGEST_WAIT = 30 * 24 * 3600


def count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value <= _LONGEST_WAIT:
        raise argparse.ArgumentTypeError(f"expected more than 0 and at most {_LONGEST_WAIT} seconds, not {text!r}")
    return value


def _fields(text: str) -> dict[str, Any]:
    try:
        found = load_json(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"is not JSON: {error}") from None
    if not isinstance(found, dict) or found.keys() & _OWN_FIELDS:
        raise argparse.ArgumentTypeError(f"expected a JSON object without any of {', '.join(_OWN_FIELDS)}")
    return found


def add_model_options(parser: argparse.ArgumentParser, default_seconds: int) -> None:
    add = parser.add_argument
    add("task", metavar="TASK", help="what to do, in words; - reads it from stdin")
    add("--base-url", required=True, metavar="URL", help="the model's API, as http://127.0.0.1:8080/v1")
    add("--model", required=True, metavar="NAME", help="the model's name at that endpoint")
    add(
        "--api",
        choices=DIALECTS,
        help="default: responses at api.openai.com, anthropic at api.anthropic.com, and chat anywhere else",
    )
    add("--extra", type=_fields, default={}, metavar="JSON", help="more fields for each request, as a JSON object")
    add(
        "--api-key-env",
        metavar="NAME",
        help="the variable that holds the key (default: JAILBIND_API_KEY; at a vendor's own host, also its usual one)",
    )
    add("--max-tokens", type=count, metavar="N", help="the longest reply (default: the endpoint's)")
    add("--max-seconds", type=seconds, default=default_seconds, metavar="N", help="in all (default: %(default)s)")


def read_task(args: argparse.Namespace) -> str:
    try:
        task: str = sys.stdin.buffer.read().decode() if args.task == "-" else args.task
        task.encode()
    except UnicodeError:
        raise JailbindError("the task is not UTF-8 text") from None
    if not task.strip():
        raise JailbindError("the task is empty")
    return task


def open_endpoint(args: argparse.Namespace) -> "Endpoint":
    """Call it before a binder is opened: it takes the key out of the environment."""
    vendor = vendor_at(args.base_url)
    dialect = DIALECTS[args.api or (vendor.api if vendor else "chat")]
    require(dialect.sdk, "planner")
    from jailbind.agent.endpoint import Endpoint

    length = args.max_tokens or dialect.default_length
    fields = {"model": args.model, **({dialect.length_field: length} if length else {}), **args.extra}
    return Endpoint(args.base_url, dialect, take_key(args.base_url, args.api_key_env), fields)
