"""`jailbind doctor`."""

import argparse
import os
import tempfile
from collections.abc import Iterator

from jailbind.binder import Binder
from jailbind.cli import options
from jailbind.cli.doctor import builtins, services
from jailbind.cli.doctor import host as doctor_host
from jailbind.cli.doctor.host import Finding
from jailbind.cli.doctor.jail import Trials, embedded_policy
from jailbind.cli.render import emit_json, paint
from jailbind.errors import JailUnavailable, PolicyError, ReceiptUnwritable
from jailbind.fs.locations import private_dir, state_dir
from jailbind.jail.pool import Pool
from jailbind.policy.load import load_policy
from jailbind.policy.model import Policy, Tool
from jailbind.workspace.workspace import resolve_root

_STYLES = {"ok": "green", "note": "cyan", "warn": "yellow", "fail": "red"}
_WIDTH = 25


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Changes nothing in the workspace. Exits 1 if a check fails; a warning means that one feature or one of the "
        "embedded policy's tools will not work. The trials' receipts are kept only with --receipts."
    )
    options.add_binder_options(parser)


def _own_folder() -> "tempfile.TemporaryDirectory[str]":
    # Not under TMPDIR, which can lie in the workspace.
    return tempfile.TemporaryDirectory(prefix="doctor-", dir=private_dir(state_dir()))


def _in_jails(root: str, receipts: str | None, policy: Policy | None, tools: list[Tool]) -> Iterator[Finding]:
    try:
        own = _own_folder()
    except OSError as error:
        detail = f"{state_dir()} cannot be written: {error.strerror}"
        yield Finding("fail", "state", detail, "set XDG_STATE_HOME to a folder of your own")
        return
    pool = Pool()
    log = receipts or os.path.join(own.name, "receipts.jsonl")
    with own, Binder(root, embedded_policy(), log, pool=pool) as binder:
        try:
            binder.log.open()
            warden = pool.acquire()
        except ReceiptUnwritable as refusal:
            yield Finding("fail", "receipts", f"{log}: {refusal.detail}", "name another with --receipts")
            return
        except JailUnavailable as refusal:
            problem, _, remedy = refusal.detail.partition("; ")
            yield Finding("fail", "jail", problem, remedy or None)
            return
        pool.release(warden)
        yield doctor_host.landlock(warden.host)
        yield doctor_host.listener(warden.host)
        yield from doctor_host.launch(warden.host)
        trials = Trials(binder, warden.host, own.name)
        yield trials.read()
        yield trials.denial()
        yield trials.loopback()
        chosen = bool(policy and policy.path)
        yield from trials.tools([tool for tool in tools if not (tool.remote or builtins.can_be_tried(tool))], chosen)
        if policy:
            with Binder(root, policy, log, pool=pool) as own_binder:
                yield from builtins.tried(
                    own_binder, list(filter(builtins.can_be_tried, tools)), trials.sample(), chosen
                )
                yield from builtins.hidden(own_binder)
                yield from services.credentials(own_binder)
                yield from services.tried(own_binder, tools)


def _findings(args: argparse.Namespace) -> Iterator[Finding]:
    root = resolve_root(args.workspace)
    policy, tools = None, []
    try:
        policy = load_policy(root, args.policy)
    except PolicyError as error:
        yield from (Finding("fail", "policy", problem) for problem in error.problems)
    else:
        tools = [tool for tool in policy.tools if args.allow is None or tool.id in args.allow]
        yield Finding("ok", "policy", policy.path or "the embedded default")
    yield (compiler := doctor_host.libseccomp())
    yield doctor_host.yama()
    if compiler.status == "ok":
        yield from _in_jails(root, args.receipts, policy, tools)
    yield from doctor_host.extras(needs_hosts=any(tool.profile.hosts for tool in tools))


def _show(finding: Finding) -> None:
    status = paint(finding.status.upper() if finding.status == "fail" else finding.status, _STYLES[finding.status])
    gap = " " * (4 - len(finding.status))
    print(f"{status}{gap}  {paint(f'{finding.check:{_WIDTH}}  {finding.detail}', None)}", flush=True)
    if finding.remedy:
        print(paint(f"{'':{_WIDTH + 8}}-> {finding.remedy}", None))


def run(args: argparse.Namespace) -> int:
    findings = []
    for finding in _findings(args):
        findings.append(finding)
        if not args.json:
            _show(finding)
    failed, warned = (sum(finding.status == status for finding in findings) for status in ("fail", "warn"))
    if args.json:
        emit_json({"ok": not failed, "checks": [finding._asdict() for finding in findings]})
    elif failed:
        print("\n" + paint(f"{failed} of {len(findings)} checks failed.", "red"))
    else:
        print("\n" + paint("The jail works here" + (", but see the warnings." if warned else "."), "green"))
    return int(bool(failed))
