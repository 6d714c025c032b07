"""What is being audited: a tool's call or an operator's command. Each run goes through a binder, gate included."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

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
        result = self.call(binder, trace)
        if not (self.tool and self.tool.stages and result.receipt) or result.receipt.get("trace"):
            return result
        # The result is that of putting the changes in place. The run that made them is the call before it.
        wanted = result.receipt["run"], result.receipt["call"] - 1
        for _, receipt in Reader(binder.log.path):
            if (receipt["run"], receipt["call"]) == wanted and receipt.get("trace"):
                return replace(result, receipt=receipt, outcome=receipt["outcome"], exit_code=receipt["exit_code"])
        return result
