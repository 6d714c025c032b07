"""A pytest plugin that states every test's result in few lines, since a call's output is limited."""

import hashlib


def pytest_terminal_summary(terminalreporter):
    for outcome in ("passed", "failed", "error", "skipped", "xfailed", "xpassed"):
        names = sorted(report.nodeid for report in terminalreporter.stats.get(outcome, ()))
        if names:
            digest = hashlib.sha256("\n".join(names).encode()).hexdigest()[:16]
            terminalreporter.write_line(f"RESULT {len(names)} {outcome} {digest}")
