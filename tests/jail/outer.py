"""Runs a command as a container or WSL2 would: `outer.py docker PROFILE|listener|errno NAME=ERRNO,... -- COMMAND`."""

import errno
import json
import os
import subprocess
import sys

import pyseccomp

from jailbind.kernel import libc, seccomp

# What `docker run` keeps. The profile opens some calls only to capabilities beyond these.
DOCKER_CAPABILITIES = {
    f"CAP_{name}"
    for name in """CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP NET_BIND_SERVICE
    SYS_CHROOT KILL AUDIT_WRITE""".split()
}
ARCH = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]


def _applies(rule):
    includes, excludes = rule.get("includes", {}), rule.get("excludes", {})
    return (
        ARCH in includes.get("arches", [ARCH])
        and ARCH not in excludes.get("arches", [])
        and DOCKER_CAPABILITIES.issuperset(includes.get("caps", []))
        and DOCKER_CAPABILITIES.isdisjoint(excludes.get("caps", []))
    )


def _comparison(arg):
    operator = getattr(pyseccomp, arg["op"].removeprefix("SCMP_CMP_"))
    return pyseccomp.Arg(arg["index"], operator, arg["value"], arg.get("valueTwo", 0))


def docker(path):
    with open(path) as file:
        profile = json.load(file)
    program = pyseccomp.SyscallFilter(pyseccomp.ERRNO(profile["defaultErrnoRet"]))
    for rule in filter(_applies, profile["syscalls"]):
        action = pyseccomp.ALLOW if rule["action"] == "SCMP_ACT_ALLOW" else pyseccomp.ERRNO(rule["errnoRet"])
        for name in rule["names"]:
            if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) >= 0:
                program.add_rule(action, name, *map(_comparison, rule.get("args") or ()))
    program.load()


def refuse(rules):
    program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name, _, code in (rule.partition("=") for rule in rules.split(",")):
        program.add_rule(pyseccomp.ERRNO(getattr(errno, code)), name)
    program.load()


def hold_listener():
    libc.drop_privileges()
    seccomp.load_with_listener(seccomp.ALLOW_ALL)


if __name__ == "__main__":
    split = sys.argv.index("--")
    {"docker": docker, "errno": refuse, "listener": hold_listener}[sys.argv[1]](*sys.argv[2:split])
    sys.exit(subprocess.call(sys.argv[split + 1 :]))
