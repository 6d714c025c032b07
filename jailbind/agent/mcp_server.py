"""The table as an MCP server. The client's roots are never asked for: the operator's options set every grant."""

import asyncio
import itertools
import signal
from typing import TYPE_CHECKING, Any

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from jailbind import __version__
from jailbind.agent.mcp_pins import Asker, Context
from jailbind.agent.schemas import arguments_schema
from jailbind.policy.model import Tool
from jailbind.policy.values import Unreadable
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
        idempotent_hint=not (tool.mutating or tool.profile.hosts),
        open_world_hint=bool(tool.profile.hosts),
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
        self._offered = frozenset(tool.intent for tool in binder.tools)

    async def list_tools(self, ctx: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(tool) for tool in self._binder.tools])

    async def call_tool(
        self, ctx: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        wanted = ctx.meta is not None and ctx.meta.get("progress_token") is not None
        progress = asyncio.create_task(_report_progress(ctx)) if wanted else None
        try:
            outcome = self._asker.resume(params) or await self._call(ctx, params)
        finally:
            if progress:
                progress.cancel()
        return _shown(outcome) if isinstance(outcome, Result) else outcome

    async def _call(self, ctx: Context, params: types.CallToolRequestParams) -> Result | types.InputRequiredResult:
        if params.name not in self._offered:
            # Not on a thread, where a request sent right behind it could be decided before the halt.
            return self._binder.dispatch(params.name, params.arguments, halting=True)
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

    async def record_malformed(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """The SDK rejects these before any handler runs, and an unknown name among them would leave no receipt."""
        if ctx.method == "tools/call":
            name, arguments = (ctx.params or {}).get("name"), (ctx.params or {}).get("arguments")
            if not (isinstance(name, str) and isinstance(arguments, dict | None)):
                self._binder.dispatch(name, Unreadable("the arguments must be an object"), halting=True)
        return await call_next(ctx)


def build_server(binder: "Binder", ask_seconds: float) -> Server[Any]:
    """`ask_seconds` is how long the client's user has to approve a pin; with 0 they are never asked."""
    handlers = _Handlers(binder, ask_seconds)
    server: Server[Any] = Server(
        "jailbind", version=__version__, on_list_tools=handlers.list_tools, on_call_tool=handlers.call_tool
    )
    server.middleware.append(handlers.record_malformed)
    return server


async def serve(binder: "Binder", ask_seconds: float) -> None:
    """Until stdin ends. On a signal, running calls get their last receipt, and then the process dies of it."""
    server = build_server(binder, ask_seconds)
    caught: list[signal.Signals] = []
    async with stdio_server() as (incoming, outgoing):
        serving = asyncio.create_task(server.run(incoming, outgoing, server.create_initialization_options()))

        def stop(number: signal.Signals) -> None:
            caught.append(number)
            serving.cancel()

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        await asyncio.wait([serving])
        if caught:
            # Leaving the block would wait for the SDK's thread, which is blocked on stdin.
            binder.close()
            signal.signal(caught[0], signal.SIG_DFL)
            signal.raise_signal(caught[0])
        serving.result()
