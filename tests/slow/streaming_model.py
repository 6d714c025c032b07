"""A loopback model that streams scripted calls in the four formats that real clients ask for."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def offered(body):
    """The tools in a request, each as (namespace, name)."""
    extra = [tool for item in body.get("input", ()) if item.get("type") == "additional_tools" for tool in item["tools"]]
    for tool in [*body.get("tools", ()), *extra]:
        inner = tool.get("functionDeclarations") or tool.get("tools") or [tool.get("function", tool)]
        namespace = tool["name"] if tool.get("type") == "namespace" else None
        yield from ((namespace, each.get("name") or each.get("type") or next(iter(each))) for each in inner)


def _anthropic(call, number):
    block = (
        {"type": "tool_use", "id": f"toolu_{number}", "name": call[1], "input": {}}
        if call
        else {"type": "text", "text": ""}
    )
    delta = (
        {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        if call
        else {"type": "text_delta", "text": "Done."}
    )
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": usage,
    }
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(call, number):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if call and isinstance(call[2], str):
        item = {"type": "custom_tool_call", "call_id": f"call_{number}", "name": call[1], "input": call[2]}
    elif call:
        item = {"type": "function_call", "call_id": f"call_{number}", "name": call[1], "arguments": json.dumps(call[2])}
        item |= {"namespace": call[0]} if call[0] else {}
    yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{number}"}}


def _gemini(call, number):
    part = {"functionCall": {"name": call[1], "args": call[2]}} if call else {"text": "Done."}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


def _chat(call, number):
    delta = {"content": "Done."}
    if call:
        function = {"name": call[1], "arguments": json.dumps(call[2])}
        delta = {"tool_calls": [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]}
    yield {"id": "c", "choices": [{"index": 0, "delta": delta}]}
    yield {"id": "c", "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}]}


_FORMATS = {"/messages": _anthropic, "/responses": _responses, ":streamGenerateContent": _gemini, "/completions": _chat}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, path = self.server, self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        events = next((events for end, events in _FORMATS.items() if path.endswith(end)), None)
        if events is None:
            return self.send_error(404)
        call, tools = None, list(offered(body))
        # A request without tools asks for a title or the like.
        if tools:
            model.requests.append(body)
            if model.script:
                name, args = model.script.pop(0)
                call = (*next((tool for tool in tools if tool[1].endswith(name)), (None, name)), args)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(call, len(model.requests)):
            named = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{named}data: {json.dumps(event)}\n\n".encode())
        return None

    def log_message(self, *_):
        pass


class StreamingModel(ThreadingHTTPServer):
    """Makes each call of the script in turn, by the client's own name for that tool if it has one, and then answers."""

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests = list(script), []
        self.origin = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
