"""What a run did, read back from its receipts. The model's account of it plays no part."""

from collections import Counter
from dataclasses import dataclass, field

from jailbind.receipts.calls import read_calls
from jailbind.receipts.reader import Reader


@dataclass
class Summary:
    # By intent and ending, as in "run_unit_tests: exited 1".
    ran: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    tool_ids: list[int] = field(default_factory=list)
    unknown_intents: int = 0
    changed: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    # The pins that were asked for and not used.
    pins: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)


def summarise(log: str, run: str) -> Summary:
    summary, reader = Summary(), Reader(log)
    for call in read_calls(reader):
        if call.first.run != run:
            continue
        (summary.refused if call.first.event == "refused" else summary.ran)[f"{call.label}: {call.ending}"] += 1
        summary.unknown_intents += call.result == "unknown_intent"
        summary.changed += call.changes
        summary.denied += [denial for denial in call.denials if denial not in summary.denied]
        if call.first.tool_id is not None:
            summary.tool_ids = sorted({*summary.tool_ids, call.first.tool_id})
        waits, used = call.receipts[-1].get("approval"), call.receipts[0].get("pin")
        summary.pins = [pin for pin in summary.pins if pin not in (waits, used)] + ([waits] if waits else [])
    summary.damage = reader.problems.describe()
    return summary
