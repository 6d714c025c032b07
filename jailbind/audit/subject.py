"""What is being audited: a tool's call or an operator's command. Each run goes through a binder, gate included."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from jailbind.audit import usage
from jailbind.binder import Binder
from jailbind.jail.spec import Confinement, Profile, Trace
from jailbind.policy.load import load_profile
from jailbind.policy.model import Policy, Tool
from jailbind.receipts.reader import Reader
from jailbind.result import Result


@dataclass(frozen=True, kw_only=True)
class Subject:
    binder: Binder
    label: str
    profile: Profile
    timeout: float
    # None for a command, and for an intent that the table does not have.
    tool: Tool | None
    call: Callable[[Binder, Trace], Result]

    @classmethod
    def of_call(cls, binder: Binder, intent: str, args: Mapping[str, Any]) -> Self:
        tool = next((tool for tool in binder.policy.tools if tool.intent == intent), None)
        return cls(
            binder=binder,
            label=intent,
            profile=tool.profile if tool else Profile(name=""),
            timeout=(tool and tool.confinement.timeout) or 0,
            tool=tool,
            call=lambda chosen, trace: chosen.dispatch(intent, args, trace=trace),
        )

    @classmethod
    def of_command(cls, binder: Binder, profile: str, argv: Sequence[str], timeout: float = 3600) -> Self:
        return cls(
            binder=binder,
            label=argv[0],
            profile=load_profile(profile, binder.policy)[0],
            timeout=timeout,
            tool=None,
            call=lambda chosen, trace: chosen.execute(profile, argv, timeout=timeout, trace=trace),
        )

    @property
    def mutating(self) -> bool:
        return self.tool.mutating if self.tool else bool(self.profile.write)

    @property
    def repeatable(self) -> bool:
        """Whether a second run changes nothing and needs no second pin."""
        return not self.mutating and (self.tool is None or self.tool.gate == "open")

    def run(self, trace: Trace, cold: bool = False) -> Result:
        """With `cold`, the tool has no build cache, as on a new machine."""
        profile = replace(self.profile, cache=False, keep=()) if cold else self.profile
        if not cold:
            return self._run(self.binder, trace)
        first = self.binder
        policy = self._policy_with(profile)
        with Binder(first.workspace.as_given, policy, first.log.path, first.allow, approver=first.approver) as binder:
            binder.workspace.protect(first.workspace.protected)
            return self._run(binder, trace)

    def _policy_with(self, profile: Profile) -> Policy:
        policy, tool = self.binder.policy, self.tool
        if tool is None:
            return replace(policy, profiles=(profile, *policy.profiles))

        def changed(confinement: Confinement) -> Confinement:
            return replace(confinement, profile=profile)

        bare = tool.bare and (changed(tool.bare[0]), tool.bare[1])
        return replace(policy, tools=(replace(tool, confinement=changed(tool.confinement), bare=bare),))

    def _run(self, binder: Binder, trace: Trace) -> Result:
        if not (self.tool and self.tool.stages):
            return self.call(binder, trace)
        # One call of such a tool can have several receipts: for each command, and for putting changes in place.
        known = len(_traced(binder))
        result = self.call(binder, trace)
        if not result.receipt or not (new := _traced(binder)[known:]):
            return result
        if not (own := [receipt for receipt in new if receipt["run"] == result.receipt["run"]]):
            return result
        if not result.receipt.get("trace"):
            result = replace(result, outcome=own[-1]["outcome"], exit_code=own[-1]["exit_code"])
        return replace(result, receipt=usage.together(own))


def _traced(binder: Binder) -> list[usage.Receipt]:
    lines = Reader(binder.log.path) if os.path.exists(binder.log.path) else ()
    return [receipt for _, receipt in lines if receipt.get("trace")]
