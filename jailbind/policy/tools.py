"""Checking a tool's table, and compiling it. No I/O."""

import dataclasses
import os
import re

from jailbind.errors import Refusal
from jailbind.fs.paths import beneath
from jailbind.jail import places
from jailbind.jail.places import PATHSPECS, PLACES, Template
from jailbind.jail.spec import Confinement, Profile
from jailbind.policy import objects, templates, values
from jailbind.policy.model import Argument, Command, Group, Tool, Writes
from jailbind.policy.parsing import Notes
from jailbind.policy.profiles import check_has_places
from jailbind.policy.written import ToolTable, Words, given

_LONGEST_TIMEOUT = 7 * 24 * 3600
_KEYS_OF = {
    "string": ("pattern", "max_length"),
    "path": ("pattern", "max_length", "access", "exists", "within"),
    "integer": ("min", "max"),
    "number": ("min", "max"),
    "enum": ("values",),
    "boolean": ("flag",),
    "object": ("schema", "max_depth", "max_length"),
}
_INTERPRETER = re.compile(r"(?:ba|da|z|k|fi|a)?sh|(?:python|pypy)[\d.]*|node|perl|ruby|php").fullmatch
_FUNCTION = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*").fullmatch
_CODE_OPTION = re.compile(r"-[a-zA-Z]*c|-e|--eval").fullmatch


def _stays_inside(path: str) -> bool:
    return bool(path) and "\0" not in path and path[0] not in "/~{" and not beneath(os.path.normpath(path), "..")


def _object(argument: Argument, notes: Notes) -> Argument:
    if argument.max_depth is not None and not 1 <= argument.max_depth <= objects.DEEPEST:
        notes.add("max_depth", f"must be from 1 to {objects.DEEPEST}")
    if argument.default is not None:
        notes.add("default", "cannot be an object; use optional = true")
    try:
        return dataclasses.replace(
            argument, schema=objects.schema_text({} if argument.schema is None else argument.schema)
        )
    except ValueError as error:
        notes.add("schema", f"is not a valid JSON Schema: {error}")
        return argument


def _argument(name: str, argument: Argument, notes: Notes) -> Argument:
    if not re.fullmatch(places.NAME, name) or len(name) > 64 or name in PLACES:
        notes.add(None, f"cannot be an argument's name; use letters, digits and _, and none of {', '.join(PLACES)}")
    keys = {"type", "description", "optional", "default", *_KEYS_OF[argument.kind]}
    for key in given(argument).keys() - keys - ({"items", "max_items"} if argument.type == "list" else set()):
        if not notes.has("type"):
            notes.add(key, f"does not apply to type {argument.kind!r}; remove it, or change the type")
    if argument.kind == "enum" and not argument.values and not notes.has("values"):
        notes.add("values", 'is missing; list the choices, as in values = ["a", "b"]')
    if any("\0" in word for word in (*(argument.values or ()), argument.flag or "")):
        notes.add(None, "holds a NUL character; remove it")
    if argument.min is not None and argument.max is not None and argument.min > argument.max:
        notes.add("min", "is more than max; swap them")
    for key in ("max_length", "max_items"):
        if (size := getattr(argument, key)) is not None and size < 1:
            notes.add(key, "must be 1 or more")
    if argument.within is not None and not (argument.within and all(map(_stays_inside, argument.within))):
        notes.add("within", 'must list paths relative to the workspace and inside it, as in ["src"]')
    if argument.exists is False and argument.access in (None, "read", "list"):
        notes.add("exists", 'can be false only with access = "write" or "name"; remove it')
    if argument.kind == "path" and argument.default == "." and argument.access in (None, "read", "write"):
        notes.add("default", 'is a folder, and this access takes a file; for a file or a folder, use access = "name"')
    if argument.kind == "object":
        return _object(argument, notes)
    try:
        re.compile(argument.pattern or "")
        if argument.default is not None:
            return dataclasses.replace(argument, default=values.check("it", argument.default, argument))
    except (re.error, OverflowError, RecursionError) as error:
        notes.add("pattern", f"is not a valid regular expression: {error}")
    except Refusal as refusal:
        notes.add("default", refusal.detail.removeprefix("it "))
    return argument


def _template(text: str, key: str, table: ToolTable, notes: Notes) -> Template:
    # An argument whose table could not be read is still declared.
    declared = {
        *table.args,
        *(name for name in re.findall(places.NAME, text) if notes.under("args").has(name)),
    }
    try:
        return templates.parse(text, declared if key == "stdin" else {*declared, *PLACES})
    except ValueError as error:
        notes.add(key, str(error))
        return ("",)


