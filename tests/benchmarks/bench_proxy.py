"""Downloads from servers on loopback: direct, from a jail through its proxy, and with an injected credential."""

import os
import shlex
import socket
import statistics
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

from harness import expecting, interleave, report, run_parts

sys.path.append(str(Path(__file__).parent.parent))

import sites
from support import Project

from jailbind.jail.places import escape
from jailbind.planning.egress.settings import NETWORK_VARIABLES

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


def bulk(base):
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=serve, args=(listener,), daemon=True).start()
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    binder = (project := Project(base)).binder(f'[profiles.fetch]\nextends = "process"\nhosts = ["{address}"]\n')
    compare(binder, "200 MB with Content-Length; the target is half the direct speed", f"http://{address}/")
    compare(binder, "200 MB in chunks", f"http://{address}/chunked")
    project.close()


def credential(base):
    project = Project(base)
    server = next(servers := sites.servers(project))("https")
    (server.site / "large").write_bytes(BLOCK * 50)
    for name in NETWORK_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(API_TOKEN="a-token-for-the-benchmark", SSL_CERT_FILE=str(project.root / "ca.crt"))
    hosts = f'hosts = ["{server.address}"]'
    curl = f'exec {shlex.join(CURL)} -H "Authorization: Bearer $API_TOKEN" {server.url}/$0'
    tool = f"argv = ['sh', '-c', '''{escape(curl)}''', '{{name}}']\nargs.name = {{}}"
    binder = project.binder(
        f'[credentials.api]\nenv = "API_TOKEN"\n{hosts}\n[profiles.tunnel]\nextends = "process"\n{hosts}\n'
        '[profiles.token]\nextends = "tunnel"\ncredentials = ["api"]\n'
        f'[tools.tunnel]\nid = 30\nprofile = "tunnel"\n{tool}\n[tools.token]\nid = 31\nprofile = "token"\n{tool}\n'
    )
    for title, name, size, rounds in (("one small request", "hello", 5, 100), ("50 MB", "large", SIZE // 4, 15)):
        argv = ["sh", "-c", curl, name]
        direct = {key: os.environ[key] for key in ("API_TOKEN", "SSL_CERT_FILE")}
        runs = {
            "direct, no jail": partial(subprocess.run, argv, env=direct, capture_output=True, text=True),
            "proxy, unopened tunnel": partial(binder.dispatch, "tunnel", {"name": name}),
            "proxy, with a credential": partial(binder.dispatch, "token", {"name": name}),
        }
        checked = {who: expecting(str(size), lambda run=run: run().stdout) for who, run in runs.items()}
        report(f"a whole curl call over HTTPS, {title}", interleave(checked, rounds), subject="direct, no jail")
    project.close()
    next(servers, None)


if __name__ == "__main__":
    run_parts(bulk, credential)
