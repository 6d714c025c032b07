"""Whether one line is a receipt: JSON, a known version and event, and each field of its type.

Loading a line into its class costs more than parsing it, so this looks no deeper than the line's own
fields, and judges each combination of names and types only once.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NoReturn, get_args, get_origin, get_type_hints

from jailbind.receipts.chain import VERSION, begins_like_a_receipt
from jailbind.receipts.events import EVENTS
from jailbind.schema import alternatives, is_required

Receipt = dict[str, Any]
_Choices = tuple[tuple[str, frozenset[object]], ...]


class Malformed(Exception):
    """Why a line is not a receipt."""


def quote(value: object) -> str:
    """A value from a log, fit for a message: short, on one line, and with look-alike letters spelt out."""
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(name)


# json.loads spends a fifth of its time on what surrounds this call.
_scan: Callable[[str, int], tuple[Receipt, int]] = vars(json.JSONDecoder(parse_constant=_reject_constant))["scan_once"]
_HINTS = {event: get_type_hints(cls) for event, cls in EVENTS.items()}
_MAX_SHAPES = 4096
_good_shapes: dict[tuple[object, ...], _Choices] = {}


def parse(line: bytes) -> Receipt:
    """The receipt in `line`, which has no newline."""
    try:
        text = line.decode()
        receipt, end = _scan(text, 0)
    except (ValueError, StopIteration, RecursionError):
        if begins_like_a_receipt(line):
            raise Malformed("damaged line: cut short by a kill or a full disk, or edited") from None
        raise Malformed("not a receipt: the line is not JSON") from None
    if end != len(text):
        raise Malformed("damaged line: text follows the JSON value")
    try:
        choices = _good_shapes[(receipt["event"], *receipt, *map(type, receipt.values()))]
    except (KeyError, TypeError):
        choices = _check_shape(receipt)
    for name, allowed in choices:
        if receipt[name] not in allowed:
            raise _unknown(name, receipt[name])
    return receipt


def _unknown(name: str, value: object) -> Malformed:
    if name == "v":
        return Malformed(f"unknown version {quote(value)}: this jailbind reads version {VERSION}")
    return Malformed(f"malformed receipt: {name} cannot be {quote(value)}")


def _check_shape(receipt: object) -> _Choices:
    """Check names and types, and return the fields whose values must be among a few."""
    if not isinstance(receipt, dict) or "v" not in receipt:
        raise Malformed("not a receipt: it is not an object with a version")
    if receipt["v"] != VERSION:
        raise _unknown("v", receipt["v"])
    event = receipt.get("event")
    if not isinstance(event, str) or event not in EVENTS:
        raise Malformed(f"unknown event {quote(event)}")
    hints = _HINTS[event]
    if missing := [f.name for f in dataclasses.fields(EVENTS[event]) if is_required(f) and f.name not in receipt]:
        raise Malformed(f"malformed receipt: {event} lacks {', '.join(missing)}")
    choices = []
    for name, value in receipt.items():
        if name not in hints:
            raise Malformed(f"malformed receipt: {event} has no field {quote(name)}")
        if type(value) not in json_types(hints[name]):
            raise Malformed(f"malformed receipt: {name} has the wrong type: {quote(value)}")
        allowed = [v for hint in alternatives(hints[name]) if get_origin(hint) is Literal for v in get_args(hint)]
        if allowed and value is not None and name != "event":
            choices.append((name, frozenset(allowed)))
    if len(_good_shapes) >= _MAX_SHAPES:
        _good_shapes.clear()
    _good_shapes[(event, *receipt, *map(type, receipt.values()))] = tuple(choices)
    return tuple(choices)


def json_types(hint: object) -> Iterator[type]:
    """The exact types that `json` yields for a value of `hint`: True is no integer here."""
    for member in alternatives(hint):
        origin = get_origin(member)
        if origin is Literal:
            yield from map(type, get_args(member))
        elif origin is tuple:
            yield list
        elif origin is Mapping or dataclasses.is_dataclass(member):
            yield dict
        elif member is float:
            yield from (float, int)
        else:
            yield member
