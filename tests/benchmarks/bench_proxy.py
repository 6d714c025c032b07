"""A 200 MB download from a server on loopback: direct, and from a jail through its proxy."""

import os
import socket
import statistics
import subprocess
import tempfile
import threading
from pathlib import Path

from harness import expecting, interleave, report

from jailbind import Binder

SIZE = 200_000_000
BLOCK = os.urandom(SIZE // 200)
CHUNK = b"%x\r\n%s\r\n" % (len(BLOCK), BLOCK)
CURL = ["/usr/bin/curl", "-q", "-sS", "-o", "/dev/null", "-w", "%{size_download}"]


def serve(listener):
    while True:
        with listener.accept()[0] as client:
            chunked = b"/chunked" in client.recv(65536)
            framing = b"Transfer-Encoding: chunked" if chunked else b"Content-Length: %d" % SIZE
            client.sendall(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n" % framing)
            for _ in range(SIZE // len(BLOCK)):
                client.sendall(CHUNK if chunked else BLOCK)
            client.sendall(b"0\r\n\r\n" if chunked else b"")


def compare(binder, title, url):
    runs = {
        "direct, no jail": lambda: subprocess.run([*CURL, url], env={}, capture_output=True, text=True).stdout,
        "proxy, plain HTTP": lambda: binder.execute("fetch", [*CURL, url]).stdout,
        "proxy, CONNECT": lambda: binder.execute("fetch", [*CURL, "--proxytunnel", url]).stdout,
    }
    times = interleave({name: expecting(str(SIZE), run) for name, run in runs.items()}, rounds=15)
    report(title, times, subject="direct, no jail")
    speeds = {name: SIZE / 1000 / statistics.median(all_ms) for name, all_ms in times.items()}
    for name, speed in speeds.items():
        print(f"  {name:28} {speed:9.0f} MB/s {speed / speeds['direct, no jail']:5.0%} of the direct speed")


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=serve, args=(listener,), daemon=True).start()
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder)
        os.environ.update(XDG_STATE_HOME=str(base / "state"), XDG_CACHE_HOME=str(base / "cache"))
        (base / "work").mkdir()
        policy = base / "policy.toml"
        policy.write_text(
            f'version = 1\n[profiles.fetch]\nextends = "process"\nnetwork = "loopback"\nhosts = ["{address}"]\n'
        )
        with Binder(base / "work", policy=policy, receipts=base / "receipts.jsonl") as binder:
            compare(binder, "200 MB with Content-Length; the target is half the direct speed", f"http://{address}/")
            compare(binder, "200 MB in chunks", f"http://{address}/chunked")


if __name__ == "__main__":
    main()
