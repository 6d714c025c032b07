"""Nothing that a tool does to what it shares with the warden holds up its timeout."""

import time

import pytest
from jail.probing import PYTHON, needs_listener, policy_for, python

# Each lets go by itself after this long, so a warden that is held up fails the test and does not hang it.
HOLD = 12
HOLDS = {
    "splicing a quiet socket into its output": """
        quiet, other = socket.socketpair()
        fcntl.fcntl(1, 1031, 1 << 20)  # F_SETPIPE_SZ
        os.write(1, bytes(900_000))
        libc.splice(quiet.fileno(), None, 1, None, ctypes.c_size_t(1), 0)
    """,
    "leaving a lingering socket with the warden": """
        server = socket.create_server(("127.0.0.1", 0))
        sender = socket.create_connection(server.getsockname())
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, HOLD))
        sender.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                sender.send(bytes(65536))
        netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
        with netlink, sender, netlink.dup() as copy, contextlib.suppress(BrokenPipeError):
            socket.send_fds(copy, [b"x"], [sender.fileno()])
        for _ in range(70):
            socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).close()
        time.sleep(HOLD)
    """,
}


@needs_listener
@pytest.mark.parametrize("hold", HOLDS)
def test_the_timeout_comes_on_time(project, hold):
    script = f"""
        import contextlib, ctypes, fcntl, os, signal, socket, struct, time
        libc, HOLD = ctypes.CDLL(None), {HOLD}
        signal.alarm(HOLD)
    {HOLDS[hold]}"""
    binder, began = project.binder(policy_for(python(script), PYTHON, timeout=1)), time.monotonic()
    result = binder.dispatch("probe")
    assert (result.outcome, time.monotonic() - began < HOLD - 1) == ("timeout", True), result.stderr
