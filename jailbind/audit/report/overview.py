"""What the report shows, gathered from a policy and from calls. No I/O."""

from collections import Counter, deque
from dataclasses import dataclass, field

from jailbind.audit import sources, surface
from jailbind.jail.spec import Profile
from jailbind.policy.model import Policy, Tool
from jailbind.receipts.calls import Call
from jailbind.receipts.events import Started

MOST_CALLS = 500
_MOST_LISTED = 40


@dataclass
class ToolUse:
    tool: Tool
    granted: frozenset[str]
    calls: int = 0
    # Without a fully traced call, what was used is not known.
    traced: bool = False
    used: set[str] = field(default_factory=set)
    denied: Counter[str] = field(default_factory=Counter)
    programs: set[str] = field(default_factory=set)
    denials: set[str] = field(default_factory=set)

    @property
    def profile(self) -> Profile:
        return self.tool.profile

    def add(self, call: Call) -> None:
        self.calls += 1
        if (end := call.finished) is None:
            return
        trace = dict(end.trace or {})
        self.traced |= sources.is_full(trace)
        self.used.update(sources.counted(trace))
        self.denied.update(end.denied_syscalls or {})
        for listed, more in ((self.programs, end.programs or ()), (self.denials, call.denials)):
            listed.update([item for item in more if item not in listed][: max(_MOST_LISTED - len(listed), 0)])


class Overview:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # jailbind makes an editing tool's change itself, and no program runs.
        self.tools = {
            tool.intent: ToolUse(tool, frozenset() if tool.writes else surface.of_profile(tool.profile).syscalls)
            for tool in policy.tools
        }
        self.latest: deque[Call] = deque(maxlen=MOST_CALLS)
        self.totals: Counter[str] = Counter()
        self.problems: list[str] = []
        self.other_policies = 0

    def add(self, call: Call) -> None:
        self.latest.append(call)
        ran = isinstance(call.first, Started)
        self.totals.update(calls=1, ok=call.ok, failed=ran and not call.ok, refused=not ran, denied=bool(call.denials))
        use = self.tools.get(call.first.intent or "")
        if isinstance(call.first, Started) and use and use.tool.id == call.first.tool_id:
            self.other_policies += call.first.policy_sha256 != self.policy.sha256
            use.add(call)