def _check_positions(words: list[Template], key: str, table: ToolTable, notes: Notes) -> None:
    """No free text from a model may choose the program, an option, or an interpreter's code."""
    if set(places.names(words[0])) - {"workspace", "cache"} or words[0] == ("",):
        notes.add(key, "the first word is the program, and must be fixed; name it")
    elif " " in words[0][0] and "/" not in words[0][0].partition(" ")[0]:
        notes.add(key, 'no shell splits the first word; give each word its own string, as in ["ruff", "check"]')
    interpreter = False
    for before, word in zip([("",), *words], words, strict=False):
        kinds = {name: table.args[name].kind for name in templates.arguments(word) if name in table.args}
        free = [name for name, kind in kinds.items() if kind in ("string", "path", "object")]
        if free and word[0] in ("-", "--", "@"):
            notes.add(key, f"{{{free[0]}}} would choose an option; make it an enum")
        if free and interpreter and len(before) == 1 and _CODE_OPTION(before[0]):
            notes.add(key, f"{{{free[0]}}} would be run as code; pass it as a word of its own after the script")
        for place in PATHSPECS:
            if place in places.names(word) and word != ("", place, ""):
                notes.add(key, f"{{{place}}} stands for several words; make it a word of its own")
        # Only an interpreter's own options count: after a script or module, -c is the program's.
        is_option = word[0].startswith("-") and word[0] != "-m"
        interpreter = bool(_INTERPRETER(os.path.basename(word[-1]))) or (interpreter and is_option)


def _command(written: tuple[Words, ...], key: str, table: ToolTable, notes: Notes) -> Command:
    groups = [(entry,) if isinstance(entry, str) else entry for entry in written]
    parsed = [tuple(_template(word, key, table, notes) for word in group) for group in groups]
    command = tuple(
        Group(words, tuple({n: 0 for word in words for n in templates.arguments(word)})) for words in parsed
    )
    if not written or not isinstance(written[0], str):
        notes.add(key, 'must start with the program, as in ["cat", "--", "{path}"]')
    elif not notes.has(key):
        _check_positions([word for words in parsed for word in words], key, table, notes)
    for group in command:
        if sum(table.args[name].type == "list" for name in group.names if name in table.args) > 1:
            notes.add(key, "one word or group names two lists; give each its own")
    return command


def _used(command: Command) -> set[str]:
    return {name for group in command for name in group.names}


def _check_writes(table: ToolTable, profile: Profile, notes: Notes) -> None:
    writing = [name for name, argument in table.args.items() if argument.access == "write"]
    if not table.mutating and (profile.write or writing) and not notes.has("mutating"):
        source = f"its profile {profile.name!r}" if profile.write else f"its argument {writing[0]!r}"
        notes.add("mutating", f"is false, but {source} has a write grant; set it to true, or drop the grant")


def _check_settings(table: ToolTable, notes: Notes) -> None:
    if not 0 < table.timeout <= _LONGEST_TIMEOUT:
        notes.add("timeout", f"must be more than 0 and at most {_LONGEST_TIMEOUT} seconds")
    if not _stays_inside(table.cwd):
        notes.add("cwd", 'must be relative to the workspace and inside it, as in "." or "src"')
    if table.sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", table.sha256):
        notes.add("sha256", "must be 64 hexadecimal digits, as sha256sum prints")
    if table.sha256 and table.bare_argv:
        notes.add("sha256", "can pin only one program; remove bare_argv")
    if len(ways := [key for key in ("argv", "function", "writes") if getattr(table, key) is not None]) > 1:
        notes.add(ways[1], f"cannot go with {ways[0]}; keep one")
    elif not (ways or table.builtin or table.service) and not any(map(notes.has, ("argv", "function", "writes"))):
        notes.add("argv", 'is missing; give the command, as in argv = ["cat", "--", "{path}"]')
    for key in ("stdin", "bare_argv") if ways and table.argv is None else ():
        if getattr(table, key) is not None:
            notes.add(key, "applies only to a tool with argv; remove it")
    if table.function is not None and not _FUNCTION(table.function):
        notes.add("function", 'must name a module and a callable, as in "pkg.module:name"')


