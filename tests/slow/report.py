"""The report in headless Chromium. audit.py runs this. With SCREENSHOT=FILE it keeps the picture."""

import json
import os
import shutil
import struct
import subprocess

from jailbind.audit.tracing import full_trace

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --hide-scrollbars""".split()
WIDTH, HEIGHT = 1200, 1190
SCRIPT = "<script>document.title='ran'</script><img src=https://report.invalid/a>"
SUITE = """
import os, subprocess

def test_it(tmp_path):
    (tmp_path / "a").write_text(subprocess.getoutput("echo a | cat"))
    os.sync()
"""


def chromium(project, page, *flags):
    """In a network namespace with no interface, so that not even Chromium's own requests leave."""
    root = os.geteuid() == 0
    alone = ["unshare", "--net"] if root else ["unshare", "--map-current-user", "--net"]
    browser = [shutil.which("chromium"), *FLAGS, *["--no-sandbox"] * root, f"--user-data-dir={project.outside}"]
    done = subprocess.run([*alone, *browser, *flags, page.as_uri()], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def report(project, *hostile):
    project.write("README.md", "A project.\n")
    project.write("test_it.py", SUITE)
    project.git("init", "-q")
    binder = project.binder()
    traces = {tool.intent: full_trace(tool.profile) for tool in binder.tools}
    for intent, args in (
        ("list_repo_dir", {}),
        ("read_repo_file", {"path": "README.md"}),
        ("read_repo_file", {"path": "../secrets"}),
        ("search_repo", {"pattern": "def test"}),
        ("run_unit_tests", {}),
        ("write_repo_file", {"path": "README.md", "content": "New."}),
        ("run_shell", {}),
        *hostile,
    ):
        binder.dispatch(intent, args, trace=traces.get(intent))
    page = project.base / "report.html"
    assert project.cli("audit", "report", project.log, "--out", page).returncode == 0
    return page


def test_the_page_runs_nothing_and_asks_for_nothing(project):
    page, net_log = report(project, (SCRIPT, {}), ("read_repo_file", {SCRIPT: 1})), project.base / "net.json"
    done = chromium(project, page, "--dump-dom", f"--log-net-log={net_log}", "--enable-logging=stderr")
    assert "<title>jailbind audit</title>" in done.stdout
    assert "&lt;script&gt;document.title='ran'&lt;/script&gt;" in done.stdout
    assert not [tag for tag in ("<script", "<img") if tag in done.stdout]
    assert done.stdout.count("<table") == 3
    # A request that the page's own policy blocked would show here.
    assert ":CONSOLE" not in done.stderr
    events = json.loads(net_log.read_text())["events"]
    assert not [event for event in events if "report.invalid" in json.dumps(event)]


def test_the_page_is_drawn(project):
    picture = project.base / "report.png"
    chromium(project, report(project), f"--screenshot={picture}", f"--window-size={WIDTH},{HEIGHT}")
    assert struct.unpack(">II", picture.read_bytes()[16:24]) == (WIDTH, HEIGHT)
    # A blank page of this size takes under 10 kB.
    assert picture.stat().st_size > 50_000
    if keep := os.environ.get("SCREENSHOT"):
        shutil.copyfile(picture, keep)
