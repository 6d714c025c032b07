"""intent -> pinned id -> arguments -> gate -> jail -> receipt."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from jailbind import imports
from jailbind.approvals.unfinished import Unfinished
from jailbind.errors import JailbindError, Refusal
from jailbind.jail.handle import Cancel, OnOutput
from jailbind.jail.places import escape
from jailbind.jail.pool import Pool
from jailbind.jail.spec import Confinement, JailSpec, Trace
from jailbind.planning.jails import Jails
from jailbind.planning.prepared import PreparedCall
from jailbind.policy.binding import Bound, bind
from jailbind.policy.load import load_policy, load_profile
from jailbind.policy.model import Policy, Tool
from jailbind.policy.paths import lost_a_race
from jailbind.receipts.log import Log
from jailbind.receipts.recorder import Called, Recorder
from jailbind.result import Result
from jailbind.tools import answer
from jailbind.tools.call import Call
from jailbind.workspace.workspace import Workspace, resolve_root

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from jailbind.approvals.gate import Approver
    from jailbind.services.running import Running
    from jailbind.services.supervisor import Services
    from jailbind.workspace.drafts.store import Draft

Path = str | os.PathLike[str]
_MOST_TRIES = 50


def _ids(allow: Iterable[int]) -> frozenset[int]:
    ids = frozenset(allow)
    if not all(type(number) is int for number in ids):
        raise JailbindError("allow takes tool ids, which are integers, as in allow={1, 2, 3}")
    return ids


class Binder:
    """Turns a model's proposals into jailed calls. It is thread-safe. Close it, or use it in a `with` block."""

    def __init__(
        self,
        workspace: Path = ".",
        policy: Path | Policy | None = None,
        receipts: Path | None = None,
        allow: Iterable[int] | None = None,
        *,
        approver: "Approver | None" = None,
        tools: Sequence[Callable[..., Any]] = (),
        draft: str | None = None,
        pool: Pool | None = None,
    ) -> None:
        imports.avoid(root := resolve_root(workspace))
        self.policy = policy if isinstance(policy, Policy) else load_policy(root, policy)
        if tools:
            from jailbind.policy.functions import with_functions

            self.policy = with_functions(self.policy, tools)
        self.approver = approver
        self.allow = None if allow is None else _ids(allow)
        self.log = Log(receipts)
        self.workspace = Workspace(workspace, self.policy.files, [self.log.path], self.policy.unprotect)
        self._unfinished = Unfinished(self.workspace.root)
        self._unfinished.take_back()
        if draft is not None:
            from jailbind.workspace.drafts.store import Draft

            self.workspace.draft = Draft(root, draft)
        self.halted = False
        self._ids = MappingProxyType({tool.intent: tool.id for tool in self.policy.tools})
        self._tools = MappingProxyType({tool.id: tool for tool in self.policy.tools})
        self._jail = Jails(self.workspace, pool)
        self._calls = itertools.count(1)
        self._log_exists = False
        self._services: Services | None = None

    @property
    def draft(self) -> "Draft | None":
        """The draft that this binder's calls see and change, in place of the workspace."""
        return self.workspace.draft

    @property
    def tools(self) -> list[Tool]:
        """The tools that this binder allows."""
        return [tool for tool in self.policy.tools if self.allow is None or tool.id in self.allow]

    def check(self, intent: object, args: object = None) -> Bound:
        """Decide a call short of its gate, running and recording nothing. Raises Refusal."""
        # The one place where a model's words choose anything: an exact match, and no second try.
        tool_id = self._ids.get(intent) if isinstance(intent, str) else None
        if tool_id is None:
            raise Refusal("unknown_intent")
        if self.halted:
            raise Refusal("run_halted", "an unknown intent has ended this run")
        if self.allow is not None and tool_id not in self.allow:
            raise Refusal("intent_not_allowed")
        return bind(self._tools[tool_id], args, self.workspace)

    def dispatch(
        self,
        intent: object,
        args: object = None,
        *,
        halting: bool = False,
        approver: "Approver | None" = None,
        on_output: OnOutput | None = None,
        cancel: Cancel | None = None,
        trace: Trace | None = None,
    ) -> Result:
        """Make one call. It raises for nothing that a model can send.

        A route that a model drives passes `halting`, so that an unknown intent ends the run.
        """
        self._jail.leave_parent()
        self._unfinished.take_back()
        recorder = self.recorder(intent, self.draft)
        try:
            for tries_left in reversed(range(_MOST_TRIES)):
                began, bound = time.time_ns(), self.check(intent, args)
                if trace:
                    bound = bound._replace(spec=bound.spec.traced(trace))
                result = self._carry_out(bound, recorder, approver or self.approver, on_output, cancel)
                # An editor that saves by rename can replace a file between its grant and the tool's open.
                if result.ok or not (
                    tries_left and self._may_repeat(bound.tool) and lost_a_race(bound.spec, result, began)
                ):
                    break
                recorder = recorder.following()
        except Refusal as refusal:
            if halting and refusal.code == "unknown_intent" and self.policy.on_unknown == "halt":
                self.halted = True
            return recorder.refused(refusal)
        return result

    def _is_gated(self, tool: Tool) -> bool:
        """In a draft, a tool that can send or keep anything would run content that no person has seen."""
        return tool.mutating or tool.gate != "open" or bool(self.draft and tool.leads_out)

    def _may_repeat(self, tool: Tool) -> bool:
        return not (self._is_gated(tool) or tool.builtin or tool.remote or tool.uses or tool.leads_out)

    def _carry_out(
        self,
        bound: Bound,
        recorder: Recorder,
        approver: "Approver | None",
        on_output: OnOutput | None,
        cancel: Cancel | None,
    ) -> Result:
        tool, digest = bound.tool, self.policy.sha256
        prepare = self._kept_services().preparer(tool, recorder, cancel) if tool.remote or tool.uses else self._prepare

        def built_in(called: Called) -> Result:
            return answer(Call(bound, self.workspace, self._prepare, recorder, called, cancel), on_output)

        is_reading = tool.builtin and not tool.mutating
        if self._is_gated(tool):
            from jailbind.approvals.gate import Gate

            options = {"on_output": on_output, "cancel": cancel}
            gate = Gate(bound, self.policy, self.workspace, prepare, recorder, approver, options)
            return gate.call((lambda _: gate.start(None, built_in)) if is_reading else None)
        if is_reading:
            return built_in(Called(tool.id, False, digest))
        with prepare(bound.spec) as prepared:
            return recorder.run(prepared, tool.id, False, digest, on_output=on_output, cancel=cancel)

    async def adispatch(self, intent: object, args: object = None, **options: Any) -> Result:
        """`dispatch` for asyncio. Cancelling it ends the tool's whole tree before CancelledError is raised."""
        from jailbind.awaiting import in_thread

        cancel = Cancel()
        return await in_thread(lambda: self.dispatch(intent, args, cancel=cancel, **options), cancel.cancel)

    def tool_schemas(self, provider: str) -> list[dict[str, Any]]:
        """The allowed tools, as "openai-chat", "openai-responses", "anthropic", "gemini" or "bedrock" takes them."""
        from jailbind import providers

        return providers.tool_schemas(self.tools, provider)

    def handle(self, response: object) -> list[dict[str, Any]]:
        """Make the calls in a provider's response, and return the items to append to the conversation."""
        from jailbind.providers import batch, read

        exchange = read(response)
        return exchange.replies(batch.Batch(self, exchange.proposals).run())

    async def ahandle(self, response: object) -> list[dict[str, Any]]:
        from jailbind.providers import batch, read

        exchange = read(response)
        return exchange.replies(await batch.Batch(self, exchange.proposals).arun())

    def execute(
        self,
        profile: str,
        argv: Sequence[str],
        *,
        timeout: float = 3600,
        stdin_fd: int | None = None,
        on_output: OnOutput | None = None,
        trace: Trace | None = None,
    ) -> Result:
        """Run an operator's own command under a profile, as tool 0. Never pass it a model's text."""
        if not argv or any("\0" in word for word in argv) or not 0 < timeout < 1e9:
            raise JailbindError("give a command without NUL characters, and a timeout of more than 0 seconds")
        self._jail.leave_parent()
        found, files = load_profile(profile, self.policy)
        self.workspace.protect(files)
        # The dot keeps this cache apart from every intent's.
        name = f"exec.{os.path.basename(profile)}"
        confinement = Confinement(name=name, profile=found, program=escape(argv[0]), timeout=timeout, trace=trace)
        recorder = self.recorder(None, self.draft)
        try:
            with self._prepare(JailSpec(confinement, [*argv], stdin_fd=stdin_fd)) as prepared:
                if self.draft and found.leads_out and prepared.view.draft_digest != self.draft.EMPTY:
                    raise JailbindError(
                        f"the draft {self.draft.name} holds changes that no person has pinned, and this profile can "
                        "reach the network or write outside its jail; apply the draft first, or choose another profile"
                    )
                return recorder.run(prepared, 0, bool(found.write), self.policy.sha256, on_output=on_output)
        except Refusal as refusal:
            return recorder.refused(refusal)

    def recorder(self, intent: object, draft: "Draft | None") -> Recorder:
        """For the next call in this binder's log."""
        return Recorder(self.log, self._calls, intent, draft)

    def service(self, name: str) -> "AbstractContextManager[Running]":
        """One of the policy's services, started as tool 0, for an operator's own command. Raises Refusal."""
        return self._kept_services().started(name, self.recorder(None, self.draft))

    def _kept_services(self) -> "Services":
        if not (services := self._services) or services.pid != os.getpid():
            from jailbind.services.supervisor import Services

            self._open_log()
            with self.workspace.lock:
                if self._services is services:
                    self._services = Services(self.policy, self._jail, owner=self)
        return self._services or self._kept_services()

    def _open_log(self) -> None:
        if not self._log_exists:
            # Grants go around the log, and are worked out from what exists.
            self.log.open()
            self._log_exists = True

    def _prepare(self, spec: JailSpec) -> PreparedCall:
        self._open_log()
        return self._jail.prepare(spec)

    def close(self) -> None:
        """End any call that still runs, the services and the wardens. A later call starts them again."""
        services, self._services = self._services, None
        if services:
            services.close()
        self._jail.close()
        self.log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