def _check_writer(table: ToolTable, writes: Writes, profile: Profile | None, notes: Notes) -> None:
    by_action: dict[str, dict[str | None, str]] = {
        "write": {writes.path: "write", writes.content: "string", writes.replace: "string", writes.every: "boolean"},
        "delete": {writes.path: "name"},
        "move": {writes.path: "name", writes.to: "name"},
        "patch": {writes.content: "string"},
    }
    roles = by_action[writes.action]
    for name, role in ((name, role) for name, role in roles.items() if name):
        argument, is_path = table.args.get(name), role in ("write", "name")
        fits = argument and (argument.type, argument.access) == (("path", role) if is_path else (role, None))
        if not (argument and fits and (argument.required or role == "boolean")):
            needs = (
                f'a required path with access = "{role}"' if is_path else f"a {'required ' * (role == 'string')}{role}"
            )
            notes.add("writes", f"{name!r} must be declared in args, as {needs}")
    for name in table.args.keys() - roles.keys():
        notes.under("args").add(name, "is never used; name it in `writes`, or remove it")
    if not table.mutating and writes.action != "write" and not notes.has("mutating"):
        notes.add("mutating", "is false, but the tool changes files; set it to true")
    if profile and (profile.write or profile.workspace == "copy"):
        notes.add("profile", 'must have no write grant and no copy; use "writer"')


def _fixed_command(table: ToolTable, python: tuple[str, ...]) -> Command | None:
    """The command of a tool that has no argv of its own."""
    if table.function is None:
        return None
    with open(os.path.join(os.path.dirname(__file__), "function_main.py"), encoding="utf-8") as file:
        words = (python[0], "-c", file.read().split("\n", 2)[2], table.function, *python[1:])
    return (Group(tuple((word,) for word in words), ()),)


def compile_tool(
    intent: str, table: ToolTable, profile: Profile | None, notes: Notes, python: tuple[str, ...] = ("python3",)
) -> Tool | None:
    """The tool, if there is enough of it to build. Whether it is free of mistakes is for `notes` to say.

    For a function, `python` is the interpreter, and then NAME=FILE for each top-level module to load from a file.
    """
    _check_settings(table, notes)
    arguments = {name: _argument(name, value, notes.under("args", name)) for name, value in table.args.items()}
    argv = _fixed_command(table, python) if table.argv is None else _command(table.argv, "argv", table, notes)
    bare = None if table.bare_argv is None else _command(table.bare_argv, "bare_argv", table, notes)
    stdin = None if table.stdin is None else _template(table.stdin, "stdin", table, notes)
    in_argv, in_stdin = _used((*(argv or ()), *(bare or ()))), set(templates.arguments(stdin or ()))
    for name, argument in arguments.items():
        if name in in_argv:
            if (argument.max_length or 0) > values.LONGEST_WORD:
                notes.under("args", name).add("max_length", f"argv takes at most {values.LONGEST_WORD}; use stdin")
        elif name in in_stdin or table.argv is None:
            if argument.kind in ("string", "object") and argument.max_length is None:
                arguments[name] = dataclasses.replace(argument, max_length=values.LONGEST_INPUT)
        # A path is granted even where no word names it.
        elif argv and argument.kind != "path" and not (table.builtin or notes.has("argv") or notes.has("stdin")):
            notes.under("args").add(name, f"is never used; put {{{name}}} in argv or stdin, or remove it")
    if table.writes:
        _check_writer(table, table.writes, profile, notes)
    if profile:
        _check_writes(table, profile, notes)
        for key, command in (("argv", argv), ("bare_argv", bare)):
            for word in (word for group in command or () for word in group.words):
                check_has_places(word, key, profile, notes)
    if not (profile and ((argv and argv[0].words) or table.builtin or table.writes or table.service)):
        return None
    argv = argv or ()

    def confine(command: Command) -> Confinement:
        return Confinement(
            name=intent,
            profile=profile,
            program=places.written(command[0].words[0]) if command else "",
            cwd=os.path.normpath(table.cwd),
            timeout=table.timeout,
            sha256=table.sha256 and table.sha256.lower(),
            is_function=table.function is not None,
        )

    return Tool(
        intent=intent,
        id=table.id or 0,
        description=table.description,
        mutating=table.mutating,
        gate="open" if table.gate == "open" or (table.gate is None and not table.mutating) else "human",
        confinement=confine(argv),
        argv=argv,
        bare=(confine(bare), bare) if bare and bare[0].words else None,
        stdin=stdin,
        parameters=tuple(arguments.items()),
        function=table.function,
        writes=table.writes,
        builtin=table.builtin,
    )
