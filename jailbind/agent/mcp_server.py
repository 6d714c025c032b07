"""The table as an MCP server. The client's roots are never asked for: the operator's options set every grant."""

import asyncio
import itertools
import signal
from typing import TYPE_CHECKING, Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from jailbind import __version__
from jailbind.agent.instructions import DRAFT
from jailbind.agent.mcp_order import Turns
from jailbind.agent.mcp_pins import Asker, Context
from jailbind.agent.mcp_wire import Wire
from jailbind.policy.model import Tool
from jailbind.policy.values import Unreadable
from jailbind.providers.schemas import arguments_schema
from jailbind.result import Result

if TYPE_CHECKING:
    from jailbind.binder import Binder

_PROGRESS_SECONDS = 1
# One for the call and one for the diff that it stages.
_MOST_QUESTIONS = 2


def _listed(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=not tool.mutating,
        destructive_hint=tool.mutating,
        idempotent_hint=not (tool.mutating or tool.leads_out or tool.remote or tool.uses),
        open_world_hint=any(profile.hosts or profile.ports for profile in (tool.profile, *tool.through)),
    )
    return types.Tool(
        name=tool.intent, description=tool.description, input_schema=arguments_schema(tool), annotations=hints
    )


def _shown(result: Result) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=result.for_model())], is_error=not result.ok
    )


async def _report_progress(ctx: Context) -> None:
    # By the clock, not by output: a silent test run must also keep the client from timing out.
    for seconds in itertools.count(_PROGRESS_SECONDS, _PROGRESS_SECONDS):
        await asyncio.sleep(_PROGRESS_SECONDS)
        await ctx.session.report_progress(seconds, message=f"running for {seconds} s")


class _Handlers:
    def __init__(self, binder: "Binder", ask_seconds: float) -> None:
        self._binder = binder
        self._asker = Asker(ask_seconds)
        self._turns = Turns()
        self._alone = frozenset(tool.intent for tool in binder.tools if tool.mutating or tool.gate != "open")
        self._refused: dict[object, Result] = {}
        self._offered = frozenset(tool.intent for tool in binder.tools)

    def server(self) -> Server[Any]:
        told = DRAFT if self._binder.draft else None
        return Server(
            "jailbind",
            version=__version__,
            instructions=told,
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
        )

    async def list_tools(self, ctx: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(tool) for tool in self._binder.tools])

    async def call_tool(
        self, ctx: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        wanted = ctx.meta is not None and ctx.meta.get("progress_token") is not None
        progress = asyncio.create_task(_report_progress(ctx)) if wanted else None
        try:
            async with self._turns.turn(alone=params.name in self._alone):
                outcome = self._asker.resume(params) or await self._call(ctx, params)
        finally:
            if progress:
                progress.cancel()
        return _shown(outcome) if isinstance(outcome, Result) else outcome

    async def _call(self, ctx: Context, params: types.CallToolRequestParams) -> Result | types.InputRequiredResult:
        refused = self._refused.pop(ctx.request_id, None)
        if params.name not in self._offered:
            return refused or self._binder.dispatch(params.name, params.arguments, halting=True)
        asked = 0
        while True:
            result = await self._binder.adispatch(params.name, params.arguments, halting=True)
            if result.approval is None or asked == _MOST_QUESTIONS:
                return result
            question = self._asker.question(ctx, result)
            if isinstance(question, Result):
                return question
            if ctx.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
                return self._asker.defer(question)
            if refusal := await self._asker.ask(ctx, question):
                return refusal
            asked += 1

    def record_refusal(self, request_id: object, name: object, arguments: object) -> None:
        """As the line arrives: the SDK rejects some calls before any handler runs, and the next may be right behind."""
        is_offered = isinstance(name, str) and name in self._offered
        if not (is_offered and isinstance(arguments, dict | None)):
            # Not the text itself, which the validator would take for no arguments if it were empty.
            arguments = Unreadable("the arguments must be an object") if isinstance(arguments, str) else arguments
            self._refused[request_id] = self._binder.dispatch(name, arguments, halting=True)


def build_server(binder: "Binder", ask_seconds: float) -> Server[Any]:
    """For a client in this process, whose messages are never text."""
    return _Handlers(binder, ask_seconds).server()


async def serve(binder: "Binder", ask_seconds: float) -> None:
    """Until stdin has ended, and the calls in flight are answered.

    On a signal, running calls get their last receipt, and then the process dies of it.
    `ask_seconds` is how long the client's user has to approve a pin; with 0 they are never asked.
    """
    handlers = _Handlers(binder, ask_seconds)
    server = handlers.server()
    wire: Any = Wire(handlers.record_refusal)
    caught: list[signal.Signals] = []
    async with stdio_server(wire, wire) as (incoming, outgoing):
        serving = asyncio.create_task(server.run(incoming, outgoing, server.create_initialization_options()))

        def stop(number: signal.Signals) -> None:
            caught.append(number)
            serving.cancel()

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        await asyncio.wait([serving])
        if caught:
            # Leaving the block would wait for stdin to end.
            binder.close()
            signal.signal(caught[0], signal.SIG_DFL)
            signal.raise_signal(caught[0])
        serving.result()
