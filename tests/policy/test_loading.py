import dataclasses
import json
import os
import tomllib

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REPOSITORY

from jailbind import PolicyError
from jailbind.fs.locations import state_dir
from jailbind.policy import sources, trust
from jailbind.policy.building import assemble
from jailbind.policy.load import load_policy, load_profile
from jailbind.policy.parsing import Notes, structure
from jailbind.policy.written import PolicyFile
from jailbind.schema import schema_of

FIXTURE = REPOSITORY / "tests/fixtures/v1/policy.toml"
TOOL = 'tools.t = {{ id = 1, profile = "reader", argv = ["cat"], {} }}'
ARGUMENT = 'tools.t = {{ id = 1, profile = "reader", argv = {}, args.x = {} }}'


def problems(project, text):
    with pytest.raises(PolicyError) as raised:
        load_policy(str(project.root), project.policy(text))
    return raised.value.problems


def test_every_mistake_is_reported_at_once(project):
    found = problems(
        project,
        """
        [tools.a]
        id = 1
        profile = "w"
        argv = ["true"]
        timout = 5
        [tools.b]
        id = 1
        profile = "reader"
        argv = "cat x"
        [profiles.w]
        write = ["{workspace}"]
        read = "/tmp"
        syscalls = ["opnat"]
        [profiles.x]
        extends = "y"
        [profiles.y]
        extends = "x"
        """,
    )
    assert all(line.startswith(f"{project.base}/policy0.toml: ") for line in found)
    assert sorted(line.split(": ", 1)[1] for line in found) == [
        "profiles.w.read: must be a list, not a string; put it in square brackets",
        "profiles.w.syscalls: unknown syscall 'opnat'; did you mean 'openat'?",
        "profiles.y.extends: forms a cycle: x -> y -> x; extend a shipped profile",
        "tools.a.mutating: is false, but its profile 'w' has a write grant; set it to true, or drop the grant",
        "tools.a.timout: unknown key; did you mean 'timeout'?",
        "tools.b.argv: must be a list, not a string; put it in square brackets",
        "tools.b.id: duplicate id 1, which tools.a has too; give each its own",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[tools", "not valid TOML"),
        ("pin_seconds =\xa05", "no-break space"),
        ("on_unknown = \u201chalt\u201d", "left double quotation mark"),
        ("\u200bpin_seconds = 5", "zero width space"),
        ("```toml", "at '`'"),
        (ARGUMENT.format('["ruff check ."]', '{ type = "path" }'), "give each word its own string"),
        (ARGUMENT.format('["cat"]', '{ type = "path", default = "." }'), 'use access = "name"'),
        (ARGUMENT.format('["cat"]', '{ type = "path", exists = false }'), "can be false only"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ('tools."fs.read" = { id = 1, profile = "reader", argv = ["cat"] }', "cannot be an intent key"),
        ('tools.t = { id = 0, profile = "reader", argv = ["cat"] }', "must be from 1"),
        ('tools.t = { id = true, profile = "reader", argv = ["cat"] }', "must be an integer"),
        ('tools.t = { id = 1, profile = "raeder", argv = ["cat"] }', "did you mean 'reader'"),
        ('tools.t = { id = 1, profile = "no.toml", argv = ["cat"] }', "No such file"),
        ('tools.t = { id = 1, profile = "reader" }', "argv: is missing"),
        ('tools.t = { id = 1, profile = "reader", argv = ["cat", "{pth}"] }', "{pth} means nothing"),
        ('tools.t = { id = 1, profile = "reader", argv = ["cat", "{scratch}"] }', "has no {scratch}"),
        (TOOL.format('mutating = "false"'), "must be true or false"),
        (TOOL.format("timeout = nan"), "timeout: must be more than 0"),
        (TOOL.format('cwd = "../x"'), "cwd: must be relative"),
        (TOOL.format('gate = "opne"'), "must be 'open' or 'human' or 'never'"),
        (TOOL.format('function = "a:b"'), "cannot go with argv"),
        (TOOL.format("args.x = {}"), "is never used"),
        (TOOL.format('args.x = { type = "path", access = "write" }'), "has a write grant"),
        (ARGUMENT.format('["{x}"]', "{}"), "must be fixed"),
        (ARGUMENT.format('["cat", "--{x}"]', "{}"), "would choose an option"),
        (ARGUMENT.format('["bash", "-ec", "ls {x}"]', "{}"), "would be run as code"),
        (ARGUMENT.format('["env", "python3", "-I", "-c", "{x}"]', "{}"), "would be run as code"),
        (ARGUMENT.format('["cat", "{x}"]', "{ min = 1 }"), "does not apply to type 'string'"),
        (ARGUMENT.format('["cat", "{x}"]', '{ pattern = "(" }'), "not a valid regular expression"),
        (ARGUMENT.format('["cat", "{x}"]', '{ type = "integer", default = "x" }'), "default: must be an integer"),
        (ARGUMENT.format('["cat", "{x}"]', '{ type = "path", within = [".."] }'), "inside it"),
        (ARGUMENT.format('["cat", "{x}"]', '{ type = "enum" }'), "values: is missing"),
        ('profiles.p.syscalls = ["ptrace"]', "no profile can grant it"),
        ('profiles.p.deny_syscalls = ["mmap"]', "cannot be denied"),
        ("profiles.p.limits.memory = 1", "did you mean 'memory_mb'"),
        ("profiles.p.limits.processes = 0", "must be from 1"),
        ('profiles.p = { extends = "reader", network = "loopback" }', "has no effect"),
        ("profiles.p.env.A = 1", "must be a string"),
    ],
    ids=lambda value: value[:40],
)
def test_one_mistake_gives_one_message(project, text, expected):
    (found,) = problems(project, text)
    assert expected in found


def test_a_file_as_people_save_it_is_the_same_policy(project):
    text = (REPOSITORY / "profiles/default.toml").read_text()
    (saved := project.base / "saved.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    clean, loaded = load_policy(str(project.root)), load_policy(str(project.root), saved)
    assert (loaded.sha256, [tool.argv for tool in loaded.tools]) == (clean.sha256, [tool.argv for tool in clean.tools])
    saved.write_text(text, encoding="utf-16")
    with pytest.raises(PolicyError, match="save it as UTF-8"):
        load_policy(str(project.root), saved)


def test_the_default_table(project):
    policy = load_policy(str(project.root))
    assert {tool.id: (tool.intent, tool.gate) for tool in policy.tools} == {
        1: ("read_repo_file", "open"),
        2: ("list_repo_dir", "open"),
        3: ("run_unit_tests", "open"),
        4: ("write_repo_file", "human"),
        6: ("search_repo", "open"),
        7: ("git_status", "open"),
        8: ("git_diff", "open"),
        9: ("git_log", "open"),
        10: ("edit_repo_file", "human"),
        12: ("find_repo_files", "open"),
        13: ("delete_repo_file", "human"),
        14: ("move_repo_file", "human"),
        15: ("patch_repo", "human"),
    }
    assert policy.reserved == (("run_shell", 5, True),)
    assert all(load_profile(name, policy)[0].syscalls for name in sources.shipped_profiles())
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.tools[0].id = 2


def test_a_version_1_policy_opens_whole(project):
    policy = load_policy(str(project.root), FIXTURE)
    count, tests = policy.tools[0], policy.profiles[0]
    assert (count.id, count.confinement.timeout, count.args["path"].within) == (20, 5, ("src", "docs"))
    assert "sched_getattr" in tests.syscalls and "mknod" not in tests.syscalls
    assert (tests.limits.memory_mb, dict(tests.env)["TZ"], tests.pass_env[-1]) == (2048, "UTC", "CI")
    assert [tool.intent for tool in policy.tools] == ["count_matches", "summarise", "save", "format"]


def test_the_published_schema_is_the_generated_one_and_takes_real_policies():
    schema = json.loads((REPOSITORY / "docs/schemas/policy.schema.json").read_text())
    assert schema == schema_of(PolicyFile, "jailbind policy")
    for path in (FIXTURE, REPOSITORY / "profiles/default.toml"):
        jsonschema.validate(tomllib.loads(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"profiles": {"p": {"read": "/tmp"}}}, schema)


def _places_in(data, at=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield (*at, key)
        if isinstance(value, dict | list):
            yield from _places_in(value, (*at, key))


@settings(max_examples=400)
@given(
    st.sampled_from(list(_places_in(tomllib.loads(FIXTURE.read_text())))),
    st.sampled_from(["", "x", "{x}", "\0", "[", -1, 0, 2**70, 1.5, True, [], [[]], [1], ["x"], {}, {"x": 1}, None]),
)
def test_any_one_wrong_value_loads_or_is_named(at, value):
    holder = data = tomllib.loads(FIXTURE.read_text())
    for key in at[:-1]:
        holder = holder[key]
    old = holder.pop(at[-1]) if value is None else holder[at[-1]]
    if value is not None:
        holder[at[-1]] = json.loads(json.dumps(value))
    notes = Notes("file")
    try:
        assemble(structure(data, PolicyFile, notes), None, "", notes)
    except PolicyError as error:
        assert all(line.startswith("file: ") for line in error.problems)
    else:
        # Nothing is coerced. A timeout may be whole or not, and argv takes groups of words.
        assert value is None or type(value) is type(old) or at[-1] in ("timeout", "pin_seconds") or "argv" in at


def test_a_found_policy_needs_trust_and_so_do_its_profile_files(project):
    text = 'version = 1\ntools.t = { id = 1, profile = "p.toml", argv = ["true"] }'
    path, root = project.write("jailbind.toml", text), str(project.root)
    os.mkfifo(project.root / "p.toml")
    with pytest.raises(PolicyError, match=r"not trusted yet.*jailbind trust"):
        load_policy(root)
    (project.root / "p.toml").unlink()
    project.write("p.toml", 'extends = "reader"')
    trust.record(str(path), text, load_policy(root, path).sha256)
    assert load_policy(root).tools[0].intent == "t"
    project.write("p.toml", 'extends = "process"')
    with pytest.raises(PolicyError, match="has changed since it was trusted"):
        load_policy(root)


def test_a_damaged_remembered_policy_is_made_again(project):
    first = load_policy(str(project.root))
    (entry,) = (entry for entry in os.scandir(f"{state_dir()}/compiled") if entry.name.startswith("policy-"))
    os.truncate(entry, entry.stat().st_size - 1)
    assert [tool.argv for tool in load_policy(str(project.root)).tools] == [tool.argv for tool in first.tools]


@pytest.mark.parametrize(
    ("grant", "opener"),
    [(".git/hooks", None), ("{workspace}/.husky", 'unprotect = [".husky"]'), ("./.env", 'reveal = [".env"]')],
)
def test_a_write_grant_on_a_protected_path_is_a_load_error(project, grant, opener):
    profile = f'profiles.p = {{ extends = "process", write = ["{grant}"] }}'
    with pytest.raises(PolicyError, match=r"profiles\.p\.write"):
        project.binder(profile)
    project.binder(f"{opener}\n{profile}" if opener else profile.replace(grant, "out"))
