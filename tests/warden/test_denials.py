"""What an ordinary run reports of the things that it was refused."""

import socket

from jail.probing import PYTHON, needs_listener, python

pytestmark = needs_listener

ATTEMPTS = """
    import os, socket, subprocess, sys
    def attempt(action, *args):
        try:
            action(*args)
        except OSError:
            pass
"""


def denials(project, script, *words):
    receipt = project.jailed(python(ATTEMPTS + script, *words), PYTHON).receipt
    assert receipt["denied_paths"] is None
    return receipt["denials"] and [
        (row["kind"], row["what"].removeprefix(str(project.base)), row["access"], row["process"][:6], row["count"])
        for row in receipt["denials"]
    ]


def test_a_failed_call_lists_them_in_the_order_in_which_each_last_happened(project):
    (project.outside / "file").touch()
    project.write(".env")
    script = """
    attempt(open, "../outside/file")
    attempt(os.mkdir, "new")
    attempt(socket.socket().connect, ("127.0.0.1", int(sys.argv[1])))
    subprocess.run(["cat", ".env"])
    attempt(os.sched_rr_get_interval, 0)
    attempt(open, "missing/fixture")
    attempt(open, "/missing")
    attempt(open, "../outside/file")
    sys.exit(1)
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert denials(project, script, port) == [
            ("path", "/work/new", "create", "python", 1),
            ("connection", f"127.0.0.1:{port}", None, "python", 1),
            ("path", "/work/.env", "read", "cat", 1),
            ("syscall", "sched_rr_get_interval", None, "python", 1),
            ("absent", "/work/missing/fixture", None, "python", 1),
            ("path", "/outside/file", "read", "python", 2),
        ]


def test_a_call_that_succeeds_lists_none(project):
    assert denials(project, "    attempt(os.mkdir, 'new')") is None


def test_a_flood_keeps_the_latest_and_pushes_out_no_other_kind(project):
    script = """
    attempt(os.sched_rr_get_interval, 0)
    for number in range(9000):
        attempt(os.mkdir, str(number))
    sys.exit(1)
    """
    expected = ["sched_rr_get_interval", *(f"/work/{number}" for number in range(8968, 9000))]
    assert [row[1] for row in denials(project, script)] == expected
