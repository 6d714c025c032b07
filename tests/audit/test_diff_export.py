import errno
import json
import struct

import pytest
from support import SHARED_DATA

from jailbind.audit import export, surface
from jailbind.jail import compiler
from jailbind.policy.building import build_profile

ALLOW, EPERM, ENOSYS, KILL = 0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS, 0x80000000
ARCHES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}


def groups(done):
    return {group["group"]: group for group in done.json()["groups"]}


def test_two_profiles_differ_by_group_and_risk(project, jb):
    path = project.write("p.toml", 'extends = "reader"\nsyscalls = ["memfd_create"]\ndeny_syscalls = ["uname"]')
    found = groups(jb("audit", "diff", "reader", path, "--json"))
    assert [(g["group"], g["risk"], g["only_a"], g["only_b"]) for g in found.values()] == [
        ("memfd", "medium", [], ["memfd_create"]),
        ("identity", "low", ["uname"], []),
    ]
    assert jb("audit", "diff", "reader", path, "--exit-code").status == 1
    assert "They do not differ." in jb("audit", "diff", "reader", "read_repo_file", "--exit-code").out


def test_granted_against_used(project, jb):
    jb("call", "list_repo_dir", "--receipts", project.log)
    assert "has no fully traced call" in jb("audit", "diff", "list_repo_dir", project.log).err
    jb("call", "list_repo_dir", "--trace", "--receipts", project.log)
    found = groups(jb("audit", "diff", "list_repo_dir", project.log, "--json"))
    assert "getdents64" not in found["read"]["only_a"]
    assert "chdir" in found["startup"]["only_a"]
    assert not any(group["only_b"] for group in found.values())


@pytest.mark.parametrize(
    ("name", "has", "lacks"), [("moby_default", "ptrace", "mount"), ("containers_common", "mount", "bpf")]
)
def test_the_container_defaults_are_read(jb, name, has, lacks):
    path = SHARED_DATA / f"seccomp_{name}.json"
    if not path.exists():
        pytest.skip("the outside data folder is absent")
    done = jb("audit", "diff", "process", path, "--json")
    riskiest = done.json()["groups"][0]
    assert (riskiest["risk"], has in riskiest["only_b"], lacks in riskiest["only_b"]) == ("high", True, False)
    assert "_llseek" not in done.out


def test_an_oci_denylist_is_read(project, jb):
    rule = {"names": ["mount", "uname"], "action": "SCMP_ACT_KILL"}
    path = project.write("o.json", json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    found = groups(jb("audit", "diff", "reader", path, "--json"))
    assert found["identity"]["only_a"] == ["uname"]
    assert {"ptrace", "mount"} & set(found["forbidden"]["only_b"]) == {"ptrace"}


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        "{}",
        '{"defaultAction": "ALLOW"}',
        '{"defaultAction": "SCMP_ACT_KILL", "syscalls": [1]}',
        '{"defaultAction": "SCMP_ACT_KILL", "syscalls": [{"names": "read", "action": "SCMP_ACT_ALLOW"}]}',
        '{"defaultAction": "SCMP_ACT_KILL", "syscalls": [{"names": [[]], "action": "SCMP_ACT_ALLOW"}]}',
    ],
)
def test_a_bad_oci_file_is_an_error(project, jb, text):
    done = jb("audit", "diff", "reader", project.write("bad.json", text))
    assert done.status == 2
    assert "is not an OCI seccomp profile" in done.err


def test_names_in_an_oci_file_stay_text(project, jb):
    rule = {"names": ["\x1b[2J", "read\0x", "\ud800"], "action": "SCMP_ACT_ALLOW"}
    path = project.write("o.json", json.dumps({"defaultAction": "SCMP_ACT_KILL", "syscalls": [rule]}))
    assert "only B   \\x1b[2J read\\x00x \\ud800\n" in jb("audit", "diff", "reader", path).out


