"""A loopback server that plays a model from a script, and responses in each provider's format."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _text(args):
    return args if isinstance(args, str) else json.dumps(args)


def _numbered(calls):
    """Each call is (name, args) or (name, args, id)."""
    return [(*call, f"call_{number}")[:3] for number, call in enumerate(calls, 1)]


def chat(*calls, text=None, cut=False):
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": _text(args)}}
            for name, args, call_id in _numbered(calls)
        ]
    reason = "length" if cut else "tool_calls" if calls else "stop"
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": choices}


def responses(*calls, text=None, cut=False):
    output = [
        {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name, "arguments": _text(args)}
        for name, args, call_id in _numbered(calls)
    ]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output.append({"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": content})
    status = "incomplete" if cut else "completed"
    # LangGraph replaces an earlier message that has the same id.
    about = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": 1, "model": "m", "status": status}
    return {**about, "output": output, "incomplete_details": {"reason": "max_output_tokens"} if cut else None}


def messages(*calls, text=None, cut=False):
    content = [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": id_, "name": name, "input": args} for name, args, id_ in _numbered(calls)]
    reason = "max_tokens" if cut else "tool_use" if calls else "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    about = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    return {**about, "content": content, "stop_reason": reason}


def verdicts(receipts):
    """What each call came to, in the order of the calls."""
    last = {receipt["call"]: receipt for receipt in receipts}
    return [(line["intent"], line.get("error") or line.get("outcome")) for _, line in sorted(last.items())]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        model.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        model.paths.append(self.path)
        model.headers.append({name.lower(): value for name, value in self.headers.items()})
        answer = model.script.pop(0) if model.script else (400, {"error": {"message": "the script has ended"}})
        if answer is None:
            model.closing.wait()
            return
        status, body, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
        data = _text(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """Each item of the script is a body, (status, body[, headers]), or None for no answer at all."""

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.headers, self.paths = list(script), [], [], []
        self.closing = threading.Event()
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
