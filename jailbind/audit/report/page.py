"""The report: one page, with no script and nothing to fetch."""

import math
import os
from collections.abc import Iterable, Iterator

from jailbind.audit import surface
from jailbind.audit.report.markup import Markup, row, table, tag
from jailbind.audit.report.overview import MOST_CALLS, Overview, ToolUse
from jailbind.jail import syscalls
from jailbind.receipts.calls import Call
from jailbind.receipts.events import Refused

# How a page of ours starts, so that a new report may replace an old one but no other file.
SIGNATURE = b'<!DOCTYPE html>\n<html lang="en" data-generator="jailbind audit report">'
_LONGEST = 160
_MOST_DENIALS = 5


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def _codes(items: Iterable[str], otherwise: str = "none") -> Markup:
    chips = [tag("code", _short(item)) for item in items]
    return tag("span", *chips, kind="chips") if chips else tag("span", otherwise, kind="dim")


def _summary(overview: Overview) -> Iterator[Markup]:
    policy, totals = overview.policy, overview.totals
    name = os.path.basename(policy.path) if policy.path else "the embedded policy"
    yield tag("p", f"{name}, SHA-256 ", tag("code", policy.sha256[:16]), kind="dim")
    labels = {"calls": "calls", "ok": "exited 0", "failed": "failed", "refused": "refused", "denied": "met a denial"}
    figures = [(len(policy.tools), "tools"), *((totals[key], label) for key, label in labels.items())]
    yield tag("div", *(tag("div", tag("b", figure), label) for figure, label in figures), kind="figures")
    if overview.problems:
        problems = tag("ul", *(tag("li", problem) for problem in overview.problems))
        yield tag("div", tag("b", "A log is damaged, so this page may be missing calls."), problems, kind="alert")
    if overview.other_policies:
        text = f"{overview.other_policies} calls ran under another policy. The grants shown are this policy's."
        yield tag("div", text, kind="alert")


def _jail(use: ToolUse) -> tuple[str | int, ...]:
    return use.profile.name, len(use.granted), use.profile.network, f"{use.tool.confinement.timeout:g} s"


def _decisions(overview: Overview) -> Markup:
    rows = {
        use.tool.id: row(
            use.tool.id,
            tag("code", intent),
            "yes" if use.tool.mutating else "no",
            use.tool.gate,
            *(_jail(use) if use.granted else "----"),
            use.calls,
        )
        for intent, use in overview.tools.items()
    }
    for intent, number, mutating in overview.policy.reserved:
        rows[number] = row(number, tag("code", intent), "yes" if mutating else "no", "never", *"-----", kind="dim")
    header = ("id", "intent", "mutating", "gate", "profile", "syscalls", "network", "timeout", "calls")
    return table(header, (rows[number] for number in sorted(rows)), id="decisions")


def _heat(use: ToolUse, group: str) -> Markup:
    granted, used, denied = (
        surface.by_group(names).get(group, [])
        for names in (use.granted - syscalls.FLOOR, use.used - syscalls.FLOOR, use.denied)
    )
    if not (granted or used or denied):
        return tag("td")
    shade = min(math.ceil(4 * len(used) / max(len(granted), 1)), 4) if use.traced else 0
    lists = {"granted": granted, "used": used if use.traced else ["(not traced)"], "denied": denied}
    return tag(
        "td",
        (f"{len(used)}/{len(granted)}" if use.traced else len(granted)) if granted or used else None,
        tag("b", f"\N{MULTIPLICATION SIGN}{len(denied)}") if denied else None,
        kind=f"heat{shade} denied" if denied else f"heat{shade}",
        title="; ".join(f"{label}: {' '.join(names)}" for label, names in lists.items() if names),
    )


def _heat_map(overview: Overview) -> Iterator[Markup]:
    uses = [use for use in overview.tools.values() if use.granted]
    present = surface.by_group({name for use in uses for name in (*use.granted, *use.used, *use.denied)})
    groups = [group for group in (*syscalls.groups(), "probe", "forbidden", "other") if group in present]
    rows = (
        tag("tr", tag("th", tag("code", use.tool.intent), scope="row"), *(_heat(use, group) for group in groups))
        for use in uses
    )
    yield table(("tool", *groups), rows, id="heat")
    keys = (
        ("heat0", "7", "granted"),
        ("heat3", "5/7", "used, of granted"),
        ("denied", "\N{MULTIPLICATION SIGN}2", "denied"),
    )
    yield tag(
        "p",
        *(tag("span", tag("span", sample, kind=kind), meaning) for kind, sample, meaning in keys),
        "Use is known only from traced calls. The floor is left out. Point at a cell for the names.",
        kind="legend dim",
    )