def verdict(bpf, arch, number, args):
    """Runs classic BPF as the kernel does."""
    data, at, value = struct.pack("<IIQ6Q", number, arch, 0, *args, *[0] * (6 - len(args))), 0, 0
    while True:
        code, yes, no, k = struct.unpack_from("<HBBI", bpf, 8 * at)
        at += 1
        if code == 0x06:
            return k
        if code in (0x20, 0x54):
            value = struct.unpack_from("<I", data, k)[0] if code == 0x20 else value & k
        elif code == 0x05:
            at += k
        else:
            at += yes if {0x15: value == k, 0x25: value > k, 0x35: value >= k}[code] else no


def oci_verdict(document, name, args):
    for rule in document["syscalls"]:
        tests = rule.get("args", [])
        if name in rule["names"] and all([*args, *[0] * 6][t["index"]] & t["value"] == t["valueTwo"] for t in tests):
            return ALLOW if rule["action"] == "SCMP_ACT_ALLOW" else 0x50000 | rule["errnoRet"]
    return 0x50000 | document["defaultErrnoRet"]


CASES = [
    ("read", [], ALLOW),
    ("execve", [], ALLOW),
    ("fchmodat", [], ALLOW),
    ("connect", [], ALLOW),
    ("prlimit64", [77], ALLOW),
    ("socket", [2, 0x80001, 0], ALLOW),
    ("socket", [2, 2, 0], EPERM),
    ("socket", [2, 1, 132], EPERM),
    ("socket", [16, 1, 0], EPERM),
    ("ioctl", [0, 0x5401], ALLOW),
    ("ioctl", [0, 0x5412], EPERM),
    ("clone", [0x10000000], EPERM),
    ("ptrace", [], EPERM),
    ("clone3", [], ENOSYS),
]


@pytest.mark.parametrize("arch", ARCHES)
def test_the_bpf_and_the_oci_profile_decide_alike(arch):
    profile = build_profile("python")[0]
    bpf, document = export.export(profile, "bpf", arch).content, json.loads(export.export(profile, "oci", arch).content)
    numbers = {name: at for at, name in compiler.compile_filter(surface.setting_of(profile, arch)).names.items()}
    for name, args, expected in CASES:
        assert verdict(bpf, ARCHES[arch], numbers[name], args) == expected, name
        assert verdict(bpf, 0x40000003, numbers[name], args) == KILL
    for name, number in numbers.items():
        for args in ([], [1] * 6, *(args for _, args, _ in CASES)):
            assert verdict(bpf, ARCHES[arch], number, args) == oci_verdict(document, name, args), name


def test_each_brokered_call_is_accounted_for(jb):
    profile = build_profile("python")[0]
    brokered = compiler.compile_filter(surface.setting_of(profile)._replace(shm=True)).brokered
    for form in export.FORMATS:
        assert {name for note in export.export(profile, form).notes for name in note.names} >= brokered
    assert (
        "bind, connect, listen, socket: denied, as in the jail" in jb("audit", "export", "process", "--format=oci").err
    )


def test_an_export_reads_back_as_its_profile(project, jb):
    assert jb("audit", "export", "python", "--format", "oci", "--out", "p.json").status == 0
    assert not any(
        g["only_a"] or g["only_b"] for g in groups(jb("audit", "diff", "python", "p.json", "--json")).values()
    )
    before = (project.root / "p.json").read_bytes()
    assert jb("audit", "export", "reader", "--format", "oci", "--out", "p.json").status == 2
    assert (project.root / "p.json").read_bytes() == before


def test_the_drop_in_lists_the_syscalls_and_a_name_adds_no_line(project, jb):
    path = project.write("x\nExecStart=\\\n.toml", 'extends = "reader"')
    lines = [line for line in jb("audit", "export", path, "--format", "systemd").out.splitlines() if line[0] != "#"]
    assert (lines[0], "SystemCallErrorNumber=EPERM" in lines) == ("[Service]", True)
    listed = " ".join(
        line.partition("=")[2] for line in lines if line.startswith("SystemCallFilter=") and "~" not in line
    )
    assert set(listed.split()) == surface.of_profile(build_profile("reader")[0]).syscalls | {"execve"}
