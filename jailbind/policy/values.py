"""The one validator that every argument passes through. No I/O: paths are resolved afterwards."""

import re
from collections.abc import Mapping
from typing import Any

from jailbind.errors import Refusal
from jailbind.policy.model import Argument

# In characters. Four bytes each still fit the kernel's limit on one argument.
LONGEST_WORD = 32_000
LONGEST_INPUT = 16_000_000
LONGEST_PATH = 4_000
MOST_ITEMS = 1_000

_INTEGER = re.compile(r"-?[0-9]{1,18}").fullmatch
_LARGEST = 10**18 - 1


class Unreadable:
    """Passed as a call's arguments by a route that could not decode them, so that the call is refused in turn."""

    def __init__(self, why: str) -> None:
        self.why = why


class _Bad(Exception):
    pass


def _text(value: object, argument: Argument, longest: int) -> str:
    if not isinstance(value, str):
        raise _Bad("must be a string")
    if len(value) > (longest := argument.max_length or longest):
        raise _Bad(f"is longer than {longest} characters")
    if "\0" in value:
        raise _Bad("holds a NUL character")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _Bad("is not valid Unicode") from None
    if argument.pattern is not None and not re.fullmatch(argument.pattern, value):
        raise _Bad(f"must match {argument.pattern}")
    return value


def _string(value: object, argument: Argument) -> str:
    return _text(value, argument, LONGEST_WORD)


def _path(value: object, argument: Argument) -> str:
    if value == "":
        raise _Bad("is empty")
    return _text(value, argument, LONGEST_PATH)


def _in_range(value: float, argument: Argument) -> None:
    if value < (least := -_LARGEST if argument.min is None else argument.min):
        raise _Bad(f"must be at least {least}")
    if value > (most := _LARGEST if argument.max is None else argument.max):
        raise _Bad(f"must be at most {most}")


def _integer(value: object, argument: Argument) -> int:
    if (isinstance(value, str) and _INTEGER(value)) or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise _Bad("must be an integer")
    _in_range(value, argument)
    return int(value)


def _number(value: object, argument: Argument) -> float:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,3})?", value):
        value = float(value)
    if not isinstance(value, int | float) or isinstance(value, bool) or value != value:
        raise _Bad("must be a number")
    _in_range(value, argument)
    return float(value)


def _boolean(value: object, argument: Argument) -> bool:
    if not (isinstance(value, bool) or (isinstance(value, str) and value in ("true", "false"))):
        raise _Bad("must be true or false")
    return value in (True, "true")


def _enum(value: object, argument: Argument) -> str:
    choices = argument.values or ()
    if not isinstance(value, str) or value not in choices:
        raise _Bad(f"must be one of: {', '.join(choices)}")
    return value


def _object(value: object, argument: Argument) -> dict[str, Any]:
    from jailbind.policy import objects

    try:
        depth = argument.max_depth or objects.DEFAULT_DEPTH
        return objects.checked(value, argument.schema, depth, argument.max_length or LONGEST_WORD)
    except ValueError as error:
        raise _Bad(error) from None


_CHECKS = {
    "string": _string,
    "path": _path,
    "integer": _integer,
    "number": _number,
    "boolean": _boolean,
    "enum": _enum,
    "object": _object,
}


def check(name: str, value: object, argument: Argument) -> Any:
    one = _CHECKS[argument.kind]
    try:
        if argument.type != "list":
            return one(value, argument)
        if not isinstance(value, list | tuple):
            raise _Bad("must be a list")
        if len(value) > (most := argument.max_items or MOST_ITEMS):
            raise _Bad(f"has more than {most} items")
        return tuple(one(item, argument) for item in value)
    except _Bad as problem:
        raise Refusal("invalid_arguments", f"{name} {problem}") from None


def validate(parameters: tuple[tuple[str, Argument], ...], args: object) -> dict[str, Any]:
    """The arguments that the call gave, checked and in their own types. Defaults are not filled in."""
    if args is None or (isinstance(args, str) and not args):
        args = {}
    if isinstance(args, Unreadable):
        raise Refusal("invalid_arguments", args.why)
    if not (type(args) is dict or isinstance(args, Mapping)):
        raise Refusal("invalid_arguments", "the arguments must be an object")
    if sum([name in args for name, _ in parameters]) != len(args):
        names = [name for name, _ in parameters]
        stray = next(key for key in args if key not in names)
        shown = ascii(stray[:64]) if isinstance(stray, str) else "a name that is not a string"
        raise Refusal("invalid_arguments", f"unknown argument {shown}; expected: {', '.join(names) or 'none'}")
    values = {}
    for name, argument in parameters:
        value = args.get(name)
        if argument.required:
            if value is None:
                raise Refusal("invalid_arguments", f"{name} is missing; was the call truncated?")
        elif value is None or (isinstance(value, str) and not value and not _means_empty(argument)):
            continue
        values[name] = check(name, value, argument)
    return values


def _means_empty(argument: Argument) -> bool:
    # Models send "" for an optional argument that they do not use. It is a value only where it overrides one.
    return argument.type == "string" and argument.default is not None