def _surface(use: ToolUse) -> Markup:
    profile, tool = use.profile, use.tool
    if not use.granted:
        summary = tag("summary", tag("code", tool.intent), tag("span", "runs no program", kind="dim"))
        return tag("details", summary, tag("p", tool.description))
    paths = [f"{name} ({argument.access})" for name, argument in tool.parameters if argument.kind == "path"]
    unused = use.granted - use.used - syscalls.FLOOR
    facts = {
        "runs": tag("code", tool.function or tool.confinement.program),
        "path arguments": _codes(paths),
        "reads": _codes(profile.read),
        "writes": _codes(profile.write),
        "workspace": profile.workspace,
        "hosts": _codes(profile.hosts),
        "credentials": _codes(held.name for held in profile.credentials),
        "limits": _codes(f"{key}={amount}" for key, amount in vars(profile.limits).items()),
        "programs asked for": _codes(sorted(use.programs)),
        "denied": _codes(sorted(use.denials), "nothing seen"),
        "syscalls used": _codes(sorted(use.used), "not traced"),
        "granted, unused" if use.traced else "granted": _codes(sorted(unused)),
    }
    figure = f"{len(use.granted)} syscalls granted"
    figure += f", {len(unused)} of them unused" if use.traced else ""
    return tag(
        "details",
        tag("summary", tag("code", tool.intent), tag("span", f"{profile.name}: {figure}", kind="dim")),
        tag("p", tool.description),
        tag("dl", *(part for label, fact in facts.items() for part in (tag("dt", label), tag("dd", fact)))),
    )


def _timeline(overview: Overview) -> Iterator[Markup]:
    calls = sorted(overview.latest, key=lambda call: call.first.ts)
    if not calls:
        yield tag("p", "No calls. Name a log to see its calls here.", kind="dim")
        return
    if overview.totals["calls"] > MOST_CALLS:
        yield tag("p", f"The last {MOST_CALLS} of {overview.totals['calls']} calls.", kind="dim")
    longest = max(map(_milliseconds, calls))
    yield table(
        ("time (UTC)", "intent", "id", "result", "duration", "notes"), (_call(c, longest) for c in calls), id="calls"
    )


def _milliseconds(call: Call) -> float:
    wall = call.finished.wall_ms if call.finished else None
    return wall if wall and 0 < wall < 1e12 else 0


def _call(call: Call, longest: float) -> Markup:
    first, wall = call.first, _milliseconds(call)
    # On a log scale, since a read and a test suite are a thousandfold apart.
    bar = tag("i", style=f"width:{math.log1p(wall) / math.log1p(longest) * 90:.0f}px") if wall else None
    notes = [*(f"denied {what}" for what in call.denials), *call.changes]
    more = f"and {len(notes) - _MOST_DENIALS} more" if len(notes) > _MOST_DENIALS else None
    return row(
        first.ts[:23].replace("T", " "),
        tag("code", _short(call.label)),
        "-" if first.tool_id is None else first.tool_id,
        tag("span", call.ending, kind="ok" if call.ok else "refused" if isinstance(first, Refused) else "failed"),
        tag("span", bar, f"{wall:,.1f} ms" if wall else "-", kind="bar"),
        _short(first.detail) if isinstance(first, Refused) else tag("span", _codes(notes[:_MOST_DENIALS], ""), more),
    )


def render(overview: Overview) -> bytes:
    body = tag(
        "main",
        tag("h1", "jailbind audit"),
        *_summary(overview),
        tag("h2", "Decision table"),
        _decisions(overview),
        tag("h2", "Syscalls by group"),
        *_heat_map(overview),
        tag("h2", "Timeline"),
        *_timeline(overview),
        tag("h2", "Each tool's surface"),
        *map(_surface, overview.tools.values()),
    )
    with open(os.path.join(os.path.dirname(__file__), "head.html"), "rb") as head:
        return b"%s\n%s<body>\n%s\n</body>\n</html>\n" % (SIGNATURE, head.read(), body.encode())
